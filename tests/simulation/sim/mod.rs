//! Runs seeds on all cores, and reports.

mod checker;
mod disk;
mod faults;
mod leases;
mod members;
mod network;
mod peers;
mod process;
mod promises;
mod scenario;
mod stale_reads;
mod versions;
mod workload;
mod world;
mod zookeeper;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use clap::Parser;
use parking_lot::Mutex;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::edits::FAULTS;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The name of a fault in `faults.toml`.
type Bug = &'static str;

/// Every so many seeds, one is run twice and must do the same.
const REPLAY_EVERY: u64 = 25;

/// Run quorlock under simulated faults, and check its promises
#[derive(Parser)]
#[command(bin_name = "cargo simulate")]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this one seed, and print what happens
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
    /// Also prints the nodes' and clients' logs, by a filter such as `info,openraft=debug`.
    #[arg(long, value_name = "FILTER", requires = "replay")]
    log: Option<Targets>,
    /// Break this rule
    #[arg(long, value_parser = parse_bug)]
    plant: Option<Bug>,
    /// Break each rule in turn, and fail unless the checker notices within the seeds
    #[arg(long, conflicts_with_all = ["plant", "replay"])]
    plant_each: bool,
    /// How many seeds to run at once [default: one for each core]
    #[arg(long)]
    threads: Option<std::num::NonZero<usize>>,
}

fn parse_bug(name: &str) -> Result<Bug, String> {
    let names = || FAULTS.keys().map(String::as_str);
    names().find(|it| *it == name).ok_or(format!("choose from {:?}", Vec::from_iter(names())))
}

#[derive(Default)]
struct Totals {
    counts: BTreeMap<&'static str, u64>,
    /// The lowest seed that failed, and how.
    failure: Option<(u64, String)>,
}

impl Args {
    fn run(&self, seeds: Range<u64>, bug: Option<Bug>) -> Totals {
        let (next, totals) = (AtomicU64::new(seeds.start), Mutex::new(Totals::default()));
        let work = || {
            while totals.lock().failure.is_none()
                && let seed = next.fetch_add(1, Relaxed)
                && seed < seeds.end
            {
                let mut report = scenario::run(seed, bug, self.replay.is_some());
                if seed % REPLAY_EVERY == 0 && scenario::run(seed, bug, false) != report {
                    report.violation.get_or_insert("a second run of the seed differs".into());
                }
                let Totals { counts, failure } = &mut *totals.lock();
                for (name, count) in report.counts.into_iter().chain([("seeds", 1)]) {
                    *counts.entry(name).or_default() += count;
                }
                if counts["seeds"] % 5000 == 0 {
                    eprintln!("{} seeds done", counts["seeds"]);
                }
                let found = report.violation.map(|violation| (seed, violation));
                *failure = failure.take().into_iter().chain(found).min();
            }
        };
        let threads = self.threads.or(std::thread::available_parallelism().ok());
        std::thread::scope(|scope| {
            (0..threads.map_or(1, Into::into)).for_each(|_| _ = scope.spawn(work));
        });
        totals.into_inner()
    }
}

fn describe((seed, violation): &(u64, String), bug: Option<Bug>) -> String {
    let plant = bug.map(|bug| format!(" --plant {bug}")).unwrap_or_default();
    format!("{violation}\n  cargo simulate --replay {seed}{plant}")
}

pub fn main() -> ExitCode {
    let (args, started) = (Args::parse(), Instant::now());
    scenario::report_panics();
    if let Some(targets) = args.log.clone() {
        let lines = tracing_subscriber::fmt::layer().without_time();
        tracing_subscriber::registry().with(lines).with(targets).init();
    }
    let seeds = args.replay.map_or(args.from..args.from + args.seeds, |seed| seed..seed + 1);
    let passed = if args.plant_each {
        let caught = FAULTS.iter().map(|(bug, fault)| {
            let searches = [fault.seed..fault.seed + 1, seeds.clone()];
            let failure = searches.into_iter().find_map(|seeds| args.run(seeds, Some(bug)).failure);
            // A panic is a fault of its own, and says nothing of the checker.
            let is_caught = failure.as_ref().is_some_and(|it| !it.1.starts_with(scenario::PANIC));
            let verdict = if is_caught { "caught" } else { "NOT caught" };
            let how = failure.map_or("no violation".into(), |it| describe(&it, Some(bug)));
            println!("{bug} is {verdict}: {how}");
            is_caught
        });
        caught.filter(|is_caught| !is_caught).count() == 0
    } else {
        let Totals { counts, failure } = args.run(seeds, args.plant);
        counts.iter().for_each(|(name, count)| println!("{count:>12}  {name}"));
        match &failure {
            Some(failure) => println!("FAILED: {}", describe(failure, args.plant)),
            None => println!("No violation, in {:.0?}", started.elapsed()),
        }
        failure.is_none()
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
