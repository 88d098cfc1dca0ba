//! Which acquires make sense.

use std::time::Duration;

use quorlock_proto::limits::{MAX_CLAIMS, MAX_PERMITS, MAX_TIMER};
use quorlock_proto::{Code, Path, Refusal};

use crate::{Acquire, Mode};

fn invalid(message: impl Into<String>) -> Result<(), Refusal> {
    Err(Refusal::new(Code::InvalidArgument, message))
}

pub(super) fn check_request(request: &Acquire) -> Result<(), Refusal> {
    let claims = &request.claims;
    if claims.is_empty() {
        return invalid("a multi-lock needs at least one name");
    }
    if claims.len() > MAX_CLAIMS {
        let message = format!("a multi-lock takes up to {MAX_CLAIMS} names, not {}", claims.len());
        return Err(Refusal::new(Code::LimitExceeded, message));
    }
    for (index, claim) in claims.iter().enumerate() {
        if claim.path.is_root() {
            let message = "the root cannot be locked; give a name such as orders/42";
            return Err(Refusal::new(Code::InvalidPath, message));
        }
        if claims[..index].iter().any(|earlier| earlier.path == claim.path) {
            return invalid(format!("{} is named twice in one multi-lock", claim.path));
        }
        match claim.mode {
            Mode::Exclusive | Mode::Shared => {}
            _ if claims.len() > 1 => {
                return invalid("a multi-lock takes exclusive and shared locks only");
            }
            Mode::Permits { take, of } => check_permits(take, of)?,
            Mode::Candidate => {}
        }
    }
    check_holds(request.at_least_ms, request.at_most_ms)
}

fn check_permits(take: u32, of: u32) -> Result<(), Refusal> {
    if of == 0 || of > MAX_PERMITS {
        return invalid(format!("a semaphore has 1 to {MAX_PERMITS} permits, not {of}"));
    }
    if take == 0 || take > of {
        return invalid(format!("cannot take {take} of {of} permits; take 1 to {of}"));
    }
    Ok(())
}

fn check_holds(at_least_ms: u64, at_most_ms: Option<u64>) -> Result<(), Refusal> {
    if at_least_ms > 0 {
        check_timer("a minimum hold", at_least_ms)?;
    }
    let Some(at_most_ms) = at_most_ms else { return Ok(()) };
    check_timer("a maximum hold", at_most_ms)?;
    if at_least_ms > at_most_ms {
        let [least, most] = [at_least_ms, at_most_ms].map(Duration::from_millis);
        return invalid(format!("the minimum hold ({least:?}) is above the maximum ({most:?})"));
    }
    Ok(())
}

pub(crate) fn check_timer(what: &str, length_ms: u64) -> Result<(), Refusal> {
    if length_ms == 0 || Duration::from_millis(length_ms) > MAX_TIMER {
        return invalid(format!("{what} must be from a millisecond to 34 years"));
    }
    Ok(())
}

/// Refuses to put a `wanted` entry into a queue that has a `present` one of another kind.
pub(crate) fn check_same_kind(lock: &Path, present: Mode, wanted: Mode) -> Result<(), Refusal> {
    let describe = |mode| match mode {
        Mode::Exclusive | Mode::Shared => "a lock".into(),
        Mode::Permits { of, .. } => format!("a semaphore of {of}"),
        Mode::Candidate => "an election".into(),
    };
    match (present, wanted) {
        (Mode::Exclusive | Mode::Shared, Mode::Exclusive | Mode::Shared)
        | (Mode::Candidate, Mode::Candidate) => Ok(()),
        (Mode::Permits { of, .. }, Mode::Permits { of: wanted, .. }) if of == wanted => Ok(()),
        _ => {
            let (present, wanted): (String, String) = (describe(present), describe(wanted));
            let message = format!("{lock} is in use as {present}; give {wanted} another name");
            Err(Refusal::new(Code::WrongKind, message))
        }
    }
}
