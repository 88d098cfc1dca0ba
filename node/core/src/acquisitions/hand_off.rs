//! Early hand-off: a mutex passes to its next waiter when the leader receives the release, and the
//! log catches up behind it.
//!
//! Two facts make that safe, and no later event undoes either. An owner that has sent its release
//! has stopped using the lock for good. And the entries ahead of a committed waiter can only leave.
//! So it does not matter whether the release ever commits, or whether that leader still leads.
//!
//! The state may therefore call a holder a waiter. [`State::take_over`] corrects that before any
//! later command of the holder: the leader logs it, or else the holder's next resume does.

use std::num::NonZeroU64;

#[cfg(simulation)]
use quorlock_proto::host::{Bug, planted};
use serde::{Deserialize, Serialize};

use super::Acquisition;
use crate::state::Context;
use crate::{AcquisitionId, Command, Mode, Operation, Phase, Standing, State};

/// A random number that a waiter is told only with an early grant. Showing it proves that grant, so
/// nobody can take a lock by claiming one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass(pub NonZeroU64);

/// A waiter that may be told at once that it holds the lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Heir {
    pub id: AcquisitionId,
    pub standing: Standing,
    pub pass: Pass,
}

impl State {
    /// Who inherits a lock through `command`, which has reached the leader and is not applied yet.
    /// `inherited` says whether an acquisition is the heir of an earlier one.
    pub fn heir(
        &self,
        command: &Command,
        inherited: impl Fn(AcquisitionId) -> bool,
    ) -> Option<Heir> {
        let &Command::Request {
            session,
            epoch,
            number,
            operation: Operation::Release { acquisition, hands_off: true, .. },
            ..
        } = command
        else {
            return None;
        };
        let leaving = AcquisitionId { session, number: acquisition };
        let holder = self.acquisitions.get(&leaving)?;
        let next = self.queues.behind(holder.places[0])?.owner?;
        let waiter = &self.acquisitions[&next];
        let holds =
            holder.phase == Phase::Granted || holder.phase == Phase::Waiting && inherited(leaving);
        #[cfg(simulation)]
        let holds = holds || planted(Bug::HandOffByAWaiter);
        let passes = holds
            && self.is_plain_mutex(holder)
            && self.is_plain_mutex(waiter)
            && self.sessions.get(&session)?.awaits(epoch, number);
        let pass = waiter.pass.filter(|_| passes)?;
        let standing = Standing { phase: Phase::Granted, ..self.standing(next, waiter) };
        Some(Heir { id: next, standing, pass })
    }

    /// Any other kind needs the log: for its slots, its other queues, or the time of its grant.
    fn is_plain_mutex(&self, acquisition: &Acquisition) -> bool {
        matches!(acquisition.places[..], [only] if self.queues.get(only).mode == Mode::Exclusive)
            && acquisition.at_least_ms == 0
            && acquisition.at_most_ms.is_none()
    }

    /// Completes the releases ahead of an heir, if they have not taken effect by themselves.
    pub(crate) fn take_over(&mut self, heir: AcquisitionId, pass: Pass, cx: &mut Context) {
        let Some(waiter) = self.acquisitions.get(&heir) else { return };
        if waiter.phase != Phase::Waiting || waiter.pass != Some(pass) {
            return;
        }
        // Nearest first, so that none of them is granted on the way out.
        let place = waiter.places[0];
        while let Some(released) = self.queues.ahead(place).and_then(|entry| entry.owner) {
            self.remove_acquisition(released, cx);
        }
    }
}
