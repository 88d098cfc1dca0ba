//! A znode's value and version. The version shows a write that took effect twice.

#[derive(Clone, Debug)]
pub enum Register {
    Read {
        value: u64,
        version: u64,
    },
    Wrote {
        value: u64,
        expected: Option<u64>,
        version: u64,
    },
    /// A write was refused, because the version was not this one.
    Conflict {
        expected: u64,
    },
    MaybeWrote {
        value: u64,
        expected: Option<u64>,
    },
}

impl porcupine_rs::Model for Register {
    /// The value and the version.
    type State = (u64, u64);
    type Op = Self;
    type Metadata = ();

    fn init() -> (u64, u64) {
        (0, 0)
    }

    fn step(&state: &(u64, u64), op: &Self) -> (bool, (u64, u64)) {
        let (_, now) = state;
        let matches = |expected: Option<u64>| expected.is_none_or(|version| version == now);
        match *op {
            Self::Read { value, version } => (state == (value, version), state),
            Self::Wrote { value, expected, version } => {
                (matches(expected) && version == now + 1, (value, version))
            }
            Self::Conflict { expected } => (expected != now, state),
            Self::MaybeWrote { value, expected } if matches(expected) => (true, (value, now + 1)),
            Self::MaybeWrote { .. } => (true, state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{NEVER, is_linearizable};
    use super::Register::*;

    #[test]
    fn a_stale_read_is_rejected() {
        let write = (0, 2, Wrote { value: 7, expected: None, version: 1 });
        let read_old_at = |time| (time, time + 2, Read { value: 0, version: 0 });
        assert!(is_linearizable(&[write.clone(), read_old_at(1)]));
        assert!(!is_linearizable(&[write, read_old_at(3)]));
    }

    #[test]
    fn an_unanswered_write_takes_effect_once_at_most_and_stays() {
        let then_read = |first: (u64, u64), second: (u64, u64)| {
            let read = |(value, version)| Read { value, version };
            let write = (0, NEVER, MaybeWrote { value: 7, expected: None });
            is_linearizable(&[write, (1, 2, read(first)), (3, 4, read(second))])
        };
        assert!(then_read((0, 0), (0, 0)) && then_read((0, 0), (7, 1)));
        assert!(!then_read((7, 1), (7, 2)), "twice");
        assert!(!then_read((7, 1), (0, 0)), "undone");
    }

    #[test]
    fn of_two_writes_that_expect_one_version_exactly_one_wins() {
        let wins = |version| (0, 1, Wrote { value: version, expected: Some(0), version });
        let loses = || (0, 1, Conflict { expected: 0 });
        assert!(is_linearizable(&[wins(1), loses()]));
        assert!(!is_linearizable(&[wins(1), wins(2)]));
        assert!(!is_linearizable(&[loses(), loses()]));
    }
}
