//! Every bound that a client can meet, with its reason. Past one, a request is refused.
//!
//! A later version may raise any of them.

use std::time::Duration;

use crate::{Code, Refusal};

/// Paths are repeated in the log, in events and in messages.
pub const MAX_PATH_BYTES: usize = 4096;

/// One acquire may have to create, and one release to delete, a node at each level.
pub const MAX_PATH_DEPTH: usize = 64;

/// A node's value. Every member holds all values in memory.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

/// A label, a host name or a candidate's value, which go to everyone who finds the lock busy; an id
/// in an access list; and the reason for an eviction or an administrative call.
pub const MAX_LABEL_BYTES: usize = 1024;

/// One encoded request, such as a whole transaction. It must fit in one log entry.
pub const MAX_REQUEST_BYTES: usize = 2 << 20;

/// A frame to a node. A sender stops filling one long before that.
pub const MAX_CLIENT_FRAME_BYTES: usize = 4 << 20;

/// A frame from a node, which may list a full page of the longest names.
pub const MAX_SERVER_FRAME_BYTES: usize = 16 << 20;

/// A frame this large is sent without waiting for more messages.
#[doc(hidden)]
pub const FRAME_FILL_BYTES: usize = 256 << 10;

/// Steps in a transaction. Nothing else is applied while one runs.
pub const MAX_STEPS: usize = 10_000;

/// Nodes that one transaction adds, with their missing parents. Ten times as many would stall a leader
/// for long enough to be replaced.
pub const MAX_NODES_PER_TRANSACTION: usize = 65_536;

/// Names in a multi-lock.
pub const MAX_CLAIMS: usize = 256;

/// The size of a semaphore. A grant lists each slot that it takes.
pub const MAX_PERMITS: u32 = 65_536;

/// Children, holders, contenders or sessions in one reply.
pub const MAX_PAGE: usize = 1000;

/// A page of children ends early once its paths are this long together.
#[doc(hidden)]
pub const PAGE_FILL_BYTES: usize = 1 << 20;

/// The history keeps this many evictions and administrative calls, and as many expiries and ends of
/// maximum holds. It is in every snapshot.
pub const MAX_HISTORY: usize = 256;

/// The locks that one expiry names in the history, so that it does not push all else out.
pub const MAX_LOCKS_PER_EXPIRY: usize = 16;

/// Rules in a node's access list. Each step of a transaction may have to try them all.
pub const MAX_ACL_RULES: usize = 256;

/// The ids in a node's access list, together. A short `auth` rule can stand for many long ones.
pub const MAX_ACL_BYTES: usize = 32 << 10;

/// Digests of a connection. A check compares each with each rule.
pub const MAX_DIGESTS: usize = 16;

/// Users, and grants of one user. One reply lists them all.
pub const MAX_USERS: usize = 1000;

/// The prefixes of all users' grants, together.
pub const MAX_GRANT_BYTES: usize = 1 << 20;

/// The longest common name that a certificate can have.
pub const MAX_USER_NAME_BYTES: usize = 64;

/// A secret is kept as a fast hash, so it must be beyond guessing: this is 128 bits in Base64.
pub const MIN_SECRET_BYTES: usize = 22;

/// Sessions of ZooKeeper clients that have shown no credential yet. Strangers can open them.
pub const MAX_ANONYMOUS_SESSIONS: u64 = 1000;

/// Such a session ends after this long, whatever its timeout and however it is renewed.
pub const LOGIN_PATIENCE: Duration = Duration::from_secs(30);

/// Requests of a session whose replies the client has not acknowledged. The cluster keeps those
/// replies, so that it can repeat them. The client crate holds further requests back.
pub const MAX_UNACKNOWLEDGED: u64 = 4096;

/// What those replies may weigh. The client crate's window keeps it well below this.
pub const MAX_UNACKNOWLEDGED_BYTES: u64 = 64 << 20;

/// Queue entries and ephemeral nodes of one session, which one frame lists when it resumes. Its
/// ephemeral nodes all go in one step when it ends. An entry of a semaphore counts once for each permit.
pub const MAX_OWNED_PER_SESSION: usize = 65_536;

/// Watches on one connection.
pub const MAX_WATCHES: usize = 65_536;

/// The memory of a ZooKeeper connection's watches. Its caches set one or two for each node.
pub const MAX_TRIGGER_BYTES: usize = 128 << 20;

/// What a node keeps for a client that is not reading. Past it, the connection is closed.
pub const MAX_UNREAD_BYTES: usize = 128 << 20;

/// The queue entries, grants and nodes that one log entry deals with for the end of a session, a
/// wake-up or a clean-up. The rest follows in later entries, so that other clients are served between.
#[doc(hidden)]
pub const WORK_PER_ENTRY: usize = 8192;

/// Roughly what a node takes in memory beside its name and value. It counts towards the data quota.
pub const NODE_OVERHEAD_BYTES: usize = 288;

/// Likewise for each permit of a semaphore that is in use, whether it is taken or free.
pub const PERMIT_BYTES: usize = 8;

/// A shorter session would not outlast a busy moment on the client's host.
pub const MIN_SESSION_TIMEOUT: Duration = Duration::from_secs(1);

/// A dead holder blocks its locks for this long at most.
pub const MAX_SESSION_TIMEOUT: Duration = Duration::from_secs(600);

/// A minimum hold, a maximum hold or a time to live: 34 years, as in ZooKeeper. More is a mistake
/// of units.
pub const MAX_TIMER: Duration = Duration::from_millis((1 << 40) - 1);

/// How long one HTTP call may wait for a lock. More is a mistake of units.
pub const MAX_HTTP_WAIT: Duration = Duration::from_secs(3600);

/// A deadlock is reported once all its holds and waits are this old. Busy clients make brief ones.
pub const DEADLOCK_AGE: Duration = Duration::from_secs(10);

/// How long locks are valid from the sending of a confirmed renewal: the session timeout, less 5% in case
/// the holder's clock runs slower than the leader's.
#[doc(hidden)]
pub fn validity(timeout: Duration) -> Duration {
    timeout - timeout / 20
}

/// Refuses `what` if its size in bytes is past `limit`.
#[doc(hidden)]
pub fn check_size(what: &str, size: usize, limit: usize) -> Result<(), Refusal> {
    if size <= limit {
        return Ok(());
    }
    let message = format!("{what} has {size} bytes; shorten it to {limit} or fewer");
    Err(Refusal::new(Code::LimitExceeded, message))
}

/// Refuses a session timeout outside the permitted range.
#[doc(hidden)]
pub fn check_session_timeout(timeout: Duration) -> Result<(), Refusal> {
    check_timeout_within(timeout, MIN_SESSION_TIMEOUT, MAX_SESSION_TIMEOUT)
}

/// Refuses a session timeout outside the range that a cluster has logged.
#[doc(hidden)]
pub fn check_timeout_within(
    timeout: Duration,
    shortest: Duration,
    longest: Duration,
) -> Result<(), Refusal> {
    if (shortest..=longest).contains(&timeout) {
        return Ok(());
    }
    let message = format!(
        "a session timeout of {timeout:?} is out of range; choose from {shortest:?} to {longest:?}"
    );
    Err(Refusal::new(Code::InvalidArgument, message))
}
