//! What commands cost, counted in steps through the state's maps: ten times the size may cost ten
//! times as much in all, and no more in any one entry.

use quorlock_proto::Token;

use super::*;
use crate::map::STEPS;

const SMALL: u64 = 100;

/// The work of an entry, lowered so that the small sizes pass it too.
const BOUND: u64 = 32;

const MODES: [Mode; 4] =
    [Mode::Exclusive, Mode::Shared, Mode::Candidate, Mode::Permits { take: 2, of: 60 }];

/// The steps of each entry.
type Costs = Vec<u64>;

/// Those of one request, and of the entries that finish its work.
fn cost_of(bench: &mut Bench, session: SessionId, operation: Operation) -> Costs {
    cost_with_backlog(bench, |bench| _ = bench.request(session, operation))
}

fn cost_with_backlog(bench: &mut Bench, first: impl FnOnce(&mut Bench)) -> Costs {
    STEPS.set(0);
    first(bench);
    let mut costs = vec![STEPS.take()];
    while bench.state.has_backlog() {
        bench.apply(Command::Continue);
        costs.push(STEPS.take());
    }
    costs
}

/// Version 1 has no bound on an entry, but its cost must be linear too.
#[track_caller]
fn assert_scales(what: &str, scenario: impl Fn(&mut Bench, u64) -> Costs) {
    for is_bounded in [false, true] {
        let [small, large] = [SMALL, 10 * SMALL].map(|size| {
            let mut bench = Bench::default();
            if is_bounded {
                bench.bound_work(BOUND);
            }
            let costs = scenario(&mut bench, size);
            (costs.iter().sum::<u64>(), costs.into_iter().max().unwrap())
        });
        assert!(large.0 <= 12 * small.0, "{what}: {small:?} grew to {large:?}");
        // A unit of work is a few steps, and the small size may never have filled an entry.
        let most = (2 * small.1).max(4 * BOUND);
        assert!(!is_bounded || large.1 <= most, "{what}: {small:?} grew to {large:?}");
    }
}

fn times(count: u64, bench: &mut Bench, session: SessionId, operation: impl Fn(u64) -> Operation) {
    for at in 0..count {
        let outcome = bench.outcome(session, operation(at));
        assert!(!matches!(outcome, Outcome::Refused(_)), "{outcome:?}");
    }
}

#[test]
fn every_kind_of_queue_costs_the_same_for_each_entry_in_any_order_of_joining_and_leaving() {
    let mixes: [fn(u64, u64) -> Mode; 7] = [
        |_, _| MODES[0],
        |_, _| MODES[1],
        |_, _| MODES[2],
        |_, _| MODES[3],
        |at, _| MODES[at as usize % 2],
        |at, size| MODES[usize::from(at >= size / 2)],
        |at, size| MODES[usize::from(at < size / 2)],
    ];
    let orders: [fn(u64, u64) -> u64; 4] = [
        |at, _| at,
        |at, size| size - 1 - at,
        |at, size| (size / 2 + size - 1 - at) % size,
        |at, size| at * 37 % size,
    ];
    for (mix, mode) in mixes.iter().enumerate() {
        for (order, leaver) in orders.iter().enumerate() {
            assert_scales(&format!("mix {mix}, order {order}"), |bench, size| {
                let session = bench.open("a");
                let joins = (0..size).map(|at| claim("x", mode(at, size)));
                let leaves = (0..size).map(|at| release(1 + leaver(at, size)));
                let costs =
                    joins.chain(leaves).flat_map(|it| cost_of(bench, session, it)).collect();
                assert_eq!(bench.state.counters().znodes, 0);
                costs
            });
        }
    }
}

#[test]
fn plain_entries_do_too_with_native_ones_between_them() {
    assert_scales("plain", |bench, size| {
        let sessions: Vec<_> = (0..size).map(|_| bench.open("a")).collect();
        let mut costs = Costs::new();
        for (at, session) in sessions.iter().enumerate() {
            let joins = if at % 3 == 0 { claim("x", Mode::Shared) } else { plain_contender("x") };
            costs.extend(cost_of(bench, *session, joins));
        }
        let leavers = (0..size).map(|at| sessions[(at * 37 % size) as usize]);
        costs.extend(leavers.flat_map(|session| cost_of(bench, session, Operation::Close)));
        costs
    });
}

#[test]
fn writers_that_leave_from_ahead_of_many_readers_do_not_visit_them() {
    assert_scales("close", |bench, size| {
        let [holder, writers, readers] = ["a", "b", "c"].map(|host| bench.open(host));
        bench.request(holder, claim("x", Mode::Exclusive));
        times(size, bench, writers, |_| claim("x", Mode::Exclusive));
        times(size, bench, readers, |_| claim("x", Mode::Shared));
        let costs = cost_of(bench, writers, Operation::Close);
        assert_eq!(bench.state.counters().waiters, size);
        costs
    });
}

#[test]
fn a_release_or_a_downgrade_that_lets_many_in_is_spread_over_entries() {
    let [all, one] = [2000, 1].map(|take| Mode::Permits { take, of: 2000 });
    let downgrade = Operation::Downgrade { acquisition: 1 };
    for (holds, waits, lets_in) in [
        (Mode::Exclusive, Mode::Shared, release(1)),
        (Mode::Exclusive, Mode::Shared, downgrade),
        (all, one, release(1)),
    ] {
        assert_scales(&format!("{lets_in:?} for {waits:?}"), |bench, size| {
            let [holder, waiters] = ["a", "b"].map(|host| bench.open(host));
            bench.request(holder, claim("x", holds));
            times(size, bench, waiters, |_| claim("x", waits));
            let costs = cost_of(bench, holder, lets_in.clone());
            assert_eq!(bench.state.counters().wakeups, size);
            costs
        });
    }
}

#[test]
fn the_expiry_of_a_session_with_many_deep_locks_is_spread_over_entries() {
    assert_scales("expiry", |bench, size| {
        let session = bench.open("a");
        times(size, bench, session, |at| claim(&format!("{at}{}", "/x".repeat(63)), MODES[0]));
        let expiry = Command::Fire(Timer::Session(session));
        let costs = cost_with_backlog(bench, |bench| _ = bench.apply(expiry));
        assert_eq!(bench.state.counters().znodes, 0);
        costs
    });
}

#[test]
fn a_credential_is_taken_back_from_all_its_sessions_in_one_step() {
    let mut bench = Bench::default();
    bench.bound_work(1);
    let admin = bench.open("admin");
    let change = |change| Operation::ChangeUser { name: "ann".into(), change, reason: "".into() };
    bench.request(admin, change(UserChange::Add));
    (0..SMALL).for_each(|_| _ = bench.log_in("a", Login::Certificate("ann".into())).unwrap());
    bench.request(admin, change(UserChange::Remove));
    assert_eq!(
        bench.state.sessions.iter().filter(|(_, it)| it.block.is_some()).count() as u64,
        SMALL
    );
}

#[test]
fn a_wake_up_does_not_wait_for_older_sweeps() {
    let mut bench = Bench::default();
    let [holder, readers] = ["a", "b"].map(|host| bench.open(host));
    times(SMALL, &mut bench, holder, |at| claim(&format!("{at}/x/x"), MODES[0]));
    times(4, &mut bench, readers, |_| claim("0/x/x", Mode::Shared));
    bench.bound_work(2);
    (1..=SMALL).rev().for_each(|acquisition| _ = bench.request(holder, release(acquisition)));
    assert_eq!(bench.state.counters().waiters, 2);
    bench.apply(Command::Continue);
    assert_eq!((bench.state.counters().waiters, bench.state.has_backlog()), (0, true));
}

#[test]
fn an_eviction_finds_its_holder_without_visiting_the_others() {
    assert_scales("eviction", |bench, size| {
        let session = bench.open("a");
        times(size, bench, session, |_| claim("x", Mode::Shared));
        let token = Token::new(bench.state.zxid().get());
        let costs =
            cost_of(bench, session, Operation::Evict { lock: path("x"), token, reason: "".into() });
        assert_eq!(
            Reader::new(&bench.state, session).acquisitions().pop().unwrap().phase,
            Phase::Revoked
        );
        costs
    });
}

#[test]
fn an_acquire_leaps_over_a_long_run_of_names_that_plain_nodes_have_taken() {
    assert_scales("names", |bench, size| {
        let session = bench.open("a");
        times(size, bench, session, |at| {
            let name = Name::Exact(entry_names::path(&path("x"), size + at));
            alone(Step::Create(Create { parents: true, ..create(name, Lifetime::Persistent) }))
        });
        let costs = cost_of(bench, session, claim("x", Mode::Exclusive));
        assert_eq!(bench.reloaded(), bench.state);
        costs
    });
}

#[test]
fn ephemeral_nodes_go_in_one_step_and_the_containers_above_them_later() {
    let mut bench = Bench::default();
    bench.bound_work(BOUND);
    let session = bench.open("a");
    times(SMALL, &mut bench, session, |at| {
        let [container, node] =
            [("", Lifetime::Container), ("/x", Lifetime::Ephemeral)].map(|(below, life)| {
                Step::Create(create(Name::Exact(path(&format!("{at}{below}"))), life))
            });
        Operation::Transact { guard: None, steps: vec![container, node] }
    });
    let (_, effects) = bench.request(session, Operation::Close);
    assert!(matches!(effects.last(), Some(Effect::Ended { .. })));
    let Counters { ephemerals, znodes, .. } = bench.state.counters();
    assert_eq!((ephemerals, znodes), (0, SMALL - BOUND));
    bench.finish();
    assert_eq!(bench.state.counters().znodes, 0);
}

#[test]
fn the_commands_of_an_entry_share_its_bound_and_a_small_one_finishes_all_the_same() {
    let mut bench = Bench::default();
    bench.bound_work(2048);
    let sessions = [600, 600, 600, 1].map(|locks| {
        let session = bench.open("a");
        times(locks, &mut bench, session, |at| claim(&format!("{session}-{at}"), MODES[0]));
        session
    });
    let expiries = sessions.map(|session| Command::Fire(Timer::Session(session)));
    let effects = LogEntry::new(0).apply_all(&mut bench.state, expiries);
    let has_ended =
        |id| effects.iter().any(|it| matches!(it, Effect::Ended { session, .. } if *session == id));
    assert_eq!(sessions.map(has_ended), [true, false, false, true]);
}
