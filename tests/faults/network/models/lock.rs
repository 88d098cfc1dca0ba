//! A read/write lock with fencing tokens.

use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub enum Lock {
    Exclusive(u64),
    Shared(u64),
    /// It is called when the guard was last seen to be valid, whether it was released or lost. So no
    /// conflicting grant may have returned by then.
    Leave(u64),
}

#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct State {
    holders: BTreeSet<u64>,
    last_exclusive: u64,
    highest: u64,
}

impl porcupine_rs::Model for Lock {
    type State = State;
    type Op = Self;
    type Metadata = ();

    fn init() -> State {
        State::default()
    }

    fn step(state: &State, op: &Self) -> (bool, State) {
        let mut next = state.clone();
        let is_legal = match *op {
            Self::Exclusive(token) => {
                next = State { holders: [token].into(), last_exclusive: token, highest: token };
                state.holders.is_empty() && token > state.highest
            }
            Self::Shared(token) => {
                next.highest = state.highest.max(token);
                let has_writer = state.holders.contains(&state.last_exclusive);
                next.holders.insert(token) && !has_writer && token > state.last_exclusive
            }
            Self::Leave(token) => next.holders.remove(&token),
        };
        (is_legal, next)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{NEVER, is_linearizable};
    use super::Lock::{self, *};

    /// The second is asked for at once, and granted at time 10.
    fn two_grants(first: Lock, valid_until: i64, second: Lock) -> bool {
        is_linearizable(&[(0, 1, first), (valid_until, NEVER, Leave(5)), (2, 10, second)])
    }

    #[test]
    fn a_grant_may_follow_a_lost_guard_and_readers_may_overlap() {
        assert!(two_grants(Exclusive(5), 9, Exclusive(6)));
        assert!(two_grants(Exclusive(5), 9, Shared(6)));
        assert!(two_grants(Shared(5), 11, Shared(6)));
    }

    #[test]
    fn conflicting_guards_that_overlap_are_rejected() {
        assert!(!two_grants(Exclusive(5), 11, Exclusive(6)));
        assert!(!two_grants(Exclusive(5), 11, Shared(6)));
        assert!(!two_grants(Shared(5), 11, Exclusive(6)));
    }

    #[test]
    fn a_token_that_does_not_rise_is_rejected() {
        assert!(!two_grants(Exclusive(5), 9, Exclusive(5)));
        assert!(!two_grants(Exclusive(5), 9, Exclusive(4)));
        assert!(!two_grants(Exclusive(5), 9, Shared(4)));
        assert!(!two_grants(Shared(5), 9, Exclusive(4)));
    }
}
