//! Sessions, and the numbering that makes each request take effect once.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
#[cfg(simulation)]
use quorlock_proto::host::{Bug, planted};
use quorlock_proto::limits::{self, MAX_OWNED_PER_SESSION, MAX_UNACKNOWLEDGED};
use quorlock_proto::{Code, Path, Refusal, SessionId};
use serde::{Deserialize, Serialize};

use crate::state::Context;
use crate::{
    AcquisitionId, ConnectionId, Effect, Identity, Operation, Outcome, Secret, State, Timer,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Session {
    pub secret: Secret,
    pub timeout_ms: u64,
    pub identity: Arc<Identity>,
    epoch: u64,
    /// The number of the last request that took effect.
    applied: u64,
    acknowledged: u64,
    /// Unacknowledged answers that cannot be worked out again from the state.
    answers: OrdMap<u64, Outcome>,
    /// Queue entries and ephemeral nodes.
    owned: usize,
}

impl Session {
    pub fn new(secret: Secret, timeout_ms: u32, identity: Arc<Identity>) -> Self {
        Self {
            secret,
            timeout_ms: timeout_ms.into(),
            identity,
            epoch: 0,
            applied: 0,
            acknowledged: 0,
            answers: OrdMap::new(),
            owned: 0,
        }
    }
}

impl State {
    pub(crate) fn open(&mut self, connection: ConnectionId, new: Session, cx: &mut Context) {
        if let Err(refusal) = limits::check_session_timeout(Duration::from_millis(new.timeout_ms)) {
            return cx.emit(Effect::Rejected { connection, refusal });
        }
        let session = SessionId::new(cx.zxid.get());
        cx.start_timer(Timer::Session(session), new.timeout_ms);
        cx.emit(Effect::Attached { connection, session, secret: new.secret });
        self.sessions.insert(session, new);
    }

    pub(crate) fn resume(
        &mut self,
        connection: ConnectionId,
        session: SessionId,
        secret: Secret,
        epoch: u64,
        cx: &mut Context,
    ) {
        let refusal = match self.sessions.get_mut(&session).filter(|known| known.secret == secret) {
            Some(known) if epoch > known.epoch => {
                known.epoch = epoch;
                return cx.emit(Effect::Attached { connection, session, secret });
            }
            Some(known) => Refusal::new(
                Code::InvalidArgument,
                format!("session {session} is at epoch {}; resume with a higher one", known.epoch),
            ),
            None => ended(session, "is unknown or has expired"),
        };
        cx.emit(Effect::Rejected { connection, refusal });
    }

    /// Takes note of an acknowledgement, unless it comes from a voided connection.
    pub(crate) fn hear(&mut self, id: SessionId, epoch: u64, acknowledged: u64) -> Option<()> {
        let session = self.sessions.get_mut(&id).filter(|session| session.epoch == epoch)?;
        session.acknowledged = acknowledged.clamp(session.acknowledged, session.applied);
        while !session.answers.is_empty()
            && let Some(&(number, _)) = session.answers.get_min()
            && number <= session.acknowledged
        {
            session.answers.remove(&number);
        }
        Some(())
    }

    pub(crate) fn request(
        &mut self,
        session: SessionId,
        number: u64,
        operation: Operation,
        cx: &mut Context,
    ) {
        let Some(known) = self.sessions.get_mut(&session) else { return };
        let id = AcquisitionId { session, number };
        let next = known.applied + 1;
        if number == 0 || number > next {
            let problem = format!("request {number} is out of order; the next number is {next}");
            return cx.emit(Effect::Misnumbered { session, problem });
        }
        if number > known.acknowledged + MAX_UNACKNOWLEDGED {
            let problem = format!("acknowledge replies before {MAX_UNACKNOWLEDGED} are open");
            return cx.emit(Effect::Misnumbered { session, problem });
        }
        let is_repeat = number < next;
        #[cfg(simulation)]
        let is_repeat = is_repeat
            && !(planted(Bug::NoDeduplication) && matches!(operation, Operation::Transact { .. }));
        if is_repeat {
            return cx.emit(Effect::Reply {
                session,
                number,
                outcome: self.repeat(id, &operation),
            });
        }

        known.applied = known.applied.max(number);
        let named = |number| AcquisitionId { session, number };
        let outcome = match operation {
            Operation::Barrier => Ok(Outcome::Done),
            Operation::Close => return self.end_session(session, "was closed", cx),
            Operation::Acquire(acquire) => self.acquire(id, acquire, cx),
            Operation::Release { acquisition, cancel } => {
                self.release(named(acquisition), cancel, cx);
                Ok(Outcome::Done)
            }
            Operation::Downgrade { acquisition } => self.downgrade(named(acquisition), cx),
            Operation::Transact { guard, steps } => {
                self.transact(session, guard.map(named), steps, cx)
            }
        }
        .unwrap_or_else(Outcome::Refused);

        if !matches!(outcome, Outcome::Done | Outcome::Acquisition(..))
            && let Some(known) = self.sessions.get_mut(&session)
        {
            known.answers.insert(number, outcome.clone());
        }
        cx.emit(Effect::Reply { session, number, outcome });
    }

    /// The answer to a request that has taken effect before.
    fn repeat(&self, id: AcquisitionId, operation: &Operation) -> Outcome {
        let session = &self.sessions[&id.session];
        match (operation, session.answers.get(&id.number)) {
            (Operation::Barrier | Operation::Release { .. }, _) => Outcome::Done,
            (_, Some(answer)) => answer.clone(),
            // Never the first answer: a grant may have ended since.
            (Operation::Acquire(_), None) => self.present_state(id),
            (Operation::Downgrade { .. }, None) if id.number > session.acknowledged => {
                Outcome::Done
            }
            _ => Outcome::Refused(Refusal::new(
                Code::InvalidArgument,
                format!("request number {} has been used; take the next one", id.number),
            )),
        }
    }

    pub(crate) fn end_session(&mut self, session: SessionId, how: &str, cx: &mut Context) {
        if self.sessions.remove(&session).is_none() {
            return;
        }
        cx.emit(Effect::StopTimer(Timer::Session(session)));
        cx.emit(Effect::Ended { session, refusal: ended(session, how) });

        // Newest first, so that none of its waiters is granted on the way out.
        let acquisitions: Vec<_> = self.acquisitions_of(session).map(|(id, _)| *id).collect();
        for id in acquisitions.into_iter().rev() {
            self.release(id, false, cx);
        }
        let ephemerals: Vec<_> = (self.ephemerals.range((session, Path::root())..))
            .take_while(|(owner, _)| *owner == session)
            .map(|(_, path)| path.clone())
            .collect();
        for path in ephemerals {
            self.delete_node(&path, cx);
            self.tree.sweep_above(&path, cx);
        }
    }

    /// Refuses if the session may not own `count` more entries or ephemeral nodes.
    pub(crate) fn check_quota(&self, session: SessionId, count: usize) -> Result<(), Refusal> {
        if self.sessions[&session].owned + count <= MAX_OWNED_PER_SESSION {
            return Ok(());
        }
        let message = format!(
            "a session may own {MAX_OWNED_PER_SESSION} locks and ephemeral nodes; \
             release some, or use more clients"
        );
        Err(Refusal::new(Code::LimitExceeded, message))
    }

    pub(crate) fn count_owned(&mut self, session: SessionId, change: isize) {
        if let Some(session) = self.sessions.get_mut(&session) {
            session.owned = session.owned.saturating_add_signed(change);
        }
    }
}

fn ended(session: SessionId, how: &str) -> Refusal {
    Refusal::new(Code::SessionEnded, format!("session {session} {how}; open a new one"))
}
