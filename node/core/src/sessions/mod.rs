//! The open sessions. What each owns is in `tree` and `locks`, and its deadline is the leader's affair.

mod answers;
mod blocking;
mod caller;
mod ownership;
mod session;

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::limits::check_timeout_within;
use quorlock_proto::{Code, Refusal, SessionId};

pub(crate) use self::answers::Answer;
pub(crate) use self::blocking::{Block, Cause};
pub(crate) use self::caller::Caller;
pub(crate) use self::ownership::Ownership;
pub(crate) use self::session::Session;
use crate::access::Users;
use crate::command::{Identity, Secret, Timer};
use crate::context::Context;
use crate::credentials::{Login, Principal};
use crate::effect::Attachment;
use crate::incident::Party;
use crate::limits::Limit;
use crate::map::{Map, unshare};
use crate::reasons::Reason;
use crate::rules::Rules;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sessions {
    open: Map<SessionId, triomphe::Arc<Session>>,
    /// A set of pairs, since a plain open may repeat a secret.
    by_secret: Map<(Secret, SessionId), ()>,
    anonymous: u64,
}

/// What a connection shows to open or to resume a session.
pub(crate) struct Greeting {
    pub secret: Secret,
    pub login: Login,
    pub principals: Vec<Principal>,
}

pub(crate) fn ended(session: SessionId, how: &str) -> Refusal {
    Refusal::new(Code::SessionEnded, format!("session {session} {how}; open a new one"))
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.open.get(&id).map(|session| &**session)
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.open.get_mut(&id).map(unshare)
    }

    pub fn with_secret(&self, secret: Secret) -> Option<SessionId> {
        let first = (secret, SessionId::default());
        let ((found, id), ()) = self.by_secret.iter_from(Bound::Included(&first)).next()?;
        (*found == secret).then_some(*id)
    }

    /// Those with higher ids. No session has the id 0.
    pub fn after(&self, id: SessionId) -> impl Iterator<Item = (SessionId, &Session)> {
        self.open.iter_after(Some(&id)).map(|(id, session)| (*id, &**session))
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.after(SessionId::default())
    }

    pub fn party(&self, id: SessionId) -> Party {
        self.get(id).map_or_else(Party::default, Session::party)
    }

    /// Says whether its id is new.
    pub fn add(&mut self, id: SessionId, session: Session) -> bool {
        self.anonymous += u64::from(session.ownership.is_anonymous());
        self.by_secret.add(&(session.secret, id), ());
        self.open.add(&id, session.into())
    }

    pub fn open(
        &mut self,
        Greeting { secret, login, principals }: Greeting,
        (timeout_ms, identity): (u64, Arc<Identity>),
        (users, rules): (&Users, &Rules),
        cx: &mut Context,
    ) -> Result<Attachment, Refusal> {
        let [shortest, longest] = [Limit::ShortestSessionMs, Limit::LongestSessionMs]
            .map(|limit| Duration::from_millis(rules.limits[limit]));
        check_timeout_within(Duration::from_millis(timeout_ms), shortest, longest)?;
        rules.check_room_for_session(self.len())?;
        let ownership = Ownership::new(users.identify(&login, cx.time_ms)?, &login);
        let most = rules.limits[Limit::AnonymousSessions];
        if ownership.is_anonymous() && self.anonymous >= most {
            let message = format!("{most} sessions have not logged in yet");
            return Err(Refusal::new(Code::LimitExceeded, message));
        }
        let session = Session {
            secret,
            timeout_ms,
            opened_ms: cx.time_ms,
            identity,
            ownership,
            block: None,
            principals,
            epoch: 0,
            applied: 0,
            acknowledged: 0,
            answers: <_>::default(),
        };
        let id = SessionId::new(cx.zxid.get());
        session.timers(id, cx.time_ms).into_iter().flatten().for_each(|it| cx.start_timer(it));
        cx.changed = true;
        let attachment = session.attachment(id);
        self.add(id, session);
        Ok(attachment)
    }

    pub fn resume(
        &mut self,
        Greeting { secret, login, principals }: Greeting,
        (id, epoch): (SessionId, Option<u64>),
        (users, rules): (&Users, &Rules),
        now_ms: u64,
    ) -> Result<Attachment, Refusal> {
        let known = self.get_mut(id).filter(|known| known.secret == secret);
        let known = known.ok_or_else(|| ended(id, "is unknown or has expired"))?;
        let ownership = known.admit(&login, (users, rules.version), now_ms)?;
        let epoch = epoch.unwrap_or(known.epoch.saturating_add(1));
        if epoch <= known.epoch {
            let message =
                format!("session {id} is at epoch {}; resume with a higher one", known.epoch);
            return Err(Refusal::new(Code::InvalidArgument, message));
        }
        (known.epoch, known.ownership, known.principals) = (epoch, ownership, principals);
        Ok(known.attachment(id))
    }

    /// Takes note of an acknowledgement. None if it comes from a voided connection.
    pub fn hear(&mut self, id: SessionId, epoch: u64, acknowledged: u64) -> Option<&mut Session> {
        let session = self.get_mut(id).filter(|session| session.listens_to(epoch))?;
        session.acknowledged = acknowledged.clamp(session.acknowledged, session.applied);
        session.answers.forget_up_to(session.acknowledged);
        Some(session)
    }

    pub fn log_in(
        &mut self,
        id: SessionId,
        login: &Login,
        users: &Users,
        cx: &mut Context,
    ) -> Result<&mut Session, Reason> {
        let session = self.open.get_mut(&id).map(unshare).expect("it is asking");
        let was_anonymous = session.ownership.is_anonymous();
        session.ownership.log_in(login, users, cx.time_ms)?;
        if was_anonymous && !session.ownership.is_anonymous() {
            self.anonymous -= 1;
            // This makes good the renewals that were confirmed while they moved no deadline.
            cx.start_timer((Timer::Session(id), session.timeout_ms));
        }
        Ok(session)
    }

    /// Says whether it was open.
    pub fn end(&mut self, id: SessionId, cx: &mut Context) -> bool {
        let Some(session) = self.open.remove(&id) else { return false };
        self.by_secret.remove(&(session.secret, id));
        self.anonymous -= u64::from(session.ownership.is_anonymous());
        session.timers(id, 0).into_iter().flatten().for_each(|(timer, _)| cx.stop_timer(timer));
        cx.changed = true;
        true
    }
}
