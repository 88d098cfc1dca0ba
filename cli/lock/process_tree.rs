//! All descendants of this process, and ending them.
//!
//! On Linux this process adopts its orphaned descendants. So none can leave the tree by a double
//! fork or a new session, and the tree is dead exactly when this process has no child. Other
//! systems offer no such thing, and there only the job's own process is covered.

use std::collections::HashSet;
use std::io;
use std::process::Command;
use std::time::Duration;

#[cfg(target_os = "linux")]
use procfs::process::Process;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{self, SignalKind};

use super::orders;
use crate::output::note;

/// Between rounds of KILL, each of which catches what was forked during the one before.
const ROUND: Duration = Duration::from_millis(10);

pub struct ProcessTree {
    child_changed: unix::Signal,
    /// Until it has been reaped, after which its pid may be anybody's.
    job: Option<Pid>,
    status: u8,
    /// Processes that were reported as out of reach.
    untouchable: HashSet<Pid>,
}

impl ProcessTree {
    pub fn adopt() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        {
            let me = rustix::process::getpid();
            if !Process::myself().is_ok_and(|listed| Pid::from_raw(listed.pid) == Some(me)) {
                let problem = "/proc is not that of this PID namespace, so the command's \
                               processes could not be found; mount a new one";
                return Err(io::Error::other(problem));
            }
            rustix::process::set_child_subreaper(Some(me))?;
        }
        Ok(Self {
            child_changed: unix::signal(SignalKind::child())?,
            job: None,
            status: 0,
            untouchable: HashSet::new(),
        })
    }

    pub fn start(&mut self, job: &mut Command) -> io::Result<()> {
        self.job = Some(Pid::from_child(&job.spawn()?));
        Ok(())
    }

    /// Waits for the job's own process, and gives its status. It is cancel safe.
    pub async fn job_ended(&mut self) -> u8 {
        while self.reap() && self.job.is_some() {
            self.child_changed.recv().await;
        }
        self.status
    }

    /// It is cancel safe.
    pub async fn all_ended(&mut self) {
        while self.reap() {
            self.child_changed.recv().await;
        }
    }

    pub fn signal_job(&mut self, signal: Signal) {
        if let Some(job) = self.job {
            _ = kill_process(job, signal);
        }
    }

    /// Each living process, for a message.
    pub fn names(&mut self) -> Vec<String> {
        let all = if self.reap() { descendants(&self.children()) } else { Vec::new() };
        all.into_iter().filter_map(name).collect()
    }

    /// Sends `signal` to all, and KILL from `kill_at` on. Returns the job's status once none is left.
    pub async fn end(&mut self, signal: Signal, kill_at: Duration) -> u8 {
        if self.reap() && orders::now() < kill_at {
            // A stopped process acts on a signal only when it is continued.
            self.send(&[signal, Signal::CONT], descendants(&self.children()));
        }
        while self.reap() {
            if orders::now() >= kill_at {
                // The search is slow on a crowded host, and misses hidden processes. But each
                // becomes a child once those above it are dead.
                self.send(&[Signal::KILL], self.children());
                self.send(&[Signal::KILL], descendants(&self.children()));
            }
            _ = tokio::time::timeout(ROUND, self.child_changed.recv()).await;
        }
        self.status
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if self.job == Some(pid) => {
                    let signalled = status.terminating_signal().map(|signal| 128 + signal);
                    self.status = status.exit_status().or(signalled).unwrap_or(1) as u8;
                    self.job = None;
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn children(&self) -> HashSet<Pid> {
        own_children().into_iter().chain(self.job).collect()
    }

    fn send(&mut self, signals: &[Signal], to: impl IntoIterator<Item = Pid>) {
        for pid in to {
            let sent = signals.iter().try_for_each(|signal| kill_process(pid, *signal));
            if sent == Err(Errno::PERM) && self.untouchable.insert(pid) {
                let pid = pid.as_raw_nonzero();
                // Standard error may be a full pipe, which must not hold up the other signals.
                _ = std::thread::Builder::new().spawn(move || {
                    note(format_args!("may not stop process {pid}, which can outlive the lock"));
                });
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn own_children() -> HashSet<Pid> {
    let tasks = Process::myself().and_then(|me| me.tasks()).into_iter().flatten().flatten();
    let pids = tasks.flat_map(|task| task.children()).flatten();
    pids.filter_map(|pid| Pid::from_raw(pid.cast_signed())).collect()
}

/// The `known` children, and every other descendant in sight. Parents come before their children.
#[cfg(target_os = "linux")]
fn descendants(known: &HashSet<Pid>) -> Vec<Pid> {
    let mut children = std::collections::HashMap::<Option<Pid>, Vec<Pid>>::new();
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in all.flat_map(|process| process.stat()) {
        let pid = Pid::from_raw(stat.pid).filter(|pid| !known.contains(pid));
        children.entry(Pid::from_raw(stat.ppid)).or_default().extend(pid);
    }
    let mut members: Vec<_> = [rustix::process::getpid()].iter().chain(known).copied().collect();
    let mut next = 0;
    while let Some(parent) = members.get(next) {
        members.extend(children.remove(&Some(*parent)).unwrap_or_default());
        next += 1;
    }
    members.split_off(1)
}

/// None for one that has ended.
#[cfg(target_os = "linux")]
fn name(pid: Pid) -> Option<String> {
    let pid = pid.as_raw_nonzero().get();
    match Process::new(pid).and_then(|it| it.stat()) {
        Ok(stat) => {
            (stat.state != 'Z').then(|| format!("{} (pid {pid})", stat.comm.escape_debug()))
        }
        Err(_) => Some(format!("pid {pid}")),
    }
}

#[cfg(not(target_os = "linux"))]
fn name(pid: Pid) -> Option<String> {
    Some(format!("pid {}", pid.as_raw_nonzero()))
}

#[cfg(not(target_os = "linux"))]
fn own_children() -> HashSet<Pid> {
    HashSet::new()
}

#[cfg(not(target_os = "linux"))]
fn descendants(known: &HashSet<Pid>) -> Vec<Pid> {
    known.iter().copied().collect()
}
