//! All descendants of this process, and ending them.
//!
//! On Linux this process adopts its orphaned descendants. So none can leave the tree by a double
//! fork or a new session, and the tree is dead exactly when this process has no child. Other
//! systems offer no such thing, and there only the job's own process is covered.

use std::collections::HashSet;
use std::io;
use std::process::Command;
use std::time::Duration;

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
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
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

    /// Waits for the job's own process. It is cancel safe.
    pub async fn job_ended(&mut self) {
        while self.reap() && self.job.is_some() {
            self.child_changed.recv().await;
        }
    }

    /// Sends `signal` to all, and KILL from `kill_at` on. Returns the job's status once none is left.
    pub async fn end(&mut self, signal: Signal, kill_at: Duration) -> u8 {
        if self.reap() && orders::now() < kill_at {
            // A stopped process acts on a signal only when it is continued.
            self.send(&[signal, Signal::CONT]);
        }
        while self.reap() {
            if orders::now() >= kill_at {
                self.send(&[Signal::KILL]);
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

    fn send(&mut self, signals: &[Signal]) {
        for pid in self.members() {
            let sent = signals.iter().try_for_each(|signal| kill_process(pid, *signal));
            if sent == Err(Errno::PERM) && self.untouchable.insert(pid) {
                let pid = pid.as_raw_nonzero();
                note(format_args!("may not stop process {pid}, which can outlive the lock"));
            }
        }
    }

    /// Parents come before their children.
    #[cfg(target_os = "linux")]
    fn members(&self) -> Vec<Pid> {
        let mut children = std::collections::HashMap::<i32, Vec<i32>>::new();
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        for stat in all.flat_map(|process| process.stat()) {
            children.entry(stat.ppid).or_default().push(stat.pid);
        }
        let mut members = children.remove(&std::process::id().cast_signed()).unwrap_or_default();
        let mut next = 0;
        while let Some(parent) = members.get(next) {
            members.extend(children.remove(parent).unwrap_or_default());
            next += 1;
        }
        members.into_iter().filter_map(Pid::from_raw).collect()
    }

    #[cfg(not(target_os = "linux"))]
    fn members(&self) -> Vec<Pid> {
        self.job.into_iter().collect()
    }
}
