//! `quorlock serve`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use quorlock_node::{Config, Members, Node};
use quorlock_proto::{DEFAULT_PEER_PORT, DEFAULT_PORT, Refusal, address};
use signal_hook::consts::SIGHUP;
use signal_hook::low_level::signal_name;
use tokio::sync::oneshot;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::util::SubscriberInitExt;

use crate::signals::Signals;
use crate::{serve_tls, serve_zookeeper};

/// How long standard error may hold up a node that has a fault.
const LOG_PATIENCE: Duration = Duration::from_secs(2);

/// Run one node. With no flags it is a cluster of one, on loopback
#[derive(clap::Args)]
pub struct Args {
    /// A TOML file whose keys are the names of these flags. Variables and flags override it
    #[arg(long, env = "QUORLOCK_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The founders' peer addresses, the same on every node. A node then joins by itself, also after it has lost its folder
    #[arg(long, env = "QUORLOCK_PEERS", value_parser = peers, value_name = "A,B,C")]
    peers: Option<String>,

    /// With --peers: where the other members reach this node
    #[arg(long, env = "QUORLOCK_PEER_ADVERTISE", value_parser = |text: &str| address::parse(text, DEFAULT_PEER_PORT), value_name = "ADDR")]
    peer_advertise: Option<String>,

    /// Without --peers: this node's number in the cluster [default: 1]
    #[arg(long, env = "QUORLOCK_ID")]
    id: Option<u64>,

    /// Where it keeps its log and its snapshot
    #[arg(long, env = "QUORLOCK_DATA_DIR", default_value = "quorlock-data", value_name = "DIR")]
    data_dir: PathBuf,

    /// The address for clients
    #[arg(long, env = "QUORLOCK_LISTEN", default_value = Config::DEFAULT_LISTEN, value_parser = listening, value_name = "ADDR")]
    listen: String,

    /// The address for the other members
    #[arg(long, env = "QUORLOCK_PEER_LISTEN", default_value = Config::DEFAULT_PEER_LISTEN, value_parser = listening, value_name = "ADDR")]
    peer_listen: String,

    /// The address for ZooKeeper clients, which are not served without it
    #[arg(long, env = "QUORLOCK_ZOOKEEPER_LISTEN", value_parser = listening, value_name = "ADDR")]
    zookeeper_listen: Option<String>,

    /// The address for the live page, metrics and health checks, which are not served without it
    #[arg(long, env = "QUORLOCK_HTTP_LISTEN", value_parser = listening, value_name = "ADDR")]
    http_listen: Option<String>,

    /// Also let callers take locks at that address, through a JSON API
    #[arg(long, env = "QUORLOCK_HTTP_LOCKS", value_parser = BoolishValueParser::new())]
    http_locks: bool,

    /// The address that clients are told [default: --listen, with the peer address's host for 0.0.0.0]
    #[arg(long, env = "QUORLOCK_ADVERTISE", value_parser = |text: &str| address::parse(text, DEFAULT_PORT), value_name = "ADDR")]
    advertise: Option<String>,

    /// Every founding member's id and peer address. The same list on each
    #[arg(long, env = "QUORLOCK_INITIAL_CLUSTER", value_name = "1=ADDR,2=ADDR,3=ADDR")]
    initial_cluster: Option<Members>,

    /// Peer addresses of a running cluster. A new node then waits for `quorlock member add`
    #[arg(long, env = "QUORLOCK_JOIN", value_parser = peers, value_name = "A,B,C")]
    join: Option<String>,

    /// Allow addresses other than loopback, with no encryption and no authentication
    #[arg(long, env = "QUORLOCK_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,

    /// Take a snapshot and purge the log when the log has grown by this much, and by the last snapshot's size
    #[arg(long, env = "QUORLOCK_SNAPSHOT_AFTER", default_value_t = ByteSize(Config::DEFAULT_SNAPSHOT_AFTER_BYTES), value_name = "SIZE")]
    snapshot_after: ByteSize,

    /// Refuse new sessions past this many. The leader's setting counts
    #[arg(long, env = "QUORLOCK_MAX_SESSIONS", default_value_t = Config::DEFAULT_MAX_SESSIONS, value_name = "N")]
    max_sessions: u64,

    /// Refuse new locks and data once they would take this much memory. The leader's setting counts
    #[arg(long, env = "QUORLOCK_MAX_DATA", default_value_t = ByteSize(Config::DEFAULT_MAX_DATA_BYTES), value_name = "SIZE")]
    max_data: ByteSize,

    /// The memory for this node's clients: their watches, requests and unread replies
    #[arg(long, env = "QUORLOCK_MAX_CLIENT_MEMORY", default_value_t = ByteSize(Config::DEFAULT_MAX_CLIENT_BYTES), value_name = "SIZE")]
    max_client_memory: ByteSize,

    /// Bear silence from the leader for at least this long. Distant or slow members get longer by themselves
    #[arg(long, env = "QUORLOCK_MIN_ELECTION_TIMEOUT", default_value_t = Config::DEFAULT_MIN_ELECTION_TIMEOUT.into(), value_name = "TIME")]
    min_election_timeout: humantime::Duration,

    /// Stop when standard input closes, so that the node cannot outlive the program that started it
    #[arg(long, env = "QUORLOCK_UNTIL_STDIN_CLOSES", value_parser = BoolishValueParser::new())]
    until_stdin_closes: bool,

    /// What to log, such as "debug" or "info,openraft=warn"
    #[arg(
        long,
        env = "QUORLOCK_LOG",
        default_value = "info,openraft=off,sled=off",
        value_parser = log_filter,
        value_name = "FILTER"
    )]
    log: String,

    /// How to write the log, which goes to standard error
    #[arg(long, env = "QUORLOCK_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,

    #[command(flatten)]
    zookeeper: serve_zookeeper::Args,
    #[command(flatten)]
    tls: serve_tls::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn listening(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().into())
        }
        _ => Err("write host:port, such as 0.0.0.0:7181 or [::]:7181"),
    }
}

fn peers(list: &str) -> Result<String, Refusal> {
    address::parse_list(list, DEFAULT_PEER_PORT).map(|all| all.join(","))
}

/// To the filter, a word that is no level names a module, so a typing error would silence the log.
fn log_filter(text: &str) -> anyhow::Result<String> {
    let is_module =
        |word: &str| ["quorlock", "openraft", "sled"].contains(&word) || word.contains(['_', ':']);
    for word in
        text.split(',').map(str::trim).filter(|it| !it.contains(['=', '[']) && !is_module(it))
    {
        anyhow::ensure!(
            word.parse::<LevelFilter>().is_ok(),
            "{word:?} is no level; choose from error, warn, info, debug, trace and off, or write {word}=LEVEL for a module"
        );
    }
    EnvFilter::try_new(text)?;
    Ok(text.into())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(&args.log)?)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false);
    let subscriber = match args.log_format {
        LogFormat::Text => log.into(),
        LogFormat::Json => log.json().into(),
    };
    quorlock_node::queued(subscriber)?.init();
    let config = match (args.peers, args.peer_advertise, args.id) {
        (None, None, id) => Config::new(id.unwrap_or(1), args.data_dir),
        (Some(peers), Some(own), None) => Config::with_peers(peers, own, args.data_dir),
        (Some(_), Some(_), Some(_)) => {
            bail!("with --peers, a node's id comes from its folder; leave --id out")
        }
        _ => bail!("give both --peers and --peer-advertise, or neither"),
    };
    let mut config = config
        .listen(args.listen)
        .peer_listen(args.peer_listen)
        .insecure(args.insecure)
        .http_locks(args.http_locks)
        .max_sessions(args.max_sessions)
        .max_data_bytes(args.max_data.as_u64())
        .max_client_bytes(args.max_client_memory.as_u64())
        .min_election_timeout(args.min_election_timeout.into())
        .snapshot_after_bytes(args.snapshot_after.as_u64());
    config = args.initial_cluster.into_iter().fold(config, Config::initial_cluster);
    config = args.join.into_iter().fold(config, Config::join);
    config = args.advertise.into_iter().fold(config, Config::advertise);
    config = args.zookeeper_listen.into_iter().fold(config, Config::zookeeper_listen);
    config = args.http_listen.into_iter().fold(config, Config::http_listen);
    config = args.zookeeper.apply(config);
    config = args.tls.settings()?.into_iter().fold(config, Config::tls);
    crate::file_limit::raise();
    quorlock_node::quiet_storage_panics();

    let mut signals = Signals::catch()?;
    let node = Node::start(config).await?;
    let why = tokio::select! {
        signal = asked_to_stop(&mut signals) => format!("it has received {signal}"),
        () = stdin_closed(), if args.until_stdin_closes => "its standard input has closed".into(),
        _ = node.failed() => "it has a fault".into(),
    };
    tracing::info!("the node stops, because {why}");
    let outcome = node.shutdown().await;
    if outcome.is_err() {
        // Its supervisor must see it end, even if the fault cannot be printed.
        std::thread::spawn(|| {
            std::thread::sleep(LOG_PATIENCE);
            std::process::exit(1)
        });
    }
    Ok(outcome?)
}

/// Tools send HUP to have a server reopen its log or read its settings, and mean no stop by it.
async fn asked_to_stop(signals: &mut Signals) -> &'static str {
    loop {
        match signals.next().await.signal {
            SIGHUP => {}
            other => return signal_name(other).unwrap_or("a signal"),
        }
    }
}

async fn stdin_closed() {
    let (open, closed) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        drop(open);
    });
    _ = closed.await;
}
