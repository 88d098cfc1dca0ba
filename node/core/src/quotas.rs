//! The limits that depend on what the cluster already holds. Giving something up is never refused.

use quorlock_proto::limits::{MAX_OWNED_PER_SESSION, PERMIT_BYTES};
use quorlock_proto::{Code, Refusal, SessionId};
use serde::{Deserialize, Serialize};

use crate::State;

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

pub(crate) fn check_limit(
    is_within: bool,
    problem: impl FnOnce() -> String,
) -> Result<(), Refusal> {
    if is_within { Ok(()) } else { Err(Refusal::new(Code::LimitExceeded, problem())) }
}

impl State {
    pub(crate) fn check_room_for_session(&self) -> Result<(), Refusal> {
        let most = self.quotas.sessions;
        check_limit((self.sessions.len() as u64) < most, || {
            format!("the cluster has its {most} sessions; share clients, or raise --max-sessions")
        })
    }

    pub(crate) fn check_room_for_data(&self, more_bytes: usize) -> Result<(), Refusal> {
        let most = self.quotas.data_bytes;
        let used = self.tree.bytes() + self.queues.permits() * PERMIT_BYTES as u64;
        check_limit(more_bytes == 0 || used + more_bytes as u64 <= most, || {
            format!(
                "the data would pass its quota of {most} bytes; delete some, or raise --max-data"
            )
        })
    }

    /// Refuses if the session may not own `count` more entries, permits or ephemeral nodes.
    pub(crate) fn check_room_to_own(
        &self,
        session: SessionId,
        count: usize,
    ) -> Result<(), Refusal> {
        check_limit(self.sessions[&session].owned + count <= MAX_OWNED_PER_SESSION, || {
            format!(
                "a session may own {MAX_OWNED_PER_SESSION} locks, permits and ephemeral nodes; \
                 release some, or use more clients"
            )
        })
    }

    pub(crate) fn count_owned(&mut self, session: SessionId, change: isize) {
        if let Some(session) = self.sessions.get_mut(&session) {
            session.owned = session.owned.saturating_add_signed(change);
        }
    }
}
