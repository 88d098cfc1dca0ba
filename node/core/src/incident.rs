//! Who held a lock, and what happened to it, as replies and the history tell that.

use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::{Path, Token};
use serde::{Deserialize, Serialize};

use crate::access::Acl;
use crate::command::Identity;

/// An entry of a queue, as others see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Holder {
    pub lock: Path,
    pub identity: Arc<Identity>,
    pub label: String,
    pub token: Token,
    pub since_ms: u64,
    pub value: Bytes,
}

impl Holder {
    /// The bytes of the texts and the value that it carries.
    pub fn weight(&self) -> usize {
        self.lock.as_str().len() + self.label.len() + self.value.len()
    }
}

/// What kind of thing happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub enum IncidentKind {
    Eviction,
    Expiry,
    MaximumHold,
    Administration,
}

impl IncidentKind {
    /// In the order of their discriminants.
    pub const ALL: [Self; 4] =
        [Self::Eviction, Self::Expiry, Self::MaximumHold, Self::Administration];

    /// Its name in logs, metrics and the page.
    pub fn name(self) -> &'static str {
        ["eviction", "expiry", "maximum_hold", "administration"][self as usize]
    }
}

/// A client, and the user that it has logged in as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Party {
    pub user: Option<String>,
    pub identity: Arc<Identity>,
}

/// One line of the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct Incident {
    pub number: u64,
    pub time_ms: u64,
    pub kind: IncidentKind,
    pub who: Party,
    pub what: String,
    pub why: String,
    pub holder: Option<Holder>,
    /// That of the lock, which may be gone by the time that somebody reads this.
    pub(crate) acl: Acl,
}

impl Incident {
    pub(crate) fn new(kind: IncidentKind, who: Party, what: String, why: String) -> Self {
        Self { number: 0, time_ms: 0, kind, who, what, why, holder: None, acl: Acl::default() }
    }
}
