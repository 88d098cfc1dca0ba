//! The queue rule, which serves every kind of lock: an entry is admitted when the entries ahead of
//! it leave room.
//!
//! So the admitted entries are the front of the queue, and only the first waiter can be next. A
//! release looks at that one alone, however long the queue is. The entry that each waiter watches
//! follows from the order, and is worked out when somebody asks.

use std::ops::Bound;

use quorlock_proto::Path;
use triomphe::Arc;

use super::checks::check_same_kind;
use super::entry::{Entry, Origin};
use super::recipes::{Family, Recipe};
use super::slots::Slots;
use crate::command::{AcquisitionId, Mode};
use crate::context::Context;
use crate::effect::Effect;
use crate::map::{Map, unshare};
use crate::reasons::Reason;

/// This many permits take about as long to hand out as one grant.
const PERMITS_PER_GRANT: usize = 64;

/// The entries of one lock. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Queue {
    head: Entry,
    /// None for most locks, which have one holder and no permits.
    rest: Option<Arc<Rest>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Rest {
    entries: Map<u64, Entry>,
    /// How many of those there are of each [`Recipe`].
    recipes: [u32; 3],
    /// And of each [`Family`].
    families: [u32; Family::ALL.len()],
    first_waiter: Option<u64>,
    waiters: u64,
    /// The writers that have a reader right behind them.
    ahead_of_readers: Map<u64, ()>,
    slots: Slots,
}

impl Rest {
    fn add(&mut self, entry: Entry) -> bool {
        self.recipes[entry.recipe() as usize] += 1;
        entry.family().into_iter().for_each(|it| self.families[it as usize] += 1);
        self.entries.add(&entry.number.clone(), entry)
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.remove(&number)?;
        self.recipes[entry.recipe() as usize] -= 1;
        entry.family().into_iter().for_each(|it| self.families[it as usize] -= 1);
        Some(entry)
    }
}

impl Queue {
    pub fn head(&self) -> &Entry {
        &self.head
    }

    fn last(&self) -> &Entry {
        self.rest.as_ref().and_then(|rest| rest.entries.last()).map_or(&self.head, |it| &it.1)
    }

    pub fn last_number(&self) -> u64 {
        self.last().number
    }

    pub fn get(&self, number: u64) -> Option<&Entry> {
        if number == self.head.number {
            Some(&self.head)
        } else {
            self.rest()?.entries.get(&number)
        }
    }

    pub fn ahead_of(&self, number: u64) -> Option<&Entry> {
        let nearest = self.rest().and_then(|rest| rest.entries.before(&number)).map(|it| &it.1);
        nearest.or((self.head.number < number).then_some(&self.head))
    }

    pub fn behind(&self, number: u64) -> Option<&Entry> {
        if number < self.head.number {
            return Some(&self.head);
        }
        self.rest()?.entries.after(&number).map(|(_, entry)| entry)
    }

    /// The entries from this number on.
    pub fn starting_at(&self, number: u64) -> impl Iterator<Item = &Entry> {
        let rest = self.rest().map(|rest| rest.entries.iter_from(Bound::Included(&number)));
        let head = (self.head.number >= number).then_some(&self.head);
        head.into_iter().chain(rest.into_iter().flatten().map(|(_, entry)| entry))
    }

    pub fn waiters(&self) -> u64 {
        self.rest().map_or(0, |rest| rest.waiters)
    }

    pub fn first_waiter(&self) -> Option<&Entry> {
        self.get(self.rest()?.first_waiter?)
    }

    pub fn is_admitted(&self, number: u64) -> bool {
        self.rest().and_then(|rest| rest.first_waiter).is_none_or(|first| number < first)
    }

    pub fn slots(&self, number: u64) -> &[u32] {
        self.rest().map_or(&[], |rest| rest.slots.of(number))
    }

    /// The number of the entry that a waiter watches. A semaphore's first waiter watches none,
    /// since any holder's release may let it in.
    pub fn watched_by(&self, entry: &Entry) -> Option<u64> {
        let rest = self.rest().filter(|_| !self.is_admitted(entry.number))?;
        match entry.mode() {
            Mode::Shared => rest.ahead_of_readers.before(&entry.number).map(|(writer, ())| *writer),
            Mode::Permits { .. } if rest.first_waiter == Some(entry.number) => None,
            _ => self.ahead_of(entry.number).map(|ahead| ahead.number),
        }
    }

    fn families(&self) -> impl Iterator<Item = Family> {
        let (head, counts) =
            (self.head.family(), self.rest().map(|rest| rest.families).unwrap_or_default());
        Family::ALL.into_iter().filter(move |it| head == Some(*it) || counts[*it as usize] > 0)
    }

    /// Whether a plain entry at `path` would be the first of its family, beside another's.
    pub fn gains_a_rival_in(&self, path: &Path) -> bool {
        Family::of_plain(path).is_some_and(|new| {
            self.families().all(|it| it != new) && self.families().next().is_some()
        })
    }

    /// Those who hold because they ignore all that is ahead of them. It is empty, and costs nothing, unless there are
    /// several families. Each that a native entry mixes with waits for that.
    pub fn rival_holders(&self) -> Vec<u64> {
        let mut open: Vec<_> = self.families().map(|family| (family, false)).collect();
        let mut holders = Vec::new();
        let entries = (open.len() > 1).then(|| self.starting_at(0)).into_iter().flatten();
        for entry in entries.take_while(|it| it.acquisition().is_none()) {
            let Some(at) = open.iter().position(|(family, _)| entry.family() == Some(*family))
            else {
                continue;
            };
            let has_readers = std::mem::replace(&mut open[at].1, true);
            holders.extend((entry.is_plain_reader() || !has_readers).then_some(entry.number));
            if !entry.is_plain_reader() {
                open.swap_remove(at);
            }
            if open.is_empty() {
                break;
            }
        }
        holders
    }

    /// Plain readers with only readers ahead. They all hold, though only the first is admitted.
    pub fn leading_readers(&self) -> impl Iterator<Item = &Entry> {
        self.starting_at(0).take_while(|entry| entry.is_plain_reader())
    }

    /// Refuses a newcomer to the queue of `lock` that does not mix with those who are in it.
    pub fn check_mixes(&self, lock: &Path, mode: Mode, newcomer: Recipe) -> Result<(), Reason> {
        check_same_kind(lock, self.head.mode(), mode)?;
        let has = |recipe| {
            self.rest().is_some_and(|rest| rest.recipes[recipe as usize] > 0)
                || self.head.recipe() == recipe
        };
        match newcomer {
            Recipe::Native if has(Recipe::Stranger) => Err(Reason::StrangersQueue(lock.clone())),
            Recipe::Stranger if has(Recipe::Native) => Err(Reason::NativesQueue(lock.clone())),
            _ => Ok(()),
        }
    }

    /// Whether a newcomer would be admitted at once.
    pub fn has_room(&self, mode: Mode) -> bool {
        self.waiters() == 0 && self.fits_beside_the_admitted(mode)
    }

    /// This is the queue rule.
    fn fits_beside_the_admitted(&self, mode: Mode) -> bool {
        match mode {
            Mode::Exclusive | Mode::Candidate => false,
            Mode::Shared => self.head.mode() == Mode::Shared,
            Mode::Permits { take, of } => self.rest().map_or(0, |it| it.slots.taken()) + take <= of,
        }
    }

    fn rest(&self) -> Option<&Rest> {
        self.rest.as_deref()
    }

    fn rest_mut(&mut self) -> &mut Rest {
        unshare(self.rest.get_or_insert_with(Arc::default))
    }
}

/// Changes, which go through [`Locks`](super::Locks) because it keeps the sums.
impl Queue {
    pub(super) fn new(head: Entry) -> Self {
        let mut queue = Self { head, rest: None };
        queue.give_slots(queue.head.number, queue.head.mode());
        queue
    }

    pub(super) fn into_head(self) -> Entry {
        self.head
    }

    /// Adds an entry at the back, and says whether it is admitted.
    pub(super) fn join(&mut self, entry: Entry) -> bool {
        let (number, mode) = (entry.number, entry.mode());
        let is_admitted = self.has_room(mode);
        self.rest_mut().add(entry);
        if is_admitted {
            self.give_slots(number, mode);
        } else {
            self.rest_mut().first_waiter.get_or_insert(number);
            self.rest_mut().waiters += 1;
        }
        if mode == Mode::Shared {
            self.relink_ahead_of(number);
        }
        is_admitted
    }

    /// Removes an entry and returns it, unless it is the only one. [`Queue::admit`] must follow.
    pub(super) fn leave(&mut self, number: u64) -> Option<Entry> {
        let second = self.rest()?.entries.first()?.0;
        let (was_admitted, is_head) = (self.is_admitted(number), number == self.head.number);
        let rest = self.rest_mut();
        let removed = rest.remove(if is_head { second } else { number }).expect("it is queued");
        rest.slots.give_back(number);
        rest.waiters -= u64::from(!was_admitted);
        if rest.first_waiter == Some(number) {
            rest.first_waiter = rest.entries.after(&number).map(|(next, _)| *next);
        }
        let had_readers_behind_writers = !rest.ahead_of_readers.is_empty();
        let left = if is_head { std::mem::replace(&mut self.head, removed) } else { removed };
        if had_readers_behind_writers {
            self.rest_mut().ahead_of_readers.remove(&number);
            self.relink_ahead_of(number);
        }
        Some(left)
    }

    /// Makes an admitted entry shared. [`Queue::admit`] must follow.
    pub(super) fn share(&mut self, number: u64) {
        // One that is not the head is shared already.
        if let Entry { number: head, origin: Origin::Native(_, mode) } = &mut self.head
            && *head == number
        {
            *mode = Mode::Shared;
            self.rest_mut().ahead_of_readers.remove(&number);
        }
    }

    /// Admits waiters while they have room, and appends the owners of the native ones. False if it
    /// ran out of work first. A waiter at the head is admitted even then: it may have an early grant.
    pub(super) fn admit(&mut self, admitted: &mut Vec<AcquisitionId>, cx: &mut Context) -> bool {
        while let Some(waiter) = self.first_waiter() {
            let (number, mode, owner) = (waiter.number, waiter.mode(), waiter.acquisition());
            let is_head = number == self.head.number;
            if !is_head && !self.fits_beside_the_admitted(mode) {
                break;
            }
            if !cx.spend(1 + mode.units() / PERMITS_PER_GRANT) && !is_head {
                return false;
            }
            self.give_slots(number, mode);
            let rest = self.rest_mut();
            rest.waiters -= 1;
            rest.first_waiter = rest.entries.after(&number).map(|(next, _)| *next);
            admitted.extend(owner);
            if let (true, Origin::Plain(plain)) = (is_head, &mut self.head.origin) {
                cx.emit(Effect::Waited(cx.time_since(plain.since_ms)));
                Arc::make_mut(plain).since_ms = cx.time_ms;
            }
        }
        self.rest.take_if(|rest| rest.entries.is_empty() && rest.slots.taken() == 0);
        true
    }

    fn give_slots(&mut self, number: u64, mode: Mode) {
        if let Mode::Permits { take, .. } = mode {
            self.rest_mut().slots.take_lowest(number, take);
        }
    }

    /// The entry ahead of this place has a new neighbour.
    fn relink_ahead_of(&mut self, place: u64) {
        let writer = self.ahead_of(place).filter(|ahead| ahead.mode() == Mode::Exclusive);
        let Some(writer) = writer.map(|it| it.number) else { return };
        if self.behind(writer).is_some_and(|next| next.mode() == Mode::Shared) {
            self.rest_mut().ahead_of_readers.add(&writer, ());
        } else if self.rest.is_some() {
            self.rest_mut().ahead_of_readers.remove(&writer);
        }
    }
}

/// Loading. Stored entries come in any order.
impl Queue {
    /// Adds an entry to `queue`, with the slots that it has if it is admitted. None if they clash.
    pub(super) fn put_back(
        queue: Option<Self>,
        entry: Entry,
        admitted: Option<Vec<u32>>,
    ) -> Option<Self> {
        let (number, mode) = (entry.number, entry.mode());
        let mut queue = match queue {
            None => Self { head: entry, rest: None },
            Some(mut queue) => {
                check_same_kind(&Path::root(), queue.head.mode(), mode).ok()?;
                let is_new_head = number < queue.head.number;
                let behind =
                    if is_new_head { std::mem::replace(&mut queue.head, entry) } else { entry };
                (behind.number != queue.head.number && queue.rest_mut().add(behind))
                    .then_some(())?;
                queue.relink_ahead_of(number);
                queue.relink_ahead_of(number.checked_add(1)?);
                queue
            }
        };
        match (admitted, mode) {
            (None, _) => {
                let rest = queue.rest_mut();
                rest.first_waiter = Some(rest.first_waiter.map_or(number, |it| it.min(number)));
                rest.waiters += 1;
            }
            (Some(slots), Mode::Permits { take, of }) => {
                let fit = slots.len() == take as usize && slots.iter().all(|slot| *slot < of);
                (fit && queue.rest_mut().slots.take(number, slots.into())).then_some(())?;
            }
            (Some(_), _) => {}
        }
        Some(queue)
    }

    /// Whether the admitted entries are at the front, and may all hold at once.
    pub(super) fn is_in_order(&self) -> bool {
        let Some(rest) = self.rest() else { return true };
        let admitted = || self.starting_at(0).take_while(|entry| self.is_admitted(entry.number));
        let shares = |entry: &Entry| matches!(entry.mode(), Mode::Shared | Mode::Permits { .. });
        let count = admitted().count();
        count as u64 + rest.waiters == 1 + rest.entries.len() as u64
            && (count == 1 || count > 1 && admitted().all(shares))
    }
}
