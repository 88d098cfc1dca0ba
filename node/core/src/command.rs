//! What goes into the log. Add variants only at the end of an enum.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::{Path, Refusal, SequencePrefix, SessionId, Token, Zxid};
use serde::{Deserialize, Serialize};

use crate::credentials::{Login, Permission, Principal, Rule, UserChange};
use crate::limits::Limit;

/// One input of the state machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are explained on their variants")]
pub enum Command {
    /// Starts a session on `connection`, at epoch 0.
    Open {
        connection: ConnectionId,
        secret: Secret,
        timeout_ms: u32,
        identity: Arc<Identity>,
        login: Login,
        principals: Vec<Principal>,
    },
    /// Moves a session to `connection`, and voids whatever carries an older epoch. A client that
    /// counts no epochs gets the next one. It completes the hand-offs to its `early_grants`.
    Resume {
        connection: ConnectionId,
        session: SessionId,
        secret: Secret,
        epoch: Option<u64>,
        renews: bool,
        login: Login,
        principals: Vec<Principal>,
        early_grants: Vec<(u64, Pass)>,
    },
    /// A renewal. That it commits is the proof that its leader had not expired the session.
    KeepAlive { session: SessionId, epoch: u64, ticket: u64, acknowledged: u64 },
    /// The session's request `number`. Replies up to `acknowledged` may be forgotten.
    Request { session: SessionId, epoch: u64, number: u64, acknowledged: u64, operation: Operation },
    /// A timer ran out on the leader.
    Fire(Timer),
    /// A leader's settings.
    Configure(Quotas),
    /// The leader has told this waiter that it holds its lock.
    HandOff(AcquisitionId, Pass),
    /// Stands for a Raft entry that changes the members to these, learners included.
    Members(BTreeSet<u64>),
    /// A member's address for clients.
    Advertise(u64, String),
    /// Records an administrative call from `host` that needs no session.
    Administer { login: Login, host: String, what: String, why: String },
    /// Every member supports this cluster version, so its rules hold from here on.
    Upgrade(u32),
    /// A leader's limits.
    SetLimits(Vec<(Limit, u64)>),
    /// Asks each member for the digest of its state at the end of this entry. It changes nothing.
    TakeDigest,
    /// A member's digest of its state at the entry `index`, and whether that state came from
    /// another member and is unconfirmed. It changes nothing.
    Digest { member: u64, index: u64, digest: [u8; 32], is_copy: bool },
    /// Does the next slice of the work that earlier commands had to leave.
    Continue,
    /// A session has used these request numbers for reads, which are not logged. A write follows.
    Skip { session: SessionId, epoch: u64, first: u64, last: u64 },
    /// An `Open`, unless a session has this secret. Then it is a `Resume` of that one, which renews
    /// nothing. So a caller that derives its secret can open again, on any node, with no second session.
    OpenOnce {
        connection: ConnectionId,
        secret: Secret,
        timeout_ms: u32,
        identity: Arc<Identity>,
        login: Login,
        principals: Vec<Principal>,
    },
}

/// What a request asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are explained on their variants")]
pub enum Operation {
    /// Changes nothing. A read that runs when its barrier is applied is linearizable.
    Barrier,
    /// Ends the session.
    Close,
    /// Joins queues. The request's number names the acquisition.
    Acquire(Acquire),
    /// Leaves them. To `cancel` waives the minimum hold. It `hands_off` if no earlier write of the
    /// session is still open.
    Release { acquisition: u64, cancel: bool, hands_off: bool },
    /// Turns held exclusive entries into shared ones.
    Downgrade { acquisition: u64 },
    /// Applies all steps or none, and only while the acquisition `guard` is granted.
    Transact { guard: Option<u64>, steps: Vec<Step> },
    /// Adds to the principals of the session's present connection, and completes a deferred login.
    Authenticate(Principal, Login),
    /// Revokes the grant of `lock` that has this token.
    Evict { lock: Path, token: Token, reason: String },
    /// Changes the user of this name.
    ChangeUser { name: String, change: UserChange, reason: String },
    /// Moves the end of a maximum hold to `length_ms` from now, unless it is later already.
    Extend { acquisition: u64, length_ms: u64 },
}

/// A request for one lock, or for several at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acquire {
    /// The locks, all of which must have room before the grant.
    pub claims: Vec<Claim>,
    /// Answer "busy" in place of queueing.
    pub no_wait: bool,
    /// Says to others what the lock is held for.
    pub label: String,
    /// The minimum hold, or zero.
    pub at_least_ms: u64,
    /// The maximum hold.
    pub at_most_ms: Option<u64>,
    /// The value of each entry's znode.
    pub value: Bytes,
    /// Set if the client accepts an early grant.
    pub pass: Option<Pass>,
}

/// One lock, and how much room is needed in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Claim {
    pub path: Path,
    pub mode: Mode,
}

/// What "room" means for an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are explained on their variants")]
pub enum Mode {
    /// Nothing is ahead.
    Exclusive,
    /// Nothing exclusive is ahead.
    Shared,
    /// Nothing ahead waits, and `take` of the `of` slots are free.
    Permits { take: u32, of: u32 },
    /// Nothing is ahead, in a queue that only candidates of an election may join.
    Candidate,
}

impl Mode {
    /// How many permits an entry asks for. One of any other kind counts as one.
    pub fn units(self) -> usize {
        if let Self::Permits { take, .. } = self { take as usize } else { 1 }
    }

    /// That of the semaphore, or zero for any other kind.
    pub(crate) fn size(self) -> usize {
        if let Self::Permits { of, .. } = self { of as usize } else { 0 }
    }
}

/// One step of a transaction. A `value` of `None` is ZooKeeper's null, which is not the empty one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Step {
    Create(Create),
    Set {
        path: Path,
        value: Option<Bytes>,
        version: Version,
    },
    Delete {
        path: Path,
        version: Version,
    },
    Check {
        path: Path,
        version: Version,
    },
    /// The `version` is that of the access list.
    SetAcl {
        path: Path,
        acl: Vec<Rule>,
        version: Version,
    },
    /// A step whose path is malformed. ZooKeeper says so only if the earlier steps work, the `acl`
    /// is valid, and the `parent` exists and gives that permission.
    Refuse {
        acl: Option<Vec<Rule>>,
        parent: Option<(Path, Permission)>,
        refusal: Refusal,
    },
}

/// A new node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Create {
    pub name: Name,
    pub value: Option<Bytes>,
    pub lifetime: Lifetime,
    /// Create missing parents too.
    pub parents: bool,
    /// None lets anyone do anything.
    pub acl: Option<Vec<Rule>>,
}

/// The version that a step expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    /// Whichever it is.
    Any,
    /// This one.
    Exact(u64),
    /// One with these low bits, which are all that a ZooKeeper client sees.
    Low32(u32),
}

impl From<Option<u64>> for Version {
    fn from(version: Option<u64>) -> Self {
        version.map_or(Self::Any, Self::Exact)
    }
}

/// Where a new node goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Name {
    /// At this path.
    Exact(Path),
    /// At this prefix followed by the parent's counter.
    Sequential(SequencePrefix),
}

/// How long a new node stays if nobody deletes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// For ever.
    Persistent,
    /// Until its session ends.
    Ephemeral,
    /// Until its last child goes.
    Container,
    /// Until it has no child and has not been set for this many milliseconds.
    Ttl(u64),
    /// Until a minute after its last child has gone, as a container in ZooKeeper.
    LingeringContainer,
}

/// The limits that an operator sets. Each leader logs its own, so all members refuse alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    /// Open sessions.
    pub sessions: u64,
    /// The memory of znodes and locks.
    pub data_bytes: u64,
}

impl Default for Quotas {
    fn default() -> Self {
        Self { sessions: u64::MAX, data_bytes: u64::MAX }
    }
}

/// A random number that a waiter is told only with an early grant. Showing it proves that grant, so
/// nobody can take a lock by claiming one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass(pub NonZeroU64);

/// Something that the leader times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Timer {
    /// The session has not been renewed for its timeout.
    Session(SessionId),
    /// The minimum hold is over.
    MinimumHold(AcquisitionId),
    /// The maximum hold is over.
    MaximumHold(AcquisitionId),
    /// A session timeout has passed since the revocation, so the guard has lapsed.
    Revocation(AcquisitionId),
    /// The node has not been set since this zxid, for its time to live.
    Ttl(Path, Zxid),
    /// The lingering container has been empty since this zxid, for its minute.
    Sweep(Path, Zxid),
    /// One step has passed of the wait after a restore, of which this many milliseconds were left.
    Quarantine(u64),
    /// The blocked session's client must have stopped, and may soon open another.
    Dismissal(SessionId),
}

/// Names an acquisition by the request that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct AcquisitionId {
    pub session: SessionId,
    pub number: u64,
}

/// A random number by which a node recognises the answer to its own `Open` or `Resume`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

/// The process behind a session, as it describes itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Identity {
    pub host: String,
    pub pid: u32,
    pub is_zookeeper: bool,
}

/// Random bytes that a client must show to resume its session.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Secret(pub [u8; 16]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
