//! Asking nodes how they are. This needs no session and no quorum.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use quorlock_proto::wire;

use crate::dial::{Dialer, Node};
use crate::{Error, Options};

pub(crate) const PATIENCE: Duration = Duration::from_secs(3);

/// Asks every node in `endpoints` at once. Returns each address with its answer. A name that
/// leads to several nodes gives way to their addresses.
///
/// ```no_run
/// # use quorlock_client::*;
/// # async fn run() -> Result<(), Error> {
/// for (address, answer) in status("10.0.0.1,10.0.0.2,10.0.0.3").await? {
///     println!("{address} follows {:?}", answer.map(|node| node.leader));
/// }
/// # Ok(())
/// # }
/// ```
pub async fn status(
    endpoints: impl AsRef<str>,
) -> Result<Vec<(String, Result<NodeStatus, Error>)>, Error> {
    status_with(endpoints, &Options::new()).await
}

/// As [`status`], with the TLS and the credential of `options`.
pub async fn status_with(
    endpoints: impl AsRef<str>,
    options: &Options,
) -> Result<Vec<(String, Result<NodeStatus, Error>)>, Error> {
    let dialer = &Dialer::new(endpoints.as_ref(), options)?;
    let asks = dialer.addresses().into_iter().map(|address| async move {
        by_node(&address.name, dialer.probe(&address, PATIENCE.into()).collect().await)
    });
    Ok(join_all(asks).await.concat())
}

/// One answer for each node behind a name. A host often has an address in both families, and
/// listens on one.
fn by_node(
    name: &str,
    mut answers: Vec<(Option<IpAddr>, Result<Node, Error>)>,
) -> Vec<(String, Result<NodeStatus, Error>)> {
    answers.sort_by_key(|(at, _)| *at);
    let family = |at: &Option<IpAddr>| at.map(|at| at.is_ipv4());
    let reached: Vec<_> =
        answers.iter().filter(|it| it.1.is_ok()).map(|it| family(&it.0)).collect();
    let (mut seen, first_family) = (BTreeSet::new(), answers.first().map(|it| family(&it.0)));
    answers.retain(|(at, answer)| match answer {
        Ok(node) => seen.insert((node.status.cluster.clone(), node.status.id)),
        Err(_) => reached.first().copied().or(first_family) == Some(family(at)),
    });
    let port = name.rsplit(':').next().and_then(|port| port.parse().ok());
    let port = port.filter(|_| answers.len() > 1);
    let label = |at: Option<IpAddr>| Some(SocketAddr::new(at?, port?).to_string());
    let each = answers.into_iter().map(|(at, answer)| {
        (label(at).unwrap_or_else(|| name.into()), answer.map(|node| node.status.into()))
    });
    each.collect()
}

/// Whether a lock can be taken through a node now, or why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It can.
    Ready,
    /// The node is not in touch with a leader that has a quorum.
    NoQuorum,
    /// There is a leader, but entries of the log wait for a majority to store them.
    CannotCommit,
    /// The node has not applied what the cluster has committed.
    Behind,
    /// The cluster was restored from a backup, and waits for the old one's holders to stop.
    Recovering,
    /// The node's certificate has expired, so no new connection to it works.
    CertificateExpired,
    /// The node is not ready, for a reason that this version does not know.
    Other,
}

impl Readiness {
    fn of(reply: &wire::StatusReply) -> Self {
        match reply.readiness() {
            other if other != wire::Readiness::CertificateExpired && reply.leader.is_none() => {
                Self::NoQuorum
            }
            wire::Readiness::Ready => Self::Ready,
            // The first release knows of nothing but the quorum.
            wire::Readiness::Unknown if reply.readiness == 0 => Self::Ready,
            wire::Readiness::Unknown => Self::Other,
            wire::Readiness::NoQuorum => Self::NoQuorum,
            wire::Readiness::CannotCommit => Self::CannotCommit,
            wire::Readiness::Behind => Self::Behind,
            wire::Readiness::Recovering => Self::Recovering,
            wire::Readiness::CertificateExpired => Self::CertificateExpired,
        }
    }
}

/// One node's view of its cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The node's id.
    pub id: u64,
    /// The cluster's random identity, once it has formed.
    pub cluster: Option<String>,
    /// The leader's id, while this node is in touch with a leader that has a quorum.
    pub leader: Option<u64>,
    /// Why there is no `leader`.
    pub problem: Option<String>,
    /// Whether a lock can be taken through it now.
    pub readiness: Readiness,
    /// The node's version of quorlock.
    pub version: String,
    /// The version of the rules that all members apply. It rises once all support the next.
    pub cluster_version: u32,
    /// Every member, reachable or not.
    pub members: Vec<Member>,
    /// The Raft term.
    pub term: u64,
    /// The last log entry that the node has applied.
    pub applied_index: u64,
    /// The last log entry in its snapshot.
    pub snapshot_index: u64,
    /// The last log entry that it has deleted.
    pub purged_index: u64,
    /// The last log entry at which a majority was found to have its state, or 0.
    pub compared_index: u64,
    /// What the cluster holds, as of `applied_index`.
    pub counters: Counters,
}

/// A member of a cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Member {
    /// Its id.
    pub id: u64,
    /// Where the other members reach it.
    pub peer_address: String,
    /// Where clients reach it, once it has served.
    pub client_address: Option<String>,
    /// Whether it is still catching up, and does not vote.
    pub is_learner: bool,
    /// How many log entries it lacks. Only the leader knows.
    pub lag: Option<u64>,
    /// The time since it last answered the leader. Only the leader knows, and only if it has.
    pub silence: Option<Duration>,
    /// Its version of quorlock, when it last answered the node that was asked.
    pub version: Option<String>,
    /// The highest cluster version that it then supported.
    pub highest_cluster_version: Option<u32>,
}

impl From<wire::Member> for Member {
    fn from(member: wire::Member) -> Self {
        Self {
            id: member.id,
            peer_address: member.peer_address,
            client_address: Some(member.client_address).filter(|address| !address.is_empty()),
            is_learner: member.learner,
            lag: member.lag,
            silence: member.silence_ms.map(Duration::from_millis),
            version: Some(member.version).filter(|version| !version.is_empty()),
            highest_cluster_version: Some(member.highest_cluster_version).filter(|it| *it > 0),
        }
    }
}

/// What a cluster holds, and what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Open sessions.
    pub sessions: u64,
    /// Znodes, not counting the root and the three built-in ones.
    pub znodes: u64,
    /// Entries in all queues, granted or waiting.
    pub entries: u64,
    /// Entries that watch a predecessor.
    pub waiters: u64,
    /// Granted acquisitions that have ended, in the cluster's life.
    pub releases: u64,
    /// Grants to acquisitions that had to wait, in the cluster's life.
    pub wakeups: u64,
    /// Wake-ups that this node has sent to its own clients since it started.
    pub wakeups_sent: u64,
    /// Those of them that came before the last holder's release had committed.
    pub early_grants_sent: u64,
    /// Watches on this node's connections.
    pub watches: u64,
    /// Snapshots that this node has received from a leader since it started.
    pub snapshots_received: u64,
    /// What counts towards the data quota.
    pub data_bytes: u64,
}

impl From<wire::StatusReply> for NodeStatus {
    fn from(reply: wire::StatusReply) -> Self {
        let counters = reply.counters.unwrap_or_default();
        Self {
            readiness: Readiness::of(&reply),
            id: reply.id,
            cluster: Some(reply.cluster).filter(|cluster| !cluster.is_empty()),
            leader: reply.leader,
            problem: reply.leader.is_none().then_some(reply.problem),
            version: reply.version,
            cluster_version: reply.cluster_version.max(1),
            compared_index: reply.compared_index,
            members: reply.members.into_iter().map(Into::into).collect(),
            term: reply.term,
            applied_index: reply.applied_index,
            snapshot_index: reply.snapshot_index,
            purged_index: reply.purged_index,
            counters: Counters {
                sessions: counters.sessions,
                znodes: counters.znodes,
                entries: counters.entries,
                waiters: counters.waiters,
                releases: counters.releases,
                wakeups: counters.wakeups,
                wakeups_sent: counters.wakeups_sent,
                early_grants_sent: counters.early_grants_sent,
                watches: counters.watches,
                snapshots_received: counters.snapshots_received,
                data_bytes: counters.data_bytes,
            },
        }
    }
}
