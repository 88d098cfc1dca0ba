//! Sessions that are no longer renewed. One is left to expire, since its guards may still be valid.

use quorlock_proto::{Code, Path, Refusal, SessionId};
use serde::{Deserialize, Serialize};

use crate::recipes::Recipe;
use crate::sessions::Session;
use crate::state::{Context, time_left};
use crate::{Effect, State, Timer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    Credential,
    Eviction,
}

/// It is final.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bar {
    cause: Cause,
    since_ms: u64,
    /// The session's entries that then waited for a mutex of a ZooKeeper recipe, until they are dismissed.
    waiters: Vec<Path>,
}

impl Bar {
    pub fn cause(&self) -> &'static str {
        match self.cause {
            Cause::Credential => "its credential was revoked",
            Cause::Eviction => "it was evicted from a lock",
        }
    }
}

impl Session {
    /// Not `SessionEnded`: a recipe that heard so would find its old node, and take it for new.
    pub fn check_not_barred(&self) -> Result<(), Refusal> {
        let Some(bar) = &self.bar else { return Ok(()) };
        let message = format!("the session is left to expire, because {}", bar.cause());
        Err(Refusal::new(Code::Unauthenticated, message))
    }

    /// A new leader lets the session outlive T, but after T Curator opens another by itself, and would
    /// take an old node for its own. So waiters go sooner, and by the wall clock. By 2T/3 the client has
    /// stopped, even if its recipe lets several of them hold.
    pub fn dismissal_timer(&self, id: SessionId, now_ms: u64) -> Option<(Timer, u64)> {
        let bar = self.bar.as_ref().filter(|bar| !bar.waiters.is_empty())?;
        Some((Timer::Dismissal(id), time_left(bar.since_ms, self.timeout_ms * 3 / 4, now_ms)))
    }
}

impl State {
    pub(crate) fn bar(&mut self, id: SessionId, cause: Cause, by: SessionId, cx: &mut Context) {
        if self.sessions[&id].bar.is_some() {
            return;
        }
        let entries = self.places_of(id).map(|place| self.queues.get(place));
        let waiters = entries.filter(|it| it.watch.is_some() && Recipe::of(it) == Recipe::Friendly);
        let bar = Bar {
            cause,
            since_ms: cx.time_ms,
            waiters: waiters.map(|it| it.path.clone()).collect(),
        };
        let session = &mut self.sessions[&id];
        session.bar = Some(bar.into());
        if let Some((timer, after_ms)) = session.dismissal_timer(id, cx.time_ms) {
            cx.start_timer(timer, after_ms);
        }
        // The one that asked is answered first.
        if id != by {
            cx.emit(Effect::Barred(id));
        }
    }

    pub(crate) fn dismiss(&mut self, id: SessionId, cx: &mut Context) {
        let Some(bar) = self.sessions.get_mut(&id).and_then(|session| session.bar.as_mut()) else {
            return;
        };
        for path in std::mem::take(&mut bar.waiters) {
            if self.ephemerals.contains(&(id, path.clone())) {
                self.delete_and_sweep(&path, cx);
            }
        }
    }
}
