//! One session, and the numbering that makes each of its requests take effect once.

use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::limits::LOGIN_PATIENCE;
use quorlock_proto::{Refusal, SessionId};

use super::answers::Answers;
use super::blocking::Block;
use super::ownership::Ownership;
use crate::access::Users;
use crate::command::{Identity, Secret, Timer};
use crate::credentials::{Login, Principal};
use crate::effect::Attachment;
use crate::incident::Party;
use crate::limits::{Limit, Limits};
use crate::reasons::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Session {
    pub secret: Secret,
    pub timeout_ms: u64,
    pub opened_ms: u64,
    pub identity: Arc<Identity>,
    pub ownership: Ownership,
    pub block: Option<Box<Block>>,
    /// Those of its present connection.
    pub principals: Vec<Principal>,
    pub epoch: u64,
    /// The number of the last request that took effect.
    pub applied: u64,
    pub acknowledged: u64,
    pub answers: Answers,
}

impl Session {
    /// The timers that run for it, and the milliseconds that a leader that starts now gives each.
    pub fn timers(&self, id: SessionId, now_ms: u64) -> [Option<(Timer, u64)>; 2] {
        let is_anonymous = self.ownership.is_anonymous();
        let life_ms =
            if is_anonymous { LOGIN_PATIENCE.as_millis() as u64 } else { self.timeout_ms };
        let dismissal = self.block.as_ref().and_then(|it| it.timer(id, self.timeout_ms, now_ms));
        [Some((Timer::Session(id), life_ms)), dismissal]
    }

    /// What its ownership becomes if a connection with this `login` resumes it.
    pub fn admit(
        &self,
        login: &Login,
        (users, version): (&Users, u32),
        now_ms: u64,
    ) -> Result<Ownership, Refusal> {
        let ownership = self.ownership.resumed(&users.identify(login, now_ms)?, login, version)?;
        self.block.as_ref().map_or(Ok(ownership), |block| Err(block.refusal()))
    }

    /// Whether a request comes from its present connection, and has not taken effect yet.
    pub fn awaits(&self, epoch: u64, number: u64) -> bool {
        self.listens_to(epoch) && number > self.applied
    }

    pub(super) fn listens_to(&self, epoch: u64) -> bool {
        epoch == self.epoch && self.block.is_none()
    }

    /// Says whether request `number` is new, and then counts it as applied. The error is the
    /// client's mistake in numbering it.
    pub fn take_number(&mut self, number: u64, limits: &Limits) -> Result<bool, String> {
        let next = self.applied + 1;
        if number == 0 || number > next {
            return Err(format!("request {number} is out of order; the next number is {next}"));
        }
        let most = limits[Limit::Unacknowledged];
        if number > self.acknowledged.saturating_add(most) {
            return Err(format!("acknowledge replies before {most} are open"));
        }
        if number < next {
            return Ok(false);
        }
        let most = limits[Limit::UnacknowledgedBytes];
        if self.answers.bytes() > most {
            return Err(format!("acknowledge replies before {most} bytes are open"));
        }
        self.applied = number;
        Ok(true)
    }

    /// Counts numbers as applied, unless an earlier one is missing. The next request then fails.
    pub fn skip_numbers(&mut self, first: u64, last: u64) {
        // A client can claim any number of earlier reads, and must not bring the count to its end.
        if first <= self.applied + 1 && last <= u64::MAX / 2 {
            self.applied = self.applied.max(last);
        }
    }

    pub(super) fn attachment(&self, session: SessionId) -> Attachment {
        let Self { secret, timeout_ms, epoch, applied, .. } = *self;
        Attachment { session, secret, timeout: Duration::from_millis(timeout_ms), epoch, applied }
    }

    pub fn add_principal(&mut self, principal: Principal, limits: &Limits) -> Result<(), Reason> {
        if !self.principals.contains(&principal) {
            limits.check(Limit::Digests, self.principals.len(), Reason::TooManyDigests)?;
            self.principals.push(principal);
        }
        Ok(())
    }

    pub fn party(&self) -> Party {
        Party { user: self.ownership.user().map(Into::into), identity: self.identity.clone() }
    }

    pub fn cause_of_expiry(&self) -> String {
        match &self.block {
            Some(block) => block.cause().into(),
            None if self.ownership.is_anonymous() => "it never logged in".into(),
            None => format!("it was not renewed for {} ms", self.timeout_ms),
        }
    }
}
