//! What counts towards the data quota.

use quorlock_proto::Code;
use quorlock_proto::limits::{NODE_OVERHEAD_BYTES, PERMIT_BYTES};

use super::*;

fn node(name: &str, lifetime: Lifetime, value: &str) -> Operation {
    let value = Some(value.to_owned().into());
    alone(Step::Create(Create { value, ..create(Name::Exact(path(name)), lifetime) }))
}

fn labelled(name: &str, length: usize) -> Operation {
    Operation::Acquire(Acquire { label: "x".repeat(length), ..exclusive(name) })
}

fn set_quota(bench: &mut Bench, data_bytes: u64) {
    bench.apply(Command::Configure(Quotas { sessions: 9, data_bytes }));
}

fn is_refused(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::Refused(refusal) if refusal.code() == Code::LimitExceeded)
}

/// The manual has these figures.
#[test]
fn each_kind_of_content_counts_what_it_takes_and_fits_a_quota_of_exactly_that() {
    assert_eq!([NODE_OVERHEAD_BYTES, PERMIT_BYTES], [footprint::NODE, footprint::PERMIT]);
    let timed = Acquire { at_least_ms: 1, at_most_ms: Some(2), ..exclusive("x") };
    let rule = Rule { permissions: 31, scheme: "ip".into(), id: "::1".into() };
    let guarded =
        Create { acl: Some(vec![rule]), ..create(Name::Exact(path("x")), Lifetime::Persistent) };
    let (bare, lock) = (288 + 1, 288 + 1 + 224 + 2);
    for (operation, bytes) in [
        (node("x", Lifetime::Persistent, "value"), bare + 5),
        (node("x", Lifetime::Persistent, &"x".repeat(4097)), bare + 5120),
        (node("x", Lifetime::Persistent, &"x".repeat(70_000)), bare + 70_000),
        (labelled(&"x".repeat(2040), 0), 288 + 224 + 2 * 2560),
        (node("x", Lifetime::Ephemeral, ""), bare + 64 + 2),
        (node("x", Lifetime::Ttl(9), ""), bare + 256 + 2),
        (alone(Step::Create(guarded)), bare + 128 + 128 + 3),
        (plain_contender("x"), bare + 288 + 50 + 64 + 224 + 3 * 53),
        (labelled("x", 0), lock),
        (labelled("a/b/x", 0), lock + 2 * bare + 4),
        (labelled("x", 1024), lock + 128 + 1024),
        (Operation::Acquire(timed), lock + 128 + 2 * 256 + 128 + 4),
        (claim("x", Mode::Permits { take: 1, of: 100 }), lock + 256 + 800),
    ] {
        let mut bench = Bench::at_latest_version();
        let session = bench.open("host");
        set_quota(&mut bench, bytes - 1);
        assert!(is_refused(bench.outcome(session, operation.clone())), "{operation:?}");
        set_quota(&mut bench, bytes);
        bench.request(session, operation.clone());
        assert_eq!(bench.state.counters().data_bytes, bytes, "{operation:?}");
        assert_eq!(bench.reloaded(), bench.state);
    }
}

#[test]
fn a_cluster_that_an_upgrade_puts_over_its_quota_keeps_all_and_can_give_it_up() {
    let mut bench = Bench::default();
    set_quota(&mut bench, 10_000);
    let session = bench.open("a");
    (0..12).for_each(|at| {
        assert!(!is_refused(bench.outcome(session, labelled(&at.to_string(), 1024))))
    });
    bench.request(session, node("data", Lifetime::Persistent, "value"));
    let before = bench.state.counters();
    bench.apply(Command::Upgrade(2));
    let after = bench.state.counters();
    assert!(before.data_bytes < 10_000 && after.data_bytes > 10_000);
    assert_eq!(before, Counters { data_bytes: before.data_bytes, ..after });

    let set = |value: &'static str| {
        alone(Step::Set { path: path("data"), value: Some(value.into()), version: Version::Any })
    };
    assert!(is_refused(bench.outcome(session, labelled("new", 0))));
    assert!(is_refused(bench.outcome(session, set("longer"))));
    let delete = alone(Step::Delete { path: path("data"), version: Version::Any });
    for operation in [set("other"), delete].into_iter().chain((1..=12).map(release)) {
        assert!(matches!(bench.outcome(session, operation), Outcome::Done | Outcome::Committed(_)));
    }
    assert_eq!(bench.state.counters().data_bytes, 0);
}
