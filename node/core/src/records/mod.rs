//! The state as a stream of logical records, which is what snapshots, backups and digests are made of.
//!
//! A record says what is so, and nothing of how memory is laid out. Indexes and sums are left out,
//! and worked out again on loading. The order of fields and variants here is a file format.

mod format_1;
mod import;
mod load;
mod save;

use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::{Refusal, SessionId, Zxid};
use serde::{Deserialize, Serialize};

pub use self::format_1::StateInFormat1;
pub use self::import::{ForeignNode, import};
pub use self::load::{Inconsistent, Loader};
pub use self::save::records;
use crate::access::{Acl, User};
use crate::backlog::Chore;
use crate::command::{Identity, Quotas, Secret};
use crate::credentials::Principal;
use crate::incident::Incident;
use crate::limits::Limit;
use crate::locks::StoredAcquisition;
use crate::reasons::{Reason, Refused};
use crate::sessions::{Answer, Block, Ownership};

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
    /// A session that has ended and still has acquisitions, with its identity and its timeout in milliseconds.
    EndedOwner(SessionId, Arc<Identity>, u64),
    Acquisition(StoredAcquisition),
    Incident(Arc<Incident>),
    Chore(Chore),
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
    block: Option<Box<Block>>,
    principals: Vec<Principal>,
    epoch: u64,
    applied: u64,
    acknowledged: u64,
}

/// A child of the last node before it that is one level up. The entries of native locks are not
/// among the nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Node {
    depth: u32,
    name: String,
    created_zxid: Zxid,
    created_ms: u64,
    children_zxid: Zxid,
    children_version: u64,
    children_created: u64,
    /// None if an acquire made it, and it has not been written since.
    content: Option<Content>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Content {
    life: Life,
    value: Option<Bytes>,
    version: u64,
    acl: Acl,
    acl_version: u64,
    modified_zxid: Zxid,
    modified_ms: u64,
    queued: Option<Queued>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Life {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ttl_ms: u64, lapsed: bool },
    LingeringContainer,
}

/// A node's place in its parent's queue. Its name ends with its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Queued {
    is_admitted: bool,
    since_ms: u64,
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
