//! `/metrics`. Only the labels of a deadlock have users' texts. The rest are members' ids and releases, and
//! fixed words.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use quorlock_core::{Deadlock, Deadlocks, IncidentKind, Login, Viewer};
use quorlock_proto::Path;

use crate::Port;
use crate::host::unix_ms;
use crate::service::{LockMetrics, Readiness, Service, Status, credentials};
use crate::tls::Doors;
use crate::transport::Caller;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const QUEUE_LENGTHS: [usize; 5] = [1, 10, 100, 1000, 10_000];

/// Of each name in a label.
const LABEL_CHARACTERS: usize = 100;

type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub(super) async fn scrape(
    State(service): State<Arc<Service>>,
    Extension(login): Extension<Login>,
    Extension(caller): Extension<Caller>,
) -> impl IntoResponse {
    let (mut registry, status) = (Registry::with_prefix("quorlock"), service.status());
    raft(&mut registry, &status);
    versions(&mut registry, &status);
    health(&mut registry, &status);
    service.doors().into_iter().for_each(|doors| certificates(&mut registry, doors));
    contents(&mut registry, &status);
    traffic(&mut registry, &status, service.lock_metrics());
    let (may_name, from) =
        (service.check_users_are_current().is_ok(), [credentials::address(caller.address)]);
    let look = move |state: &quorlock_core::State| {
        let viewer = Viewer::new(state, &login, &from, unix_ms());
        let found = viewer.map(|it| it.deadlocks(&Path::root(), unix_ms())).unwrap_or_default();
        (Queues::of(quorlock_core::waits(state)), found)
    };
    let (queues, Deadlocks { count, shown }) = service.inspect(look).await;
    queues.register(&mut registry);
    deadlocks(&mut registry, count, if may_name { &shown } else { &[] });
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}

fn gauges<const N: usize>(registry: &mut Registry, gauges: [(&str, &str, u64); N]) {
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value));
    }
}

fn raft(registry: &mut Registry, Status { id, leader, progress, .. }: &Status) {
    gauges(
        registry,
        [
            (
                "has_quorum",
                "Whether this node is in touch with a leader that has a quorum",
                leader.is_ok().into(),
            ),
            ("is_leader", "Whether it is that leader", (*leader == Ok(*id)).into()),
            ("raft_members", "Members, with learners", progress.members.len() as u64),
            ("raft_term", "The term, which rises with each election", progress.term),
            ("raft_applied_index", "The last entry applied here", progress.applied_index),
            (
                "raft_snapshot_index",
                "The last entry in this node's snapshot",
                progress.snapshot_index,
            ),
        ],
    );
    let (lags, answering) = (Labelled::<Gauge>::default(), Labelled::<Gauge>::default());
    let leads = progress.members.values().any(|member| member.lag.is_some());
    for (id, member) in progress.members.iter().filter(|_| leads) {
        let label = [("member", id.to_string())];
        if let Some(lag) = member.lag {
            lags.get_or_create(&label).set(lag as i64);
        }
        answering.get_or_create(&label).set(member.is_answering().into());
    }
    registry.register("raft_lag_entries", "On the leader: the entries that a member lacks", lags);
    registry.register("raft_member_up", "On the leader: whether a member answers it", answering);
    let help = "The time to write and sync one round of log records";
    registry.register("fsync_seconds", help, progress.sync_times.clone());
}

fn versions(registry: &mut Registry, Status { cluster_version, progress, .. }: &Status) {
    gauges(
        registry,
        [
            (
                "cluster_version",
                "The version of the rules that all members apply",
                (*cluster_version).into(),
            ),
            (
                "compared_index",
                "The last entry at which a majority was found to have this node's state",
                progress.compared_index,
            ),
        ],
    );
    let builds = Family::<[(&str, String); 2], Gauge>::default();
    for (id, build) in &progress.builds {
        let labels = [("member", id.to_string()), ("version", build.release.clone())];
        builds.get_or_create(&labels).set(build.highest_version.into());
    }
    let help = "The highest cluster version that each member's build supports";
    registry.register("member_highest_cluster_version", help, builds);
}

fn health(registry: &mut Registry, Status { readiness, client_bytes, shed, .. }: &Status) {
    let states = Labelled::<Gauge>::default();
    for state in Readiness::ALL {
        states.get_or_create(&[("state", state.name().into())]).set((state == *readiness).into());
    }
    registry.register("readiness", "1 for the state that this node is in", states);
    let help = "What counts towards this node's memory for clients";
    gauges(registry, [("client_memory_bytes", help, *client_bytes)]);
    let connections = Labelled::<Counter>::default();
    for (budget, count) in [("room", &shed.for_room), ("memory", &shed.for_memory)] {
        connections.get_or_create(&[("budget", budget.into())]).inc_by(count.load(Relaxed));
    }
    let help = "Connections and sessions that were refused or closed to keep to a budget";
    registry.register("connections_shed", help, connections);
    let dropped = ConstCounter::new(shed.log_lines.load(Relaxed));
    registry.register(
        "log_lines_dropped",
        "Lines that came faster than they were written",
        dropped,
    );
}

fn certificates(registry: &mut Registry, doors: &Doors) {
    let help = "The Unix time at which this node's certificate, or an intermediate one, expires";
    registry.register(
        "certificate_expiry_timestamp_seconds",
        help,
        ConstGauge::new(doors.expires_s()),
    );
    let help = "Whether the certificate files have changed to some that this node cannot use";
    gauges(registry, [("certificate_files_unusable", help, doors.has_unusable_files().into())]);
    let plain = Labelled::<Gauge>::default();
    for port in Port::ALL {
        plain
            .get_or_create(&[("port", port.name().into())])
            .set(doors.plain_connections(port) as i64);
    }
    registry.register("plain_connections", "Open connections without TLS", plain);
}

fn contents(registry: &mut Registry, Status { counters, watches, .. }: &Status) {
    gauges(
        registry,
        [
            ("sessions", "Open sessions", counters.sessions),
            ("znodes", "Znodes, with the entries of locks", counters.znodes),
            ("data_bytes", "What counts towards the data quota", counters.data_bytes),
            ("entries", "Entries in all queues, granted or waiting", counters.entries),
            ("waiters", "Entries that wait", counters.waiters),
            ("watches", "Watches on this node's connections", *watches),
        ],
    );
}

fn traffic(registry: &mut Registry, status: &Status, locks: LockMetrics) {
    for (name, help, value) in [
        ("grants", "The cluster's grants since this node started", locks.grants),
        (
            "rival_recipes",
            "Times that a lock has had two recipes that do not exclude each other",
            locks.rivalries,
        ),
        (
            "wakeups_sent",
            "Grants that this node has sent to its native clients after a wait",
            status.wakeups_sent.all,
        ),
        (
            "early_grants_sent",
            "Those that came before the release had committed",
            status.wakeups_sent.early,
        ),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    registry.register("wait_seconds", "The time from a request to its grant", locks.waits);
    registry.register("hold_seconds", "The time from a grant until the lock was free", locks.holds);
    let incidents = Labelled::<Counter>::default();
    for (kind, count) in IncidentKind::ALL.into_iter().zip(locks.incidents) {
        incidents.get_or_create(&[("kind", kind.name().into())]).inc_by(count);
    }
    registry.register(
        "incidents",
        "Evictions, expiries and the like since this node started",
        incidents,
    );
}

fn deadlocks(registry: &mut Registry, count: usize, shown: &[Deadlock]) {
    gauges(
        registry,
        [("deadlocks", "Groups of clients that have long waited for one another", count as u64)],
    );
    let each = Family::<[(&str, String); 2], Gauge>::default();
    for Deadlock { waits } in shown {
        let waiters = || waits.iter().map(|wait| &wait.waiter.holder);
        let locks = label(waiters().map(|it| it.lock.to_string()));
        let clients =
            label(waiters().map(|it| format!("{} pid {}", it.identity.host, it.identity.pid)));
        each.get_or_create(&[("locks", locks), ("clients", clients)]).set(1);
    }
    registry.register("deadlock", "1 for each of the first few, with its locks and clients", each);
}

/// It is the same on every node, so that their alerts are one.
fn label(texts: impl Iterator<Item = String>) -> String {
    let cut: BTreeSet<String> =
        texts.map(|text| text.chars().take(LABEL_CHARACTERS).collect()).collect();
    Vec::from_iter(cut).join(", ")
}

#[derive(Default)]
struct Queues {
    count: u64,
    longest: usize,
    longest_wait_ms: u64,
    /// For each of [`QUEUE_LENGTHS`].
    at_least: [i64; QUEUE_LENGTHS.len()],
}

impl Queues {
    fn of(waits: impl Iterator<Item = (usize, Option<u64>)>) -> Self {
        let (mut all, now_ms) = (Self::default(), unix_ms());
        for (waiters, since_ms) in waits {
            all.count += 1;
            all.longest = all.longest.max(waiters);
            all.longest_wait_ms =
                all.longest_wait_ms.max(now_ms.saturating_sub(since_ms.unwrap_or(now_ms)));
            for (count, length) in all.at_least.iter_mut().zip(QUEUE_LENGTHS) {
                *count += i64::from(waiters >= length);
            }
        }
        all
    }

    fn register(self, registry: &mut Registry) {
        gauges(
            registry,
            [
                ("locks", "Locks that are held", self.count),
                ("longest_queue", "The most waiters that one lock has", self.longest as u64),
            ],
        );
        let seconds = ConstGauge::new(self.longest_wait_ms as f64 / 1000.0);
        registry.register("longest_wait_seconds", "How long the oldest waiter has waited", seconds);
        let queues = Labelled::<Gauge>::default();
        for (count, length) in self.at_least.into_iter().zip(QUEUE_LENGTHS) {
            queues.get_or_create(&[("waiters_at_least", length.to_string())]).set(count);
        }
        registry.register("queues", "Locks that have at least so many waiters", queues);
    }
}
