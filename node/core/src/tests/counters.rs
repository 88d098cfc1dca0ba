//! Counters and quotas at their ends.

use bytes::Bytes;
use quorlock_proto::limits::{MAX_OWNED_PER_SESSION, MAX_UNACKNOWLEDGED};
use quorlock_proto::{Code, SequencePrefix};

use super::*;

fn granted(effects: &[Effect]) -> Vec<u64> {
    let number = |effect: &Effect| match effect {
        Effect::Update { standing, .. } => Some(standing.number),
        _ => None,
    };
    effects.iter().filter_map(number).collect()
}

#[test]
fn order_holds_as_the_sequence_counter_passes_two_to_the_31_and_ten_digits() {
    for boundary in [1 << 31, 1 << 32, 10_000_000_000] {
        let mut bench = Bench::default();
        let session = bench.open("a");
        bench.request(session, Operation::Acquire(exclusive("x")));
        bench.state.tree.get_mut(&path("x")).unwrap().children_created = boundary - 2;
        for _ in 0..4 {
            bench.request(session, Operation::Acquire(exclusive("x")));
        }
        for acquisition in 1..=4 {
            let (_, effects) =
                bench.request(session, Operation::Release { acquisition, cancel: false });
            assert_eq!(granted(&effects), [acquisition + 1], "near {boundary}");
        }
    }
}

#[test]
fn a_sequential_create_fails_clearly_where_ten_digits_end() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    bench.state.tree.get_mut(&Path::root()).unwrap().children_created = 9_999_999_999;
    let name = Name::Sequential(SequencePrefix::parse("job-").unwrap());
    let step =
        Step::Create { name, value: Bytes::new(), lifetime: Lifetime::Ephemeral, parents: false };
    let create = Operation::Transact { guard: None, steps: vec![step] };

    let Outcome::Committed(last) = bench.outcome(session, create.clone()) else { panic!() };
    assert_eq!(last[0].path, path("job-9999999999"));
    let tree = bench.state.tree.clone();
    let Outcome::Refused(refusal) = bench.outcome(session, create) else { panic!() };
    assert_eq!(refusal.code(), Code::LimitExceeded);
    assert!(refusal.to_string().contains("ten digits cannot say"), "{refusal}");
    assert_eq!(bench.state.tree, tree);
}

#[test]
fn a_session_at_its_quota_is_refused_until_it_releases() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    for _ in 0..MAX_OWNED_PER_SESSION {
        bench.request(session, Operation::Acquire(exclusive("x")));
    }
    let Outcome::Refused(refusal) = bench.outcome(session, Operation::Acquire(exclusive("y")))
    else {
        panic!("past the quota")
    };
    assert_eq!(refusal.code(), Code::LimitExceeded);
    bench.request(session, Operation::Release { acquisition: 1, cancel: false });
    let outcome = bench.outcome(session, Operation::Acquire(exclusive("y")));
    assert!(matches!(outcome, Outcome::Acquisition(..)), "{outcome:?}");
}

#[test]
fn a_client_that_never_acknowledges_cannot_pile_up_answers() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    for number in 1..=MAX_UNACKNOWLEDGED + 1 {
        let operation = Operation::Barrier;
        let effects =
            bench.apply(Command::Request { session, epoch: 0, number, acknowledged: 0, operation });
        assert_eq!(
            matches!(effects[..], [Effect::Misnumbered { .. }]),
            number > MAX_UNACKNOWLEDGED
        );
    }
}
