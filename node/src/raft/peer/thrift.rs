//! Which followers can wait. An entry commits once a majority has it, so the slower followers may get
//! their entries a few at a time, for one message and one fsync. To Raft that is a delay in the network.
//!
//! Each stream finds out by itself: a follower is *spare* if its entries commit without it.

use std::time::Duration;

use tokio::time::Instant;

/// Between two messages to a spare follower. If a needed one fails, commits wait for two of these at most.
const REST: Duration = Duration::from_millis(8);

/// A spare follower may have become the quicker. So of each so many rests, it skips [`RACES`].
const RESTS_PER_ROUND: u32 = 64;
const RACES: u32 = 4;

/// For one follower without clients. Each method says until when it may rest.
#[derive(Default)]
pub(super) struct Thrift {
    /// The last entry sent, while it is not known to be committed.
    racing_for: Option<u64>,
    rests: u32,
}

impl Thrift {
    /// The entries from `first` to `last` go out, when the log is `committed` so far.
    pub fn note_entries(
        &mut self,
        [first, last]: [u64; 2],
        committed: Option<u64>,
    ) -> Option<Instant> {
        self.racing_for = (committed < Some(first)).then_some(last);
        self.racing_for.is_none().then(|| self.rest())?
    }

    /// Call it only while the follower owes an answer.
    pub fn note_commit(&mut self, committed: Option<u64>) -> Option<Instant> {
        self.racing_for.take_if(|last| committed >= Some(*last)).and_then(|_| self.rest())
    }

    fn rest(&mut self) -> Option<Instant> {
        self.rests = (self.rests + 1) % RESTS_PER_ROUND;
        (self.rests < RESTS_PER_ROUND - RACES).then(|| Instant::now() + REST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_follower_whose_entries_commit_without_it_rests_and_not_every_time() {
        let mut thrift = Thrift::default();
        let mut rests = |committed_before, committed_meanwhile| {
            let at_once = thrift.note_entries([5, 7], Some(committed_before));
            at_once.or(thrift.note_commit(Some(committed_meanwhile))).is_some()
        };
        assert_eq!(
            [rests(4, 4), rests(4, 7), rests(5, 5), rests(4, 6)],
            [false, true, true, false]
        );
        let races = (0..RESTS_PER_ROUND).filter(|_| !rests(7, 7)).count();
        assert_eq!(races, RACES as usize);
    }
}
