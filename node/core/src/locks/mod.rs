//! The queues of all locks, and the acquisitions that stand in them.
//!
//! A held lock is one queue with one entry, and one acquisition. Its entry's znode is not stored.
//! This part knows nothing of the tree: `znodes` gives it sequence numbers, and tells the tree what left.

mod acquisition;
mod checks;
mod entry;
mod hand_off;
mod holds;
mod queue;
mod queues;
pub(crate) mod recipes;
mod slots;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::{Path, SessionId, Token};

use self::acquisition::Extras;
pub(crate) use self::acquisition::{Acquisition, Options, Place};
pub(crate) use self::checks::{check_request, check_timer};
pub(crate) use self::entry::{Entry, Origin};
pub use self::hand_off::Heir;
pub(crate) use self::queue::Queue;
pub(crate) use self::queues::Queues;
pub(crate) use self::recipes::Recipe;
pub(crate) use self::stored::{StoredAcquisition, StoredEntry};
use crate::command::{AcquisitionId, Claim, Identity, Mode, Pass, Timer};
use crate::context::Context;
use crate::effect::{AcquisitionStatus, Effect, Phase};
use crate::footprint::Footprint;
use crate::map::Map;
use crate::reasons::Reason;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Locks {
    pub queues: Queues,
    owners: Map<SessionId, Owner>,
    /// That of the acquisitions.
    footprint: Footprint,
    pub releases: u64,
    pub wakeups: u64,
}

/// A session, as the owner of acquisitions. It stays past the session's end until the last has gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub identity: Arc<Identity>,
    pub timeout_ms: u64,
    /// Its waiters are then never granted. One would start a minimum hold for a job that never runs.
    pub has_ended: bool,
    /// Entries, with one for each permit.
    units: usize,
    acquisitions: Map<u64, Acquisition>,
}

impl Owner {
    pub fn new(identity: Arc<Identity>, timeout_ms: u64) -> Self {
        Self { identity, timeout_ms, has_ended: false, units: 0, acquisitions: Map::default() }
    }

    pub fn units(&self) -> usize {
        self.units
    }

    /// By the number of the request.
    pub fn acquisitions(&self) -> &Map<u64, Acquisition> {
        &self.acquisitions
    }
}

fn grant(acquisition: &mut Acquisition, id: AcquisitionId, timeout_ms: u64, cx: &mut Context) {
    acquisition.phase = Phase::Granted;
    cx.emit(Effect::Waited(cx.time_since(acquisition.since_ms)));
    acquisition.since_ms = cx.time_ms;
    if acquisition.extras.is_some() {
        let timers = acquisition.timers(id, timeout_ms, cx.time_ms);
        timers.into_iter().flatten().for_each(|timer| cx.start_timer(timer));
    }
}

#[inline(always)]
fn status(queues: &Queues, number: u64, acquisition: &Acquisition) -> AcquisitionStatus {
    let Acquisition { phase, token, first_place: ref at, takes_permits, .. } = *acquisition;
    // A semaphore is always claimed alone.
    let slots =
        if takes_permits { queues.of(&at.lock).slots(at.number).into() } else { Vec::new() };
    AcquisitionStatus { number, phase, token, slots, revocation: None }
}

impl Locks {
    pub fn footprint(&self) -> Footprint {
        self.footprint + self.queues.footprint()
    }

    pub fn owner(&self, session: SessionId) -> Option<&Owner> {
        self.owners.get(&session)
    }

    pub fn owners(&self) -> impl Iterator<Item = &(SessionId, Owner)> {
        self.owners.iter()
    }

    pub fn get(&self, id: AcquisitionId) -> Option<&Acquisition> {
        self.owner(id.session)?.acquisitions.get(&id.number)
    }

    /// One that is known to exist, as that of an entry does.
    pub fn acquisition(&self, id: AcquisitionId) -> &Acquisition {
        self.get(id).expect("every native entry has its acquisition")
    }

    pub fn acquisitions_of(&self, session: SessionId) -> impl Iterator<Item = &(u64, Acquisition)> {
        self.owner(session).into_iter().flat_map(|owner| owner.acquisitions.iter())
    }

    pub fn require_held(&self, id: AcquisitionId) -> Result<&Acquisition, Reason> {
        self.get(id).filter(|it| it.phase == Phase::Granted).ok_or(Reason::NotHeld())
    }

    pub fn status(
        &self,
        number: u64,
        acquisition: &Acquisition,
        version: u32,
    ) -> AcquisitionStatus {
        let revocation = acquisition.revocation(version);
        AcquisitionStatus { revocation, ..status(&self.queues, number, acquisition) }
    }

    /// Whether the entry holds its lock, or did until it was revoked or released.
    pub fn is_granted(&self, queue: &Queue, entry: &Entry) -> bool {
        queue.is_admitted(entry.number)
            && entry.acquisition().is_none_or(|id| self.acquisition(id).phase != Phase::Waiting)
    }

    /// The timers of each acquisition after `after`.
    pub fn timers_after(
        &self,
        after: Option<AcquisitionId>,
        now_ms: u64,
    ) -> impl Iterator<Item = (AcquisitionId, [Option<(Timer, u64)>; 2])> {
        let first = after.map_or_else(SessionId::default, |id| id.session);
        let owners = self.owners.iter_from(std::ops::Bound::Included(&first));
        owners.flat_map(move |&(session, ref owner)| {
            let after = after.filter(|id| id.session == session).map(|id| id.number);
            owner.acquisitions.iter_after(after.as_ref()).map(move |&(number, ref each)| {
                let id = AcquisitionId { session, number };
                (id, each.timers(id, owner.timeout_ms, now_ms))
            })
        })
    }

    /// Puts a new acquisition into the queue of each claim, at the number that `next_number` gives.
    #[inline(always)]
    pub fn join(
        &mut self,
        id: AcquisitionId,
        (claims, options, pass): (Vec<Claim>, Options, Option<Pass>),
        cx: &mut Context,
        mut next_number: impl FnMut(&Path, &mut Context) -> u64,
    ) -> AcquisitionStatus {
        let owner = self.owners.get_mut(&id.session).expect("every open session is an owner");
        let (mut blocked, mut takes_permits) = (0, false);
        let mut joined = claims.into_iter().map(|Claim { path, mode }| {
            let place = Place { number: next_number(&path, cx), lock: path };
            let entry = Entry { number: place.number, origin: Origin::Native(id, mode) };
            blocked += u32::from(!self.queues.join(&place.lock, entry));
            owner.units += mode.units();
            takes_permits |= mode.size() > 0;
            place
        });
        let first_place = joined.next().expect("an acquire has a claim");
        let other_places = if joined.len() > 0 {
            joined.collect()
        } else {
            drop(joined);
            Vec::new()
        };
        let extras = Extras { options, other_places }.boxed();
        let mut new = Acquisition {
            phase: Phase::Waiting,
            token: Token::new(cx.zxid.get()),
            asked_ms: cx.time_ms,
            since_ms: cx.time_ms,
            pass,
            blocked,
            takes_permits,
            first_place,
            extras,
        };
        if blocked == 0 {
            grant(&mut new, id, owner.timeout_ms, cx);
        }
        self.footprint += new.footprint(&owner.identity.host);
        let status = status(&self.queues, id.number, &new);
        owner.acquisitions.push(id.number, new);
        status
    }

    /// The owner is done with the acquisition, or can no longer be using it. It goes, unless it
    /// has to stay for its minimum hold. `on_leaving` is told of each entry that goes.
    pub fn release(
        &mut self,
        id: AcquisitionId,
        waives_minimum: bool,
        cx: &mut Context,
        mut on_leaving: impl FnMut(&Place, &mut Context),
    ) {
        let mut admitted = Vec::new();
        self.owners.remove_if(&id.session, |owner| {
            let removed = owner.acquisitions.remove_if(&id.number, |it| {
                let [minimum, end] = it.timers(id, 0, cx.time_ms);
                end.into_iter().for_each(|(timer, _)| cx.stop_timer(timer));
                if minimum.is_some() && !waives_minimum {
                    it.phase = Phase::Gone;
                    return false;
                }
                minimum.into_iter().for_each(|(timer, _)| cx.stop_timer(timer));
                true
            });
            let Some(acquisition) = removed else { return false };
            self.footprint -= acquisition.footprint(&owner.identity.host);
            if acquisition.phase != Phase::Waiting {
                self.releases += 1;
                cx.emit(Effect::Held(cx.time_since(acquisition.since_ms)));
            }
            for place in acquisition.places() {
                let (entry, _) = self.queues.leave((&place.lock, place.number), &mut admitted, cx);
                owner.units -= entry.mode().units();
                on_leaving(place, cx);
            }
            owner.has_ended && owner.acquisitions.is_empty()
        });
        self.grant_admitted(admitted, cx);
    }

    pub fn downgrade(&mut self, id: AcquisitionId, cx: &mut Context) -> Result<(), Reason> {
        let held = self.require_held(id)?.clone();
        let kind = self.queues.of(&held.first_place.lock).head().mode();
        if !matches!(kind, Mode::Exclusive | Mode::Shared) {
            return Err(Reason::NotDowngradable());
        }
        let mut admitted = Vec::new();
        for Place { lock, number } in held.places() {
            self.queues.admit((lock, Some(*number)), &mut admitted, cx);
        }
        self.grant_admitted(admitted, cx);
        Ok(())
    }

    /// Goes on with a wake-up that ran out of work.
    pub fn admit(&mut self, lock: &Path, cx: &mut Context) {
        let mut admitted = Vec::new();
        self.queues.admit((lock, None), &mut admitted, cx);
        self.grant_admitted(admitted, cx);
    }

    /// Says whether it is new.
    pub fn add_owner(&mut self, session: SessionId, owner: Owner) -> bool {
        self.owners.add(&session, owner)
    }

    pub fn note_end_of(&mut self, session: SessionId) {
        self.owners.remove_if(&session, |owner| {
            owner.has_ended = true;
            owner.acquisitions.is_empty()
        });
    }

    /// `path` is that of a sequential child of `lock`.
    pub fn join_plain(&mut self, lock: &Path, path: &Path, cx: &mut Context) {
        let entry = Entry::plain(path, cx.time_ms).expect("the name is sequential");
        if self.queues.join(lock, entry) {
            cx.emit(Effect::Waited(Duration::ZERO));
        }
    }

    pub fn leave_plain(&mut self, Place { lock, number }: &Place, cx: &mut Context) {
        let mut admitted = Vec::new();
        if let (entry, true) = self.queues.leave((lock, *number), &mut admitted, cx) {
            cx.effects.extend(entry.as_plain().map(|it| Effect::Held(cx.time_since(it.since_ms))));
        }
        self.grant_admitted(admitted, cx);
    }

    /// Grants the owners of entries that were just admitted, once they have no blocked one left.
    fn grant_admitted(&mut self, admitted: Vec<AcquisitionId>, cx: &mut Context) {
        for id in admitted {
            let owner = self.owners.get_mut(&id.session).expect("every acquisition has its owner");
            let acquisition = owner.acquisitions.get_mut(&id.number).expect("it has an entry");
            acquisition.blocked -= 1;
            if acquisition.blocked == 0 && !owner.has_ended {
                grant(acquisition, id, owner.timeout_ms, cx);
                self.wakeups += 1;
                let status = status(&self.queues, id.number, acquisition);
                cx.emit(Effect::Update { session: id.session, status });
            }
        }
    }
}
