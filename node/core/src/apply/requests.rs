//! A session's requests. Each takes effect once, and one that is sent again gets its answer again.

use quorlock_proto::{Code, Refusal};

use super::{ending, revocation};
use crate::backlog::End;
use crate::command::{AcquisitionId, Command, Operation};
use crate::context::Context;
use crate::credentials::Login;
use crate::effect::{Effect, Outcome};
use crate::locks::Heir;
use crate::reasons::{Reason, Refused};
use crate::sessions::{Answer, Caller};
use crate::state::State;
use crate::znodes::Admission;

#[inline(always)]
pub(super) fn apply(
    state: &mut State,
    id: AcquisitionId,
    (epoch, acknowledged): (u64, u64),
    operation: Operation,
    cx: &mut Context,
) {
    let AcquisitionId { session, number } = id;
    let Some(known) = state.sessions.hear(session, epoch, acknowledged) else { return };
    let is_new = match known.take_number(number, &state.rules.limits) {
        Ok(is_new) => is_new,
        Err(problem) => return cx.emit(Effect::Misnumbered { session, problem }),
    };
    if !is_new {
        return cx.emit(Effect::Reply { session, number, outcome: repeat(state, id, &operation) });
    }
    if matches!(operation, Operation::Close) && known.ownership.may_close() {
        return ending::end_session(state, session, End::Closed, cx);
    }

    let may_block = matches!(operation, Operation::ChangeUser { .. } | Operation::Evict { .. });
    let outcome = perform(state, id, operation, cx);
    if let Some(answer) = Answer::of(&outcome)
        && let Some(known) = state.sessions.get_mut(session)
    {
        known.answers.keep(number, answer);
    }
    let outcome = outcome.unwrap_or_else(|refused| Outcome::Refused(refused.into()));
    cx.emit(Effect::Reply { session, number, outcome });
    if may_block && state.sessions.get(session).is_some_and(|it| it.block.is_some()) {
        cx.emit(Effect::Blocked(session));
    }
}

fn perform(
    state: &mut State,
    AcquisitionId { session, number }: AcquisitionId,
    operation: Operation,
    cx: &mut Context,
) -> Result<Outcome, Refused> {
    let State { znodes, sessions, users, rules, backlog, .. } = state;
    let named = |number| AcquisitionId { session, number };
    let admission = || Admission {
        caller: Caller::new(session, sessions, users),
        rules,
        used_elsewhere: backlog.footprint(),
    };
    match operation {
        Operation::Acquire(acquire) => {
            return Ok(znodes.acquire(admission(), number, acquire, cx)?);
        }
        Operation::Transact { guard, steps } => {
            return znodes
                .transact(admission(), guard.map(named), steps, cx)
                .map(Outcome::Committed);
        }
        // One that may close has ended its session by now.
        Operation::Close => return Err(Reason::AnothersSession().into()),
        Operation::Barrier => {}
        Operation::Release { acquisition, cancel, .. } => {
            znodes.release(named(acquisition), cancel, cx);
        }
        Operation::Downgrade { acquisition } => znodes.locks.downgrade(named(acquisition), cx)?,
        Operation::Extend { acquisition, length_ms } => {
            znodes.locks.extend(named(acquisition), length_ms, &rules.limits, cx)?;
        }
        Operation::Authenticate(principal, login) => {
            // Only SASL gives a name without a secret.
            let is_by_sasl = principal.name().is_some_and(|(scheme, _)| scheme == "sasl");
            let login = if is_by_sasl || matches!(login, Login::Secret(..)) {
                login
            } else {
                Login::Deferred
            };
            sessions.log_in(session, &login, users, cx)?.add_principal(principal, &rules.limits)?;
        }
        Operation::Evict { lock, token, reason } => {
            revocation::evict(state, session, (lock, token), reason, cx)?;
        }
        Operation::ChangeUser { name, change, reason } => {
            revocation::change_user(state, session, (name, &change), reason, cx)?;
        }
    }
    Ok(Outcome::Done)
}

/// The answer to a request that has taken effect before.
fn repeat(state: &State, id: AcquisitionId, operation: &Operation) -> Outcome {
    let session = state.sessions.get(id.session).expect("it is asking");
    match (operation, session.answers.repeat(id.number)) {
        (Operation::Barrier | Operation::Release { .. }, _) => Outcome::Done,
        (_, Some(answer)) => answer,
        // Never the first answer: a grant may have ended since.
        (Operation::Acquire(_), None) => {
            state.znodes.present_state(id, &state.sessions, state.version())
        }
        (
            Operation::Downgrade { .. }
            | Operation::Extend { .. }
            | Operation::Evict { .. }
            | Operation::ChangeUser { .. },
            None,
        ) if id.number > session.acknowledged => Outcome::Done,
        _ => Outcome::Refused(Refusal::new(
            Code::InvalidArgument,
            format!("request number {} has been used; take the next one", id.number),
        )),
    }
}

/// Who inherits a lock through `command`, which has reached the leader and is not applied yet.
/// `inherited` says whether an acquisition is the heir of an earlier one.
pub fn heir(
    state: &State,
    command: &Command,
    inherited: impl FnOnce(AcquisitionId) -> bool,
) -> Option<Heir> {
    let &Command::Request { session, epoch, number, ref operation, .. } = command else {
        return None;
    };
    let &Operation::Release { acquisition, hands_off: true, .. } = operation else { return None };
    let leaving = AcquisitionId { session, number: acquisition };
    let heir = state.znodes.locks.heir(leaving, || inherited(leaving))?;
    state.sessions.get(session)?.awaits(epoch, number).then_some(heir)
}
