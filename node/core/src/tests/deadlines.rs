//! The leader's half of the session rules.

use std::time::Duration;

use super::*;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn leader_since(bench: &Bench, now: Duration, unix_ms: u64) -> Deadlines {
    let mut deadlines = Deadlines::default();
    deadlines.restart(&bench.state, now, unix_ms);
    deadlines
}

fn keep_alive(session: SessionId) -> Command {
    Command::KeepAlive { session, epoch: 0, ticket: 1, acknowledged: 0 }
}

#[test]
fn a_new_leader_gives_every_session_its_full_timeout() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    let mut leader = leader_since(&bench, secs(100), 1_000_000);
    assert_eq!(leader.next_entry(&bench.state, vec![], secs(110) - Duration::from_nanos(1)), []);
    let expiry = Command::Fire(Timer::Session(session));
    assert_eq!(leader.next_entry(&bench.state, vec![], secs(110)), [expiry]);
}

#[test]
fn a_keep_alive_moves_the_deadline_before_it_commits() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    let mut leader = leader_since(&bench, secs(0), 0);
    let entry = leader.next_entry(&bench.state, vec![keep_alive(session)], secs(12));
    assert_eq!(entry, [keep_alive(session)]);
    assert_eq!(leader.next_due(&bench.state), Some(secs(22)));
}

#[test]
fn an_entry_that_postpones_expiries_still_renews() {
    let mut bench = Bench::default();
    let (alive, dead) = (bench.open("a"), bench.open("b"));
    let mut leader = leader_since(&bench, secs(0), 0);
    leader.postpone();
    let entry = leader.next_entry(&bench.state, vec![keep_alive(alive)], secs(12));
    assert_eq!(entry, [keep_alive(alive)]);
    let expiry = Command::Fire(Timer::Session(dead));
    assert_eq!(leader.next_entry(&bench.state, vec![], secs(12)), [expiry]);
}

#[test]
fn a_keep_alive_after_a_decided_expiry_is_not_acknowledged() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    let mut leader = leader_since(&bench, secs(0), 0);
    let never_appended = leader.next_entry(&bench.state, vec![], secs(10));
    assert_eq!(never_appended.len(), 1);

    leader.restart(&bench.state, secs(11), 0);
    let entry = leader.next_entry(&bench.state, vec![keep_alive(session)], secs(11));
    let effects: Vec<_> = entry.into_iter().flat_map(|command| bench.apply(command)).collect();
    assert!(effects.iter().any(|effect| matches!(effect, Effect::Ended { .. })));
    assert!(!effects.iter().any(|effect| matches!(effect, Effect::Alive { .. })));
}

#[test]
fn a_resume_renews_only_with_the_right_secret_and_if_it_asks_to() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    let mut leader = leader_since(&bench, secs(0), 0);
    for (secret, renews, due) in
        [(Secret([0; 16]), true, 10), (SECRET, false, 10), (SECRET, true, 15)]
    {
        let resume = Command::Resume {
            connection: ConnectionId(1),
            session,
            secret,
            epoch: None,
            renews,
            login: Login::Unchecked,
            principals: vec![],
            early_grants: vec![],
        };
        leader.next_entry(&bench.state, vec![resume], secs(5));
        assert_eq!(leader.next_due(&bench.state), Some(secs(due)));
    }
}

#[test]
fn a_new_leader_continues_a_hold_but_restarts_a_revocation() {
    let mut bench = Bench { time_ms: 50_000, ..Bench::default() };
    let session = bench.open("a");
    let limited = Acquire { at_most_ms: Some(8000), ..exclusive("x") };
    let (number, _) = bench.request(session, Operation::Acquire(limited));
    assert_eq!(leader_since(&bench, secs(0), 55_000).next_due(&bench.state), Some(secs(3)));
    assert_eq!(
        leader_since(&bench, secs(0), 0).next_due(&bench.state),
        Some(secs(8)),
        "a clock set back"
    );

    let id = AcquisitionId { session, number };
    bench.apply(Command::Fire(Timer::MaximumHold(id)));
    let timers: Vec<_> = running_timers(&bench.state, u64::MAX).collect();
    assert!(timers.contains(&(Timer::Revocation(id), 10_000)), "{timers:?}");
}

#[test]
fn a_mass_expiry_is_spread_over_entries_by_what_it_deletes() {
    let mut bench = Bench::default();
    for _ in 0..4 {
        let session = bench.open("a");
        (0..600).for_each(|_| _ = bench.request(session, Operation::Acquire(exclusive("x"))));
    }
    let mut leader = leader_since(&bench, secs(0), 0);
    for expected in [2, 2, 0] {
        assert_eq!(leader.next_entry(&bench.state, vec![], secs(10)).len(), expected);
        leader.committed();
    }
}

#[test]
fn a_session_that_never_logs_in_ends_however_it_is_renewed_and_a_login_starts_its_timeout() {
    let (mut bench, mut leader) = (Bench::default(), Deadlines::default());
    let (admin, hash) = (bench.open("admin"), SecretHash([1; 32]));
    let secret = UserChange::SetSecret { hash: Some(hash), valid_ms: None, keep_old_ms: 0 };
    bench.request(
        admin,
        Operation::ChangeUser { name: FIRST_ADMIN.into(), change: secret, reason: String::new() },
    );
    bench.request(admin, Operation::Close);
    let session = bench.log_in("stranger", Login::Deferred).unwrap();
    leader.restart(&bench.state, Duration::ZERO, 0);

    let (now, renewal) = (
        Duration::from_secs(29),
        Command::KeepAlive { session, epoch: 0, ticket: 1, acknowledged: 0 },
    );
    leader.next_entry(&bench.state, vec![renewal], now);
    assert_eq!(leader.next_due(&bench.state), Some(Duration::from_secs(30)));

    let login = Login::Secret(FIRST_ADMIN.into(), hash);
    let (_, effects) =
        bench.request(session, Operation::Authenticate(Principal::Digest("a:b".into()), login));
    effects.iter().for_each(|effect| leader.observe(effect, now));
    assert_eq!(leader.next_due(&bench.state), Some(Duration::from_secs(39)));
}

#[test]
fn a_leader_goes_on_with_the_backlog_at_once_and_behind_what_has_arrived() {
    let mut bench = Bench::default();
    bench.bound_work(1);
    let [large, other] = ["large", "other"].map(|host| bench.open(host));
    (0..3).for_each(|_| _ = bench.request(large, Operation::Acquire(exclusive("x"))));
    bench.request(large, Operation::Close);
    let mut leader = leader_since(&bench, secs(5), 0);
    assert_eq!(leader.next_due(&bench.state), Some(Duration::ZERO));
    let entry = leader.next_entry(&bench.state, vec![keep_alive(other)], secs(5));
    assert_eq!(entry, [keep_alive(other), Command::Continue]);
    bench.finish();
    assert_eq!(leader.next_due(&bench.state), Some(secs(15)));
}

#[test]
fn a_new_leader_starts_every_timer_in_slices_and_shortens_no_renewal_meanwhile() {
    let mut bench = Bench::default();
    let sessions: Vec<_> = (0..5000).map(|_| bench.open("a")).collect();
    for (at, session) in sessions.iter().enumerate() {
        let name = format!("lock-{at}");
        bench.request(
            *session,
            Operation::Acquire(Acquire { at_most_ms: Some(9), ..exclusive(&name) }),
        );
        let node = create(Name::Exact(path(&format!("node-{at}"))), Lifetime::Ttl(9));
        bench.request(*session, alone(Step::Create(node)));
    }
    let (mut leader, last) = (leader_since(&bench, secs(0), 0), sessions[4999]);
    leader.observe(&Effect::StartTimer(Timer::Session(last), secs(50)), secs(0));
    let mut slices = 1;
    while leader.next_due(&bench.state) == Some(Duration::ZERO) {
        assert_eq!(leader.next_entry(&bench.state, vec![], secs(0)), []);
        slices += 1;
    }
    assert_eq!(slices, 8);

    let mut fired = Vec::new();
    while let entry @ [_, ..] = &leader.next_entry(&bench.state, vec![], secs(49))[..] {
        fired.extend_from_slice(entry);
        leader.committed();
    }
    assert_eq!(fired.len(), 3 * 5000 - 1);
    assert_eq!(leader.next_due(&bench.state), Some(secs(50)));
}
