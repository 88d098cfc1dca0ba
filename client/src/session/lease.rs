//! For how long guards are valid. Guards read this from any thread, without asking the driver.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;

use crate::Loss;
use crate::clock::Moment;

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
    lease: Arc<Lease>,
    /// The end of the maximum hold, so that it ends on time without word from the cluster.
    ends_at: Option<Moment>,
    /// Why it ended, and until when the lock was then sure not to move.
    ended: OnceLock<(Loss, Moment)>,
    pub on_end: Notify,
}

impl Hold {
    pub(super) fn new(lease: Arc<Lease>, ends_at: Option<Moment>) -> Self {
        Self { lease, ends_at, ended: OnceLock::new(), on_end: Notify::new() }
    }

    pub fn loss(&self, now: Moment) -> Option<Loss> {
        // The lease is read first. A renewal seen here was preceded by any revocation.
        let valid = self.lease.is_valid(now);
        match self.ended.get() {
            Some((loss, _)) => Some(*loss),
            None if self.ends_at.is_some_and(|end| now >= end) => Some(Loss::Revoked),
            None => (!valid).then_some(Loss::Lapsed),
        }
    }

    /// When it ends if nothing more is heard.
    pub fn valid_until(&self) -> Moment {
        self.lease.deadline().min(self.ends_at.unwrap_or(Moment::MAX))
    }

    /// Until when the cluster is sure to keep the lock from others, even if it has revoked it.
    pub fn reserved_until(&self) -> Moment {
        let deadline = self.lease.deadline();
        self.ended.get().map_or(deadline, |(_, last)| *last)
    }

    pub(super) fn end(&self, loss: Loss) {
        let reserved = if loss == Loss::Revoked { self.lease.deadline() } else { Moment::ZERO };
        self.ended.get_or_init(|| (loss, reserved));
        self.on_end.notify_waiters();
    }
}
