//! The queue rule, which serves every kind of lock: an entry is admitted when the entries ahead of
//! it leave room. Until then it watches the one that blocks it.
//!
//! The watchers of an entry always stand right behind it, so they need no index, and an entry that
//! leaves costs as much as it has watchers, however long the queue is.

use std::ops::RangeInclusive;

use imbl::{OrdMap, OrdSet};
use quorlock_proto::Path;
use serde::{Deserialize, Serialize};

use crate::recipes::{Recipes, is_reader};
use crate::tree::NodeId;
use crate::{AcquisitionId, Mode};

/// Where an entry stands: its lock, and its sequence number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub lock: NodeId,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// The entry's own znode.
    pub path: Path,
    pub mode: Mode,
    /// None if a plain create made it.
    pub owner: Option<AcquisitionId>,
    /// None once it is admitted.
    pub watch: Option<Watch>,
    pub slots: Vec<u32>,
    /// When a plain entry was admitted or, until then, made. An acquisition keeps its own time.
    pub plain_since_ms: u64,
}

/// An entry that no longer waits, and its owner.
pub(crate) type Admitted = (Place, Option<AcquisitionId>);

/// One whole queue, in short.
pub(crate) struct Line<'a> {
    pub place: Place,
    pub head: &'a Entry,
    pub first_waiter: Option<&'a Entry>,
    pub waiters: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Watch {
    /// The entry with this sequence number.
    Entry(u64),
    /// For a semaphore's first waiter, whom any holder's release may let in.
    Lock,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Semaphore {
    /// One above the highest slot that is taken.
    top: u32,
    /// The free slots below that.
    returned: OrdSet<u32>,
    first_waiter: Option<u64>,
}

impl Semaphore {
    fn taken(&self) -> u32 {
        self.top - self.returned.len() as u32
    }

    fn give_back(&mut self, slots: &[u32]) {
        self.returned.extend(slots.iter().copied());
        while self.top > 0 && self.returned.remove(&(self.top - 1)).is_some() {
            self.top -= 1;
        }
    }

    fn mark_taken(&mut self, slot: u32) {
        self.returned.remove(&slot);
        self.returned.extend(self.top..slot);
        self.top = self.top.max(slot + 1);
    }

    fn take_lowest(&mut self) -> u32 {
        self.returned.remove_min().unwrap_or_else(|| {
            self.top += 1;
            self.top - 1
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Queues {
    entries: OrdMap<Place, Entry>,
    semaphores: OrdMap<NodeId, Semaphore>,
    pub recipes: Recipes,
    waiters: u64,
    permits: u64,
}

impl Mode {
    /// How many permits an entry asks for. One of any other kind counts as one.
    pub fn units(self) -> usize {
        if let Self::Permits { take, .. } = self { take as usize } else { 1 }
    }

    /// That of the semaphore, or zero for any other kind.
    pub(crate) fn size(self) -> usize {
        if let Self::Permits { of, .. } = self { of as usize } else { 0 }
    }
}

fn whole_queue(lock: NodeId) -> RangeInclusive<Place> {
    Place { lock, number: 0 }..=Place { lock, number: u64::MAX }
}

impl Queues {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn waiters(&self) -> u64 {
        self.waiters
    }

    /// The sizes of the semaphores in use, together.
    pub fn permits(&self) -> u64 {
        self.permits
    }

    pub fn get(&self, place: Place) -> &Entry {
        &self.entries[&place]
    }

    pub fn of(&self, lock: NodeId) -> impl Iterator<Item = &Entry> {
        self.entries.range(whole_queue(lock)).map(|(_, entry)| entry)
    }

    /// The entries of a queue, from this place on.
    pub fn starting_at(&self, first: Place) -> impl Iterator<Item = (&Place, &Entry)> {
        self.entries.range(first..=Place { number: u64::MAX, ..first })
    }

    /// Every queue, the oldest lock first.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let mut entries = self.entries.iter().peekable();
        std::iter::from_fn(move || {
            let (&place, head) = entries.next()?;
            let mut line = Line { place, head, first_waiter: None, waiters: 0 };
            while let Some((_, entry)) = entries.next_if(|(next, _)| next.lock == place.lock) {
                if entry.watch.is_some() {
                    line.first_waiter.get_or_insert(entry);
                    line.waiters += 1;
                }
            }
            Some(line)
        })
    }

    /// Sets the time of a plain entry, and returns what it was.
    pub fn stamp(&mut self, place: Place, now_ms: u64) -> u64 {
        std::mem::replace(&mut self.entries[&place].plain_since_ms, now_ms)
    }

    /// Plain readers with only readers ahead. They all hold, though all but the first watch another.
    pub fn leading_readers(&self, lock: NodeId) -> impl Iterator<Item = (&Place, &Entry)> {
        self.entries.range(whole_queue(lock)).take_while(|(_, entry)| is_reader(entry))
    }

    /// The nodes of those that wait, and that a plain create made.
    pub fn plain_waiters(&self) -> impl Iterator<Item = &Path> {
        self.lines().flat_map(|Line { place, .. }| {
            let holders = self.leading_readers(place.lock).count().max(1);
            self.of(place.lock).skip(holders).filter(|it| it.owner.is_none()).map(|it| &it.path)
        })
    }

    pub fn head(&self, lock: NodeId) -> Option<&Entry> {
        let (first, entry) = self.entries.get_next(&Place { lock, number: 0 })?;
        (first.lock == lock).then_some(entry)
    }

    pub fn ahead(&self, place: Place) -> Option<&Entry> {
        self.predecessor(place).map(|(_, entry)| entry)
    }

    pub fn behind(&self, place: Place) -> Option<&Entry> {
        self.successor(place).map(|(_, entry)| entry)
    }

    fn predecessor(&self, place: Place) -> Option<(&Place, &Entry)> {
        let just_before = Place { number: place.number.checked_sub(1)?, ..place };
        self.entries.get_prev(&just_before).filter(|(found, _)| found.lock == place.lock)
    }

    fn successor(&self, place: Place) -> Option<(&Place, &Entry)> {
        let just_after = Place { number: place.number + 1, ..place };
        self.entries.get_next(&just_after).filter(|(found, _)| found.lock == place.lock)
    }

    /// Whether a newcomer would be admitted at once.
    pub fn has_room(&self, lock: NodeId, mode: Mode) -> bool {
        self.blocker(Place { lock, number: u64::MAX }, mode).is_none()
    }

    /// Adds an entry at the back.
    pub fn join(&mut self, at: Place, path: Path, mode: Mode, owner: Option<AcquisitionId>) {
        if mode.size() > 0 && !self.semaphores.contains_key(&at.lock) {
            self.permits += mode.size() as u64;
        }
        let (watch, slots) = self.settle(at, mode);
        self.waiters += u64::from(watch.is_some());
        let entry = Entry { path, mode, owner, watch, slots, plain_since_ms: 0 };
        self.recipes.join(at.lock, &entry, || self.entries.range(whole_queue(at.lock)).count());
        self.entries.insert(at, entry);
    }

    /// Adds a stored entry as it is, unless its place is taken. [`Queues::recount`] must follow.
    pub fn put_back(&mut self, at: Place, entry: Entry) -> bool {
        self.entries.insert(at, entry).is_none()
    }

    /// Works out all else from the entries that were put back.
    pub fn recount(&mut self) {
        for (at, entry) in &self.entries {
            self.waiters += u64::from(entry.watch.is_some());
            let ahead = || self.entries.range(Place { number: 0, ..*at }..*at).count();
            self.recipes.join(at.lock, entry, ahead);
            if entry.mode.size() > 0 {
                let semaphore = self.semaphores.entry(at.lock).or_insert_with(|| {
                    self.permits += entry.mode.size() as u64;
                    Semaphore::default()
                });
                entry.slots.iter().for_each(|slot| semaphore.mark_taken(*slot));
                if entry.watch == Some(Watch::Lock) {
                    semaphore.first_waiter = Some(at.number);
                }
            }
        }
    }

    /// Removes an entry, and appends those that this admits.
    pub fn leave(&mut self, place: Place, admitted: &mut Vec<Admitted>) -> Entry {
        let entry = self.entries.remove(&place).expect("a place in use has an entry");
        self.waiters -= u64::from(entry.watch.is_some());
        self.recipes.leave(place.lock, &entry);
        if let Some(semaphore) = self.semaphores.get_mut(&place.lock) {
            semaphore.give_back(&entry.slots);
            if let Some(number) = semaphore.first_waiter.take()
                && number != place.number
            {
                let first_waiter = Place { number, ..place };
                if self.look_again(first_waiter, admitted) {
                    self.wake_watchers(first_waiter, admitted);
                }
            }
            if self.head(place.lock).is_none() {
                self.semaphores.remove(&place.lock);
                self.permits -= entry.mode.size() as u64;
            }
        }
        self.wake_watchers(place, admitted);
        entry
    }

    /// Makes an admitted entry shared, and appends those that this admits.
    pub fn share(&mut self, place: Place, admitted: &mut Vec<Admitted>) {
        self.entries[&place].mode = Mode::Shared;
        self.wake_watchers(place, admitted);
    }

    /// What an entry at `place` must wait for. This is the queue rule.
    fn blocker(&self, place: Place, mode: Mode) -> Option<Watch> {
        let (ahead, predecessor) = self.predecessor(place)?;
        match mode {
            // Whatever blocks the reader ahead, if anything, is the nearest writer.
            Mode::Shared if predecessor.mode == Mode::Shared => predecessor.watch,
            Mode::Permits { take, of } if predecessor.watch.is_none() => {
                let taken = self.semaphores.get(&place.lock).map_or(0, Semaphore::taken);
                (taken + take > of).then_some(Watch::Lock)
            }
            _ => Some(Watch::Entry(ahead.number)),
        }
    }

    /// Finds an entry's blocker or, if it has none, its slots.
    fn settle(&mut self, place: Place, mode: Mode) -> (Option<Watch>, Vec<u32>) {
        let watch = self.blocker(place, mode);
        let mut slots = Vec::new();
        if let Mode::Permits { take, .. } = mode {
            let semaphore = self.semaphores.entry(place.lock).or_default();
            match watch {
                None => slots.extend((0..take).map(|_| semaphore.take_lowest())),
                Some(Watch::Lock) => semaphore.first_waiter = Some(place.number),
                Some(Watch::Entry(_)) => {}
            }
        }
        (watch, slots)
    }

    /// Admits a waiter, or moves its watch to the next blocker.
    fn look_again(&mut self, place: Place, admitted: &mut Vec<Admitted>) -> bool {
        let (watch, slots) = self.settle(place, self.get(place).mode);
        let entry = &mut self.entries[&place];
        (entry.watch, entry.slots) = (watch, slots);
        if watch.is_none() {
            self.waiters -= 1;
            admitted.push((place, entry.owner));
        }
        watch.is_none()
    }

    fn wake_watchers(&mut self, mut watched: Place, admitted: &mut Vec<Admitted>) {
        let mut at = watched;
        while let Some((&next, entry)) = self.successor(at)
            && entry.watch == Some(Watch::Entry(watched.number))
        {
            let counts_permits = matches!(entry.mode, Mode::Permits { .. });
            // In a semaphore, an admission makes the next waiter the first.
            if self.look_again(next, admitted) && counts_permits {
                watched = next;
            }
            at = next;
        }
    }
}
