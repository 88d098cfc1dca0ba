//! Taking a lock or a credential back, without letting a second holder in, and saying so in the history.

use std::sync::Arc;

use quorlock_proto::{Path, SessionId, Token};

use crate::command::{AcquisitionId, Identity, Timer};
use crate::context::Context;
use crate::credentials::{Access, Login, Permission, UserChange};
use crate::effect::{Effect, Revocation};
use crate::entry_names;
use crate::incident::{Holder, Incident, IncidentKind, Party};
use crate::locks::{Entry, Place, Recipe};
use crate::reasons::Reason;
use crate::sessions::{Block, Caller, Cause, Session};
use crate::state::State;
use crate::znodes::Znodes;

fn record(state: &mut State, incident: Incident, cx: &mut Context) {
    Arc::make_mut(&mut state.history).record(incident, &state.rules.limits, cx);
}

/// `incident`, as one that befell the holder at `place`.
pub(super) fn concerning(state: &State, place: &Place, incident: Incident) -> Incident {
    let State { znodes, sessions, .. } = state;
    let holder = znodes.holder(&place.lock, znodes.entry_at(place).1, sessions);
    let acl = znodes.tree.get(&place.lock).map(|lock| lock.acl().clone()).unwrap_or_default();
    Incident { holder: Some(Holder { value: <_>::default(), ..holder }), acl, ..incident }
}

pub(super) fn end_maximum_hold(state: &mut State, id: AcquisitionId, cx: &mut Context) {
    let Ok(held) = state.znodes.locks.require_held(id) else { return };
    let why = format!("its maximum hold of {} ms ran out", held.options().at_most_ms.unwrap_or(0));
    let who = state.sessions.party(id.session);
    let incident = Incident::new(IncidentKind::MaximumHold, who, "revoked".into(), why);
    record(state, concerning(state, held.first_place(), incident), cx);
    state.znodes.locks.revoke(id, Revocation::MaximumHold, state.rules.version, cx);
}

/// The token makes sure that it cannot hit a later holder.
pub(super) fn evict(
    state: &mut State,
    by: SessionId,
    (lock, token): (Path, Token),
    reason: String,
    cx: &mut Context,
) -> Result<(), Reason> {
    let (caller, znodes) = (state.caller(by), &state.znodes);
    caller.rights.require(lock.as_str(), Access::Admin)?;
    let entry = find_holder(znodes, caller, &lock, token)?;
    let (acquisition, session) = (entry.acquisition(), znodes.stat_of(entry).owner);
    if let Some(plain) = entry.as_plain() {
        let session = session.ok_or_else(|| Reason::PersistentHolder(plain.path.clone()))?;
        check_may_end(znodes, caller, session)?;
    }
    let incident =
        Incident::new(IncidentKind::Eviction, state.sessions.party(by), "evicted".into(), reason);
    record(state, concerning(state, &Place { number: entry.number, lock }, incident), cx);
    match (acquisition, session) {
        (Some(id), _) => {
            state.znodes.locks.revoke(id, Revocation::Eviction, state.rules.version, cx);
            cx.stop_timer(Timer::MinimumHold(id));
            state.znodes.end_minimum_hold(id, cx);
        }
        // Its recipe has no notice for this, and heeds only the loss of its connection.
        (None, session) => {
            session.into_iter().for_each(|id| block(state, id, Cause::Eviction, by, cx));
        }
    }
    Ok(())
}

/// The end of a session frees all that it has, under any path.
fn check_may_end(znodes: &Znodes, by: Caller, session: SessionId) -> Result<(), Reason> {
    let native = znodes.locks.acquisitions_of(session).flat_map(|(_, each)| each.places());
    let entries = native.map(|place| entry_names::path(&place.lock, place.number));
    let mut nodes = entries.chain(znodes.ephemerals(session).map(|(path, _)| path.clone()));
    nodes.try_for_each(|it| by.check_may_take(session, &it)).map_err(|_| Reason::EvictionTooWide())
}

/// Any plain entry counts, since its own recipe decides whether it holds.
fn find_holder<'a>(
    znodes: &'a Znodes,
    by: Caller,
    lock: &Path,
    token: Token,
) -> Result<&'a Entry, Reason> {
    let not_held = || Reason::NoSuchHolder(lock.clone(), token.get());
    znodes.get(lock).ok_or_else(not_held)?;
    znodes.access(lock, by.principals, Permission::Read)?;
    znodes.access(lock, by.principals, Permission::Delete)?;
    let queue = znodes.locks.queues.get(lock).ok_or_else(not_held)?;
    // Tokens never fall along a queue.
    let token_from =
        |number| queue.starting_at(number).next().map(|it| znodes.stat_of(it).created_zxid.get());
    let numbers = queue.head().number..=queue.last_number();
    let first = entry_names::lowest_that(numbers, |it| token_from(it) >= Some(token.get()));
    let entry = first.filter(|it| token_from(*it) == Some(token.get()));
    let entry = entry.and_then(|number| queue.starting_at(number).next());
    entry
        .filter(|it| it.as_plain().is_some() || znodes.locks.is_granted(queue, it))
        .ok_or_else(not_held)
}

pub(super) fn change_user(
    state: &mut State,
    by: SessionId,
    (name, change): (String, &UserChange),
    reason: String,
    cx: &mut Context,
) -> Result<(), Reason> {
    let rights = state.caller(by).rights;
    state.users = state.users.changed(rights, &name, change, cx.time_ms, &state.rules.limits)?;
    let (who, what) = (state.sessions.party(by), change.describe(&name));
    record(state, Incident::new(IncidentKind::Administration, who, what, reason), cx);
    let only_by_secret = match change {
        UserChange::Remove => false,
        UserChange::SetSecret { keep_old_ms: 0, .. } => true,
        _ => return Ok(()),
    };
    // All in this step, however many: each has the user's rights until it is blocked.
    let theirs = state.sessions.iter().filter(|(_, Session { ownership, .. })| {
        ownership.user() == Some(&name) && (!only_by_secret || ownership.has_logged_in_by_secret())
    });
    for id in theirs.map(|(id, _)| id).collect::<Vec<_>>() {
        block(state, id, Cause::Credential, by, cx);
    }
    Ok(())
}

/// `by` is the session whose request is being applied.
fn block(state: &mut State, id: SessionId, cause: Cause, by: SessionId, cx: &mut Context) {
    let State { sessions, znodes, .. } = state;
    let Some(session) = sessions.get_mut(id).filter(|it| it.block.is_none()) else { return };
    let waiters = znodes.plain_places_of(id).filter_map(|place| {
        let (queue, entry) = znodes.entry_at(&place);
        let waits = !queue.is_admitted(entry.number) && entry.recipe() == Recipe::Friendly;
        entry.as_plain().filter(|_| waits).map(|plain| plain.path.clone())
    });
    let block = Block { cause, waiters: waiters.collect(), since_ms: cx.time_ms };
    block.timer(id, session.timeout_ms, cx.time_ms).into_iter().for_each(|it| cx.start_timer(it));
    session.block = Some(block.into());
    // The one that asked is answered first.
    if by != id {
        cx.emit(Effect::Blocked(id));
    }
}

/// How the log names the call that saves a backup.
pub const SAVE_BACKUP: &str = "save a backup";

/// What an administrative call that needs no session takes on the root.
pub fn access_for_call(what: &str) -> Access {
    if what == SAVE_BACKUP { Access::Backup } else { Access::Admin }
}

/// Records an administrative call that needs no session, if `login` may make it.
pub(super) fn record_call(
    state: &mut State,
    login: &Login,
    [host, what, why]: [String; 3],
    cx: &mut Context,
) {
    let Ok(rights) = state.users.admit(login, cx.time_ms) else { return };
    let identity = Identity { host, ..Identity::default() }.into();
    let who = Party { user: rights.user().map(Into::into), identity };
    let needed = access_for_call(&what);
    let call = Incident::new(IncidentKind::Administration, who, what, why);
    if rights.allow("/", needed) && !state.history.has_just_had(&call, cx.time_ms) {
        record(state, call, cx);
    }
}
