//! The slots of a semaphore. Each permit is one, and an entry gets the lowest that are free.

use std::sync::Arc;

use crate::map::Map;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Slots {
    /// By the number of the entry that has them.
    given: Map<u64, Arc<[u32]>>,
    /// A bit for each slot, up to the highest that is taken.
    bits: Vec<u64>,
    taken: u32,
}

fn word_and_bit(slot: u32) -> (usize, u64) {
    (slot as usize / 64, 1 << (slot % 64))
}

impl Slots {
    pub fn taken(&self) -> u32 {
        self.taken
    }

    pub fn of(&self, entry: u64) -> &[u32] {
        self.given.get(&entry).map_or(&[], |slots| slots)
    }

    pub fn take_lowest(&mut self, entry: u64, count: u32) {
        let words = self.bits.iter().copied().chain(std::iter::repeat(0)).zip(0..);
        let free = words.filter(|(word, _)| *word != u64::MAX).flat_map(|(word, at)| {
            (0..64).filter(move |bit| word & (1 << bit) == 0).map(move |bit| at * 64 + bit)
        });
        self.take(entry, free.take(count as usize).collect());
    }

    /// Says whether all of them were free.
    pub fn take(&mut self, entry: u64, slots: Arc<[u32]>) -> bool {
        let mut were_free = true;
        for (word, bit) in slots.iter().copied().map(word_and_bit) {
            self.bits.resize(self.bits.len().max(word + 1), 0);
            were_free &= self.bits[word] & bit == 0;
            self.bits[word] |= bit;
        }
        self.taken += slots.len() as u32;
        self.given.add(&entry, slots) && were_free
    }

    pub fn give_back(&mut self, entry: u64) {
        let Some(slots) = self.given.remove(&entry) else { return };
        slots.iter().copied().map(word_and_bit).for_each(|(word, bit)| self.bits[word] &= !bit);
        self.taken -= slots.len() as u32;
        while self.bits.pop_if(|word| *word == 0).is_some() {}
    }
}
