//! Searching and counting, for the live page. These visit every lock or entry, so they are for a copy of the state.

use std::cmp::Reverse;
use std::ops::Range;

use quorlock_proto::{Path, Refusal};

use super::lock_listing::HoldersByRecipe;
use super::{Contender, Viewer};
use crate::credentials::Access;
use crate::effect::Phase;
use crate::locks::recipes::kazoo_semaphore_of;

/// Some items of a list, and its whole length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt<T> {
    /// Those that were asked for.
    pub items: Vec<T>,
    /// How many there are in all.
    pub total: usize,
}

impl<T> Excerpt<T> {
    fn count(&mut self, wanted: &Range<usize>, item: impl FnOnce() -> T) {
        self.items.extend(wanted.contains(&self.total).then(item));
        self.total += 1;
    }
}

impl<'a> Viewer<'a> {
    /// The locks that match: those with the longest queues first, and then the oldest.
    pub fn longest_queues(
        self,
        matches: impl Fn(&Path) -> bool,
        wanted: Range<usize>,
    ) -> Excerpt<&'a Path> {
        let znodes = &self.state.znodes;
        let mut queues: Vec<_> = znodes
            .locks
            .queues
            .iter()
            .filter(|(lock, _)| matches(lock) && self.may_see_lock(lock))
            .collect();
        queues.sort_by_cached_key(|(lock, queue)| {
            (Reverse(queue.waiters()), znodes.tree.get(lock).map(|node| node.stat().created_zxid))
        });
        let items = queues.iter().take(wanted.end).skip(wanted.start).map(|(lock, _)| lock);
        Excerpt { items: items.collect(), total: queues.len() }
    }

    /// The holders of one lock, revoked and released ones too, and then its waiters.
    pub fn queue(
        self,
        lock: &'a Path,
        wanted: [Range<usize>; 2],
    ) -> Result<[Excerpt<Contender>; 2], Refusal> {
        self.rights.require(lock.as_str(), Access::Read)?;
        let mut lists = [(); 2].map(|()| Excerpt { items: Vec::new(), total: 0 });
        let semaphore = kazoo_semaphore_of(lock);
        let leases = self.kazoo_leases(semaphore.as_ref().unwrap_or(lock));
        leases.for_each(|lease| lists[0].count(&wanted[0], || lease));
        let queue = self.state.znodes.locks.queues.get(lock).filter(|_| self.may_see_lock(lock));
        let (Some(queue), by_recipe) = (queue, &mut HoldersByRecipe::new()) else {
            return Ok(lists);
        };
        for entry in queue.starting_at(0) {
            let side = usize::from(self.phase(lock, (queue, entry), by_recipe) == Phase::Waiting);
            lists[side].count(&wanted[side], || self.contender(lock, (queue, entry), by_recipe));
        }
        Ok(lists)
    }
}
