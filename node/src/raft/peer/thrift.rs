//! Which followers can wait. An entry commits once a majority has it, so the slower followers may get
//! their entries a few at a time, for one message and one fsync. To Raft that is a delay in the network.
//!
//! Each stream finds out by itself: a follower is *spare* if its entries commit without it.

use std::time::Duration;

use tokio::time::Instant;

/// Between two messages to a spare follower. If a needed one fails, commits wait this long at most.
const REST: Duration = Duration::from_millis(8);

/// A spare follower may have become the quicker. So of each so many rests, it skips [`RACES`].
const RESTS_PER_ROUND: u32 = 64;
const RACES: u32 = 4;

/// For one follower without clients. Each method says until when it may rest.
#[derive(Default)]
pub(super) struct Thrift {
    /// The last entry sent, until the follower has it or it is committed.
    racing_for: Option<u64>,
    rests: u32,
}

impl Thrift {
    /// The entries up to `last` go out, when the log is `committed` so far. If that is further, the
    /// follower is catching up, and the quorum may need it at any moment.
    pub fn note_entries(&mut self, last: u64, committed: Option<u64>) -> Option<Instant> {
        self.racing_for = (committed < Some(last)).then_some(last);
        (committed == Some(last)).then(|| self.rest())?
    }

    pub fn note_answer(&mut self, matching: Option<u64>) {
        self.racing_for.take_if(|last| matching >= Some(*last));
    }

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

    /// Whether it rests after it is sent the entries up to 7.
    fn rests(thrift: &mut Thrift, committed: u64, matching: u64, committed_later: u64) -> bool {
        let at_once = thrift.note_entries(7, Some(committed));
        thrift.note_answer(Some(matching));
        at_once.or(thrift.note_commit(Some(committed_later))).is_some()
    }

    #[test]
    fn only_a_follower_whose_entries_all_commit_without_it_rests_and_not_every_time() {
        let thrift = &mut Thrift::default();
        assert!(rests(thrift, 4, 4, 7) && rests(thrift, 7, 4, 7));
        assert!(!rests(thrift, 6, 7, 7), "it may have made the majority");
        assert!(!rests(thrift, 5, 4, 6), "it may yet be needed");
        assert!(!rests(thrift, 300, 4, 301), "it is catching up");
        let races = (0..RESTS_PER_ROUND).filter(|_| !rests(thrift, 7, 4, 7)).count();
        assert_eq!(races, RACES as usize);
    }
}
