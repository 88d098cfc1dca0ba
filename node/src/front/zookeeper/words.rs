//! The four-letter words, by which scripts and monitors ask a ZooKeeper server how it is.

use quorlock_core::{Login, Principal};

use super::traffic::{Tally, Totals};
use super::{Front, listings};
use crate::raft::Member;
use crate::service::Status;

/// Clients choose features by the leading numbers. Some monitors parse the date, which a build
/// that can be reproduced does not have.
const VERSION: &str =
    concat!("3.9.5-quorlock-", env!("CARGO_PKG_VERSION"), ", built on 01/01/1970 00:00 UTC");

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

const ANSWERED: [&str; 12] = [
    "conf", "cons", "dump", "envi", "isro", "mntr", "ruok", "srvr", "stat", "wchc", "wchp", "wchs",
];

/// Those that ZooKeeper knows and this does not.
const OTHERS: [&str; 6] = ["crst", "dirs", "gtmk", "hash", "srst", "stmk"];

/// The root and the other built-in nodes.
const UNCOUNTED_NODES: u64 = 4;

pub(super) fn recognise(first_bytes: &[u8]) -> Option<&'static str> {
    ANSWERED.into_iter().chain(OTHERS).find(|word| word.as_bytes() == first_bytes)
}

/// `caller` is None for one that has shown no credential, if it needs one.
pub(super) async fn answer(
    word: &str,
    front: &Front,
    caller: Option<(Login, Vec<Principal>)>,
) -> String {
    let status = Some(front.service.status()).filter(|status| status.leader.is_ok());
    match (word, caller, status) {
        ("ruok", ..) => "imok".into(),
        ("isro", _, status) => status.map_or("null", |_| "rw").into(),
        _ if OTHERS.contains(&word) => {
            format!("{word} is not executed because it is not in the whitelist.\n")
        }
        (_, None, _) => {
            format!("{word} is not executed because it needs a user's client certificate.\n")
        }
        ("envi", ..) => format!(
            "Environment:\nzookeeper.version={VERSION}\nos.name={}\nos.arch={}\n",
            std::env::consts::OS,
            std::env::consts::ARCH
        ),
        (.., None) => NOT_SERVING.into(),
        ("mntr", _, Some(status)) => metrics(front, status),
        ("conf", _, Some(status)) => settings(front, status),
        ("srvr" | "stat", _, Some(status)) => summary(word, front, status),
        ("cons", ..) => listings::connections(&front.traffic.totals(), true),
        ("wchs", ..) => listings::watch_counts(front),
        _ if front.service.check_users_are_current().is_err() => NOT_SERVING.into(),
        ("dump", Some(caller), _) => listings::ephemerals(front, caller).await,
        (_, Some(caller), _) => listings::watches(front, caller, word == "wchp").await,
    }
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
    let clients = match word {
        "stat" => format!("Clients:\n{}", listings::connections(&totals, false)),
        _ => String::new(),
    };
    let Tally { received, sent, outstanding, .. } = totals.all;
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

fn metrics(front: &Front, status: Status) -> String {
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
    let more = ensemble(&status).into_iter().chain(open_files());
    let all = metrics.map(|(key, value)| (key, value.to_string())).into_iter().chain(more);
    all.map(|(key, value)| format!("zk_{key}\t{value}\n")).collect()
}

/// Only a leader tells of its followers, under the keys of 3.5 and of later releases.
fn ensemble(status: &Status) -> Vec<(&'static str, String)> {
    let members = &status.progress.members;
    let voters = ("quorum_size", members.values().filter(|it| !it.is_learner).count().to_string());
    let answering = |is_counted: fn(&Member) -> bool| {
        let others = members.iter().filter(|(id, _)| **id != status.id);
        others.filter(|(_, it)| it.is_answering() && is_counted(it)).count().to_string()
    };
    match mode(status) {
        "leader" => vec![
            voters,
            ("peer_state", "leading - broadcast".into()),
            ("followers", answering(|_| true)),
            ("learners", answering(|_| true)),
            ("synced_followers", answering(|it| !it.is_learner)),
            ("synced_non_voting_followers", answering(|it| it.is_learner)),
            ("synced_observers", "0".into()),
            ("pending_syncs", "0".into()),
        ],
        "follower" => vec![voters, ("peer_state", "following - broadcast".into())],
        _ => Vec::new(),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_files() -> [(&'static str, String); 0] {
    []
}

/// From Linux 6.2 on, the size of that folder is the count, so they need not be listed.
#[cfg(target_os = "linux")]
fn open_files() -> impl Iterator<Item = (&'static str, String)> {
    let open =
        std::fs::metadata("/proc/self/fd").ok().map(|it| it.len()).filter(|count| *count > 0);
    let open = open.or_else(|| Some(std::fs::read_dir("/proc/self/fd").ok()?.count() as u64));
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let both = [("open_file_descriptor_count", open), ("max_file_descriptor_count", most)];
    both.into_iter().filter_map(|(key, count)| Some((key, count?.to_string())))
}

/// ZooKeeper's shortest session is two ticks.
fn settings(front: &Front, status: Status) -> String {
    let [least, most] =
        [front.settings.timeouts.start(), front.settings.timeouts.end()].map(|it| it.as_millis());
    let folder = front.settings.data_dir.display();
    format!(
        "clientPort={}\ndataDir={folder}\ndataLogDir={folder}\ntickTime={}\nmaxClientCnxns=0\n\
         minSessionTimeout={least}\nmaxSessionTimeout={most}\nserverId={}\n",
        front.port,
        least / 2,
        status.id
    )
}
