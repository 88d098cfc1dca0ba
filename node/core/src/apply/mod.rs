//! Applying a command, by calling the parts of the state.

mod cost;
mod ending;
mod requests;
mod restore;
mod revocation;

use std::sync::Arc;

use quorlock_proto::Zxid;

pub use self::cost::{is_heavy, work_of};
pub use self::requests::heir;
pub use self::restore::restore;
pub use self::revocation::{SAVE_BACKUP, access_for_call};
use crate::backlog::{Chore, End};
use crate::command::{AcquisitionId, Command, Pass, Timer};
use crate::context::Context;
use crate::effect::Effect;
use crate::locks::{Entry, Owner, Place};
use crate::sessions::Greeting;
use crate::state::State;
use crate::tree::Position;
use crate::znodes::Znodes;

/// Beside what the commands of an entry share, each may do this fraction of that much work. So an
/// ordinary command finishes at once, whatever its neighbours have used up.
const OWN_SHARE: usize = 512;

/// A chore does this fraction of an entry's work before the next has its turn.
const TURN_SHARE: usize = 8;

/// One log entry, while its commands are applied.
#[derive(Debug)]
pub struct LogEntry {
    time_ms: u64,
    /// How much of the work that its commands share they have done.
    work_done: usize,
    /// What has followed from them, and has not been taken out yet.
    pub effects: Vec<Effect>,
}

impl LogEntry {
    /// One that the leader stamped with this Unix time.
    pub fn new(time_ms: u64) -> Self {
        Self { time_ms, work_done: 0, effects: Vec::new() }
    }

    /// Applies its next command.
    pub fn apply(&mut self, state: &mut State, command: Command) {
        if !state.accepts(&command) {
            return;
        }
        let bound = state.rules.limits.work_per_entry(state.version());
        let shared = bound.map_or(usize::MAX, |bound| bound.saturating_sub(self.work_done));
        let mut cx = Context {
            zxid: Zxid::new(state.zxid.get() + 1),
            time_ms: self.time_ms,
            effects: &mut self.effects,
            changed: false,
            work_left: shared.saturating_add(bound.unwrap_or(0) / OWN_SHARE),
            chores: Vec::new(),
        };
        if let (Command::Continue, Some(bound)) = (&command, bound) {
            work_off_backlog(state, bound, &mut cx);
        } else {
            dispatch(state, command, &mut cx);
            self.work_done += bound.map_or(0, |_| shared.saturating_sub(cx.work_left));
        }
        for chore in cx.chores {
            state.backlog.push(chore);
        }
        if cx.changed {
            state.zxid = cx.zxid;
        }
    }

    /// Applies all its commands, and returns their effects.
    pub fn apply_all(
        mut self,
        state: &mut State,
        commands: impl IntoIterator<Item = Command>,
    ) -> Vec<Effect> {
        commands.into_iter().for_each(|command| self.apply(state, command));
        self.effects
    }
}

#[inline(always)]
fn dispatch(state: &mut State, command: Command, cx: &mut Context) {
    let State { sessions, users, rules, znodes, directory, .. } = state;
    match command {
        Command::OpenOnce { connection, secret, login, principals, .. }
            if let Some(session) = sessions.with_secret(secret) =>
        {
            let greeting = Greeting { secret, login, principals };
            cx.emit(match sessions.resume(greeting, (session, None), (users, rules), cx.time_ms) {
                Ok(attachment) => Effect::Attached(connection, attachment),
                Err(refusal) => Effect::Rejected { connection, refusal },
            });
        }
        Command::Open { connection, secret, timeout_ms, identity, login, principals }
        | Command::OpenOnce { connection, secret, timeout_ms, identity, login, principals } => {
            let greeting = Greeting { secret, login, principals };
            let owner = Owner::new(identity.clone(), timeout_ms.into());
            match sessions.open(greeting, (timeout_ms.into(), identity), (users, rules), cx) {
                Ok(attachment) => {
                    znodes.locks.add_owner(attachment.session, owner);
                    cx.emit(Effect::Attached(connection, attachment));
                }
                Err(refusal) => cx.emit(Effect::Rejected { connection, refusal }),
            }
        }
        Command::Resume {
            connection,
            session,
            secret,
            epoch,
            login,
            principals,
            early_grants,
            ..
        } => {
            let greeting = Greeting { secret, login, principals };
            match sessions.resume(greeting, (session, epoch), (users, rules), cx.time_ms) {
                Ok(attachment) => {
                    for (number, pass) in early_grants {
                        take_over(znodes, AcquisitionId { session, number }, pass, cx);
                    }
                    cx.emit(Effect::Attached(connection, attachment));
                }
                Err(refusal) => cx.emit(Effect::Rejected { connection, refusal }),
            }
        }
        Command::KeepAlive { session, epoch, ticket, acknowledged } => {
            if sessions.hear(session, epoch, acknowledged).is_some() {
                cx.emit(Effect::Alive { session, ticket });
            }
        }
        Command::Request { session, epoch, number, acknowledged, operation } => {
            let id = AcquisitionId { session, number };
            requests::apply(state, id, (epoch, acknowledged), operation, cx);
        }
        Command::Skip { session, epoch, first, last } => {
            if let Some(known) = sessions.hear(session, epoch, 0) {
                known.skip_numbers(first, last);
                cx.emit(Effect::ReadsDue(session));
            }
        }
        Command::Fire(timer) => fire(state, timer, cx),
        Command::Configure(quotas) => rules.quotas = quotas,
        Command::HandOff(heir, pass) => take_over(znodes, heir, pass, cx),
        Command::Members(ids) => {
            Arc::make_mut(directory).set_members(&ids);
            cx.emit(Effect::Directory);
        }
        Command::Advertise(member, address) => {
            if Arc::make_mut(directory).advertise(member, address) {
                cx.emit(Effect::Directory);
            }
        }
        Command::Administer { login, host, what, why } => {
            revocation::record_call(state, &login, [host, what, why], cx);
        }
        Command::Upgrade(version) => rules.version = rules.version.max(version),
        Command::SetLimits(values) => rules.limits.update(&values),
        Command::TakeDigest | Command::Digest { .. } | Command::Continue => {}
    }
}

fn fire(state: &mut State, timer: Timer, cx: &mut Context) {
    match timer {
        Timer::Session(session) => {
            ending::record_expiry(state, session, cx);
            ending::end_session(state, session, End::Expired, cx);
        }
        Timer::MinimumHold(id) => state.znodes.end_minimum_hold(id, cx),
        Timer::MaximumHold(id) => revocation::end_maximum_hold(state, id, cx),
        Timer::Revocation(id) => state.znodes.release(id, false, cx),
        Timer::Ttl(path, modified) => state.znodes.tree.end_time_to_live(&path, modified, cx),
        Timer::Sweep(path, emptied) => state.znodes.tree.end_lingering(&path, emptied, cx),
        Timer::Quarantine(left_ms) => state.rules.end_quarantine_step(left_ms, cx),
        Timer::Dismissal(session) => ending::dismiss_waiters(state, session, cx),
    }
}

/// Completes the releases ahead of an heir, if they have not taken effect by themselves.
fn take_over(znodes: &mut Znodes, heir: AcquisitionId, pass: Pass, cx: &mut Context) {
    let Some(Place { lock, number }) = znodes.locks.place_of_heir(heir, pass).cloned() else {
        return;
    };
    // Nearest first, so that none of them is granted on the way out.
    while let Some(released) =
        znodes.locks.queues.of(&lock).ahead_of(number).and_then(Entry::acquisition)
    {
        znodes.release(released, true, cx);
    }
}

/// Chores take turns, so that a small one does not wait for the whole of a large one.
fn work_off_backlog(state: &mut State, mut work_left: usize, cx: &mut Context) {
    let longest_turn = work_left.div_ceil(TURN_SHARE);
    while work_left > 0
        && let Some(chore) = state.backlog.pop()
    {
        let turn = longest_turn.min(work_left);
        cx.work_left = turn;
        match chore {
            Chore::Release { session, below, end } => {
                ending::release_acquisitions(&mut state.znodes, (session, below), end, cx);
            }
            Chore::Admit(lock) => state.znodes.locks.admit(&lock, cx),
            Chore::Sweep(path) => state.znodes.tree.sweep(Position::at(&path), cx),
        }
        work_left -= (turn - cx.work_left).max(1);
        cx.chores.drain(..).for_each(|chore| state.backlog.push(chore));
    }
}
