//! The four-letter words, by which scripts and monitors ask a ZooKeeper server how it is.

use quorlock_proto::limits::MAX_SESSION_TIMEOUT;

use super::Front;
use super::traffic::{Tally, Totals};
use crate::service::{MIN_LASTING_TIMEOUT, Status};

/// Clients choose features by the leading numbers. Some monitors parse the date, which a build
/// that can be reproduced does not have.
const VERSION: &str =
    concat!("3.9.5-quorlock-", env!("CARGO_PKG_VERSION"), ", built on 01/01/1970 00:00 UTC");

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

/// Those that ZooKeeper knows and this does not.
const OTHERS: [&str; 11] =
    ["cons", "crst", "dirs", "dump", "gtmk", "hash", "srst", "stmk", "wchc", "wchp", "wchs"];

/// The root and the other built-in nodes.
const UNCOUNTED_NODES: u64 = 4;

/// None if these bytes spell no word.
pub(super) fn answer(
    first_bytes: &[u8],
    front: &Front,
    is_known: impl Fn() -> bool,
) -> Option<String> {
    let word = str::from_utf8(first_bytes).ok()?;
    let serving = || Some(front.service.status()).filter(|status| status.leader.is_ok());
    let report = |write: fn(&str, &Front, Status) -> String| {
        serving().map_or(NOT_SERVING.into(), |status| write(word, front, status))
    };
    Some(match word {
        "ruok" => "imok".into(),
        "isro" => serving().map_or("null", |_| "rw").into(),
        "envi" | "srvr" | "stat" | "mntr" | "conf" if !is_known() => {
            format!("{word} is not executed because it needs a user's client certificate.\n")
        }
        "envi" => format!(
            "Environment:\nzookeeper.version={VERSION}\nos.name={}\nos.arch={}\n",
            std::env::consts::OS,
            std::env::consts::ARCH
        ),
        "srvr" | "stat" => report(summary),
        "mntr" => report(metrics),
        "conf" => report(settings),
        _ if OTHERS.contains(&word) => {
            format!("{word} is not executed because it is not in the whitelist.\n")
        }
        _ => return None,
    })
}

fn mode(status: &Status) -> &'static str {
    match status.leader {
        _ if status.progress.members.len() == 1 => "standalone",
        Ok(leader) if leader == status.id => "leader",
        _ => "follower",
    }
}

/// The lowest, the mean and the highest, in milliseconds.
fn latencies(totals: &Totals) -> [String; 3] {
    let (lowest, highest) = totals.latency_range.unwrap_or_default();
    let mean = totals.latency.as_secs_f64() * 1000.0 / totals.replies.max(1) as f64;
    [lowest.as_millis().to_string(), format!("{mean:.4}"), highest.as_millis().to_string()]
}

fn summary(word: &str, front: &Front, status: Status) -> String {
    let totals = front.traffic.totals();
    let client = |(peer, Tally { received, sent, outstanding }): (&_, &Tally)| {
        format!(" /{peer}[1](queued={outstanding},recved={received},sent={sent})\n")
    };
    let clients = match word {
        "stat" => format!("Clients:\n{}\n", totals.clients.iter().map(client).collect::<String>()),
        _ => String::new(),
    };
    let Tally { received, sent, outstanding } = totals.all;
    format!(
        "Zookeeper version: {VERSION}\n{clients}Latency min/avg/max: {}\nReceived: {received}\n\
         Sent: {sent}\nConnections: {}\nOutstanding: {outstanding}\nZxid: {:#x}\nMode: {}\n\
         Node count: {}\n",
        latencies(&totals).join("/"),
        totals.clients.len(),
        status.zxid.get(),
        mode(&status),
        status.counters.znodes + UNCOUNTED_NODES,
    )
}

fn metrics(_: &str, front: &Front, status: Status) -> String {
    let (totals, counters) = (front.traffic.totals(), status.counters);
    let [lowest, mean, highest] = latencies(&totals);
    let metrics: [(_, &dyn std::fmt::Display); _] = [
        ("version", &VERSION),
        ("server_state", &mode(&status)),
        ("avg_latency", &mean),
        ("min_latency", &lowest),
        ("max_latency", &highest),
        ("packets_received", &totals.all.received),
        ("packets_sent", &totals.all.sent),
        ("num_alive_connections", &totals.clients.len()),
        ("outstanding_requests", &totals.all.outstanding),
        ("znode_count", &(counters.znodes + UNCOUNTED_NODES)),
        ("watch_count", &status.watches),
        ("ephemerals_count", &counters.ephemerals),
        ("approximate_data_size", &counters.data_bytes),
        ("global_sessions", &counters.sessions),
        ("uptime", &front.started.elapsed().as_millis()),
    ];
    metrics.map(|(key, value)| format!("zk_{key}\t{value}\n")).concat()
}

/// ZooKeeper's shortest session is two ticks.
fn settings(_: &str, front: &Front, status: Status) -> String {
    let [least, most] = [MIN_LASTING_TIMEOUT, MAX_SESSION_TIMEOUT].map(|it| it.as_millis());
    let folder = front.data_dir.display();
    format!(
        "clientPort={}\ndataDir={folder}\ndataLogDir={folder}\ntickTime={}\nmaxClientCnxns=0\n\
         minSessionTimeout={least}\nmaxSessionTimeout={most}\nserverId={}\n",
        front.port,
        least / 2,
        status.id
    )
}
