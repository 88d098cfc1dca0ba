//! A backup's state, made ready to serve.

use std::time::Duration;

use quorlock_proto::{Code, SequencePrefix};

use super::*;

const NOW_MS: u64 = 1_800_000_000_000;

fn backup() -> Bench {
    let mut bench = Bench::default();
    let session = bench.open("a");
    bench.request(session, Operation::Acquire(exclusive("x")));
    let waiter = SequencePrefix::parse(&format!("x/{:032}__lock__", 0)).unwrap();
    let waiter = create(Name::Sequential(waiter), Lifetime::Persistent);
    bench.request(session, alone(Step::Create(waiter)));
    assert_eq!(bench.state.counters().waiters, 1);
    for (name, lifetime) in [("kept", Lifetime::Persistent), ("gone", Lifetime::Ephemeral)] {
        bench.request(session, alone(Step::Create(create(Name::Exact(path(name)), lifetime))));
    }
    bench
}

#[test]
fn a_restore_keeps_the_data_and_nothing_of_any_session() {
    let mut state = backup().state;
    restore(&mut state, NOW_MS, false).unwrap();
    let Counters { sessions, znodes, entries, ephemerals, .. } = state.counters();
    assert_eq!([sessions, znodes, entries, ephemerals], [0, 1, 0, 0]);
    assert!(Reader::new(&state, SessionId::default()).peek(&path("kept")).is_some());
    assert_eq!(state.zxid().get(), NOW_MS << 16);
    for wrong_clock in [0, NOW_MS - 1, u64::MAX] {
        assert!(restore(&mut state, wrong_clock, false).is_err());
    }
}

#[test]
fn a_restore_keeps_the_persistent_contenders_that_hold_and_no_others() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    for mark in ["rlock", "rlock", "lock", "rlock"] {
        let name =
            Name::Sequential(SequencePrefix::parse(&format!("x/{:032}__{mark}__", 0)).unwrap());
        let contender = Create { parents: true, ..create(name, Lifetime::Persistent) };
        bench.request(session, alone(Step::Create(contender)));
    }
    restore(&mut bench.state, NOW_MS, true).unwrap();
    let kept = bench
        .state
        .znodes
        .tree
        .get(&path("x"))
        .unwrap()
        .node
        .names_after("")
        .map(|it| &it.as_str()[32..]);
    assert!(kept.eq(["__rlock__0000000000", "__rlock__0000000001"]));
}

#[test]
fn locks_wait_for_the_longest_session_timeout_however_often_the_leader_changes() {
    let mut bench = backup();
    restore(&mut bench.state, NOW_MS, true).unwrap();
    let (mut leader, mut now) = (Deadlines::default(), Duration::ZERO);
    let is_refused = |state: &State, operation| {
        let mut trial = Bench { state: state.clone(), ..Bench::default() };
        let session = trial.open("b");
        matches!(trial.outcome(session, operation), Outcome::Refused(why) if why.code() == Code::Recovering)
    };
    let node = |lifetime| alone(Step::Create(create(Name::Exact(path("new")), lifetime)));
    assert!(!is_refused(&bench.state, node(Lifetime::Persistent)));
    while is_refused(&bench.state, Operation::Acquire(exclusive("x"))) {
        assert!(is_refused(&bench.state, node(Lifetime::Ephemeral)) && now.as_secs() < 1000);
        if now.as_secs().is_multiple_of(100) {
            leader.restart(&bench.state, now, 0);
        }
        now += Duration::from_secs(1);
        // A step is logged again if its first entry's fate is unknown.
        let fired = leader.next_entry(&bench.state, vec![], now);
        for command in [fired.clone(), fired].concat() {
            bench.apply(command).iter().for_each(|effect| leader.observe(effect, now));
        }
        leader.committed();
    }
    assert_eq!(now.as_secs(), 600);
    assert!(!is_refused(&bench.state, node(Lifetime::Ephemeral)));
}

#[test]
fn a_running_minimum_hold_survives_a_restore_and_a_waiters_never_starts() {
    const DAY_MS: u64 = 24 * 3600 * 1000;
    let for_a_day = |name| Operation::Acquire(Acquire { at_least_ms: DAY_MS, ..exclusive(name) });
    let mut bench = Bench { time_ms: NOW_MS - 1000, ..Bench::default() };
    let [holder, waiter] = ["holder", "waiter"].map(|host| bench.open(host));
    bench.request(holder, Operation::Acquire(exclusive("native")));
    bench.request(holder, plain_contender("plain"));
    let (number, _) = bench.request(holder, for_a_day("ran"));
    for name in ["native", "plain", "ran"] {
        bench.request(waiter, for_a_day(name));
    }
    restore(&mut bench.state, NOW_MS, false).unwrap();
    let running = Timer::MinimumHold(AcquisitionId { session: holder, number });
    assert_eq!(Vec::from_iter(running_timers(&bench.state, NOW_MS)), [(running, DAY_MS - 1000)]);
    assert_eq!(bench.state.counters().entries, 1);
}

#[test]
fn a_restore_finishes_the_backlog_of_its_backup() {
    let mut bench = Bench::default();
    bench.bound_work(1);
    let session = bench.open("a");
    (0..5).for_each(|_| _ = bench.request(session, Operation::Acquire(exclusive("a/b/c"))));
    bench.request(session, Operation::Close);
    assert!(bench.state.has_backlog());
    restore(&mut bench.state, NOW_MS, false).unwrap();
    assert_eq!((bench.state.has_backlog(), bench.state.counters().znodes), (false, 0));
}
