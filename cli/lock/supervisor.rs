//! The job's parent. It lets the job live only while the wrapper keeps saying that the lock is safe.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use tokio::net::UnixStream;

use super::orders::{self, Line, Order, Report};
use super::process_tree::ProcessTree;
use crate::signals::Signals;

/// Timers stand still during a suspend, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    socket: PathBuf,
    grace_ms: u64,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Caught and left unread. The wrapper decides what a signal means.
    let _signals = Signals::catch()?;
    // So that `pkill -9 quorlock` and `killall` take the wrapper only.
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"lock-supervisor")?;
    let mut tree = ProcessTree::adopt()?;
    let mut line = Line::new(UnixStream::connect(&args.socket).await?);
    let Some(Order::KillBy(kill_by)) = line.receive().await else { return Ok(()) };
    let grace = Duration::from_millis(args.grace_ms);

    let report = if orders::now() >= kill_by {
        Report { status: crate::exit::LOST, ran_out: true }
    } else {
        tree.start(&mut super::tether::command(&args.command)?)?;
        watch_over(&mut tree, &mut line, kill_by, grace).await
    };
    // The wrapper may be long gone.
    _ = line.send(&report).await;
    Ok(())
}

async fn watch_over(
    tree: &mut ProcessTree,
    line: &mut Line,
    mut kill_by: Duration,
    grace: Duration,
) -> Report {
    // The job stays in the wrapper's process group, where the terminal and the shell expect it.
    // This process leaves, so that stopping or killing that group does not take it too.
    _ = rustix::process::setpgid(None, None);
    let (signal, ran_out) = loop {
        let left = kill_by.saturating_sub(orders::now() + grace);
        tokio::select! {
            biased;
            () = tree.job_ended() => break (Signal::TERM, false),
            order = line.receive() => match order {
                Some(Order::KillBy(time)) => kill_by = time,
                Some(Order::Stop(raw)) => break (Signal::from_named_raw(raw).unwrap_or(Signal::TERM), false),
                None => break (Signal::TERM, false),
            },
            () = tokio::time::sleep(left.min(LONGEST_SLEEP)) => if left.is_zero() {
                break (Signal::TERM, true);
            },
        }
    };
    let status = tree.end(signal, kill_by.min(orders::now() + grace)).await;
    Report { status, ran_out }
}
