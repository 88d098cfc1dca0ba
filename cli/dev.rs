//! `quorlock dev`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use quorlock_proto::DEFAULT_PORT;

use crate::local_cluster::{LocalCluster, Port};
use crate::output::{note, say};
use crate::signals::Signals;

const DEFAULT_ZOOKEEPER_PORT: u16 = 2181;

/// Run a local three-node cluster until Ctrl-C. The other commands reach it by default
#[derive(clap::Args)]
pub struct Args {
    /// Keep the data and the logs here, in place of a temporary folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The first of three client ports. The peer ports are 100 higher, and those for HTTP 200
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..65_200))]
    port: u16,

    /// The first of three ports for ZooKeeper clients [default: 2181, or 300 above a chosen --port]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..65_500), value_name = "PORT")]
    zookeeper_port: Option<u16>,

    /// Also let callers take locks over HTTP
    #[arg(long)]
    http_locks: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = Signals::catch()?;
    let scratch = tempfile::tempdir()?;
    let folder = args.data_dir.as_deref().unwrap_or(scratch.path());
    // Checked here, or another cluster's nodes would be taken for ours when they answer.
    let take = |port, flag| {
        let taken =
            || format!("port {port} is in use; stop what uses it, or choose another {flag}");
        Port::claim(port).with_context(taken)
    };
    let ports =
        |id| Ok([take(args.port + id - 1, "--port")?, take(args.port + id + 99, "--port")?]);
    let mut cluster = LocalCluster::new(std::env::current_exe()?, folder, ports)?;
    cluster.flags.extend(args.http_locks.then(|| "--http-locks".into()));
    let beside = if args.port == DEFAULT_PORT { DEFAULT_ZOOKEEPER_PORT } else { args.port + 300 };
    for (member, port) in cluster.members.iter_mut().zip(args.zookeeper_port.unwrap_or(beside)..) {
        member.zookeeper = Some(take(port, "--zookeeper-port")?);
        member.http = Some(take(member.client.address.port() + 200, "--port")?);
    }
    signals.or(serve(&mut cluster)).await.unwrap_or(Ok(()))
}

async fn serve(cluster: &mut LocalCluster) -> anyhow::Result<()> {
    let leader = cluster.start_all().await?;
    for member in &cluster.members {
        let pid = member.process.as_ref().map_or(0, std::process::Child::id);
        let log = cluster.log_file(member.id);
        say(format_args!(
            "node {}  {}  pid {pid}  log {}",
            member.id,
            member.client.address,
            log.display()
        ))?;
    }
    say(format_args!("ZooKeeper clients connect to {}", cluster.zookeeper_hosts()))?;
    let pages = cluster.members.iter().flat_map(|member| &member.http);
    let pages: Vec<_> = pages.map(|port| format!("http://{}/", port.address)).collect();
    say(format_args!("Each node has the live page and /metrics: {}", pages.join(" ")))?;
    say(format_args!("Ready, with node {leader} leading. Ctrl-C stops the cluster."))?;
    say(format_args!("QUORLOCK_ENDPOINTS={}", cluster.endpoints()))?;
    // Killing a node to see what happens is a fair use of this cluster.
    while cluster.members.iter().any(|member| member.process.is_some()) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if let Err(stopped) = cluster.check_running() {
            note(stopped);
        }
    }
    anyhow::bail!("every node has stopped")
}
