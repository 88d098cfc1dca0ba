//! Asking nodes how they are. This needs no session and no quorum.

use std::time::Duration;

use futures_util::future::join_all;
use quorlock_proto::wire;

use crate::{Error, dial, endpoints};

const PATIENCE: Duration = Duration::from_secs(3);

/// Asks every node in `endpoints` at once. Returns each address with its answer.
pub async fn status(
    endpoints: impl AsRef<str>,
) -> Result<Vec<(String, Result<NodeStatus, Error>)>, Error> {
    let asks = endpoints::parse(endpoints.as_ref())?.into_iter().map(|address| async move {
        let answer = dial::probe(&address, PATIENCE).await;
        (address.name, answer.map(|(_, reply)| reply.into()).map_err(Error::Unavailable))
    });
    Ok(join_all(asks).await)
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
    /// The node's version of quorlock.
    pub version: String,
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
        let member = |wire::Member { id, peer_address }| Member { id, peer_address };
        let counters = reply.counters.unwrap_or_default();
        Self {
            id: reply.id,
            cluster: Some(reply.cluster).filter(|cluster| !cluster.is_empty()),
            leader: reply.leader,
            problem: reply.leader.is_none().then_some(reply.problem),
            version: reply.version,
            members: reply.members.into_iter().map(member).collect(),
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
