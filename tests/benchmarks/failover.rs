//! How long locks stop when the leader goes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use rustix::process::{Pid, Signal, kill_process};

use crate::entrant::{Entrant, SETTLING, System, median, with_client};
use crate::load::{self, Locker};
use crate::systems::Site;

const CONNECTIONS: usize = 8;
const ATTEMPT_EVERY: Duration = Duration::from_millis(10);

/// Later attempts are this share of the pause apart, so that a long pause does not gather a crowd.
const PRECISION: f64 = 0.02;

/// Enough for about three minutes.
const ATTEMPTS: usize = 350;

/// End each system's leader while many holders are connected, and time the pause
#[derive(clap::Args)]
pub struct Args {
    /// Each has a connection and a lock
    #[arg(long, default_value = "1000")]
    holders: std::num::NonZero<usize>,

    /// How many deaths of each kind a figure is the median of
    #[arg(long, default_value = "5")]
    kills: std::num::NonZero<usize>,

    /// Which systems to run. One Redis has no failover
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "quorlock,quorlock-zookeeper-client,zookeeper,etcd"
    )]
    only: Vec<System>,
}

#[derive(Clone, Copy, Debug)]
enum Death {
    /// `kill -9`, after which the host closes the process's ports.
    Process,
    /// SIGSTOP. As from a dead host, nothing comes, and no connection is closed.
    Host,
}

pub async fn run(args: Args, site: &Site) -> Result<()> {
    let mut table = String::from("| System | Killed process | Dead host |\n|---|--:|--:|");
    ensure!(!args.only.contains(&System::Redis), "one Redis has no leader to lose");
    for system in args.only {
        let mut entrant = Entrant::start(system, site).await?;
        table += &format!("\n| {system} |");
        for death in [Death::Process, Death::Host] {
            let mut pauses = Vec::new();
            for _ in 0..args.kills.get() {
                pauses.push(pause_ms(&mut entrant, death, args.holders.get()).await?);
            }
            pauses.sort_by(f64::total_cmp);
            let (least, most) = (pauses[0], pauses[pauses.len() - 1]);
            table += &format!(" {:.0} ms ({least:.0} to {most:.0}) |", median(pauses));
        }
    }
    println!("{table}");
    Ok(())
}

/// The holders are new each time, since a long pause can cost them their sessions.
async fn pause_ms(entrant: &mut Entrant, death: Death, holders: usize) -> Result<f64> {
    let Entrant { system, servers, address } = entrant;
    let pause = with_client!(&*address, |connect| {
        let holders = hold(holders, &connect).await?;
        tokio::time::sleep(SETTLING).await;
        let leader = servers.leader().await?;
        let pid = Pid::from_raw(servers.pids()[leader].cast_signed()).expect("it is positive");
        let end_leader = || match death {
            Death::Process => servers.kill(leader),
            Death::Host => kill_process(pid, Signal::STOP).expect("it is our child"),
        };
        let (pause, others) = pause(&connect, end_leader).await?;
        servers.kill(leader);
        servers.restart(leader)?;
        servers.leader().await?;
        let lockers = holders.into_iter().map(|(_, locker)| locker).chain(others);
        _ = tokio::time::timeout(SETTLING, join_all(lockers.map(Locker::finish))).await;
        pause
    });
    eprintln!("{system} paused for {pause:.0?} ({death:?})");
    Ok(1000.0 * pause.as_secs_f64())
}

async fn hold<L: Locker>(
    count: usize,
    connect: impl AsyncFn() -> Result<L>,
) -> Result<Vec<(L::Held, L)>> {
    let lockers = load::connect_many(count, connect).await?;
    let names = load::new_locks(&lockers[0], count).await?;
    let acquire =
        async |(mut locker, name): (L, String)| Ok((locker.acquire(&name).await?.0, locker));
    try_join_all(lockers.into_iter().zip(names).map(acquire)).await
}

/// The time from calling `end_leader` to the first whole cycle that began after it returned, and the
/// connections that it leaves.
///
/// Attempts start at a steady pace, each on a lock of its own, and every other one on a new
/// connection. So the result depends neither on how long a client waits for a request that the dead
/// leader took with it, nor on how long it waits before it connects again.
async fn pause<L: Locker>(
    connect: impl AsyncFn() -> Result<L>,
    end_leader: impl FnOnce(),
) -> Result<(Duration, Vec<L>)> {
    let lockers = load::connect_many(CONNECTIONS, &connect).await?;
    let names = load::new_locks(&lockers[0], ATTEMPTS).await?;
    let ended = Instant::now();
    end_leader();

    let old_or_new = lockers.iter().flat_map(|locker| [Some(locker.clone()), None]);
    let mut next = names.into_iter().zip(old_or_new.cycle());
    let attempt = async |(name, old): (String, Option<L>)| {
        let mut locker = match old {
            Some(locker) => locker,
            None => connect().await?,
        };
        let (held, _) = locker.acquire(&name).await?;
        locker.release(held).await
    };
    let (mut attempts, mut due) = (FuturesUnordered::new(), Instant::now());
    let pause = loop {
        tokio::select! {
            Some(outcome) = attempts.next() => if Result::is_ok(&outcome) { break ended.elapsed() },
            () = tokio::time::sleep_until(due.into()) => {
                attempts.push(attempt(next.next().context("locks did not flow again")?));
                due += ATTEMPT_EVERY.max(ended.elapsed().mul_f64(PRECISION));
            }
        }
    };
    drop(attempts);
    Ok((pause, lockers))
}
