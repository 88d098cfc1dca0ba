//! Raft's words in the project's own types. Only these are stored or sent, so that a new openraft
//! cannot change a format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use quorlock_core::Command;
use serde::{Deserialize, Serialize};

use super::Types;
use super::deferred::Deferred;
use crate::Error;
use crate::codec::{self, DecodeError};
use crate::host::highest_version;

pub(super) type RaftEntry = EntryOf<Types>;
pub(super) type RaftLogId = LogIdOf<Types>;
pub(super) type RaftVote = VoteOf<Types>;
pub(super) type RaftMeta = SnapshotMetaOf<Types>;

/// The commands of one log entry.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// The leader's Unix time.
    pub time_ms: u64,
    pub commands: Vec<Command>,
}

/// A [`Batch`], encoded once and then shared by the log, the disk and every follower's stream.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Bytes", into = "Bytes")]
pub(crate) enum Payload {
    Encoded(Bytes),
    /// Stands for a whole entry, of any kind. Only the state machine is given these.
    Deferred(Deferred),
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self::Encoded(bytes)
    }
}

impl From<Payload> for Bytes {
    fn from(payload: Payload) -> Self {
        payload.bytes().clone()
    }
}

/// An entry says how its batch is encoded, since it may be replayed by a later version.
#[derive(Serialize, Deserialize)]
enum Versioned<B> {
    V1(B),
}

impl Payload {
    pub fn of(batch: &Batch) -> Self {
        Self::Encoded(codec::encode(&Versioned::V1(batch)).into())
    }

    fn bytes(&self) -> &Bytes {
        match self {
            Self::Encoded(bytes) => bytes,
            Self::Deferred(_) => unreachable!("the state machine fetches each entry first"),
        }
    }

    pub fn batch(&self) -> Result<Batch, DecodeError> {
        codec::decode(self.bytes()).map(|Versioned::V1(batch)| batch)
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Encoded(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Deferred(_) => f.write_str("not read yet"),
        }
    }
}

/// Shows no content, which includes sessions' secrets.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What the core is to apply for an entry.
pub(super) fn batch_of(entry: &RaftEntry) -> Result<Option<Batch>, Error> {
    match &entry.payload {
        EntryPayload::Blank => Ok(None),
        EntryPayload::Normal(payload) => {
            let unreadable =
                |why| Error::Raft(format!("entry {} cannot be read: {why}", entry.log_id.index));
            let batch = payload.batch().map_err(|cause| unreadable(cause.to_string()))?;
            match batch.commands.iter().map(Command::since).max() {
                Some(version) if version > highest_version() => Err(unreadable(format!(
                    "it is of cluster version {version}; {}",
                    super::versions::advice(version)
                ))),
                _ => Ok(Some(batch)),
            }
        }
        EntryPayload::Membership(new) => {
            let ids = new.nodes().map(|(id, _)| *id).collect();
            Ok(Some(Batch { time_ms: 0, commands: vec![Command::Members(ids)] }))
        }
    }
}

/// Roughly what an entry takes, in memory or on disk.
pub(super) fn weight(entry: &RaftEntry) -> usize {
    const OVERHEAD: usize = 128;
    match &entry.payload {
        EntryPayload::Normal(payload) => OVERHEAD + payload.bytes().len(),
        _ => OVERHEAD,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LogId {
    pub term: u64,
    pub index: u64,
}

impl From<RaftLogId> for LogId {
    fn from(id: RaftLogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<LogId> for RaftLogId {
    fn from(id: LogId) -> Self {
        Self::new_term_index(id.term, id.index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Vote {
    term: u64,
    candidate: u64,
    won: bool,
}

impl From<RaftVote> for Vote {
    fn from(vote: RaftVote) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, won: vote.committed }
    }
}

impl From<Vote> for RaftVote {
    fn from(vote: Vote) -> Self {
        Self { committed: vote.won, ..Self::new(vote.term, vote.candidate) }
    }
}

/// Where a member is, and the random id of its folder. No other folder answers in its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberAddress {
    pub host_port: String,
    pub folder: u128,
}

pub(super) type RaftMembership = openraft::Membership<u64, MemberAddress>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Membership {
    /// Two sets while the voters are changing.
    voters: Vec<BTreeSet<u64>>,
    /// Those that do not vote are learners.
    addresses: BTreeMap<u64, MemberAddress>,
}

impl From<&RaftMembership> for Membership {
    fn from(membership: &RaftMembership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            addresses: membership.nodes().map(|(id, address)| (*id, address.clone())).collect(),
        }
    }
}

impl From<Membership> for RaftMembership {
    fn from(Membership { voters, addresses }: Membership) -> Self {
        // Only the membership from before the first entry, which has no voters, is "invalid".
        Self::new(voters, addresses).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: LogId,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Content {
    Blank,
    Batch(Payload),
    Membership(Membership),
}

impl From<&RaftEntry> for Entry {
    fn from(entry: &RaftEntry) -> Self {
        let content = match &entry.payload {
            EntryPayload::Blank => Content::Blank,
            EntryPayload::Normal(payload) => Content::Batch(payload.clone()),
            EntryPayload::Membership(membership) => Content::Membership(membership.into()),
        };
        Self { id: entry.log_id.into(), content }
    }
}

impl From<Entry> for RaftEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.content {
            Content::Blank => EntryPayload::Blank,
            Content::Batch(payload) => EntryPayload::Normal(payload),
            Content::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        Self { log_id: entry.id.into(), payload }
    }
}

/// How much of the log a snapshot covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Coverage {
    last: Option<LogId>,
    membership_id: Option<LogId>,
    membership: Membership,
}

impl From<&RaftMeta> for Coverage {
    fn from(meta: &RaftMeta) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            membership_id: meta.last_membership.log_id().map(Into::into),
            membership: meta.last_membership.membership().into(),
        }
    }
}

impl From<Coverage> for RaftMeta {
    fn from(Coverage { last, membership_id, membership }: Coverage) -> Self {
        let last_membership =
            StoredMembershipOf::<Types>::new(membership_id.map(Into::into), membership.into());
        Self { last_log_id: last.map(Into::into), last_membership }
    }
}
