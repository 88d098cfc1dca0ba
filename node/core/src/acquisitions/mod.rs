//! The life of an acquisition, from its acquire to the removal of its entries.
//!
//! An acquisition has one entry in the queue of each lock that it claims, and is granted once all
//! are admitted. All its entries are made in one step, so every queue has the same order, and
//! multi-locks cannot deadlock.

mod checks;
mod hand_off;
mod revocation;

pub(crate) use checks::{check_same_kind, check_timer};
pub use hand_off::{Heir, Pass};

use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::{SessionId, Token};

use crate::queues::{Admitted, Place};
use crate::recipes::{Recipe, entry_path};
use crate::state::{Context, time_left};
use crate::version::PERMIT_BYTES;
use crate::znode::{Kind, Znode};
use crate::{
    Access, Acquire, AcquisitionId, Claim, Effect, Identity, Mode, Outcome, Phase, Reason,
    Standing, State, Timer,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Acquisition {
    pub phase: Phase,
    /// Kept here because a minimum hold can outlast the session.
    pub identity: Arc<Identity>,
    pub label: String,
    /// When it was granted or, until then, requested.
    pub since_ms: u64,
    pub token: Token,
    pub places: Vec<Place>,
    /// How many of its entries are not admitted yet.
    pub blocked: usize,
    /// Zero once the minimum hold is over.
    pub at_least_ms: u64,
    pub at_most_ms: Option<u64>,
    pub session_timeout_ms: u64,
    pub pass: Option<Pass>,
}

impl Acquisition {
    /// The timers that run in its present phase, and the milliseconds left on each.
    pub fn timers(
        &self,
        id: AcquisitionId,
        now_ms: u64,
    ) -> impl Iterator<Item = (Timer, u64)> + use<> {
        let left = |length_ms| time_left(self.since_ms, length_ms, now_ms);
        let minimum = (self.phase != Phase::Waiting && self.at_least_ms > 0)
            .then(|| (Timer::MinimumHold(id), left(self.at_least_ms)));
        let end = match self.phase {
            Phase::Granted => self.at_most_ms.map(|ms| (Timer::MaximumHold(id), left(ms))),
            Phase::Revoked => Some((Timer::Revocation(id), self.session_timeout_ms)),
            Phase::Waiting | Phase::Gone => None,
        };
        minimum.into_iter().chain(end)
    }

    fn grant(&mut self, id: AcquisitionId, cx: &mut Context) {
        self.phase = Phase::Granted;
        cx.emit(Effect::Waited(cx.time_since(self.since_ms)));
        self.since_ms = cx.time_ms;
        for (timer, after_ms) in self.timers(id, cx.time_ms) {
            cx.start_timer(timer, after_ms);
        }
    }
}

impl State {
    pub(crate) fn acquire(
        &mut self,
        id: AcquisitionId,
        request: Acquire,
        cx: &mut Context,
    ) -> Result<Outcome, Reason> {
        checks::check_request(&request, &self.limits)?;
        let rights = self.rights(id.session);
        request.claims.iter().try_for_each(|it| rights.require(it.path.as_str(), Access::Write))?;
        self.check_not_quarantined()?;
        let units = request.claims.iter().map(|claim| claim.mode.units()).sum();
        self.check_room_to_own(id.session, units)?;
        // The entry, and a node at each level above it.
        let most_bytes = |Claim { path, mode }: &Claim| {
            (path.depth() + 1) * Znode::default().bytes(path)
                + request.value.len()
                + mode.size() * PERMIT_BYTES
        };
        self.check_room_for_data(request.claims.iter().map(most_bytes).sum())?;
        let caller = self.principals(id.session);
        let mut behind = None;
        for Claim { path, mode } in &request.claims {
            let Some(lock) = self.tree.check_parent(path, caller)? else { continue };
            let Some(head) = self.queues.head(lock.id) else { continue };
            checks::check_same_kind(path, head.mode, *mode)?;
            self.queues.recipes.check(lock.id, path, Recipe::Native)?;
            if behind.is_none() && !self.queues.has_room(lock.id, *mode) {
                behind = Some(Box::new(self.holder(head)));
            }
        }
        if let Some(holder) = behind.take_if(|_| request.no_wait) {
            return Ok(Outcome::Busy(holder));
        }

        // Every lock node comes first, so that no entry can take the path of a nested lock.
        for claim in &request.claims {
            self.tree.ensure(&claim.path, Kind::Implicit, cx);
        }
        let places: Vec<_> = request
            .claims
            .iter()
            .map(|claim| self.enqueue(id, claim, &request.value, cx))
            .collect();
        self.count_owned(id.session, units.cast_signed());
        let session = &self.sessions[&id.session];
        let mut acquisition = Acquisition {
            phase: Phase::Waiting,
            identity: session.identity.clone(),
            label: request.label,
            since_ms: cx.time_ms,
            token: Token::new(cx.zxid.get()),
            blocked: places.iter().filter(|at| self.queues.get(**at).watch.is_some()).count(),
            places,
            at_least_ms: request.at_least_ms,
            at_most_ms: request.at_most_ms,
            session_timeout_ms: session.timeout_ms,
            pass: request.pass,
        };
        if acquisition.blocked == 0 {
            acquisition.grant(id, cx);
        }
        let standing = self.standing(id, &acquisition);
        self.acquisitions.insert(id, acquisition);
        Ok(Outcome::Acquisition(standing, behind))
    }

    fn enqueue(
        &mut self,
        id: AcquisitionId,
        claim: &Claim,
        value: &Bytes,
        cx: &mut Context,
    ) -> Place {
        let lock = self.tree.get(&claim.path).expect("the lock node was just ensured");
        let mut place = Place { lock: lock.id, number: lock.children_created };
        let mut path = entry_path(&claim.path, place.number);
        let has_children = lock.children > 0;
        // A plain child may have taken an entry's name. The counter then moves past it.
        while has_children && self.tree.get(&path).is_some() {
            place.number += 1;
            path = entry_path(&claim.path, place.number);
            self.tree.get_mut(&claim.path).expect("as above").children_created = place.number;
        }
        let kind = Kind::Ephemeral { owner: id.session, place: Some(place) };
        self.tree.insert(path.clone(), Znode::new(kind, Some(value.clone())), cx);
        self.queues.join(place, path, claim.mode, Some(id));
        place
    }

    /// The owner is done with the acquisition, or can no longer be using it.
    pub(crate) fn release(&mut self, id: AcquisitionId, waive_minimum: bool, cx: &mut Context) {
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        if acquisition.phase == Phase::Waiting || acquisition.at_least_ms == 0 || waive_minimum {
            return self.remove_acquisition(id, cx);
        }
        let ending = acquisition.timers(id, cx.time_ms).map(|(timer, _)| timer);
        cx.effects.extend(ending.filter(|t| *t != Timer::MinimumHold(id)).map(Effect::StopTimer));
        acquisition.phase = Phase::Gone;
    }

    pub(crate) fn end_minimum_hold(&mut self, id: AcquisitionId, cx: &mut Context) {
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        acquisition.at_least_ms = 0;
        if acquisition.phase == Phase::Gone {
            self.remove_acquisition(id, cx);
        }
    }

    pub(crate) fn downgrade(
        &mut self,
        id: AcquisitionId,
        cx: &mut Context,
    ) -> Result<Outcome, Reason> {
        let places = self.require_held(id)?.places.clone();
        if !matches!(self.queues.get(places[0]).mode, Mode::Exclusive | Mode::Shared) {
            return Err(Reason::NotDowngradable());
        }
        let mut admitted = Vec::new();
        for place in places {
            self.queues.share(place, &mut admitted);
        }
        self.grant_admitted(admitted, cx);
        Ok(Outcome::Done)
    }

    pub(crate) fn require_held(&self, id: AcquisitionId) -> Result<&Acquisition, Reason> {
        let granted = self.acquisitions.get(&id).filter(|each| each.phase == Phase::Granted);
        granted.ok_or(Reason::NotHeld())
    }

    fn remove_acquisition(&mut self, id: AcquisitionId, cx: &mut Context) {
        let Some(acquisition) = self.acquisitions.remove(&id) else { return };
        let timers = acquisition.timers(id, cx.time_ms);
        cx.effects.extend(timers.map(|(timer, _)| Effect::StopTimer(timer)));
        if acquisition.phase != Phase::Waiting {
            self.releases += 1;
            cx.emit(Effect::Held(cx.time_since(acquisition.since_ms)));
        }
        let mut admitted = Vec::new();
        for place in acquisition.places {
            let entry = self.queues.leave(place, &mut admitted);
            self.count_owned(id.session, -entry.mode.units().cast_signed());
            self.tree.remove(&entry.path, cx);
            self.tree.sweep_above(&entry.path, cx);
        }
        self.grant_admitted(admitted, cx);
    }

    /// Grants the owners of these entries, once they have no blocked entry left.
    pub(crate) fn grant_admitted(&mut self, admitted: Vec<Admitted>, cx: &mut Context) {
        for (place, owner) in admitted {
            let Some(id) = owner else {
                let joined_ms = self.queues.stamp(place, cx.time_ms);
                cx.emit(Effect::Waited(cx.time_since(joined_ms)));
                continue;
            };
            let acquisition = &mut self.acquisitions[&id];
            acquisition.blocked -= 1;
            if acquisition.blocked == 0 {
                acquisition.grant(id, cx);
                self.wakeups += 1;
                self.tell_owner(id, cx);
            }
        }
    }

    fn tell_owner(&self, id: AcquisitionId, cx: &mut Context) {
        let standing = self.standing(id, &self.acquisitions[&id]);
        cx.emit(Effect::Update { session: id.session, standing });
    }

    pub(crate) fn standing(&self, id: AcquisitionId, acquisition: &Acquisition) -> Standing {
        Standing {
            number: id.number,
            phase: acquisition.phase,
            token: acquisition.token,
            // A semaphore is always claimed alone.
            slots: self.queues.get(acquisition.places[0]).slots.clone(),
        }
    }

    /// The answer to an acquire that is sent again.
    pub(crate) fn present_state(&self, id: AcquisitionId) -> Outcome {
        let Some(acquisition) = self.acquisitions.get(&id) else {
            let (phase, token) = (Phase::Gone, Token::default());
            return Outcome::Acquisition(
                Standing { number: id.number, phase, token, slots: vec![] },
                None,
            );
        };
        let blocked = acquisition.places.iter().find(|at| self.queues.get(**at).watch.is_some());
        let head = blocked.and_then(|place| self.queues.head(place.lock));
        Outcome::Acquisition(
            self.standing(id, acquisition),
            head.map(|head| self.holder(head).into()),
        )
    }

    pub(crate) fn acquisitions_of(
        &self,
        session: SessionId,
    ) -> impl Iterator<Item = (&AcquisitionId, &Acquisition)> {
        let numbered = |number| AcquisitionId { session, number };
        self.acquisitions.range(numbered(0)..=numbered(u64::MAX))
    }
}
