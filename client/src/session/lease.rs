//! For how long guards are valid. Guards read this from any thread, without asking the driver.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use quorlock_proto::wire;
use tokio::sync::Notify;

use crate::clock::Moment;
use crate::{Loss, Revocation};

const LAPSED: u64 = 0;

/// One unbroken run of renewals. Once anyone has seen it lapse, nothing extends it.
#[derive(Debug)]
pub(super) struct Lease {
    deadline_ns: AtomicU64,
}

fn nanos(moment: Moment) -> u64 {
    moment.as_nanos() as u64
}

impl Lease {
    pub fn until(deadline: Moment) -> Self {
        Self { deadline_ns: nanos(deadline).into() }
    }

    pub fn deadline(&self) -> Moment {
        Duration::from_nanos(self.deadline_ns.load(SeqCst))
    }

    pub fn is_valid(&self, now: Moment) -> bool {
        let lapse = |deadline| (deadline <= nanos(now)).then_some(LAPSED);
        self.deadline_ns.fetch_update(SeqCst, SeqCst, lapse).is_err()
    }

    /// Says whether it was still valid.
    pub fn extend(&self, deadline: Moment, now: Moment) -> bool {
        let later = |old: u64| (old > nanos(now)).then(|| old.max(nanos(deadline)));
        self.deadline_ns.fetch_update(SeqCst, SeqCst, later).is_ok()
    }
}

/// The validity of one guard.
#[derive(Debug)]
pub(crate) struct Hold {
    pub names: Vec<String>,
    lease: Arc<Lease>,
    /// The maximum hold, so that it ends on time without word from the cluster.
    maximum: Option<Lease>,
    ended: OnceLock<End>,
    pub on_end: Notify,
}

#[derive(Debug)]
struct End {
    loss: Loss,
    revocation: Option<Revocation>,
    /// Until when the lock was then sure not to move.
    reserved_until: Moment,
}

impl Hold {
    pub(super) fn new(names: Vec<String>, lease: Arc<Lease>, ends_at: Option<Moment>) -> Self {
        let maximum = ends_at.map(Lease::until);
        Self { names, lease, maximum, ended: OnceLock::new(), on_end: Notify::new() }
    }

    pub fn loss(&self, now: Moment) -> Option<Loss> {
        // The lease is read first. A renewal seen here was preceded by any revocation.
        let valid = self.lease.is_valid(now);
        match self.ended.get() {
            Some(end) => Some(end.loss),
            None if self.maximum.as_ref().is_some_and(|it| !it.is_valid(now)) => {
                Some(Loss::Revoked)
            }
            None => (!valid).then_some(Loss::Lapsed),
        }
    }

    pub fn revocation(&self, now: Moment) -> Option<Revocation> {
        self.loss(now).filter(|loss| *loss == Loss::Revoked)?;
        self.ended.get().map_or(Some(Revocation::MaximumHold), |end| end.revocation)
    }

    /// The end of the maximum hold.
    pub fn ends_at(&self) -> Option<Moment> {
        self.maximum.as_ref().map(Lease::deadline)
    }

    /// A maximum hold that has run out stays so.
    pub fn extend(&self, ends_at: Moment, now: Moment) {
        self.maximum.iter().for_each(|maximum| _ = maximum.extend(ends_at, now));
    }

    /// When it ends if nothing more is heard.
    pub fn valid_until(&self) -> Moment {
        self.lease.deadline().min(self.ends_at().unwrap_or(Moment::MAX))
    }

    /// Until when the cluster is sure to keep the lock from others, even if it has revoked it.
    pub fn reserved_until(&self) -> Moment {
        let deadline = self.lease.deadline();
        self.ended.get().map_or(deadline, |end| end.reserved_until)
    }

    pub fn end(&self, loss: Loss) {
        self.end_with(End { loss, revocation: None, reserved_until: Moment::ZERO });
    }

    pub(super) fn revoke(&self, cause: wire::Revocation) {
        let revocation = Some(match cause {
            wire::Revocation::MaximumHold => Revocation::MaximumHold,
            wire::Revocation::Unknown if self.maximum.is_some() => Revocation::Unknown,
            _ => Revocation::Eviction,
        });
        self.end_with(End {
            loss: Loss::Revoked,
            revocation,
            reserved_until: self.lease.deadline(),
        });
    }

    fn end_with(&self, end: End) {
        let End { loss, revocation, .. } = end;
        let is_news = self.ended.set(end).is_ok();
        self.on_end.notify_waiters();
        if is_news && !matches!(loss, Loss::Released | Loss::Closed) {
            let cause = revocation.map_or_else(|| loss.to_string(), |it| it.to_string());
            tracing::warn!("lost the lock {:?}: {cause}", self.names[0]);
        }
    }
}
