//! One request for locks, from its acquire to the removal of its entries.
//!
//! It has one entry in the queue of each lock that it claims, and is granted once all are admitted.
//! All its entries are made in one step, so every queue has the same order, and multi-locks cannot
//! deadlock.

use bytes::Bytes;
use quorlock_proto::{Path, SessionId, Token, Zxid};
use serde::{Deserialize, Serialize};
use triomphe::Arc;

use crate::command::{AcquisitionId, Pass, Timer};
use crate::context::time_left;
use crate::effect::{Phase, Revocation, Stat};
use crate::footprint::{self, Footprint};
use crate::version::REVOCATION_CAUSE_VERSION;

/// Where an entry stands: its lock, and its sequence number there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub lock: Path,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Acquisition {
    pub phase: Phase,
    /// The zxid that made its entries.
    pub token: Token,
    pub asked_ms: u64,
    /// When it was granted or, until then, asked for.
    pub since_ms: u64,
    pub pass: Option<Pass>,
    /// How many of its entries are not admitted yet.
    pub(super) blocked: u32,
    pub(super) takes_permits: bool,
    pub(super) first_place: Place,
    pub(super) extras: Option<Arc<Extras>>,
}

/// What most acquisitions do without.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Extras {
    pub options: Options,
    pub other_places: Vec<Place>,
}

/// As the acquire gave them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Options {
    pub label: String,
    pub value: Bytes,
    /// Zero once the minimum hold is over.
    pub at_least_ms: u64,
    /// From the grant. An extension raises it, and an eviction waives it.
    pub at_most_ms: Option<u64>,
}

static NO_OPTIONS: Options =
    Options { label: String::new(), value: Bytes::new(), at_least_ms: 0, at_most_ms: None };

impl Options {
    /// `host` is that of the session.
    pub fn footprint(&self, host: &str) -> Footprint {
        let has_minimum = self.at_least_ms > 0;
        let timers = usize::from(has_minimum) + usize::from(self.at_most_ms.is_some());
        let texts = [self.label.len(), self.value.len()];
        footprint::acquisition(texts, timers, has_minimum.then_some(host))
    }
}

impl Extras {
    #[inline(always)]
    pub fn boxed(self) -> Option<Arc<Self>> {
        (!self.other_places.is_empty() || self.options != NO_OPTIONS).then(|| Arc::new(self))
    }
}

impl Acquisition {
    pub fn options(&self) -> &Options {
        self.extras.as_ref().map_or(&NO_OPTIONS, |extras| &extras.options)
    }

    /// In the order of its claims.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        let others = self.extras.as_ref().map_or(&[][..], |extras| &extras.other_places);
        std::iter::once(&self.first_place).chain(others)
    }

    pub fn first_place(&self) -> &Place {
        &self.first_place
    }

    /// One that has no options stays as it is.
    pub(super) fn change_options(&mut self, change: impl FnOnce(&mut Options)) {
        let Some(mut extras) = self.extras.take().map(Arc::unwrap_or_clone) else { return };
        change(&mut extras.options);
        self.extras = extras.boxed();
    }

    pub fn revocation(&self, version: u32) -> Option<Revocation> {
        let cause = match self.options().at_most_ms {
            Some(_) if version < REVOCATION_CAUSE_VERSION => return None,
            Some(_) => Revocation::MaximumHold,
            None => Revocation::Eviction,
        };
        (self.phase == Phase::Revoked).then_some(cause)
    }

    /// Without its semaphore, which others may share.
    pub(super) fn footprint(&self, host: &str) -> Footprint {
        let entry = |at: &Place, value| footprint::native_entry(at.lock.as_str(), at.number, value);
        let Some(extras) = &self.extras else { return entry(&self.first_place, 0) };
        let entries = self.places().map(|at| entry(at, extras.options.value.len()));
        extras.options.footprint(host) + entries.sum()
    }

    /// That of each of its entries' znodes.
    pub fn stat(&self, owner: SessionId) -> Stat {
        let zxid = Zxid::new(self.token.get());
        Stat {
            created_zxid: zxid,
            modified_zxid: zxid,
            children_zxid: zxid,
            created_ms: self.asked_ms,
            modified_ms: self.asked_ms,
            version: 0,
            children_version: 0,
            children_created: 0,
            acl_version: 0,
            owner: Some(owner),
            value_length: self.options().value.len() as u64,
            children: 0,
        }
    }

    /// The timers that run in its present phase, and the milliseconds left on each.
    pub(super) fn timers(
        &self,
        id: AcquisitionId,
        session_timeout_ms: u64,
        now_ms: u64,
    ) -> [Option<(Timer, u64)>; 2] {
        let Options { at_least_ms, at_most_ms, .. } = *self.options();
        let left = |length_ms| time_left(self.since_ms, length_ms, now_ms);
        let minimum = (self.phase != Phase::Waiting && at_least_ms > 0)
            .then(|| (Timer::MinimumHold(id), left(at_least_ms)));
        let end = match self.phase {
            Phase::Granted => at_most_ms.map(|ms| (Timer::MaximumHold(id), left(ms))),
            Phase::Revoked => Some((Timer::Revocation(id), session_timeout_ms)),
            Phase::Waiting | Phase::Gone => None,
        };
        [minimum, end]
    }
}
