//! Taking locks.

use quorlock_proto::{Path, Token};

use super::{Admission, Znodes, check_takes_children};
use crate::command::{Acquire, AcquisitionId, Claim};
use crate::context::Context;
use crate::credentials::Access;
use crate::effect::{AcquisitionStatus, Outcome, Phase};
use crate::footprint::{self, Footprint};
use crate::incident::Holder;
use crate::locks::{Options, Place, Recipe, check_request};
use crate::reasons::Reason;
use crate::sessions::{Caller, Sessions};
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

        let for_options = options.footprint(&session.identity.host);
        self.check_room_for_claims(by, &claims, (for_options, options.value.len()))?;

        // Most locks have no node yet, and so no queue. One walk then both checks and creates.
        let takes_children = |content: Option<&_>, at: Position| {
            check_takes_children(content, at, caller.principals).is_ok()
        };
        let first_number = match &claims[..] {
            [only] => self.tree.add_entry_of_new_lock(&only.path, &takes_children, cx),
            _ => None,
        };
        let mut behind =
            if first_number.is_none() { self.check_queues(caller, &claims)? } else { None };
        if let Some(holder) = behind.take_if(|_| no_wait) {
            return Ok(Outcome::Busy(holder));
        }

        // Every lock node comes first, so that no entry can take the path of a nested lock.
        if claims.len() > 1 {
            claims.iter().for_each(|claim| self.tree.ensure_lock(&claim.path, cx));
        }
        let id = AcquisitionId { session: caller.id, number };
        let status = self.locks.join(id, (claims, options, pass), cx, |lock, cx| {
            first_number.unwrap_or_else(|| self.tree.add_entry(lock, cx))
        });
        Ok(Outcome::Acquisition(status, behind))
    }

    /// Refuses claims that cannot join their queues. Returns the head of the first that has no room.
    fn check_queues(
        &self,
        caller: Caller,
        claims: &[Claim],
    ) -> Result<Option<Box<Holder>>, Reason> {
        let mut behind = None;
        for Claim { path, mode } in claims {
            let (nearest, at) = self.check_parent(Position::at(path), caller.principals)?;
            if at.length() == path.as_str().len()
                && nearest.child_count() > 0
                && let Some(queue) = self.locks.queues.get(path)
            {
                queue.check_mixes(path, *mode, Recipe::Native)?;
                if behind.is_none() && !queue.has_room(*mode) {
                    behind = Some(Box::new(self.holder(path, queue.head(), caller.sessions)));
                }
            }
        }
        Ok(behind)
    }

    fn check_room_for_claims(
        &self,
        by: Admission,
        claims: &[Claim],
        (for_options, value_length): (Footprint, usize),
    ) -> Result<(), Reason> {
        let check = |for_entry: &dyn Fn(&Path) -> Footprint| {
            let each =
                claims.iter().map(|it| for_entry(&it.path) + footprint::semaphore(it.mode.size()));
            self.check_room_for_data(by, for_options + each.sum())
        };
        // Only near the quota is it worth looking which nodes are missing.
        check(&|lock| footprint::ample_for_new_entry(lock.as_str(), value_length)).or_else(|_| {
            check(&|lock| {
                let present = self.tree.nearest(Position::at(lock)).1.length();
                footprint::missing_nodes(lock.as_str(), present)
                    + footprint::new_native_entry(lock.as_str(), value_length)
            })
        })
    }

    /// The answer to an acquire that is sent again.
    pub fn present_state(&self, id: AcquisitionId, sessions: &Sessions, version: u32) -> Outcome {
        let Some(acquisition) = self.locks.get(id) else {
            let (number, phase, token) = (id.number, Phase::Gone, Token::default());
            let status =
                AcquisitionStatus { number, phase, token, slots: Vec::new(), revocation: None };
            return Outcome::Acquisition(status, None);
        };
        let head = acquisition.places().find_map(|Place { lock, number }| {
            let queue = self.locks.queues.of(lock);
            (!queue.is_admitted(*number)).then(|| self.holder(lock, queue.head(), sessions).into())
        });
        Outcome::Acquisition(self.locks.status(id.number, acquisition, version), head)
    }
}
