//! What a session and the cluster may hold.

use quorlock_proto::Code;
use quorlock_proto::limits::{
    MAX_NODES_PER_TRANSACTION, MAX_OWNED_PER_SESSION, MAX_UNACKNOWLEDGED, MAX_UNACKNOWLEDGED_BYTES,
};

use super::*;

#[test]
fn a_session_at_its_quota_is_refused_until_it_releases() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    for _ in 0..MAX_OWNED_PER_SESSION {
        bench.request(session, Operation::Acquire(exclusive("x")));
    }
    assert!(is_past_limit(bench.outcome(session, Operation::Acquire(exclusive("y")))));
    bench.request(session, Operation::Release { acquisition: 1, cancel: false, hands_off: false });
    let outcome = bench.outcome(session, Operation::Acquire(exclusive("y")));
    assert!(matches!(outcome, Outcome::Acquisition(..)), "{outcome:?}");
}

fn permits(name: &str, take: u32, of: u32) -> Operation {
    claim(name, Mode::Permits { take, of })
}

fn is_past_limit(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::Refused(refusal) if refusal.code() == Code::LimitExceeded)
}

#[test]
fn each_permit_counts_towards_what_a_session_owns() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    assert!(!is_past_limit(bench.outcome(session, permits("x", 65_000, 65_000))));
    assert!(is_past_limit(bench.outcome(session, permits("y", 537, 1000))));
    assert!(!is_past_limit(bench.outcome(session, permits("y", 536, 1000))));
    bench.request(session, Operation::Release { acquisition: 1, cancel: false, hands_off: false });
    assert!(!is_past_limit(bench.outcome(session, permits("z", 65_000, 65_000))));
}

#[test]
fn semaphores_and_missing_parents_count_towards_the_data_quota() {
    let mut bench = Bench::default();
    bench.apply(Command::Configure(Quotas { sessions: 1, data_bytes: 10_000 }));
    let (session, deep) = (bench.open("a"), "/x".repeat(60));
    assert!(!is_past_limit(bench.outcome(session, permits("x", 1, 1000))));
    assert!(is_past_limit(bench.outcome(session, permits("y", 1, 1000))));
    bench.request(session, Operation::Release { acquisition: 1, cancel: false, hands_off: false });

    assert!(is_past_limit(bench.outcome(session, Operation::Acquire(exclusive(&deep)))));
    let nested = Create { parents: true, ..create(Name::Exact(path(&deep)), Lifetime::Persistent) };
    assert!(is_past_limit(bench.outcome(session, alone(Step::Create(nested)))));
    assert!(!is_past_limit(bench.outcome(session, permits("y", 1, 1000))));
}

#[test]
fn missing_parents_count_towards_what_a_transaction_adds() {
    let mut bench = Bench::default();
    let (session, fitting) = (bench.open("a"), MAX_NODES_PER_TRANSACTION / 64);
    let deep = |number| Name::Exact(path(&format!("{number}{}", "/x".repeat(63))));
    let nested = |number| Create { parents: true, ..create(deep(number), Lifetime::Persistent) };
    let steps = (0..2 * fitting).map(nested).map(Step::Create).collect();
    let outcome = bench.outcome(session, Operation::Transact { steps, guard: None });
    assert!(matches!(&outcome, Outcome::Refused(refusal) if refusal.step() == Some(fitting)));
    assert!(is_past_limit(outcome) && bench.state.counters().znodes == 0);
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

#[test]
fn nor_can_it_pile_up_a_few_large_ones() {
    let mut bench = Bench::default();
    let (session, long) = (bench.open("a"), path(&"x".repeat(4095)));
    bench.request(
        session,
        alone(Step::Create(create(Name::Exact(long.clone()), Lifetime::Persistent))),
    );
    let steps = vec![Step::Check { path: long, version: Version::Any }; 256];
    let mut is_cut_off = |number, acknowledged| {
        let operation = Operation::Transact { guard: None, steps: steps.clone() };
        let request = Command::Request { session, epoch: 0, number, acknowledged, operation };
        matches!(bench.apply(request)[..], [Effect::Misnumbered { .. }])
    };
    let megabytes = MAX_UNACKNOWLEDGED_BYTES >> 20;
    let last = (2..=megabytes + 2).find(|number| is_cut_off(*number, 1)).unwrap();
    assert!(last > megabytes * 9 / 10, "{last}");
    assert!(!is_cut_off(last, last - 1));
}
