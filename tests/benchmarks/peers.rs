//! The comparison. All servers run throughout, and take turns under load, so that a slow minute of
//! the machine falls on them all.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;

use crate::load::{self, Locker, Measured};
use crate::shape::Shape;
use crate::systems::etcd::{self, Etcd};
use crate::systems::redis::{self, Redis};
use crate::systems::zookeeper::{self, ZooKeeper};
use crate::systems::{Servers, Site, quorlock};
use crate::{chart, failover, usage};

/// For a restarted server to catch up, or a new one to finish starting.
const SETTLING: Duration = Duration::from_secs(3);

/// Run each load on quorlock, ZooKeeper, etcd and Redis, and then kill their leaders
#[derive(clap::Args)]
pub struct Args {
    /// Which loads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    shape: Vec<Shape>,

    /// Which systems to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<System>,

    /// How many runs each figure is the median of
    #[arg(long, default_value = "3")]
    runs: std::num::NonZero<usize>,

    /// The length of one run
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration, value_name = "TIME")]
    duration: Duration,

    /// For how long ZooKeeper's JVMs are put under load first
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration, value_name = "TIME")]
    warm_up: Duration,

    /// Draw the rates into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

/// Kill the leaders of quorlock and ZooKeeper while many holders are connected, and time the pause
#[derive(clap::Args)]
pub struct CrowdArgs {
    /// Each has a connection and a lock
    #[arg(long, default_value = "1000")]
    holders: std::num::NonZero<usize>,

    /// How many kills each figure is the median of
    #[arg(long, default_value = "20")]
    kills: std::num::NonZero<usize>,
}

/// Servers and a client.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum System {
    Quorlock,
    QuorlockZookeeperClient,
    Zookeeper,
    Etcd,
    Redis,
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Quorlock => "quorlock",
            Self::QuorlockZookeeperClient => "quorlock, ZooKeeper client",
            Self::Zookeeper => "ZooKeeper",
            Self::Etcd => "etcd",
            Self::Redis => "Redis",
        })
    }
}

enum Address {
    Quorlock(String),
    ZooKeeper(String),
    Etcd(Vec<String>),
    Redis(std::net::SocketAddr),
}

/// Evaluates `$work` with `$connect` as the client for `$address`. Each client is another type.
macro_rules! with_client {
    ($address:expr, |$connect:ident| $work:expr) => {
        match $address {
            Address::Quorlock(at) => with_client!(quorlock::connect(at), $connect, $work),
            Address::ZooKeeper(at) => with_client!(zookeeper::connect(at), $connect, $work),
            Address::Etcd(at) => with_client!(etcd::connect(at), $connect, $work),
            Address::Redis(at) => with_client!(redis::connect(*at), $connect, $work),
        }
    };
    ($connection:expr, $connect:ident, $work:expr) => {{
        let $connect = async || $connection.await;
        $work
    }};
}

struct Entrant {
    system: System,
    servers: Box<dyn Servers>,
    address: Address,
    runs: BTreeMap<Shape, Vec<Measured>>,
}

impl Entrant {
    async fn start(system: System, site: &Site) -> Result<Self> {
        let (address, servers): (_, Box<dyn Servers>) = match system {
            System::Quorlock => {
                let cluster = quorlock::start(site, "native").await?;
                (Address::Quorlock(cluster.endpoints()), Box::new(cluster))
            }
            System::QuorlockZookeeperClient => {
                let cluster = quorlock::start(site, "compatible").await?;
                (Address::ZooKeeper(cluster.zookeeper_hosts()), Box::new(cluster))
            }
            System::Zookeeper => {
                let cluster = ZooKeeper::start(site).await?;
                (Address::ZooKeeper(cluster.hosts()), Box::new(cluster))
            }
            System::Etcd => {
                let cluster = Etcd::start(site).await?;
                (Address::Etcd(cluster.endpoints()), Box::new(cluster))
            }
            System::Redis => {
                let server = Redis::start(site).await?;
                (Address::Redis(server.port.address), Box::new(server))
            }
        };
        Ok(Self { system, servers, address, runs: BTreeMap::new() })
    }

    async fn load(&self, shape: Shape, duration: Duration) -> Result<Measured> {
        let name = format!("{shape} on {}", self.system);
        let run =
            with_client!(&self.address, |connect| load::run(connect, shape.size(), duration).await);
        let run = run.with_context(|| name.clone())?;
        ensure!(run.overlaps == 0, "{name}: {} grants overlapped another", run.overlaps);
        eprintln!(
            "{name}: {:.0} a second, p99 {:.1} ms",
            run.cycles_per_second,
            run.acquire_ms(0.99)
        );
        Ok(run)
    }

    async fn pause_ms(&mut self) -> Result<f64> {
        let leader = self.servers.leader().await?;
        let kill = || self.servers.kill(leader);
        let pause = with_client!(&self.address, |connect| failover::pause(connect, kill).await)?;
        eprintln!("{} paused for {pause:.0?}", self.system);
        self.servers.restart(leader)?;
        self.servers.leader().await?;
        tokio::time::sleep(SETTLING).await;
        Ok(1000.0 * pause.as_secs_f64())
    }

    fn median(&self, shape: Shape, figure: impl Fn(&Measured) -> f64) -> f64 {
        median(self.runs[&shape].iter().map(figure).collect())
    }

    fn rate(&self, shape: Shape) -> f64 {
        self.median(shape, |run| run.cycles_per_second)
    }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

pub async fn run(args: Args, site: &Site) -> Result<()> {
    let (shapes, mut entrants) = (or_all(&args.shape), Vec::new());
    for system in or_all(&args.only) {
        entrants.push(Entrant::start(*system, site).await?);
    }
    tokio::time::sleep(SETTLING).await;
    let idle = try_join_all(entrants.iter().map(async |entrant| {
        let pids = entrant.servers.pids();
        anyhow::Ok((
            usage::cpu_percent(&pids, 2 * args.duration).await?,
            usage::resident_mb(&pids)?,
        ))
    }));
    let idle = idle.await?;

    if let Some(jvm) = entrants.iter().find(|entrant| entrant.system == System::Zookeeper) {
        eprintln!("warming up");
        for shape in [Shape::Spread, Shape::Shared, Shape::Hot] {
            jvm.load(shape, args.warm_up / 3).await?;
        }
    }
    for shape in shapes.iter().cycle().take(shapes.len() * args.runs.get()) {
        for entrant in &mut entrants {
            let run = entrant.load(*shape, args.duration).await?;
            entrant.runs.entry(*shape).or_default().push(run);
        }
    }
    print_speeds(shapes, &entrants);
    if let Some(file) = args.chart {
        let bars = |shape| entrants.iter().map(|each| (each.system, each.rate(shape))).collect();
        let panels: Vec<_> = shapes.iter().map(|shape| (*shape, bars(*shape))).collect();
        std::fs::write(file, chart::draw(&panels))?;
    }

    let mut table = String::from(
        "\n| System | Idle memory | Peak memory | Idle CPU | Pause after `kill -9` |\n|---|--:|--:|--:|--:|",
    );
    for (entrant, (cpu, idle_mb)) in entrants.iter_mut().zip(idle) {
        let (system, peak_mb) = (entrant.system, usage::peak_mb(&entrant.servers.pids())?);
        let mut pause = String::from("no failover");
        if system != System::Redis {
            let mut pauses = Vec::new();
            for _ in 0..args.runs.get() {
                pauses.push(entrant.pause_ms().await?);
            }
            pause = format!("{:.0} ms", median(pauses));
        }
        table +=
            &format!("\n| {system} | {idle_mb:.0} MB | {peak_mb:.0} MB | {cpu:.1}% | {pause} |");
    }
    println!("{table}");
    Ok(())
}

pub async fn run_crowd(args: CrowdArgs, site: &Site) -> Result<()> {
    let mut table = String::from("| System | Median pause | Range |\n|---|--:|--:|");
    for system in [System::Quorlock, System::QuorlockZookeeperClient, System::Zookeeper] {
        let mut entrant = Entrant::start(system, site).await?;
        let _holders =
            with_client!(&entrant.address, |connect| hold(args.holders.get(), connect).await)?;
        let mut pauses = Vec::new();
        for _ in 0..args.kills.get() {
            pauses.push(entrant.pause_ms().await?);
        }
        pauses.sort_by(f64::total_cmp);
        let (least, most) = (pauses[0], pauses[pauses.len() - 1]);
        table += &format!("\n| {system} | {:.0} ms | {least:.0} to {most:.0} ms |", median(pauses));
    }
    println!("{table}");
    Ok(())
}

/// They stay connected, and hold, until the result is dropped.
async fn hold<L: Locker>(
    count: usize,
    connect: impl AsyncFn() -> Result<L>,
) -> Result<Box<dyn std::any::Any>> {
    let lockers = load::connect_many(count, connect).await?;
    let names = load::new_locks(&lockers[0], count).await?;
    let acquire =
        async |(mut locker, name): (L, String)| anyhow::Ok((locker.acquire(&name).await?, locker));
    Ok(Box::new(try_join_all(lockers.into_iter().zip(names).map(acquire)).await?))
}

fn print_speeds(shapes: &[Shape], entrants: &[Entrant]) {
    println!("| Shape | System | Cycles a second | Range | Ratio | Acquire p50 | Acquire p99 |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    for &shape in shapes {
        let peers =
            entrants.iter().filter(|it| matches!(it.system, System::Zookeeper | System::Etcd));
        let best_peer = peers.map(|peer| peer.rate(shape)).reduce(f64::max);
        for entrant in entrants {
            let (system, rate) = (entrant.system, entrant.rate(shape));
            let rates = entrant.runs[&shape].iter().map(|run| run.cycles_per_second);
            let (least, most) = (rates.clone().fold(rate, f64::min), rates.fold(rate, f64::max));
            let ratio = best_peer.map(|peer| format!("{:.2}×", rate / peer)).unwrap_or_default();
            let [p50, p99] = [0.5, 0.99].map(|at| entrant.median(shape, |run| run.acquire_ms(at)));
            println!(
                "| `{shape}` | {system} | {rate:.0} | {least:.0} to {most:.0} | {ratio} | {p50:.1} ms | {p99:.1} ms |"
            );
        }
    }
}
