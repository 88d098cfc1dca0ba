//! `quorlock lock`: a flock that is safe across machines.
//!
//! Three processes take part. This one, the wrapper, holds the session. Its child, the
//! [`supervisor`], starts the job and ends the job's whole [`process_tree`] before the lock can
//! move, even if the wrapper is killed or frozen. If the supervisor is, the wrapper does it.

mod child_socket;
mod job;
mod nesting;
mod orders;
mod process_tree;
pub mod supervisor;
pub mod tether;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::bail;
use humantime::parse_duration;
use quorlock_client::{Client, Error, Guard, Lock, Path};

use tokio::time::timeout;

use self::job::{Ending, Job, Timing};
use crate::connection::Connection;
use crate::output::note;
use crate::signals::Signals;

/// A wait this short is not worth a word.
const QUIET_WAIT: Duration = Duration::from_millis(300);

/// How long after `--wait` a cluster that does not answer is given up. A short wait needs it to connect.
const OVERTIME: Duration = Duration::from_secs(1);

/// Enough to send the end of a session, if not to hear of it.
const FAREWELL: Duration = Duration::from_millis(250);

/// Run a command under a lock
///
/// The command gets the fencing token in QUORLOCK_TOKEN. It and every descendant that this user
/// may signal are stopped before the lock can move. The exit status is the command's, or 75 (busy or timed out), 69 (no
/// cluster) or 76 (lock lost).
#[derive(clap::Args)]
pub struct Args {
    /// The lock, such as jobs/nightly
    name: Path,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// Give up after waiting this long
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    wait: Option<Duration>,

    /// Give up at once if the lock is taken
    #[arg(long, conflicts_with = "wait")]
    no_wait: bool,

    /// Exit with this status, not 75, when the lock is taken. With 0 nothing is printed
    #[arg(long, value_name = "N")]
    busy_status: Option<u8>,

    /// Share the lock with others that pass --shared
    #[arg(long, conflicts_with = "permits")]
    shared: bool,

    /// Take one of N permits, or K of N. QUORLOCK_SLOTS says which, counted from 0
    #[arg(long, value_name = "[K/]N")]
    permits: Option<Permits>,

    /// Keep others out for this long, even if the command ends sooner
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    at_least: Option<Duration>,

    /// Give up --at-least if the command fails, so that a retry can run
    #[arg(long, requires = "at_least")]
    release_on_failure: bool,

    /// Stop the command after this long
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    at_most: Option<Duration>,

    /// Tell those who wait what the lock is held for [default: the command's name]
    #[arg(long)]
    label: Option<String>,

    /// How long processes that the command leaves behind may go on, under the lock
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "TIME")]
    linger: Duration,

    /// The time between TERM and KILL, up to half the session timeout [default: a fifth of it]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    grace: Option<Duration>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy)]
struct Permits {
    take: u32,
    of: u32,
}

impl FromStr for Permits {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (take, of) = text.split_once('/').unwrap_or(("1", text));
        let number =
            |text: &str| text.trim().parse().map_err(|_| "write N, or K/N for K of N permits");
        Ok(Self { take: number(take)?, of: number(of)? })
    }
}

impl Args {
    fn lock(&self) -> Lock {
        let lock = match self.permits {
            Some(Permits { take, of }) => Lock::permits(&self.name, take, of),
            None if self.shared => Lock::shared(&self.name),
            None => Lock::exclusive(&self.name),
        };
        // Not the arguments, which may hold secrets.
        let program = std::path::Path::new(&self.command[0]).file_name().unwrap_or_default();
        let label = self.label.clone().unwrap_or_else(|| program.to_string_lossy().into());
        let lock = lock.label(label).at_least(self.at_least.unwrap_or_default());
        match self.at_most {
            Some(length) => lock.at_most(length),
            None => lock,
        }
    }

    /// `--busy-status` never hides a cluster that did not answer.
    fn if_busy(&self, error: anyhow::Error, still_answers: bool) -> anyhow::Result<Ending> {
        let is_busy = match error.downcast_ref() {
            Some(Error::Busy(_)) => true,
            Some(Error::TimedOut(_)) => still_answers,
            _ => false,
        };
        let Some(status) = self.busy_status.filter(|_| is_busy) else { return Err(error) };
        if status != 0 {
            note(error);
        }
        Ok(Ending::Status(status))
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let mut signals = Signals::catch_for_a_job()?;
    let timing = Timing::new(args.connection.session_timeout, args.grace, args.linger)?;
    let mut job = Job::prepare(&args.command, timing)?;
    let limit = args.wait.filter(|wait| !wait.is_zero()).map(|wait| wait.saturating_add(OVERTIME));
    let time_left = || limit.map_or(Duration::MAX, |limit| limit.saturating_sub(started.elapsed()));

    let mut session = None;
    let queueing =
        async { acquire(session.insert(args.connection.connect().await?), &args, started).await };
    let (ending, patience) = match signals.or(timeout(time_left(), queueing)).await {
        Ok(Ok(Ok(guard))) => {
            let ending = job.run(&guard, &mut signals).await;
            if !job.may_have_started || args.release_on_failure && job.has_failed {
                guard.drop_unused();
            }
            (ending, Duration::MAX)
        }
        Ok(Ok(Err(error))) => (Err(error), time_left()),
        Ok(Err(_)) => {
            (Err(Error::Unavailable("no answer within --wait".into()).into()), Duration::ZERO)
        }
        Err(received) => (Ok(Ending::Interrupted(received)), time_left()),
    };
    let is_closed = match session {
        Some(client) => close(&client, patience, &mut signals).await,
        None => false,
    };
    match ending.or_else(|error| args.if_busy(error, is_closed))? {
        Ending::Status(status) => Ok(status.into()),
        Ending::Interrupted(received) => received.die(),
    }
}

/// Says whether the cluster confirmed it. A session that cannot be closed expires, so a signal may end the wait.
async fn close(client: &Client, patience: Duration, signals: &mut Signals) -> bool {
    let mut closing = std::pin::pin!(client.close());
    match timeout(FAREWELL, &mut closing).await {
        Ok(outcome) => outcome.is_ok(),
        Err(_) => matches!(signals.or(timeout(patience, closing)).await, Ok(Ok(Ok(())))),
    }
}

async fn acquire(client: &Client, args: &Args, started: Instant) -> anyhow::Result<Guard> {
    let name = &args.name;
    let is_nested = !args.no_wait && nesting::runs_under(client, name).await;
    let limit = if args.no_wait || is_nested { Some(Duration::ZERO) } else { args.wait };
    let acquiring = async {
        loop {
            let lock = match limit {
                Some(limit) => args.lock().wait(limit.saturating_sub(started.elapsed())),
                None => args.lock(),
            };
            match client.acquire(lock).await {
                Err(Error::SessionExpired) => note("the session expired; queueing again"),
                Err(Error::Busy(_)) if is_nested => {
                    bail!("this command already runs under {name}, so it would wait for itself")
                }
                outcome => return Ok(outcome?),
            }
        }
    };
    tokio::select! {
        outcome = acquiring => outcome,
        never = say_for_whom(client, name), if std::io::stderr().is_terminal() => match never {},
    }
}

async fn say_for_whom(client: &Client, name: &Path) -> std::convert::Infallible {
    let (mut said, mut pause) = (None, QUIET_WAIT);
    loop {
        tokio::time::sleep(pause).await;
        pause = Duration::from_secs(2);
        if let Some([first, others @ ..]) = client.holders(name).await.ok().as_deref()
            && said.replace(first.token) != Some(first.token)
        {
            let others = and_more(others.len());
            note(format_args!("waiting for {name}, held by {first}{others}"));
        }
    }
}

/// The end of a list that names only its first items.
fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" and {count} more") }
}

/// This program, with one of its hidden subcommands.
fn own_program(subcommand: &str) -> std::io::Result<Command> {
    // The file on disk may have been upgraded during a long wait. On Linux this is still our code.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("lock-supervisor").arg(subcommand);
    Ok(command)
}
