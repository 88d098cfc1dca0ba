//! Fault runs on real node processes. They need root, iproute2, nftables, e2fsprogs and xfsprogs.
//!
//! A seed fixes which faults come in which order. It does not fix how the processes interleave, so
//! a run that fails keeps its folder, with the nodes' logs and data.

mod careless;
mod crowd;
mod disks;
mod distance;
#[path = "../../cli/file_limit.rs"]
mod file_limit;
mod ledger;
mod members;
mod names;
mod network;
mod power_cuts;
mod rig;
mod soak;

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::Parser;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::signal::unix::{SignalKind, signal};

use self::rig::{Site, isolation};

/// Put real quorlock nodes through faults, and check that they keep their promises
#[derive(Parser)]
struct Args {
    /// The program under test
    #[arg(long, global = true, default_value = "target/debug/quorlock", value_name = "PATH")]
    quorlock: PathBuf,

    /// Chooses the faults [default: random]
    #[arg(long, global = true)]
    seed: Option<u64>,

    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    Network(network::Args),
    Members(members::Args),
    PowerCuts(power_cuts::Args),
    Disks(disks::Args),
    Soak(soak::Args),
    Careless(careless::Args),
    Crowd(crowd::Args),
    Distance(distance::Args),
    Names(names::Args),
}

impl Kind {
    async fn run(self, site: &Site, rng: &mut StdRng) -> anyhow::Result<()> {
        match self {
            Self::Network(args) => network::run(args, site, rng).await,
            Self::Members(args) => members::run(args, site, rng).await,
            Self::PowerCuts(args) => power_cuts::run(args, site, rng).await,
            Self::Disks(args) => disks::run(args, site, rng).await,
            Self::Soak(args) => soak::run(args, site).await,
            Self::Careless(args) => careless::run(args, site).await,
            Self::Crowd(args) => crowd::run(args, site).await,
            Self::Distance(args) => distance::run(args, site).await,
            Self::Names(args) => names::run(args, site).await,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Args { quorlock, seed, kind } = Args::parse();
    let program = (quorlock.canonicalize())
        .with_context(|| format!("no program at {}; build it first", quorlock.display()))?;
    isolation::enter().await?;
    file_limit::raise();

    let seed = seed.unwrap_or_else(|| rand::random::<u32>().into());
    println!("seed {seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let folder = tempfile::Builder::new().prefix("quorlock-faults-").tempdir()?;
    let site = Site { program, folder: folder.path().into() };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // A signal drops the run, which thaws any frozen disk.
    let outcome = tokio::select! {
        outcome = kind.run(&site, &mut rng) => outcome,
        _ = interrupt.recv() => return Err(anyhow!("interrupted")),
        _ = terminate.recv() => return Err(anyhow!("terminated")),
    };
    outcome.with_context(|| format!("--seed {seed} failed; see {}", folder.keep().display()))
}
