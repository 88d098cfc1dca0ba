//! The end of a session.
//!
//! The session and the ephemeral nodes that it created go in one step. Its acquisitions go in that
//! step too if they are few, and otherwise over further entries. Its client is told after the last.

use std::sync::Arc;

use quorlock_proto::SessionId;

use super::revocation::concerning;
use crate::backlog::{Chore, End};
use crate::context::Context;
use crate::effect::Effect;
use crate::incident::{Incident, IncidentKind};
use crate::limits::Limit;
use crate::sessions::ended;
use crate::state::State;
use crate::znodes::Znodes;

pub(super) fn end_session(state: &mut State, session: SessionId, end: End, cx: &mut Context) {
    if !state.sessions.end(session, cx) {
        return;
    }
    state.znodes.locks.note_end_of(session);
    let stopped_at = state.znodes.release_all(session, u64::MAX, cx);
    state.znodes.delete_ephemerals(session, cx);
    // Last, because a closing ZooKeeper client still hears of its own nodes going.
    cx.effects.extend(stopped_at.map(|_| Effect::Ending(session)));
    finish_or_leave(session, stopped_at, end, cx);
}

pub(super) fn release_acquisitions(
    znodes: &mut Znodes,
    (session, below): (SessionId, u64),
    end: End,
    cx: &mut Context,
) {
    finish_or_leave(session, znodes.release_all(session, below, cx), end, cx);
}

fn finish_or_leave(session: SessionId, stopped_at: Option<u64>, end: End, cx: &mut Context) {
    let how = if end == End::Closed { "was closed" } else { "expired" };
    match stopped_at {
        Some(below) => cx.chores.push(Chore::Release { session, below, end }),
        None => cx.emit(Effect::Ended { session, refusal: ended(session, how) }),
    }
}

pub(super) fn record_expiry(state: &mut State, id: SessionId, cx: &mut Context) {
    let Some(session) = state.sessions.get(id) else { return };
    let (what, why) = (format!("session {id} expired"), session.cause_of_expiry());
    let expiry = Incident::new(IncidentKind::Expiry, session.party(), what, why);
    let held = state.znodes.held_places_of(id);
    let named = held.take(state.rules.limits[Limit::LocksPerExpiry] as usize);
    let mut incidents: Vec<_> = named.map(|at| concerning(state, &at, expiry.clone())).collect();
    if incidents.is_empty() {
        incidents.push(expiry);
    }
    for incident in incidents {
        Arc::make_mut(&mut state.history).record(incident, &state.rules.limits, cx);
    }
}

/// Deletes the entries with which a blocked session was waiting.
pub(super) fn dismiss_waiters(state: &mut State, id: SessionId, cx: &mut Context) {
    let Some(block) = state.sessions.get_mut(id).and_then(|it| it.block.as_mut()) else { return };
    for path in std::mem::take(&mut block.waiters) {
        if state.znodes.tree.ephemerals(id).is_some_and(|theirs| theirs.get(&path).is_some()) {
            state.znodes.delete(&path, true, cx);
        }
    }
}
