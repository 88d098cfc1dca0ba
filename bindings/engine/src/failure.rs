//! Errors, in words that each language turns into its own classes.

use std::any::Any;

use quorlock_client::{Code, Error, Holder, Loss, LossSignal, Revocation};

use crate::Value;
use crate::value::list;

pub(crate) enum Failure {
    Client(Error),
    /// With the reason, and the sentence for it.
    Lost(&'static str, String),
    Argument(String),
    Panic(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Lost(loss) => Self::lost(loss, None),
            other => Self::Client(other),
        }
    }
}

impl Failure {
    pub fn lost(loss: Loss, revocation: Option<Revocation>) -> Self {
        let cause = revocation.map_or_else(|| loss.to_string(), |it| it.to_string());
        Self::Lost(reason(loss, revocation), format!("the lock was lost: {cause}"))
    }

    /// The error of a call on the guard that has this `signal`.
    pub fn under(signal: &LossSignal, error: Error) -> Self {
        match error {
            Error::Lost(loss) => Self::lost(loss, signal.revocation()),
            other => other.into(),
        }
    }

    pub fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Self::Panic(format!("quorlock has a bug: {}", text.unwrap_or("a panic")))
    }
}

pub(crate) fn reason(loss: Loss, revocation: Option<Revocation>) -> &'static str {
    match (loss, revocation) {
        (_, Some(Revocation::Eviction)) => "evicted",
        (_, Some(Revocation::MaximumHold)) => "maximum_hold",
        (Loss::Lapsed, _) => "lapsed",
        (Loss::SessionEnded, _) => "session_ended",
        (Loss::Closed, _) => "closed",
        (Loss::Released, _) => "released",
        _ => "revoked",
    }
}

pub(crate) fn holder(it: &Holder) -> Value {
    list![
        &*it.path,
        &*it.host,
        u64::from(it.pid),
        &*it.label,
        it.token.get(),
        it.since,
        &it.value[..]
    ]
}

pub(crate) fn outcome(result: Result<Value, Failure>) -> Value {
    match result {
        Ok(value) => list![true, value],
        Err(Failure::Lost(reason, message)) => list![false, "lost", message, false, reason, (), ()],
        Err(Failure::Argument(message)) => list![false, "argument", message, false, (), (), ()],
        Err(Failure::Panic(message)) => list![false, "internal", message, false, (), (), ()],
        Err(Failure::Client(error)) => {
            let (kind, step, behind) = match &error {
                Error::Busy(by) => ("busy", None, Some(&**by)),
                Error::TimedOut(by) => ("timed_out", None, by.as_deref()),
                Error::Refused(why)
                    if matches!(why.code(), Code::InvalidArgument | Code::InvalidPath) =>
                {
                    ("argument", None, None)
                }
                Error::Refused(why) => ("refused", why.step().map(|step| step as u64), None),
                Error::OutcomeUnknown(_) => ("outcome_unknown", None, None),
                Error::Unavailable(_) => ("unavailable", None, None),
                Error::SessionExpired => ("session_expired", None, None),
                Error::Closed => ("closed", None, None),
                Error::File(_) => ("file", None, None),
                _ => ("internal", None, None),
            };
            let (code, behind) = (error.code().map(Code::name), behind.map(holder));
            list![false, kind, error.to_string(), error.is_retryable(), code, step, behind]
        }
    }
}
