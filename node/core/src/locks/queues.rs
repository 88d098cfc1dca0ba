//! The queues of all locks, and their sums.

use std::ops::Bound;

use quorlock_proto::Path;

use super::entry::Entry;
use super::queue::Queue;
use crate::backlog::Chore;
use crate::command::AcquisitionId;
use crate::context::Context;
use crate::footprint::{self, Footprint};
use crate::map::Map;

#[derive(Clone, Debug, Default, Eq)]
pub(crate) struct Queues {
    /// By the lock's depth and then its path, which is the order in which they are listed.
    levels: Vec<Map<Path, Queue>>,
    entries: u64,
    waiters: u64,
    /// That of the semaphores and the plain entries.
    footprint: Footprint,
}

fn footprint_of(entry: &Entry) -> Footprint {
    entry.as_plain().map_or_else(Footprint::default, |it| footprint::plain_entry(it.path.as_str()))
}

impl Queues {
    pub fn entries(&self) -> u64 {
        self.entries
    }

    pub fn waiters(&self) -> u64 {
        self.waiters
    }

    pub(super) fn footprint(&self) -> Footprint {
        self.footprint
    }

    pub fn get(&self, lock: &Path) -> Option<&Queue> {
        self.levels.get(lock.depth())?.get(lock)
    }

    /// The queue of a lock that is known to have an entry.
    pub fn of(&self, lock: &Path) -> &Queue {
        self.get(lock).expect("the lock has an entry")
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Path, Queue)> {
        self.levels.iter().flat_map(Map::iter)
    }

    /// Those at and below `top`, starting at `from`.
    pub fn under<'a>(
        &'a self,
        top: &'a Path,
        from: &Path,
    ) -> impl Iterator<Item = &'a (Path, Queue)> + use<'a> {
        let (from, below) = (from.clone(), format!("{}/", top.as_str().trim_end_matches('/')));
        self.levels.iter().enumerate().skip(from.depth()).flat_map(move |(depth, level)| {
            let start = if depth == from.depth() { from.as_str() } else { &below };
            level.iter_from(Bound::Included(start)).take_while(|(lock, _)| lock.is_within(top))
        })
    }

    #[inline(always)]
    fn level(&mut self, lock: &Path) -> &mut Map<Path, Queue> {
        let depth = lock.depth();
        if depth >= self.levels.len() {
            self.levels.resize(depth + 1, Map::default());
        }
        &mut self.levels[depth]
    }

    /// Adds an entry at the back, and says whether it is admitted.
    #[inline(always)]
    pub(super) fn join(&mut self, lock: &Path, entry: Entry) -> bool {
        let (own, size) = (footprint_of(&entry), entry.mode().size());
        let mut newcomer = Some(entry);
        let start = || (lock.clone(), Queue::new(newcomer.take().expect("it is called once")));
        let queue = self.level(lock).get_or_insert_with(lock, start);
        let joined = newcomer.map(|entry| queue.join(entry));
        self.entries += 1;
        self.waiters += u64::from(joined == Some(false));
        self.footprint += own + footprint::semaphore(if joined.is_none() { size } else { 0 });
        joined != Some(false)
    }

    /// Removes an entry, and returns it with whether it was admitted. Appends those that this admits.
    #[inline(always)]
    pub(super) fn leave(
        &mut self,
        (lock, number): (&Path, u64),
        admitted: &mut Vec<AcquisitionId>,
        cx: &mut Context,
    ) -> (Entry, bool) {
        let (mut left, mut was_admitted, mut fewer_waiters) = (None, true, 0);
        let emptied = self.level(lock).remove_if(lock, |queue| {
            (was_admitted, fewer_waiters) = (queue.is_admitted(number), queue.waiters());
            left = queue.leave(number);
            if left.is_some() {
                admit(lock, queue, admitted, cx);
            }
            fewer_waiters -= queue.waiters();
            left.is_none()
        });
        if let Some(queue) = &emptied {
            self.footprint -= footprint::semaphore(queue.head().mode().size());
        }
        let entry = left.or(emptied.map(Queue::into_head)).expect("the lock has an entry");
        self.entries -= 1;
        self.waiters -= fewer_waiters;
        self.footprint -= footprint_of(&entry);
        (entry, was_admitted)
    }

    /// Makes the entry of this number shared, if one is given, and appends those that have room.
    pub(super) fn admit(
        &mut self,
        (lock, sharing): (&Path, Option<u64>),
        admitted: &mut Vec<AcquisitionId>,
        cx: &mut Context,
    ) {
        let Some(queue) = self.level(lock).get_mut(lock) else { return };
        let before = queue.waiters();
        sharing.into_iter().for_each(|number| queue.share(number));
        admit(lock, queue, admitted, cx);
        self.waiters -= before - queue.waiters();
    }

    /// Adds a stored entry, with its slots if it is admitted. None if it clashes with another.
    pub fn put_back(
        &mut self,
        lock: &Path,
        entry: Entry,
        admitted: Option<Vec<u32>>,
    ) -> Option<()> {
        let known = self.level(lock).remove(lock);
        let size = if known.is_none() { entry.mode().size() } else { 0 };
        self.entries += 1;
        self.waiters += u64::from(admitted.is_none());
        self.footprint += footprint_of(&entry) + footprint::semaphore(size);
        self.level(lock).add(lock, Queue::put_back(known, entry, admitted)?);
        Some(())
    }

    /// A lock whose stored entries break the queue rule.
    pub fn find_disorder(&self) -> Option<&Path> {
        self.iter().find(|(_, queue)| !queue.is_in_order()).map(|(lock, _)| lock)
    }
}

fn admit(lock: &Path, queue: &mut Queue, admitted: &mut Vec<AcquisitionId>, cx: &mut Context) {
    if !queue.admit(admitted, cx) {
        cx.chores.push(Chore::Admit(lock.clone()));
    }
}

impl PartialEq for Queues {
    fn eq(&self, other: &Self) -> bool {
        let sums = |it: &Self| (it.entries, it.waiters, it.footprint);
        sums(self) == sums(other) && self.iter().eq(other.iter())
    }
}
