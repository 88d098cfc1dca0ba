//! The wrapper's side of a job: it tells the supervisor for how long the lock is safe.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use quorlock_client::{Error, Guard, Loss, Revocation};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};

use super::orders::{self, Line, Order, Report};
use super::process_tree::ProcessTree;
use crate::signals::{Received, Signals};

pub enum Ending {
    Status(u8),
    Interrupted(Received),
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// Between TERM and KILL.
    grace: Duration,
    /// Between KILL and the first moment at which the lock could move.
    margin: Duration,
    /// Between two orders to the supervisor.
    period: Duration,
}

impl Timing {
    pub fn new(session_timeout: Duration, grace: Option<Duration>) -> anyhow::Result<Self> {
        let grace = grace.unwrap_or(session_timeout / 5);
        // A healthy guard is reserved for three quarters of the timeout or more.
        ensure!(
            grace <= session_timeout / 2,
            "a grace of {grace:?} does not fit in the lock's validity; \
             shorten it, or raise --session-timeout to twice as much"
        );
        let margin = (session_timeout / 10).min(Duration::from_secs(2));
        Ok(Self { grace, margin, period: margin / 4 })
    }

    fn kill_by(self, guard: &Guard) -> Duration {
        // The clock is read first, so that a stall between the two errs on the early side.
        (orders::now() + guard.reserved_for()).saturating_sub(self.margin)
    }
}

/// Returns when every process of the job is dead.
pub async fn run(
    command: &[OsString],
    guard: &Guard,
    timing: Timing,
    signals: &mut Signals,
) -> anyhow::Result<Ending> {
    // A grant can come at the very end of a lease. The job would be stopped as it started.
    let has_time = guard.while_held(async {
        while timing.kill_by(guard) <= orders::now() + timing.grace + timing.period {
            tokio::time::sleep(timing.period).await;
        }
    });
    match signals.or(has_time).await {
        Ok(held) => held?,
        Err(received) => return Ok(Ending::Interrupted(received)),
    }
    let mut orphans = ProcessTree::adopt()?;
    let (mut supervisor, mut line) = start_supervisor(command, guard, timing).await?;
    let (mut typed, mut lost) = (None, None);
    let mut stop = None;
    let report = loop {
        let kill_by = timing.kill_by(guard);
        // A stopped supervisor would never read the order.
        if stop.is_some()
            && let Some(pid) = supervisor.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            _ = kill_process(pid, Signal::CONT);
        }
        for order in std::iter::once(Order::KillBy(kill_by)).chain(stop.take().map(Order::Stop)) {
            // A supervisor that has gone or is frozen is noticed below.
            _ = tokio::time::timeout(timing.period, line.send(&order)).await;
        }
        let is_overdue = orders::now() >= kill_by + timing.period;
        tokio::select! {
            biased;
            report = line.receive::<Report>() => break report,
            loss = guard.lost(), if lost.is_none() => {
                (lost, stop) = (Some(loss), Some(Signal::TERM.as_raw()));
            }
            () = std::future::ready(()), if is_overdue => {
                lost.get_or_insert(Loss::Lapsed);
                supervisor.start_kill()?;
                break None;
            }
            received = signals.next() => match received.typed {
                // The job has it too, and may well carry on, as an editor or a shell does.
                true => typed = Some(received),
                false => stop = Some(received.signal),
            },
            () = tokio::time::sleep(timing.period) => {}
        }
    };
    supervisor.wait().await?;
    if report.is_none() {
        orphans.end(Signal::TERM, timing.kill_by(guard).min(orders::now() + timing.grace)).await;
    }

    let ran_out = report.as_ref().is_some_and(|report| report.ran_out);
    if let Some(loss) = lost.or(ran_out.then_some(Loss::Lapsed)) {
        let after = match guard.revocation() {
            Some(Revocation::Eviction) => " after an eviction",
            Some(Revocation::MaximumHold) => " at its maximum hold",
            _ => "",
        };
        return Err(Error::Lost(loss)).context(format!("the command was stopped{after}"));
    }
    let status = report.context("the job's supervisor was killed, so the job was stopped")?.status;
    guard.check()?;
    // The job's death can be reported a moment before the key that caused it is.
    let keys = [Signal::INT, Signal::QUIT].map(|key| 128 + key.as_raw());
    if typed.is_none() && keys.contains(&status.into()) {
        let late = tokio::time::timeout(timing.period, signals.next()).await;
        typed = late.ok().filter(|received| received.typed);
    }
    Ok(match typed {
        Some(received) if i32::from(status) == 128 + received.signal => {
            Ending::Interrupted(received)
        }
        _ => Ending::Status(status),
    })
}

async fn start_supervisor(
    command: &[OsString],
    guard: &Guard,
    timing: Timing,
) -> anyhow::Result<(Child, Line)> {
    // Standard input and output are the job's, so the two need a socket, in a private folder.
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new()
        .permissions(private)
        .tempdir()
        .context("cannot make a temporary folder")?;
    let socket = folder.path().join("s");
    let listener = UnixListener::bind(&socket).with_context(|| {
        format!("cannot listen on {}; set TMPDIR to a short path", socket.display())
    })?;
    let slots: Vec<_> = guard.slots().iter().map(u32::to_string).collect();
    let mut supervisor = Command::from(super::own_program("supervise")?)
        .arg(&socket)
        .arg(timing.grace.as_millis().to_string())
        .arg("--")
        .args(command)
        .env("QUORLOCK_TOKEN", guard.token().to_string())
        .env("QUORLOCK_SLOTS", slots.join(","))
        .spawn()
        .context("cannot start the job's supervisor")?;
    tokio::select! {
        accepted = listener.accept() => Ok((supervisor, Line::new(accepted?.0))),
        status = supervisor.wait() => bail!("the job's supervisor ended at its start ({})", status?),
    }
}
