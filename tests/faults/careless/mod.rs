//! `careless`

mod habits;
mod ports;
mod zookeeper;

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;
use procfs::process::Process;
use quorlock_client::{Client, Create, Transaction};
use quorlock_proto::limits::MAX_OWNED_PER_SESSION;
use rustix::process::{Resource, Rlimit, prlimit};
use tokio::time::{sleep, timeout};

use self::habits::{Careless, Habit, LARGE, PARENT, SMALL, WATCHED};
use self::ports::{Credentials, HTTP_PORT, Ports, ZOOKEEPER_PORT};
use crate::rig::{Cluster, Lan, Site, address, tool, until};

const OPEN_FILES: u64 = 1024;

/// The quota for data and the budget for clients, and the cap that the manual's rule gives for them.
const SIZES: [&str; 2] = ["--max-data=400MB", "--max-client-memory=256MB"];
const MEMORY_CAP_MB: u64 = 2 * 400 + 2 * 256 + 150;

/// Set careless clients on a cluster, one kind at a time and then all together
///
/// It fails on an election, on a node past its memory cap, and if a bystander loses its lock. Half
/// of the time is without TLS, and half is with it.
#[derive(clap::Args)]
pub struct Args {
    /// Of misbehaviour. A kind goes on until it has got somewhere
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,

    /// Which kinds [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Habit>,

    /// In the huge listings
    #[arg(long, default_value_t = 500_000)]
    children: usize,

    /// Clients on each node, for each kind of flood and of unread reply
    #[arg(long, default_value_t = habits::FLOODERS)]
    flooders: usize,

    /// The locks, or ephemeral nodes, of a session that dies
    #[arg(long, default_value_t = MAX_OWNED_PER_SESSION)]
    owned: usize,

    /// That of the bystanders
    #[arg(long, default_value = "4s", value_parser = humantime::parse_duration, value_name = "TIME")]
    session_timeout: Duration,
}

pub async fn run(args: Args, site: &Site) -> Result<()> {
    Lan::build(3).await?;
    let hosts = [1, 2, 3].map(address).join(",");
    let words = [
        site.program.as_ref(),
        "certs".as_ref(),
        site.folder.as_ref(),
        "--node".as_ref(),
        hosts.as_ref(),
    ];
    tool::run("env", &words).await?;
    run_on(Cluster::new(site, "plain", 3), None, &args).await.context("without TLS")?;

    let (mut cluster, credentials) =
        (Cluster::new(site, "tls", 3), Credentials::read(&site.folder)?);
    for (flag, file) in [("ca", "ca.pem".into()), ("cert", format!("node-{}.pem", address(1)))] {
        cluster.flags.push(format!("--tls-{flag}={}", site.folder.join::<String>(file).display()));
    }
    cluster.options = credentials.options.clone();
    run_on(cluster, Some(credentials.into()), &args).await.context("with TLS")
}

async fn run_on(mut cluster: Cluster, tls: Option<Arc<Credentials>>, args: &Args) -> Result<()> {
    let length = Duration::try_from_secs_f64(args.minutes * 30.0).context("--minutes")?;
    cluster.flags.extend(SIZES.map(String::from));
    cluster.flags.push(format!("--zookeeper-listen=0.0.0.0:{ZOOKEEPER_PORT}"));
    cluster.flags.push(format!("--http-listen=0.0.0.0:{HTTP_PORT}"));
    cluster.start_all().await?;
    let options = cluster.options.clone().discovery(false).connect_timeout(Duration::from_secs(60));
    let patient = options.clone().session_timeout(Duration::from_secs(120));
    prepare(&Client::connect_with(cluster.endpoints(), patient).await?, args.children).await?;

    let (mut nodes, mut native, mut compatible) = (Vec::new(), Vec::new(), Vec::new());
    for node in cluster.ids() {
        let files = Rlimit { current: Some(OPEN_FILES), maximum: Some(OPEN_FILES) };
        prlimit(Some(cluster.pid(node)?), Resource::Nofile, files)?;
        let (ports, options) = (
            Ports { node, tls: tls.clone() },
            options.clone().session_timeout(args.session_timeout),
        );
        native.push((node, Client::connect_with(cluster.endpoint(node), options).await?));
        compatible.push((node, zookeeper::open(&ports, args.session_timeout).await?));
        nodes.push(ports);
    }
    let slowest = Cell::new(Duration::ZERO);
    let native =
        try_join_all(native.into_iter().map(|(node, client)| hold(node, client, &slowest)));
    let compatible = compatible
        .into_iter()
        .map(|(node, socket)| stay_connected(node, socket, args.session_timeout));

    let all = if args.only.is_empty() { Habit::value_variants() } else { &args.only };
    let alone = all.chunks(1).map(|one| (one, length.mul_f64(0.6 / all.len() as f64)));
    let trouble = async {
        let term = cluster.term().await?;
        println!(
            "{:<20} {:>9} {:>19} {:>8}",
            if tls.is_some() { "WITH TLS" } else { "WITHOUT TLS" },
            "DEEDS",
            "SLOWEST LOCK CYCLE",
            "PEAK MB"
        );
        for (habits, length) in alone.chain([(all, length.mul_f64(0.4))]) {
            let name = if let [one] = habits { format!("{one:?}") } else { "All together".into() };
            let (deeds, peak_mb) =
                suffer(&mut cluster, &nodes, habits, args, length).await.context(name.clone())?;
            println!("{name:<20} {deeds:>9} {:>19.0?} {peak_mb:>8}", slowest.take());
            ensure!(cluster.term().await? == term, "{name} brought an election");
        }
        // For what is left to expire.
        sleep(3 * args.session_timeout.min(Duration::from_secs(4))).await;
        ensure!(cluster.term().await? == term, "the aftermath brought an election");
        Ok(())
    };
    tokio::select! {
        outcome = trouble => outcome?,
        Err(harm) = native => return Err(harm),
        Err(harm) = try_join_all(compatible) => return Err(harm),
    }
    cluster.finish().await
}

async fn prepare(client: &Client, children: usize) -> Result<()> {
    for path in [SMALL, WATCHED, PARENT] {
        client.create(Create::new(path)).await?;
    }
    client.create(Create::new(LARGE).value(vec![7; 1_000_000])).await?;
    for first in (0..children).step_by(5000) {
        let each =
            (first..children.min(first + 5000)).map(|at| Create::new(format!("{PARENT}/{at:010}")));
        client.commit(each.fold(Transaction::new(), Transaction::create)).await?;
    }
    Ok(client.close().await?)
}

/// Returns their deeds, and the most memory that any node has had.
async fn suffer(
    cluster: &mut Cluster,
    nodes: &[Ports],
    habits: &[Habit],
    &Args { flooders, owned, .. }: &Args,
    length: Duration,
) -> Result<(u64, u64)> {
    let (deeds, mut all) = (Arc::<AtomicU64>::default(), Vec::new());
    for (habit, ports) in habits.iter().flat_map(|habit| nodes.iter().map(move |it| (*habit, it))) {
        let client = |number| {
            (Careless { ports: ports.clone(), number, owned, deeds: deeds.clone() }, habit)
        };
        all.extend((0..habit.clients(flooders)).map(client));
    }
    // Or the leaks would take all the room before the others had begun.
    all.sort_by_key(|(_, habit)| habit.clients(flooders));
    let (_running, started) = (habits::let_loose(all)?, Instant::now());
    while started.elapsed() < length {
        check_memory(cluster)?;
        sleep(Duration::from_millis(100)).await;
    }
    until("the careless clients to get anywhere", async || {
        Ok(Some((deeds.load(Relaxed), check_memory(cluster)?)).filter(|(deeds, _)| *deeds > 0))
    })
    .await
}

fn check_memory(cluster: &mut Cluster) -> Result<u64> {
    cluster.check_running()?;
    let mut most = 0;
    for id in cluster.ids() {
        let peak_kib = Process::new(cluster.pid(id)?.as_raw_pid())?.status()?.vmhwm;
        most = most.max(peak_kib.unwrap_or(0) * 1024 / 1_000_000);
        ensure!(most <= MEMORY_CAP_MB, "node {id} has taken {most} MB, of {MEMORY_CAP_MB}");
    }
    Ok(most)
}

/// Keeps one lock, and takes another again and again.
async fn hold(node: u64, client: Client, slowest: &Cell<Duration>) -> Result<Infallible> {
    let guard = client.lock(format!("bystanders/held-{node}")).await?;
    let work = async {
        loop {
            let started = Instant::now();
            client.lock(format!("bystanders/busy-{node}")).await?.release().await?;
            slowest.update(|so_far| so_far.max(started.elapsed()));
            sleep(Duration::from_millis(50)).await;
        }
    };
    let outcome = guard.while_held(work).await.flatten();
    outcome.with_context(|| format!("the bystander on node {node} was harmed"))
}

/// As a ZooKeeper client does, whose recipes give a lock up when it is disconnected.
async fn stay_connected(
    node: u64,
    mut socket: impl ports::Socket,
    session_timeout: Duration,
) -> Result<Infallible> {
    loop {
        sleep(session_timeout / 3).await;
        match timeout(session_timeout / 3, zookeeper::call(&mut socket, &zookeeper::ping())).await {
            Ok(Ok(())) => {}
            failure => {
                bail!("the ZooKeeper bystander on node {node} was disconnected: {failure:?}")
            }
        }
    }
}
