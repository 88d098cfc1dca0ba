//! How quorlock's costs grow with waiters, held locks and sessions. Each row has a new cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::entrant::median;
use crate::local_cluster::LocalCluster;
use crate::shape::{Shape, Size};
use crate::systems::{Servers, Site, quorlock, until};
use crate::{load, usage};

const QUEUE_CONNECTIONS: usize = 100;
const LOCKS_PER_SESSION: usize = 50_000;
const ACQUIRING_AT_ONCE: usize = 1024;

/// Measure long queues, many held locks and many sessions
#[derive(clap::Args)]
pub struct Args {
    /// The lengths of the queue, in multiples of 100
    #[arg(long, value_delimiter = ',', default_value = "100,10000", num_args = 0..)]
    waiters: Vec<usize>,

    /// The numbers of held locks
    #[arg(long, value_delimiter = ',', default_value = "100000,1000000", num_args = 0..)]
    held: Vec<usize>,

    /// The numbers of idle sessions
    #[arg(long, value_delimiter = ',', default_value = "1000,10000", num_args = 0..)]
    sessions: Vec<usize>,

    /// The length of one measurement
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME")]
    duration: Duration,
}

pub async fn run(args: Args, site: &Site) -> Result<()> {
    println!("| Waiters | Hand-offs a second |\n|--:|--:|");
    let mut rates = vec![Vec::new(); args.waiters.len()];
    for round in 0..3 {
        for (count, rates) in args.waiters.iter().zip(&mut rates) {
            let cluster = quorlock::start(site, &format!("waiters-{count}-{round}")).await?;
            rates.push(hand_off_rate(&cluster, *count, args.duration).await?);
        }
    }
    for (count, rates) in args.waiters.iter().zip(rates) {
        println!("| {count} | {:.0} |", median(rates));
    }

    println!(
        "\n| Held locks | Memory for each | Snapshot | Time to write it | Acquire p99, longest | Restart |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    for count in args.held {
        hold(quorlock::start(site, &format!("held-{count}")).await?, count, args.duration).await?;
    }

    println!(
        "\n| Sessions | Locks each | CPU of the leader | CPU of a follower | Leader's memory for each |"
    );
    println!("|--:|--:|--:|--:|--:|");
    for count in args.sessions {
        for locks_each in [0, 1] {
            let cluster = quorlock::start(site, &format!("sessions-{count}-{locks_each}")).await?;
            keep_alive(cluster, (count, locks_each), args.duration).await?;
        }
    }
    Ok(())
}

async fn hand_off_rate(cluster: &LocalCluster, waiters: usize, duration: Duration) -> Result<f64> {
    let tasks_each = waiters.div_ceil(QUEUE_CONNECTIONS);
    let size = Size { connections: QUEUE_CONNECTIONS, tasks_each, locks: 1, is_fresh: false };
    let run =
        load::run(async || quorlock::connect(&cluster.endpoints()).await, size, duration).await?;
    ensure!(run.overlaps == 0, "{} grants overlapped another", run.overlaps);
    Ok(run.cycles_per_second)
}

async fn hold(mut cluster: LocalCluster, count: usize, duration: Duration) -> Result<()> {
    let (endpoints, pids) = (cluster.endpoints(), cluster.pids());
    let connect = async || quorlock::connect(&endpoints).await;
    let empty_mb = usage::resident_mb(&pids)?;
    let clients = load::connect_many(count.div_ceil(LOCKS_PER_SESSION), &connect).await?;
    let locks = stream::iter((0..count).zip(clients.iter().cycle()))
        .map(|(order, client)| client.lock(format!("orders/{order}")));
    let guards: Vec<_> = locks.buffer_unordered(ACQUIRING_AT_ONCE).try_collect().await?;
    let bytes_each = (usage::resident_mb(&pids)? - empty_mb) * 1e6 / count as f64;

    // Other locks come and go until there is a snapshot that has all of these.
    let leader = Servers::leader(&mut cluster).await?;
    let follower = (leader + 1) % 3;
    let all_held = quorlock::status(&cluster, leader).await?.applied_index;
    let (mut p99, mut longest) = (0.0, 0.0);
    while quorlock::status(&cluster, follower).await?.snapshot_index < all_held {
        let run = load::run(&connect, Shape::Shared.size(), duration).await?;
        p99 = run.acquire_ms(0.99).max(p99);
        longest = run.acquire_ms(1.0).max(longest);
    }
    let id = cluster.members[follower].id;
    let snapshot_mb = cluster.data_dir(id).join("snapshot").metadata()?.len() as f64 / 1e6;
    let log = std::fs::read_to_string(cluster.log_file(id))?;
    let took = log.lines().rev().find_map(|line| line.split_once("wrote a snapshot in "));
    let took =
        took.and_then(|(_, rest)| rest.split(' ').next()).context("no snapshot is logged")?;

    let applied = quorlock::status(&cluster, leader).await?.applied_index;
    Servers::kill(&mut cluster, follower);
    let started = Instant::now();
    cluster.restart(follower)?;
    until("the restarted node", async || {
        ensure!(
            quorlock::status(&cluster, follower).await?.applied_index >= applied,
            "it is behind"
        );
        Ok(())
    })
    .await?;
    let restart = started.elapsed();
    ensure!(guards.iter().all(|guard| guard.is_held()), "a held lock was lost");
    println!(
        "| {count} | {bytes_each:.0} B | {snapshot_mb:.0} MB | {took} | {p99:.0} ms, {longest:.0} ms | {restart:.1?} |"
    );
    Ok(())
}

async fn keep_alive(
    mut cluster: LocalCluster,
    (count, locks_each): (usize, usize),
    duration: Duration,
) -> Result<()> {
    let (endpoints, pids) = (cluster.endpoints(), cluster.pids());
    let member = Servers::leader(&mut cluster).await?;
    let (leader, follower) = ([pids[member]], [pids[(member + 1) % 3]]);
    let empty_mb = usage::resident_mb(&leader)?;
    let clients = load::connect_many(count, async || quorlock::connect(&endpoints).await).await?;
    let holders = clients.iter().take(count * locks_each).enumerate();
    let guards =
        try_join_all(holders.map(async |(at, client)| client.lock(format!("held/{at}")).await))
            .await?;
    let sessions: Vec<_> = clients.iter().map(|client| client.session_id()).collect();
    let (leading, following) = tokio::try_join!(
        usage::cpu_percent(&leader, duration),
        usage::cpu_percent(&follower, duration)
    )?;
    let kb_each = (usage::resident_mb(&leader)? - empty_mb) * 1e3 / count as f64;
    ensure!(clients.iter().map(|client| client.session_id()).eq(sessions), "a session expired");
    ensure!(guards.iter().all(|guard| guard.is_held()), "a lock was lost");
    println!("| {count} | {locks_each} | {leading:.1}% | {following:.1}% | {kb_each:.0} kB |");
    Ok(())
}
