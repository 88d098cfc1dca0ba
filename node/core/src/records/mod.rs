//! The state as a stream of logical records, which is what snapshots, backups and digests are made of.
//!
//! A record says what is so, and nothing of how memory is laid out. Indexes and sums are left out,
//! and worked out again on loading. The order of fields and variants here is a file format.

mod format_1;
mod load;
mod save;

use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::{Path, Refusal, SessionId, Token, Zxid};
use serde::{Deserialize, Serialize};

pub use self::format_1::StateInFormat1;
pub use self::load::{Inconsistent, Loader};
use crate::answers::Answer;
use crate::bars::Bar;
use crate::ownership::Ownership;
use crate::queues::Watch;
use crate::reasons::Refused;
use crate::{
    Acl, AcquisitionId, Identity, Incident, Limit, Mode, Pass, Phase, Principal, Quotas, Reason,
    Secret, User,
};

/// One fact about the state. It refers only to records that come before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record(Fact);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Fact {
    Cluster(Cluster),
    /// With its address for clients.
    Member(u64, Option<String>),
    RetiredMember(u64),
    User(String, User),
    Session(Session),
    /// To the session's request of this number.
    Answer(SessionId, u64, Answer),
    Node(Node),
    Acquisition(Acquisition),
    Incident(Arc<Incident>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Cluster {
    version: u32,
    limits: Vec<(Limit, u64)>,
    quotas: Quotas,
    zxid: Zxid,
    cursor: u64,
    releases: u64,
    wakeups: u64,
    quarantine_ms: u64,
    last_incident: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Session {
    id: SessionId,
    secret: Secret,
    timeout_ms: u64,
    opened_ms: u64,
    identity: Arc<Identity>,
    ownership: Ownership,
    bar: Option<Box<Bar>>,
    principals: Vec<Principal>,
    epoch: u64,
    applied: u64,
    acknowledged: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Node {
    path: Path,
    /// The cursor of its creation.
    id: u64,
    life: Life,
    value: Option<Bytes>,
    acl: Acl,
    version: u64,
    acl_version: u64,
    children_version: u64,
    children_created: u64,
    created_zxid: Zxid,
    modified_zxid: Zxid,
    children_zxid: Zxid,
    created_ms: u64,
    modified_ms: u64,
    /// Its place in its parent's queue.
    entry: Option<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Life {
    Persistent,
    Ephemeral(SessionId),
    Container,
    /// Made by an acquire, and not written since.
    Implicit,
    Ttl {
        ttl_ms: u64,
        lapsed: bool,
    },
    LingeringContainer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    number: u64,
    mode: Mode,
    /// The number of the acquire, in the node's session, that made it.
    acquisition: Option<u64>,
    watch: Option<Watch>,
    slots: Vec<u32>,
    plain_since_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Acquisition {
    id: AcquisitionId,
    phase: Phase,
    identity: Arc<Identity>,
    label: String,
    since_ms: u64,
    token: Token,
    /// The nodes of its entries, in the order of its claims.
    entries: Vec<Path>,
    at_least_ms: u64,
    at_most_ms: Option<u64>,
    session_timeout_ms: u64,
    pass: Option<Pass>,
}

impl Record {
    /// What all replicas have alike, however their builds word things. Of a refusal that is its code,
    /// its step and its weight.
    #[must_use]
    pub fn without_wording(self) -> Self {
        Self(match self.0 {
            Fact::Answer(session, number, Answer::Refused(Refused { reason, step })) => {
                let reason =
                    Reason::Given(Refusal::new(reason.code(), reason.weight().to_string()));
                Fact::Answer(session, number, Answer::Refused(Refused { reason, step }))
            }
            Fact::Incident(incident) => {
                let (what, why) = <_>::default();
                Fact::Incident(Incident { what, why, ..Arc::unwrap_or_clone(incident) }.into())
            }
            other => other,
        })
    }
}
