//! Telling waiters that they hold: when the log says so or, by an early hand-off, before that.

use quorlock_core::{AcquisitionId, AcquisitionStatus, Command, Heir, Phase, State};
use quorlock_proto::SessionId;

use super::Hub;
use crate::service::Notice;

/// Grants to this node's clients after a wait.
#[derive(Clone, Copy, Default)]
pub(crate) struct WakeupsSent {
    pub all: u64,
    pub early: u64,
}

impl Hub {
    /// Tells the heir of `arrived`, if there is one and it is connected here.
    pub fn hand_off(&mut self, arrived: &Command, state: &State) -> Option<Command> {
        // Its heir may not have heard of all that has led to this state.
        if self.held_reads.is_some() {
            return None;
        }
        let was_granted_early = |AcquisitionId { session, number }| {
            self.clients.of(session).is_some_and(|(_, it)| it.early_grants.contains(&number))
        };
        let Heir { id, status, pass } = quorlock_core::heir(state, arrived, was_granted_early)?;
        let (connection, client) = self.clients.of(id.session)?;
        client.early_grants.insert(id.number).then(|| {
            self.wakeups_sent.all += 1;
            self.wakeups_sent.early += 1;
            self.send(connection, Notice::Update(status, Some(pass)));
            Command::HandOff(id, pass)
        })
    }

    pub fn settle_hand_off(&mut self, heir: AcquisitionId) {
        if let Some((_, client)) = self.clients.of(heir.session) {
            client.early_grants.remove(&heir.number);
        }
    }

    /// Passes on a grant or a revocation from the log, unless it is a grant that was told early.
    pub(super) fn update(&mut self, session: SessionId, status: AcquisitionStatus) {
        let is_grant = status.phase == Phase::Granted;
        if let Some((id, client)) = self.clients.of(session)
            && !(is_grant && client.early_grants.contains(&status.number))
        {
            self.wakeups_sent.all += u64::from(is_grant);
            self.send(id, Notice::Update(status, None));
        }
    }
}
