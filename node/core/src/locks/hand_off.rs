//! Early hand-off: a mutex passes to its next waiter when the leader receives the release, and the
//! log catches up behind it.
//!
//! Two facts make that safe, and no later event undoes either. An owner that has sent its release
//! has stopped using the lock for good. And the entries ahead of a committed waiter can only leave.
//! So it does not matter whether the release ever commits, or whether that leader still leads.
//!
//! The state may therefore call a holder a waiter. A take-over corrects that before any
//! later command of the holder: the leader logs it, or else the holder's next resume does.

use super::{Acquisition, Entry, Locks, Place, status};
use crate::command::{AcquisitionId, Mode, Pass};
use crate::effect::{AcquisitionStatus, Phase};

/// A waiter that may be told at once that it holds the lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Heir {
    pub id: AcquisitionId,
    pub status: AcquisitionStatus,
    pub pass: Pass,
}

/// Any other kind needs the log: for its slots, its other queues, or the time of its grant.
fn is_plain_mutex(acquisition: &Acquisition, entry: &Entry) -> bool {
    entry.mode() == Mode::Exclusive
        && acquisition.places().nth(1).is_none()
        && acquisition.options().at_least_ms == 0
        && acquisition.options().at_most_ms.is_none()
}

impl Locks {
    /// Who inherits the lock of `leaving`. `inherited` says whether that was itself an heir.
    pub fn heir(&self, leaving: AcquisitionId, inherited: impl FnOnce() -> bool) -> Option<Heir> {
        let holder = self.get(leaving)?;
        let &Place { ref lock, number } = holder.first_place();
        let queue = self.queues.of(lock);
        let behind = queue.behind(number)?;
        let id = behind.acquisition()?;
        let waiter = self.acquisition(id);
        let holds = holder.phase == Phase::Granted || holder.phase == Phase::Waiting && inherited();
        let passes = holds
            && is_plain_mutex(holder, queue.get(number)?)
            && is_plain_mutex(waiter, behind)
            && !self.owner(id.session)?.has_ended;
        let pass = waiter.pass.filter(|_| passes)?;
        let status =
            AcquisitionStatus { phase: Phase::Granted, ..status(&self.queues, id.number, waiter) };
        Some(Heir { id, status, pass })
    }

    /// Where an heir stands, if the state still calls it a waiter.
    pub fn place_of_heir(&self, heir: AcquisitionId, pass: Pass) -> Option<&Place> {
        let waiter =
            self.get(heir).filter(|it| it.phase == Phase::Waiting && it.pass == Some(pass));
        waiter.map(Acquisition::first_place)
    }
}
