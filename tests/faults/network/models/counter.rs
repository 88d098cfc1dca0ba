//! A counter that is read and then written, with nothing but a lock's fence to protect it.

#[derive(Clone, Debug)]
pub enum Counter {
    Read(u64),
    /// Wrote one more than the value that it had read.
    Raised(u64),
    /// The same, with no answer. It may take effect only while that value is still there.
    MaybeRaised(u64),
}

impl porcupine_rs::Model for Counter {
    type State = u64;
    type Op = Self;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(&count: &u64, op: &Self) -> (bool, u64) {
        match *op {
            Self::Read(seen) => (seen == count, count),
            Self::Raised(from) => (from == count, count + 1),
            Self::MaybeRaised(from) => (true, count + u64::from(from == count)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{NEVER, is_linearizable};
    use super::Counter::*;

    #[test]
    fn an_unanswered_write_may_count_or_not() {
        let then_read = |seen| is_linearizable(&[(0, NEVER, MaybeRaised(0)), (1, 2, Read(seen))]);
        assert!(then_read(0) && then_read(1) && !then_read(2));
    }

    #[test]
    fn a_lost_update_is_rejected() {
        assert!(is_linearizable(&[(0, 3, Raised(1)), (1, 2, Raised(0))]));
        assert!(!is_linearizable(&[(0, 3, Raised(0)), (1, 2, Raised(0))]));
    }

    #[test]
    fn a_late_write_that_passed_the_fence_is_rejected() {
        let history =
            [(0, NEVER, MaybeRaised(0)), (1, 2, Raised(0)), (3, 4, Raised(1)), (5, 6, Read(1))];
        assert!(!is_linearizable(&history));
    }
}
