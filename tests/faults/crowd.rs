//! `crowd`

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::rig::{Cluster, Lan, Site, Threads, connect};

/// Kill the leader under a crowd of connected holders, and check that none loses its lock
#[derive(clap::Args)]
pub struct Args {
    /// Each has a client, a connection and a lock
    #[arg(long, default_value_t = 1000)]
    holders: usize,

    /// For the holders, which in real life are many programs
    #[arg(long, default_value = "4")]
    threads: std::num::NonZero<usize>,

    #[arg(long, default_value = "20")]
    kills: std::num::NonZero<usize>,

    /// Threads that only take the cores
    #[arg(long, default_value_t = 0)]
    busy_loops: usize,

    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME")]
    session_timeout: Duration,
}

pub async fn run(args: Args, site: &Site) -> anyhow::Result<()> {
    Lan::build(3).await?;
    let mut cluster = Cluster::new(site, "node", 3);
    cluster.start_all().await?;
    let endpoints = cluster.endpoints();
    let threads = Threads::new(args.threads.get())?;
    let hold = async |number| {
        let (endpoints, timeout) = (endpoints.clone(), args.session_timeout);
        let client = threads.handle.spawn(async move { connect(&endpoints, timeout).await });
        anyhow::Ok(client.await??.lock(format!("held/{number}")).await?)
    };
    let guards: Vec<_> = stream::iter(0..args.holders).map(hold).buffered(50).try_collect().await?;
    let witness = connect(&endpoints, args.session_timeout).await?;

    let running = Arc::new(());
    for _ in 0..args.busy_loops {
        let running = Arc::downgrade(&running);
        std::thread::spawn(move || while running.strong_count() > 0 {});
    }
    let (mut pauses, first_term) = (Vec::new(), cluster.term().await?);
    for _ in 0..args.kills.get() {
        let (leader, pause) = cluster.kill_leader(&witness).await?;
        pauses.push(pause);
        cluster.start(&[leader])?;
        cluster.leader().await?;
        // By then every holder has had to renew.
        tokio::time::sleep(args.session_timeout / 4).await;
        let lost = guards.iter().filter(|guard| !guard.is_held()).count();
        ensure!(lost == 0, "{lost} locks were lost, after pauses of {pauses:.0?}");
    }
    tokio::time::sleep(args.session_timeout).await;
    ensure!(guards.iter().all(|guard| guard.is_held()), "a lock was lost after the last kill");
    let elections = cluster.term().await? - first_term;
    cluster.finish().await?;
    pauses.sort();
    println!(
        "kills: {}, elections: {elections}, median pause: {:.2?}, longest: {:.2?}; locks lost: 0 of {}",
        pauses.len(),
        pauses[pauses.len() / 2],
        pauses[pauses.len() - 1],
        guards.len()
    );
    Ok(())
}
