//! Seeded input for the tests of decoders. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` change it.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use quorlock_core::{Command, ConnectionId, Effect, LogEntry, Operation, Outcome, Secret, State};
use quorlock_proto::SessionId;

pub(crate) fn config() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed =
        if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, cases: 8 * config.cases, ..config }
}

/// Any bytes, or a sample with a few of its bytes replaced, which gets past the first field.
pub(crate) fn bytes_like(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    // The last three announce long or negative lengths.
    let byte = || prop_oneof![any::<u8>(), 0..8u8, select(&[127, 253, 255][..])];
    let edit = (any::<Index>(), 0..3usize, prop::collection::vec(byte(), 0..3));
    let edited =
        (select(samples), prop::collection::vec(edit, 1..4)).prop_map(|(mut bytes, edits)| {
            for (at, shift, new) in edits {
                let start = at.index(bytes.len() + 1);
                let replaced = if shift == 0 { 1 } else { new.len() };
                bytes.splice(start..bytes.len().min(start + replaced), new);
            }
            bytes
        });
    prop_oneof![1 => prop::collection::vec(byte(), 0..64), 4 => edited]
}

/// Applies the operations in a new session. Each that is refused must leave the tree as it was.
pub(crate) fn outcomes(operations: impl IntoIterator<Item = Operation>) -> Vec<Outcome> {
    let (mut state, session) = (State::default(), SessionId::new(1));
    let (connection, secret, identity) = (ConnectionId(0), Secret([0; 16]), <_>::default());
    let open = Command::Open {
        connection,
        secret,
        timeout_ms: 1000,
        identity,
        login: quorlock_core::Login::Unchecked,
        principals: vec![],
    };
    LogEntry::new(0).apply(&mut state, open);
    let each = (1..).zip(operations).filter_map(|(number, operation)| {
        let before = (state.counters(), state.zxid(), state.cursor());
        let request = Command::Request { session, epoch: 0, number, acknowledged: 0, operation };
        let mut effects = LogEntry::new(0).apply_all(&mut state, [request]);
        let Some(Effect::Reply { outcome, .. }) = effects.pop() else { return None };
        let is_unchanged = before == (state.counters(), state.zxid(), state.cursor());
        assert!(is_unchanged || !matches!(outcome, Outcome::Refused(_)), "{outcome:?}");
        Some(outcome)
    });
    each.collect()
}
