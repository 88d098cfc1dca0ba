//! Which acquires make sense.

use quorlock_proto::Path;

use crate::command::{Acquire, Mode};
use crate::limits::{Limit, Limits};
use crate::reasons::{KindOf, Millis, Reason};

pub(crate) fn check_request(request: &Acquire, limits: &Limits) -> Result<(), Reason> {
    let claims = &request.claims;
    if claims.is_empty() {
        return Err(Reason::NoClaim());
    }
    let asked = claims.len();
    limits.check(Limit::Claims, asked, |most| Reason::TooManyClaims(most, asked as u64))?;
    for (index, claim) in claims.iter().enumerate() {
        if claim.path.is_root() {
            return Err(Reason::RootClaimed());
        }
        if claims[..index].iter().any(|earlier| earlier.path == claim.path) {
            return Err(Reason::ClaimedTwice(claim.path.clone()));
        }
        match claim.mode {
            Mode::Exclusive | Mode::Shared => {}
            _ if claims.len() > 1 => return Err(Reason::MixedClaims()),
            Mode::Permits { take, of } => check_permits(take.into(), of.into(), limits)?,
            Mode::Candidate => {}
        }
    }
    check_holds(request.at_least_ms, request.at_most_ms, limits)
}

fn check_permits(take: u64, of: u64, limits: &Limits) -> Result<(), Reason> {
    if of == 0 || of > limits[Limit::Permits] {
        return Err(Reason::BadSemaphoreSize(limits[Limit::Permits], of));
    }
    if take == 0 || take > of {
        return Err(Reason::BadPermitCount(take, of, of));
    }
    Ok(())
}

fn check_holds(at_least_ms: u64, at_most_ms: Option<u64>, limits: &Limits) -> Result<(), Reason> {
    if at_least_ms > 0 {
        check_timer(at_least_ms, limits, Reason::BadMinimumHold)?;
    }
    let Some(at_most_ms) = at_most_ms else { return Ok(()) };
    check_timer(at_most_ms, limits, Reason::BadMaximumHold)?;
    if at_least_ms > at_most_ms {
        return Err(Reason::HoldsCrossed(Millis(at_least_ms), Millis(at_most_ms)));
    }
    Ok(())
}

/// `reason` is given the limit in years.
pub(crate) fn check_timer(
    length_ms: u64,
    limits: &Limits,
    reason: fn(u64) -> Reason,
) -> Result<(), Reason> {
    const YEAR_MS: u64 = 365 * 24 * 3600 * 1000;
    let longest_ms = limits[Limit::TimerMs];
    if (1..=longest_ms).contains(&length_ms) { Ok(()) } else { Err(reason(longest_ms / YEAR_MS)) }
}

/// Refuses to put a `wanted` entry into a queue that has a `present` one of another kind.
pub(super) fn check_same_kind(lock: &Path, present: Mode, wanted: Mode) -> Result<(), Reason> {
    match (present, wanted) {
        (Mode::Exclusive | Mode::Shared, Mode::Exclusive | Mode::Shared)
        | (Mode::Candidate, Mode::Candidate) => Ok(()),
        (Mode::Permits { of, .. }, Mode::Permits { of: wanted, .. }) if of == wanted => Ok(()),
        _ => Err(Reason::OtherKind(lock.clone(), KindOf(present), KindOf(wanted))),
    }
}
