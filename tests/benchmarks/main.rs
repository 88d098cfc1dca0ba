//! Benchmarks on real processes, all on loopback. `run`, beside this file, installs and builds what
//! they need. Tables go to standard output as Markdown, and progress goes to standard error.

mod chart;
mod delay;
mod entrant;
mod failover;
#[path = "../../cli/file_limit.rs"]
mod file_limit;
#[path = "../../cli/bench/load.rs"]
mod load;
#[allow(dead_code, reason = "the program uses the rest")]
#[path = "../../cli/local_cluster.rs"]
mod local_cluster;
mod memory;
mod peers;
mod scale;
#[path = "../../cli/bench/shape.rs"]
mod shape;
mod stalls;
mod steady;
mod systems;
mod usage;
#[path = "../../cli/bench/witness.rs"]
mod witness;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure quorlock, alone or beside other lock services
#[derive(Parser)]
#[command(bin_name = "tests/benchmarks/run")]
struct Args {
    /// The program under test
    #[arg(long, global = true, default_value = "target/release/quorlock", value_name = "PATH")]
    quorlock: PathBuf,

    /// Where the servers keep their data. It must be on a real disk
    #[arg(long, global = true, default_value = "target", value_name = "DIR")]
    disk: PathBuf,

    /// Where etcd's and ZooKeeper's packages are unpacked
    #[arg(long, global = true, default_value = "target/peers", value_name = "DIR")]
    peers: PathBuf,

    /// Pass all traffic, of clients and of servers, through a proxy that takes this long each way
    #[arg(long, global = true, value_parser = humantime::parse_duration, value_name = "TIME")]
    delay: Option<Duration>,

    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    Peers(peers::Args),
    Crowd(failover::Args),
    Scale(scale::Args),
    Steady(steady::Args),
    Memory(memory::Args),
    Stalls(stalls::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { quorlock, disk, peers, delay, kind } = Args::parse();
    file_limit::raise();
    let folder = tempfile::tempdir_in(disk)?;
    let site = systems::Site {
        program: quorlock,
        folder: folder.path().canonicalize()?,
        peers: std::path::absolute(peers)?,
        network: delay.map(delay::Network::start).transpose()?,
    };
    let work = async {
        match kind {
            Kind::Peers(args) => peers::run(args, &site).await,
            Kind::Crowd(args) => failover::run(args, &site).await,
            Kind::Scale(args) => scale::run(args, &site).await,
            Kind::Memory(args) => memory::run(args, &site).await,
            Kind::Stalls(args) => stalls::run(args, &site).await,
            Kind::Steady(args) => steady::run(args, &site).await,
        }
    };
    // Dropping the work kills its servers.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = work => outcome.with_context(|| format!("see the logs in {}", folder.keep().display())),
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
