//! The limits that depend on what the cluster already holds. Giving something up is never refused.

use quorlock_proto::{Code, Refusal, SessionId};
use serde::{Deserialize, Serialize};

use crate::version::PERMIT_BYTES;
use crate::{Limit, Reason, State};

/// The limits that an operator sets. Each leader logs its own, so all members refuse alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    /// Open sessions.
    pub sessions: u64,
    /// Paths, values and access lists, and an overhead for each node and permit.
    pub data_bytes: u64,
}

impl Default for Quotas {
    fn default() -> Self {
        Self { sessions: u64::MAX, data_bytes: u64::MAX }
    }
}

impl State {
    pub(crate) fn check_room_for_session(&self) -> Result<(), Refusal> {
        let most = self.quotas.sessions;
        if (self.sessions.len() as u64) < most {
            return Ok(());
        }
        let message =
            format!("the cluster has its {most} sessions; share clients, or raise --max-sessions");
        Err(Refusal::new(Code::LimitExceeded, message))
    }

    pub(crate) fn check_room_for_data(&self, more_bytes: usize) -> Result<(), Reason> {
        let most = self.quotas.data_bytes;
        let used = self.tree.bytes() + self.queues.permits() * PERMIT_BYTES as u64;
        let fits = more_bytes == 0 || used + more_bytes as u64 <= most;
        if fits { Ok(()) } else { Err(Reason::DataQuota(most)) }
    }

    /// Refuses if the session may not own `count` more entries, permits or ephemeral nodes.
    pub(crate) fn check_room_to_own(&self, session: SessionId, count: usize) -> Result<(), Reason> {
        let owned = self.sessions[&session].owned + count;
        self.limits.check(Limit::OwnedPerSession, owned, Reason::OwnsTooMuch)
    }

    pub(crate) fn count_owned(&mut self, session: SessionId, change: isize) {
        if let Some(session) = self.sessions.get_mut(&session) {
            session.owned = session.owned.saturating_add_signed(change);
        }
    }
}
