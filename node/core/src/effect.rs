//! What comes out of the state machine. Every replica computes the same effects, and each node
//! passes on those that concern its own connections.

use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::{Path, Refusal, SessionId, Token, Zxid};
use serde::{Deserialize, Serialize};

use crate::change::Change;
use crate::command::{ConnectionId, Secret, Timer};
use crate::incident::{Holder, Incident};

/// One consequence of a command.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are explained on their variants")]
pub enum Effect {
    /// From here on the session speaks through this connection and no other.
    Attached(ConnectionId, Attachment),
    /// The connection gets no session.
    Rejected { connection: ConnectionId, refusal: Refusal },
    /// The keep-alive with this ticket renewed the session.
    Alive { session: SessionId, ticket: u64 },
    /// The answer to a request.
    Reply { session: SessionId, number: u64, outcome: Outcome },
    /// The session's next write is about to take effect, so the reads that it sent before must run now.
    ReadsDue(SessionId),
    /// An acquisition was granted after a wait, or was revoked.
    Update { session: SessionId, status: AcquisitionStatus },
    /// The client numbered its requests wrongly, so its connection is of no more use.
    Misnumbered { session: SessionId, problem: String },
    /// The session is left to expire, and gets no further answer.
    Blocked(SessionId),
    /// The members, or their addresses, have changed.
    Directory,
    /// The session gets no further answer. Its end follows when the last of its entries has gone.
    Ending(SessionId),
    /// The session is over.
    Ended { session: SessionId, refusal: Refusal },
    /// A znode changed.
    Change(Change),
    /// A lock was granted, after a wait of this long.
    Waited(Duration),
    /// A lock was freed, after a hold of this long.
    Held(Duration),
    /// Something happened that belongs in the operator's log.
    Incident(Arc<Incident>),
    /// The leader should log [`Command::Fire`](crate::Command::Fire) after this long.
    StartTimer(Timer, Duration),
    /// The timer no longer matters.
    StopTimer(Timer),
    /// This lock now has entries of two recipes that do not wait for each other.
    RivalRecipes(Path),
}

/// A session, as its new connection finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Attachment {
    pub session: SessionId,
    pub secret: Secret,
    pub timeout: Duration,
    pub epoch: u64,
    /// The number of the last request that took effect.
    pub applied: u64,
}

/// The answer to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was done, and there is nothing to tell.
    Done,
    /// Nothing changed.
    Refused(Refusal),
    /// Where the acquisition stands now, and who heads the queue if it waits.
    Acquisition(AcquisitionStatus, Option<Box<Holder>>),
    /// The acquire would have had to wait behind this holder.
    Busy(Box<Holder>),
    /// The result of each step of a transaction.
    Committed(Vec<Applied>),
}

/// An acquisition, as its owner sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcquisitionStatus {
    /// The number of the request that made it.
    pub number: u64,
    /// How far it has come.
    pub phase: Phase,
    /// The zxid that created its entries.
    pub token: Token,
    /// The semaphore slots that it holds.
    pub slots: Vec<u32>,
    /// Why it is revoked, if it is, and if the cluster version tells.
    pub revocation: Option<Revocation>,
}

/// Why an acquisition was revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Revocation {
    Eviction,
    MaximumHold,
}

/// The life of an acquisition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// At least one of its queues has no room yet.
    Waiting,
    /// Its owner may use it.
    Granted,
    /// Its owner must stop, but may not know that yet.
    Revoked,
    /// Its owner is done with it. Its entries stay only for a minimum hold.
    Gone,
}

/// The node that a step of a transaction worked on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Applied {
    pub path: Path,
    pub stat: Stat,
}

/// A znode's metadata. Each field means what its ZooKeeper namesake does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct Stat {
    pub created_zxid: Zxid,
    pub modified_zxid: Zxid,
    pub children_zxid: Zxid,
    pub created_ms: u64,
    pub modified_ms: u64,
    pub version: u64,
    pub children_version: u64,
    pub children_created: u64,
    pub acl_version: u64,
    pub owner: Option<SessionId>,
    pub value_length: u64,
    pub children: u64,
}
