//! The comparison. All servers run throughout, and take turns under load, so that a slow minute of
//! the machine falls on them all.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;

use crate::entrant::{Address, Entrant, SETTLING, System, median, with_client};
use crate::load::{self, Measured};
use crate::shape::Shape;
use crate::systems::Site;
use crate::{chart, usage};

/// Redis is tried with each of these pauses before a retry, and runs with its best.
const RETRY_PAUSES_MS: [u64; 5] = [1, 3, 10, 30, 100];

/// Run each load on quorlock, ZooKeeper, etcd and Redis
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

struct Run {
    measured: Measured,
    /// The leader's time on a core, for each cycle.
    cpu_us: f64,
}

/// An entrant, and how it did.
struct Record {
    entrant: Entrant,
    runs: BTreeMap<Shape, Vec<Run>>,
    /// Those that Redis did best with.
    retry_pauses: BTreeMap<Shape, Duration>,
}

impl Record {
    async fn load(&mut self, shape: Shape, duration: Duration) -> Result<Run> {
        let Entrant { system, servers, address } = &mut self.entrant;
        if let (Address::Redis(_, pause), Some(best)) =
            (&mut *address, self.retry_pauses.get(&shape))
        {
            *pause = *best;
        }
        let (name, leader) = (format!("{shape} on {system}"), servers.leader().await?);
        let spread = address.spread_from(leader);
        let address = spread.as_ref().unwrap_or(address);
        let load =
            with_client!(address, |connect| load::start(connect, shape.size(), duration).await);
        let load = load.with_context(|| name.clone())?;
        tokio::time::sleep_until(load.measuring.start.into()).await;
        let percent = usage::busy_cpu_percent(servers.pids()[leader], duration).await?;
        let measured = load.finished.await.with_context(|| name.clone())?;
        ensure!(measured.overlaps == 0, "{name}: {} grants overlapped another", measured.overlaps);
        let (rate, p99) = (measured.cycles_per_second, measured.acquire_ms(0.99));
        let cpu_us = 1e4 * percent / rate;
        eprintln!("{name}: {rate:.0} a second, p99 {p99:.1} ms, {cpu_us:.1} µs of the leader");
        Ok(Run { measured, cpu_us })
    }

    async fn find_best_retry_pause(&mut self, shape: Shape, duration: Duration) -> Result<()> {
        let mut rates = Vec::new();
        for pause in RETRY_PAUSES_MS.map(Duration::from_millis) {
            self.retry_pauses.insert(shape, pause);
            rates.push((self.load(shape, duration).await?.measured.cycles, pause));
        }
        self.retry_pauses.extend(rates.into_iter().max().map(|(_, best)| (shape, best)));
        Ok(())
    }

    fn median(&self, shape: Shape, figure: impl Fn(&Run) -> f64) -> f64 {
        median(self.runs[&shape].iter().map(figure).collect())
    }

    fn rate(&self, shape: Shape) -> f64 {
        self.median(shape, |run| run.measured.cycles_per_second)
    }
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

pub async fn run(args: Args, site: &Site) -> Result<()> {
    let (shapes, mut records) = (or_all(&args.shape), Vec::new());
    for system in or_all(&args.only) {
        let entrant = Entrant::start(*system, site).await?;
        records.push(Record { entrant, runs: <_>::default(), retry_pauses: <_>::default() });
    }
    tokio::time::sleep(SETTLING).await;
    let idle = try_join_all(records.iter().map(async |record| {
        let pids = record.entrant.servers.pids();
        let percent = usage::cpu_percent(&pids, 2 * args.duration).await?;
        anyhow::Ok((percent, usage::resident_mb(&pids)?))
    }));
    let idle = idle.await?;

    eprintln!("warming up");
    for record in &mut records {
        if record.entrant.system == System::Zookeeper {
            for shape in [Shape::Spread, Shape::Shared, Shape::Hot] {
                record.load(shape, args.warm_up / 3).await?;
            }
        } else if record.entrant.system == System::Redis {
            for shape in
                shapes.iter().filter(|shape| matches!(shape, Shape::Hot | Shape::LongQueue))
            {
                record.find_best_retry_pause(*shape, args.duration / 2).await?;
            }
        }
    }
    for shape in shapes.iter().cycle().take(shapes.len() * args.runs.get()) {
        for record in &mut records {
            let run = record.load(*shape, args.duration).await?;
            record.runs.entry(*shape).or_default().push(run);
        }
    }
    print_speeds(shapes, &records);
    if let Some(file) = args.chart {
        let bars = |shape| records.iter().map(|it| (it.entrant.system, it.rate(shape))).collect();
        let panels: Vec<_> = shapes.iter().map(|shape| (*shape, bars(*shape))).collect();
        std::fs::write(file, chart::draw(&panels))?;
    }

    println!("\n| System | Idle memory | Peak memory | Idle CPU |\n|---|--:|--:|--:|");
    for (Record { entrant, .. }, (cpu, idle_mb)) in records.iter().zip(idle) {
        let (system, peak_mb) = (entrant.system, usage::peak_mb(&entrant.servers.pids())?);
        println!("| {system} | {idle_mb:.0} MB | {peak_mb:.0} MB | {cpu:.1}% |");
    }
    Ok(())
}

fn print_speeds(shapes: &[Shape], records: &[Record]) {
    println!(
        "| Shape | System | Cycles a second | Range | Ratio | Acquire p50, p99, longest | Leader's CPU |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    for &shape in shapes {
        let is_peer = |it: &&Record| matches!(it.entrant.system, System::Zookeeper | System::Etcd);
        let best_peer = records.iter().filter(is_peer).map(|it| it.rate(shape)).reduce(f64::max);
        for record in records {
            let (system, rate) = (record.entrant.system, record.rate(shape));
            let retry = record.retry_pauses.get(&shape).map(|pause| format!(", every {pause:?}"));
            let retry = retry.unwrap_or_default();
            let rates = record.runs[&shape].iter().map(|run| run.measured.cycles_per_second);
            let (least, most) = (rates.clone().fold(rate, f64::min), rates.fold(rate, f64::max));
            let ratio = best_peer.map(|peer| format!("{:.2}×", rate / peer)).unwrap_or_default();
            let [p50, p99, longest] =
                [0.5, 0.99, 1.0].map(|at| record.median(shape, |run| run.measured.acquire_ms(at)));
            let cpu_us = record.median(shape, |run| run.cpu_us);
            println!(
                "| `{shape}` | {system}{retry} | {rate:.0} | {least:.0} to {most:.0} | {ratio} \
                 | {p50:.1}, {p99:.1}, {longest:.0} ms | {cpu_us:.1} µs |"
            );
        }
    }
}
