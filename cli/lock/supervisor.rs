//! The job's parent. It lets the job live only while the wrapper keeps saying that the lock is safe.

use std::ffi::OsString;
use std::time::Duration;

use rustix::process::Signal;

use super::child_socket;
use super::orders::{self, Line, Order, Report};
use super::process_tree::ProcessTree;
use super::tether::{self, Tether};
use crate::signals::Signals;

/// Timers stand still during a suspend, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    grace_ms: u64,
    linger_ms: u64,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Caught and left unread. The wrapper decides what a signal means.
    let _signals = Signals::catch_for_a_job()?;
    // So that `pkill -9 quorlock` and `killall` take the wrapper only.
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"lock-supervisor")?;
    let mut tree = ProcessTree::adopt()?;
    let mut line = Line::new(child_socket::accept()?)?;
    let Some(Order::KillBy(kill_by)) = line.receive().await else { return Ok(()) };

    let unstarted = Report { never_started: true, ..Report::default() };
    let report = match (orders::now() < kill_by).then(|| Tether::start(&args.command, &mut tree)) {
        None => Report { ran_out: true, ..unstarted },
        Some(Err(cause)) => {
            Report { status: tether::explain(&args.command[0], &cause), ..unstarted }
        }
        Some(Ok(tether)) => {
            // The job stays in the wrapper's process group, where the terminal and the shell expect it.
            // This process leaves, so that stopping or killing that group does not take it too. It leaves the
            // session as well, or the job's end could orphan the group, whose stopped members then get HUP.
            _ = rustix::process::setsid();
            let report = watch_over(&mut tree, &mut line, kill_by, &args).await;
            Report { never_started: tether.never_started(), ..report }
        }
    };
    // The wrapper may be long gone.
    _ = line.send(&report).await;
    Ok(())
}

async fn watch_over(
    tree: &mut ProcessTree,
    line: &mut Line,
    mut kill_by: Duration,
    args: &Args,
) -> Report {
    let [grace, linger] = [args.grace_ms, args.linger_ms].map(Duration::from_millis);
    let known = |raw| Signal::from_named_raw(raw).unwrap_or(Signal::TERM);
    // Set once the job's own process has ended.
    let (mut helpers_until, mut typed) = (None::<Duration>, None);
    let (signal, ran_out) = loop {
        let safe_for = kill_by.saturating_sub(orders::now() + grace);
        let lingers_for =
            helpers_until.map_or(Duration::MAX, |end| end.saturating_sub(orders::now()));
        let an_end = async {
            match helpers_until {
                None => return Some(tree.job_ended().await),
                Some(_) => tree.all_ended().await,
            }
            None
        };
        tokio::select! {
            biased;
            status = an_end => match status {
                Some(status) if typed == Some(i32::from(status) - 128) => helpers_until = Some(orders::now()),
                Some(_) => helpers_until = Some(orders::now().saturating_add(linger)),
                None => break (Signal::TERM, false),
            },
            order = line.receive() => match order {
                Some(Order::KillBy(time)) => kill_by = time,
                Some(Order::Pass(raw)) => tree.signal_job(known(raw)),
                Some(Order::Typed(raw)) if helpers_until.is_none() => typed = Some(raw),
                Some(Order::Stop(raw)) => break (known(raw), false),
                Some(Order::Typed(_)) | None => break (Signal::TERM, false),
            },
            () = tokio::time::sleep(safe_for.min(lingers_for).min(LONGEST_SLEEP)) => if safe_for.is_zero() {
                break (Signal::TERM, true);
            },
        }
        if lingers_for.is_zero() {
            break (Signal::TERM, false);
        }
    };
    // The search for names is slow on a crowded host, and must not make KILL late.
    let stopped = if helpers_until.is_some() && !ran_out { tree.names() } else { Vec::new() };
    let status = tree.end(signal, kill_by.min(orders::now() + grace)).await;
    Report { status, ran_out, stopped, never_started: false }
}
