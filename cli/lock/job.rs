//! The wrapper's side of a job: it tells the supervisor for how long the lock is safe.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, ensure};
use quorlock_client::{Error, Guard, Loss, Revocation};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::orders::{self, Line, Order, Report};
use super::process_tree::ProcessTree;
use super::{child_socket, nesting};
use crate::output::note;
use crate::signals::{Received, Signals};

const MOST_NAMED: usize = 10;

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
    /// Between the end of the job's own process and TERM for the others.
    linger: Duration,
}

impl Timing {
    pub fn new(
        session_timeout: Duration,
        grace: Option<Duration>,
        linger: Duration,
    ) -> anyhow::Result<Self> {
        let grace = grace.unwrap_or(session_timeout / 5);
        // A healthy guard is reserved for three quarters of the timeout or more.
        ensure!(
            grace <= session_timeout / 2,
            "a grace of {grace:?} does not fit in the lock's validity; \
             shorten it, or raise --session-timeout to twice as much"
        );
        let margin = (session_timeout / 10).min(Duration::from_secs(2));
        Ok(Self { grace, margin, period: margin / 4, linger })
    }

    fn kill_by(self, guard: &Guard) -> Duration {
        // The clock is read first, so that a stall between the two errs on the early side.
        (orders::now() + guard.reserved_for()).saturating_sub(self.margin)
    }
}

pub struct Job<'a> {
    command: &'a [OsString],
    timing: Timing,
    /// What falls to this process if the supervisor dies.
    orphans: ProcessTree,
    /// False only if it is certain that the command's program never ran.
    pub may_have_started: bool,
    /// True only if it is certain that the command's own process ended with another status than 0.
    pub has_failed: bool,
}

impl<'a> Job<'a> {
    /// Fails if a job could not be stopped here, so it comes before the lock is asked for.
    pub fn prepare(command: &'a [OsString], timing: Timing) -> anyhow::Result<Self> {
        Ok(Self {
            command,
            timing,
            orphans: ProcessTree::adopt()?,
            may_have_started: false,
            has_failed: false,
        })
    }

    /// Returns when every process of the job is dead.
    pub async fn run(&mut self, guard: &Guard, signals: &mut Signals) -> anyhow::Result<Ending> {
        let timing = self.timing;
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
        let (mut supervisor, mut line) =
            self.start_supervisor(guard).context("cannot start the job's supervisor")?;
        self.may_have_started = true;
        let (mut typed, mut lost, mut news) = (None, None, None);
        let report = loop {
            let kill_by = timing.kill_by(guard);
            // A stopped supervisor would never read the order.
            if news.is_some()
                && let Some(pid) = supervisor.id().and_then(|id| Pid::from_raw(id.cast_signed()))
            {
                _ = kill_process(pid, Signal::CONT);
            }
            for order in std::iter::once(Order::KillBy(kill_by)).chain(news.take()) {
                // A supervisor that has gone or is frozen is noticed below.
                _ = tokio::time::timeout(timing.period, line.send(&order)).await;
            }
            let is_overdue = orders::now() >= kill_by + timing.period;
            tokio::select! {
                biased;
                report = line.receive::<Report>() => break report,
                loss = guard.lost(), if lost.is_none() => {
                    (lost, news) = (Some(loss), Some(Order::Stop(Signal::TERM.as_raw())));
                }
                () = std::future::ready(()), if is_overdue => {
                    lost.get_or_insert(Loss::Lapsed);
                    supervisor.start_kill()?;
                    break None;
                }
                received = signals.next() => news = Some(match received.signal {
                    // The job has it too, and may well carry on, as an editor or a shell does.
                    _ if received.typed => Order::Typed(typed.insert(received).signal),
                    signal if received.asks_to_stop() => Order::Stop(signal),
                    signal => Order::Pass(signal),
                }),
                () = tokio::time::sleep(timing.period) => {}
            }
        };
        supervisor.wait().await?;
        match &report {
            Some(report) => {
                (self.may_have_started, self.has_failed) =
                    (!report.never_started, report.status != 0);
                name_the_stopped(&report.stopped);
            }
            None => {
                let kill_at = timing.kill_by(guard).min(orders::now() + timing.grace);
                self.orphans.end(Signal::TERM, kill_at).await;
            }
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
        let status =
            report.context("the job's supervisor was killed, so the job was stopped")?.status;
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

    fn start_supervisor(&self, guard: &Guard) -> std::io::Result<(Child, Line)> {
        let slots: Vec<_> = guard.slots().iter().map(u32::to_string).collect();
        let ms = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX).to_string();
        let mut command = super::own_program("supervise")?;
        command
            .args([ms(self.timing.grace), ms(self.timing.linger)])
            .arg("--")
            .args(self.command)
            .env("QUORLOCK_TOKEN", guard.token().to_string())
            .env("QUORLOCK_SLOTS", slots.join(","))
            .env(nesting::VARIABLE, nesting::with(guard));
        let line = Line::new(child_socket::attach(&mut command)?)?;
        Ok((Command::from(command).spawn()?, line))
    }
}

fn name_the_stopped(all: &[String]) {
    let (named, others) = all.split_at(all.len().min(MOST_NAMED));
    if !named.is_empty() {
        let (named, others) = (named.join(", "), super::and_more(others.len()));
        note(format_args!(
            "stopped what the command left running: {named}{others}; --linger sets how long it may run"
        ));
    }
}
