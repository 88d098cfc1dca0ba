//! Notices a second holder of one lock, from what the load's own tasks see.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub struct Witness {
    holders: AtomicU64,
    last_token: AtomicU64,
    overlaps: AtomicU64,
}

impl Witness {
    /// Holds are too short for every overlap to be seen, so the tokens' order is checked too.
    pub fn enter(&self, token: Option<u64>) {
        let shared = self.holders.fetch_add(1, SeqCst) > 0;
        let out_of_order = token.is_some_and(|it| self.last_token.fetch_max(it, SeqCst) >= it);
        self.overlaps.fetch_add(u64::from(shared || out_of_order), SeqCst);
    }

    pub fn leave(&self) {
        self.holders.fetch_sub(1, SeqCst);
    }

    pub fn overlaps(&self) -> u64 {
        self.overlaps.load(SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_holder_and_an_old_token_are_each_counted() {
        let witness = Witness::default();
        witness.enter(Some(1));
        witness.leave();
        witness.enter(Some(2));
        assert_eq!(witness.overlaps(), 0);
        witness.enter(Some(3));
        assert_eq!(witness.overlaps(), 1);
        witness.leave();
        witness.leave();
        witness.enter(Some(3));
        assert_eq!(witness.overlaps(), 2);
    }
}
