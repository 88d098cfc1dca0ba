//! A blocked session is no longer renewed. It is left to expire, since its guards may still be valid.

use quorlock_proto::{Code, Path, Refusal, SessionId};
use serde::{Deserialize, Serialize};

use crate::command::Timer;
use crate::context::time_left;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    Credential,
    Eviction,
}

/// It is final.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub cause: Cause,
    pub since_ms: u64,
    /// The session's entries that then waited for a mutex of a ZooKeeper recipe, until they are dismissed.
    pub waiters: Vec<Path>,
}

impl Block {
    pub(super) fn cause(&self) -> &'static str {
        match self.cause {
            Cause::Credential => "its credential was revoked",
            Cause::Eviction => "it was evicted from a lock",
        }
    }

    /// Not `SessionEnded`: a recipe that heard so would find its old node, and take it for new.
    pub(super) fn refusal(&self) -> Refusal {
        let message = format!("the session is left to expire, because {}", self.cause());
        Refusal::new(Code::Unauthenticated, message)
    }

    /// A new leader lets the session outlive T, but after T Curator opens another by itself, and would
    /// take an old node for its own. So waiters go sooner, and by the wall clock. A client whose recipe
    /// lets several of them hold has stopped by 2T/3, unless its node was cut off at the same time.
    pub fn timer(&self, id: SessionId, timeout_ms: u64, now_ms: u64) -> Option<(Timer, u64)> {
        let left_ms = time_left(self.since_ms, timeout_ms * 3 / 4, now_ms);
        (!self.waiters.is_empty()).then_some((Timer::Dismissal(id), left_ms))
    }
}
