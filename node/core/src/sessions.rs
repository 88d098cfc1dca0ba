//! Sessions, and the numbering that makes each request take effect once.

use std::sync::Arc;
use std::time::Duration;

#[cfg(simulation)]
use quorlock_proto::host::{Bug, planted};
use quorlock_proto::limits::{self, LOGIN_PATIENCE};
use quorlock_proto::{Code, Refusal, SessionId};

use crate::answers::{Answer, Answers};
use crate::bars::Bar;
use crate::ownership::Ownership;
use crate::reasons::Refused;
use crate::state::Context;
use crate::{
    AcquisitionId, Attachment, ConnectionId, Effect, Identity, Limit, Limits, Login, Operation,
    Outcome, Principal, Reason, Secret, State, Timer,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Session {
    pub secret: Secret,
    pub timeout_ms: u64,
    pub opened_ms: u64,
    pub identity: Arc<Identity>,
    pub ownership: Ownership,
    pub bar: Option<Box<Bar>>,
    /// Those of its present connection.
    pub principals: Vec<Principal>,
    pub epoch: u64,
    /// The number of the last request that took effect.
    pub applied: u64,
    pub acknowledged: u64,
    pub answers: Answers,
    /// Queue entries, permits and ephemeral nodes.
    pub owned: usize,
}

impl Session {
    pub fn new(
        secret: Secret,
        timeout_ms: u32,
        identity: Arc<Identity>,
        ownership: Ownership,
        principals: Vec<Principal>,
    ) -> Self {
        Self {
            secret,
            timeout_ms: timeout_ms.into(),
            opened_ms: 0,
            identity,
            ownership,
            bar: None,
            principals,
            epoch: 0,
            applied: 0,
            acknowledged: 0,
            answers: Answers::default(),
            owned: 0,
        }
    }

    /// How long a leader that starts to time it gives it.
    pub fn life_ms(&self) -> u64 {
        if self.ownership.is_anonymous() {
            LOGIN_PATIENCE.as_millis() as u64
        } else {
            self.timeout_ms
        }
    }

    /// Whether a request comes from its present connection, and has not taken effect yet.
    pub fn awaits(&self, epoch: u64, number: u64) -> bool {
        self.listens_to(epoch) && number > self.applied
    }

    fn listens_to(&self, epoch: u64) -> bool {
        epoch == self.epoch && self.bar.is_none()
    }

    fn attachment(&self, session: SessionId) -> Attachment {
        let Self { secret, timeout_ms, epoch, applied, .. } = *self;
        Attachment { session, secret, timeout: Duration::from_millis(timeout_ms), epoch, applied }
    }

    fn authenticate(&mut self, principal: Principal, limits: &Limits) -> Result<Outcome, Reason> {
        if !self.principals.contains(&principal) {
            limits.check(Limit::Digests, self.principals.len(), Reason::TooManyDigests)?;
            self.principals.push(principal);
        }
        Ok(Outcome::Done)
    }
}

impl State {
    pub(crate) fn admit_session(
        &mut self,
        timeout_ms: u32,
        login: &Login,
        now_ms: u64,
    ) -> Result<Ownership, Refusal> {
        let [shortest, longest] = [Limit::ShortestSessionMs, Limit::LongestSessionMs]
            .map(|limit| Duration::from_millis(self.limits[limit]));
        limits::check_timeout_within(Duration::from_millis(timeout_ms.into()), shortest, longest)?;
        self.check_room_for_session()?;
        self.own_new_session(login, now_ms)
    }

    pub(crate) fn open(&mut self, connection: ConnectionId, new: Session, cx: &mut Context) {
        let session = SessionId::new(cx.zxid.get());
        cx.start_timer(Timer::Session(session), new.life_ms());
        cx.emit(Effect::Attached(connection, new.attachment(session)));
        cx.changed = true;
        self.sessions.insert(session, Session { opened_ms: cx.time_ms, ..new });
    }

    pub(crate) fn resume(
        &mut self,
        session: SessionId,
        secret: Secret,
        epoch: Option<u64>,
        login: &Login,
        principals: Vec<Principal>,
        now_ms: u64,
    ) -> Result<Attachment, Refusal> {
        let known = self.sessions.get(&session).filter(|known| known.secret == secret);
        let known = known.ok_or_else(|| ended(session, "is unknown or has expired"))?;
        let ownership = self.own_again(&known.ownership, login, now_ms)?;
        known.check_not_barred()?;
        let known = &mut self.sessions[&session];
        let epoch = epoch.unwrap_or(known.epoch.saturating_add(1));
        if epoch <= known.epoch {
            let message =
                format!("session {session} is at epoch {}; resume with a higher one", known.epoch);
            return Err(Refusal::new(Code::InvalidArgument, message));
        }
        (known.epoch, known.ownership, known.principals) = (epoch, ownership, principals);
        Ok(known.attachment(session))
    }

    /// Takes note of an acknowledgement, unless it comes from a voided connection.
    pub(crate) fn hear(&mut self, id: SessionId, epoch: u64, acknowledged: u64) -> Option<()> {
        let session = self.sessions.get_mut(&id).filter(|session| session.listens_to(epoch))?;
        session.acknowledged = acknowledged.clamp(session.acknowledged, session.applied);
        session.answers.forget_up_to(session.acknowledged);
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
        let most = self.limits[Limit::Unacknowledged];
        if number > known.acknowledged.saturating_add(most) {
            let problem = format!("acknowledge replies before {most} are open");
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

        let most = self.limits[Limit::UnacknowledgedBytes];
        if known.answers.bytes() > most {
            let problem = format!("acknowledge replies before {most} bytes are open");
            return cx.emit(Effect::Misnumbered { session, problem });
        }
        known.applied = known.applied.max(number);
        if operation == Operation::Close && known.ownership.may_close() {
            return self.end_session(session, "was closed", cx);
        }
        let may_bar = matches!(operation, Operation::ChangeUser { .. } | Operation::Evict { .. });
        let outcome = self.perform(id, operation, cx);
        if let Some(answer) = Answer::of(&outcome)
            && let Some(known) = self.sessions.get_mut(&session)
        {
            known.answers.keep(number, answer);
        }
        let outcome = outcome.unwrap_or_else(|refused| Outcome::Refused(refused.into()));
        cx.emit(Effect::Reply { session, number, outcome });
        if may_bar && self.sessions[&session].bar.is_some() {
            cx.emit(Effect::Barred(session));
        }
    }

    fn perform(
        &mut self,
        id: AcquisitionId,
        operation: Operation,
        cx: &mut Context,
    ) -> Result<Outcome, Refused> {
        let session = id.session;
        let named = |number| AcquisitionId { session, number };
        Ok(match operation {
            Operation::Barrier => Outcome::Done,
            // One that may close has ended its session by now.
            Operation::Close => return Err(Reason::AnothersSession().into()),
            Operation::Acquire(acquire) => self.acquire(id, acquire, cx)?,
            Operation::Release { acquisition, cancel, .. } => {
                self.release(named(acquisition), cancel, cx);
                Outcome::Done
            }
            Operation::Downgrade { acquisition } => self.downgrade(named(acquisition), cx)?,
            Operation::Transact { guard, steps } => {
                self.transact(session, guard.map(named), steps, cx)?
            }
            Operation::Authenticate(principal, login) => {
                self.log_in(session, &login, cx)?;
                self.sessions[&session].authenticate(principal, &self.limits)?
            }
            Operation::Evict { lock, token, reason } => {
                self.evict(session, &lock, token, reason, cx)?
            }
            Operation::ChangeUser { name, change, reason } => {
                self.change_user(session, name, &change, reason, cx)?
            }
        })
    }

    /// The answer to a request that has taken effect before.
    fn repeat(&self, id: AcquisitionId, operation: &Operation) -> Outcome {
        let session = &self.sessions[&id.session];
        match (operation, session.answers.repeat(id.number)) {
            (Operation::Barrier | Operation::Release { .. }, _) => Outcome::Done,
            (_, Some(answer)) => answer,
            // Never the first answer: a grant may have ended since.
            (Operation::Acquire(_), None) => self.present_state(id),
            (
                Operation::Downgrade { .. }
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

    pub(crate) fn end_session(&mut self, session: SessionId, how: &str, cx: &mut Context) {
        let Some(known) = self.sessions.remove(&session) else { return };
        self.anonymous_sessions -= u64::from(known.ownership.is_anonymous());
        cx.effects
            .extend(known.dismissal_timer(session, 0).map(|(timer, _)| Effect::StopTimer(timer)));
        cx.emit(Effect::StopTimer(Timer::Session(session)));
        cx.changed = true;

        // Newest first, so that none of its waiters is granted on the way out.
        let acquisitions: Vec<_> = self.acquisitions_of(session).map(|(id, _)| *id).collect();
        for id in acquisitions.into_iter().rev() {
            self.release(id, false, cx);
        }
        let ephemerals: Vec<_> = self.reader(session).ephemerals().cloned().collect();
        for path in ephemerals {
            self.delete_and_sweep(&path, cx);
        }
        // Last, because a closing ZooKeeper client still hears of its own nodes going.
        cx.emit(Effect::Ended { session, refusal: ended(session, how) });
    }

    pub(crate) fn principals(&self, session: SessionId) -> &[Principal] {
        self.sessions.get(&session).map_or(&[], |session| &session.principals)
    }
}

fn ended(session: SessionId, how: &str) -> Refusal {
    Refusal::new(Code::SessionEnded, format!("session {session} {how}; open a new one"))
}
