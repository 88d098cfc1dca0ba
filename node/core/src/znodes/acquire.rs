//! Taking locks.

use quorlock_proto::Token;

use super::{Admission, Znodes};
use crate::command::{Acquire, AcquisitionId, Claim};
use crate::context::Context;
use crate::credentials::Access;
use crate::effect::{AcquisitionStatus, Outcome, Phase};
use crate::footprint::{self, Footprint};
use crate::locks::{Options, Owner, Place, Recipe, check_request};
use crate::reasons::Reason;
use crate::sessions::Sessions;
use crate::tree::Position;

impl Znodes {
    pub fn acquire(
        &mut self,
        by: Admission,
        number: u64,
        request: Acquire,
        cx: &mut Context,
    ) -> Result<Outcome, Reason> {
        let Admission { caller, rules, .. } = by;
        let session = caller.session.expect("it is asking");
        check_request(&request, &rules.limits)?;
        let Acquire { claims, no_wait, label, at_least_ms, at_most_ms, value, pass } = request;
        let options = Options { label, value, at_least_ms, at_most_ms };
        claims.iter().try_for_each(|it| caller.rights.require(it.path.as_str(), Access::Write))?;
        rules.check_not_quarantined()?;
        self.check_room_to_own(by, claims.iter().map(|claim| claim.mode.units()).sum())?;

        // One pass over the claims finds both. A lack of room is told before any other refusal.
        let (mut needed, mut behind) = (options.footprint(&session.identity.host), Ok(None));
        for claim @ Claim { path, mode } in &claims {
            let nearest = self.check_parent(Position::at(path), caller.principals);
            let present = nearest.as_ref().map_or(0, |(_, at)| at.length());
            needed += room_for(claim, present, options.value.len());
            behind = behind.and_then(|behind| {
                let is_in_use = nearest?.0.child_count() > 0 && present == path.as_str().len();
                let queue = is_in_use.then(|| self.locks.queues.get(path.as_str())).flatten();
                let Some(queue) = queue else { return Ok(behind) };
                queue.check_mixes(path, *mode, Recipe::Native)?;
                let head = || Box::new(self.holder(path, queue.head(), caller.sessions));
                Ok(behind.or_else(|| (!queue.has_room(*mode)).then(head)))
            });
        }
        self.check_room_for_data(by, needed)?;
        let mut behind = behind?;
        if let Some(holder) = behind.take_if(|_| no_wait) {
            return Ok(Outcome::Busy(holder));
        }

        // Every lock node comes first, so that no entry can take the path of a nested lock.
        if claims.len() > 1 {
            claims.iter().for_each(|claim| self.tree.ensure_lock(&claim.path, cx));
        }
        let place = |Claim { path, mode }| {
            (Place { number: self.tree.add_entry(&path, cx), lock: path }, mode)
        };
        let places: Vec<_> = claims.into_iter().map(place).collect();
        let id = AcquisitionId { session: caller.id, number };
        let owner = || Owner::new(session.identity.clone(), session.timeout_ms);
        let status = self.locks.join((id, owner), places.into_iter(), (options, pass), cx);
        Ok(Outcome::Acquisition(status, behind))
    }

    /// The answer to an acquire that is sent again.
    pub fn present_state(&self, id: AcquisitionId, sessions: &Sessions) -> Outcome {
        let Some(acquisition) = self.locks.get(id) else {
            let (number, phase, token) = (id.number, Phase::Gone, Token::default());
            let status = AcquisitionStatus { number, phase, token, slots: Vec::new() };
            return Outcome::Acquisition(status, None);
        };
        let head = acquisition.places().find_map(|Place { lock, number }| {
            let queue = self.locks.queues.of(lock);
            (!queue.is_admitted(*number)).then(|| self.holder(lock, queue.head(), sessions).into())
        });
        Outcome::Acquisition(self.locks.status(id.number, acquisition), head)
    }
}

/// The first `present` bytes of its path exist.
fn room_for(Claim { path, mode }: &Claim, present: usize, value_length: usize) -> Footprint {
    footprint::missing_nodes(path.as_str(), present, path.depth())
        + footprint::new_native_entry(path.as_str(), value_length)
        + footprint::semaphore(mode.size())
}
