//! Counters at their ends.

use quorlock_proto::{Code, SequencePrefix};

use super::*;

fn granted(effects: &[Effect]) -> Vec<u64> {
    let number = |effect: &Effect| match effect {
        Effect::Update { status, .. } => Some(status.number),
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
        bench.state.znodes.tree.tamper(&path("x"), |node| node.children_created = boundary - 2);
        for _ in 0..4 {
            bench.request(session, Operation::Acquire(exclusive("x")));
        }
        for acquisition in 1..=4 {
            let (_, effects) = bench.request(
                session,
                Operation::Release { acquisition, cancel: false, hands_off: false },
            );
            assert_eq!(granted(&effects), [acquisition + 1], "near {boundary}");
        }
    }
}

#[test]
fn a_sequential_create_fails_clearly_where_ten_digits_end() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    bench.state.znodes.tree.tamper(&Path::root(), |node| node.children_created = 9_999_999_999);
    let name = Name::Sequential(SequencePrefix::parse("job-").unwrap());
    let create = alone(Step::Create(create(name, Lifetime::Ephemeral)));

    let Outcome::Committed(last) = bench.outcome(session, create.clone()) else { panic!() };
    assert_eq!(last[0].path, path("job-9999999999"));
    let tree = bench.state.znodes.tree.clone();
    let Outcome::Refused(refusal) = bench.outcome(session, create) else { panic!() };
    assert_eq!(refusal.code(), Code::LimitExceeded);
    assert!(refusal.to_string().contains("ten digits cannot say"), "{refusal}");
    assert_eq!(bench.state.znodes.tree, tree);
}

#[test]
fn a_zookeeper_client_can_name_a_version_past_32_bits() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    bench.state.znodes.tree.tamper(&Path::root(), |node| {
        triomphe::Arc::make_mut(node.content.as_mut().unwrap()).version = (1 << 32) + 7;
    });
    for (version, matches) in
        [(Version::Low32(7), true), (Version::Low32(8), false), (Version::Exact(7), false)]
    {
        let outcome = bench.outcome(session, alone(Step::Check { path: Path::root(), version }));
        assert_eq!(matches!(outcome, Outcome::Committed(_)), matches, "{version:?}");
    }
}

#[test]
fn entries_are_listed_by_name_even_where_their_numbers_gain_a_digit() {
    let mut bench = Bench::default();
    let (session, lock) = (bench.open("a"), path("x"));
    bench.request(session, Operation::Acquire(exclusive("x")));
    bench.state.znodes.tree.tamper(&lock, |node| node.children_created = 9_999_999_996);
    for name in ["x/a", "x/native-lock-5", "x/z"] {
        bench.request(
            session,
            alone(Step::Create(create(Name::Exact(path(name)), Lifetime::Persistent))),
        );
        bench.request(session, Operation::Acquire(exclusive("x")));
    }
    let reader = Reader::new(&bench.state, session);
    let (all, stat) = reader.children(&lock).unwrap();
    assert!(
        all.is_sorted_by_key(NodeName::as_str) && all.len() == 7 && stat.children == 7,
        "{all:?}"
    );
    for (at, child) in all.iter().enumerate() {
        assert_eq!(reader.page(&lock, child.as_str(), 0).unwrap().children, all[at + 1..]);
        assert!(reader.stat(&lock.child(child.as_str()).unwrap()).is_ok(), "{child:?}");
    }
}
