//! `quorlock serve`

use std::io::IsTerminal;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use quorlock_node::{Config, Members, Node};
use tokio::sync::oneshot;
use tracing_subscriber::EnvFilter;

use crate::signals::Signals;

/// Run one node. With no flags it is a cluster of one, on loopback
#[derive(clap::Args)]
pub struct Args {
    /// This node's number in the cluster
    #[arg(long, env = "QUORLOCK_ID", default_value_t = 1)]
    id: u64,

    /// Where it keeps its log and its snapshot
    #[arg(long, env = "QUORLOCK_DATA_DIR", default_value = "quorlock-data", value_name = "DIR")]
    data_dir: PathBuf,

    /// The address for clients
    #[arg(long, env = "QUORLOCK_LISTEN", default_value = Config::DEFAULT_LISTEN, value_name = "ADDR")]
    listen: String,

    /// The address for the other members
    #[arg(long, env = "QUORLOCK_PEER_LISTEN", default_value = Config::DEFAULT_PEER_LISTEN, value_name = "ADDR")]
    peer_listen: String,

    /// The address for ZooKeeper clients, which are not served without it
    #[arg(long, env = "QUORLOCK_ZOOKEEPER_LISTEN", value_name = "ADDR")]
    zookeeper_listen: Option<String>,

    /// Every founding member's id and peer address. The same list on each
    #[arg(long, env = "QUORLOCK_INITIAL_CLUSTER", value_name = "1=ADDR,2=ADDR,3=ADDR")]
    initial_cluster: Option<Members>,

    /// Allow addresses other than loopback, with no encryption and no authentication
    #[arg(long, env = "QUORLOCK_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,

    /// Take a snapshot and purge the log each time that the log has grown by this much
    #[arg(long, env = "QUORLOCK_SNAPSHOT_AFTER", default_value_t = ByteSize(Config::DEFAULT_SNAPSHOT_AFTER_BYTES), value_name = "SIZE")]
    snapshot_after: ByteSize,

    /// Refuse new sessions past this many. The leader's setting counts
    #[arg(long, env = "QUORLOCK_MAX_SESSIONS", default_value_t = Config::DEFAULT_MAX_SESSIONS, value_name = "N")]
    max_sessions: u64,

    /// Refuse new locks and data past this size. The leader's setting counts
    #[arg(long, env = "QUORLOCK_MAX_DATA", default_value_t = ByteSize(Config::DEFAULT_MAX_DATA_BYTES), value_name = "SIZE")]
    max_data: ByteSize,

    /// Stop when standard input closes, so that the node cannot outlive the program that started it
    #[arg(long, env = "QUORLOCK_UNTIL_STDIN_CLOSES", value_parser = BoolishValueParser::new())]
    until_stdin_closes: bool,

    /// What to log, such as "debug" or "info,openraft=warn"
    #[arg(
        long,
        env = "QUORLOCK_LOG",
        default_value = "info,openraft=off,sled=off",
        value_name = "FILTER"
    )]
    log: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(&args.log)?)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
    let mut config = Config::new(args.id, args.data_dir)
        .listen(args.listen)
        .peer_listen(args.peer_listen)
        .insecure(args.insecure)
        .max_sessions(args.max_sessions)
        .max_data_bytes(args.max_data.as_u64())
        .snapshot_after_bytes(args.snapshot_after.as_u64());
    if let Some(members) = args.initial_cluster {
        config = config.initial_cluster(members);
    }
    if let Some(address) = args.zookeeper_listen {
        config = config.zookeeper_listen(address);
    }
    crate::file_limit::raise();

    let mut signals = Signals::catch()?;
    let node = Node::start(config).await?;
    tokio::select! {
        _ = signals.next() => {}
        _ = stdin_closed(), if args.until_stdin_closes => {}
        _ = node.failed() => {}
    }
    Ok(node.shutdown().await?)
}

async fn stdin_closed() {
    let (open, closed) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        drop(open);
    });
    _ = closed.await;
}
