//! The client's half of the session rules, on a clock that the tests move.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::Message;
use quorlock_proto::wire::Phase;
use tokio::sync::oneshot::error::TryRecvError;

use super::*;

type Answer<T> = oneshot::Receiver<Result<T, Error>>;

fn at(milliseconds: u64) -> Moment {
    Duration::from_millis(milliseconds)
}

/// A session with a timeout of 10 s, which was opened at time 0.
fn opened() -> Session {
    let mut session = Session::new(wire::Open { timeout_ms: 10_000, ..Default::default() }, at(0));
    connect(&mut session, vec![], 0);
    session
}

fn hear(session: &mut Session, kind: Kind, now: u64) {
    session.receive(
        wire::ServerFrame { messages: vec![wire::ServerMessage { kind: Some(kind) }] },
        at(now),
    );
}

fn connect(session: &mut Session, acquisitions: Vec<wire::Acquisition>, now: u64) -> Hello {
    session.disconnected("cut off".into(), at(now));
    let hello = session.hello(at(now)).hello.unwrap();
    hear(
        session,
        Kind::Welcome(wire::Welcome {
            session: 1,
            secret: "s".into(),
            acquisitions,
            endpoints: None,
        }),
        now,
    );
    hello
}

fn standing(id: u64, phase: Phase) -> wire::Acquisition {
    wire::Acquisition { id, phase: phase.into(), token: 40 + id, ..Default::default() }
}

fn reply(session: &mut Session, number: u64, outcome: Outcome, now: u64) {
    hear(session, Kind::Reply(wire::Reply { number, outcome: Some(outcome) }), now);
}

fn expire(session: &mut Session, now: u64) {
    hear(session, Kind::Ended(Refusal::new(Code::SessionEnded, "expired").into()), now);
}

fn sent(session: &mut Session, now: u64) -> Vec<(u64, Operation)> {
    let requests = session.next_frame(at(now)).unwrap_or_default().requests;
    requests.into_iter().map(|request| (request.number, request.operation.unwrap())).collect()
}

fn acquire(session: &mut Session, key: Key, now: u64) -> Answer<Grant> {
    let (waiter, answer) = oneshot::channel();
    session.take(Intent::Acquire { key, request: wire::Acquire::default(), waiter }, at(now));
    answer
}

fn write(session: &mut Session, needs: Option<Key>, now: u64) -> Answer<Outcome> {
    let (waiter, answer) = oneshot::channel();
    let operation = Operation::Transaction(wire::Transaction::default());
    session.take(Intent::Call { operation, needs, waiter }, at(now));
    answer
}

/// Acquisition 1, answered at time 0.
fn first(session: &mut Session, phase: Phase) -> Answer<Grant> {
    let answer = acquire(session, 1, 0);
    sent(session, 0);
    reply(session, 1, Outcome::Acquisition(standing(1, phase)), 0);
    answer
}

/// An acquire with a minimum hold, sent at time 0.
fn unanswered_minimum_hold(session: &mut Session) -> Answer<Grant> {
    let (waiter, answer) = oneshot::channel();
    let request = wire::Acquire { at_least_ms: 1, ..Default::default() };
    session.take(Intent::Acquire { key: 1, request, waiter }, at(0));
    sent(session, 0);
    answer
}

fn held(session: &mut Session) -> Grant {
    first(session, Phase::Granted).try_recv().unwrap().unwrap()
}

fn renew(session: &mut Session, sent_at: u64, confirmed_at: u64) {
    let keep_alive = session.next_frame(at(sent_at)).unwrap().keep_alive;
    hear(session, Kind::Alive(wire::Alive { keep_alive, cursor: 0 }), confirmed_at);
}

fn release(acquisition: u64, cancel: bool) -> Operation {
    Operation::Release(wire::Release { acquisition, cancel, hands_off: true })
}

#[test]
fn validity_counts_from_when_the_keep_alive_was_sent() {
    let mut session = opened();
    let grant = held(&mut session);
    renew(&mut session, 2000, 9000);
    assert_eq!(grant.hold.loss(at(11_499)), None);
    assert_eq!(grant.hold.loss(at(11_500)), Some(Loss::Lapsed));
}

#[test]
fn only_a_session_with_nothing_to_lose_renews_less_often() {
    let renews = |session: &mut Session, now| {
        session.next_frame(at(now)).is_some_and(|frame| frame.keep_alive != 0)
    };
    let mut idle = opened();
    assert_eq!([renews(&mut idle, 4999), renews(&mut idle, 5000)], [false, true]);

    let mut woken = opened();
    let _answer = acquire(&mut woken, 1, 3000);
    assert!(renews(&mut woken, 3000), "along with the acquire");

    let mut writer = opened();
    let _answer = write(&mut writer, None, 0);
    sent(&mut writer, 0);
    reply(&mut writer, 1, Outcome::Done(wire::Empty {}), 0);
    assert!(renews(&mut writer, 2000), "it may have an ephemeral node");
}

#[test]
fn lost_is_final_and_the_entry_is_released_if_the_session_survived() {
    let mut session = opened();
    let grant = held(&mut session);
    renew(&mut session, 2000, 9600);
    assert_eq!(grant.hold.loss(at(9600)), Some(Loss::Lapsed));
    assert_eq!(sent(&mut session, 9600), [(2, release(1, false))]);
}

#[test]
fn a_lapse_that_a_guard_has_seen_is_not_undone_by_a_renewal_under_way() {
    let mut session = opened();
    let grant = held(&mut session);
    assert_eq!(grant.hold.loss(at(9500)), Some(Loss::Lapsed));
    renew(&mut session, 2000, 9499);
    assert_eq!(grant.hold.loss(at(9501)), Some(Loss::Lapsed));
}

#[test]
fn a_grant_counts_only_under_a_valid_lease() {
    let mut session = opened();
    let mut answer = first(&mut session, Phase::Waiting);
    hear(&mut session, Kind::Update(standing(1, Phase::Granted)), 9600);
    assert_eq!(answer.try_recv().unwrap_err(), TryRecvError::Empty);
    renew(&mut session, 9600, 9700);
    assert_eq!(answer.try_recv().unwrap().unwrap().hold.loss(at(9700)), None);
}

#[test]
fn a_revocation_missed_on_one_connection_comes_before_the_next_renewal() {
    let mut session = opened();
    let grant = held(&mut session);
    connect(&mut session, vec![standing(1, Phase::Revoked)], 5000);
    assert_eq!(grant.hold.loss(at(5000)), Some(Loss::Revoked));
    assert_eq!(grant.hold.reserved_until(), at(9500));
    assert_eq!(sent(&mut session, 5000), [], "the guard may still be in use");
}

#[test]
fn a_waiter_that_the_cluster_no_longer_lists_does_not_wait_for_ever() {
    let mut session = opened();
    let mut answer = first(&mut session, Phase::Waiting);
    connect(&mut session, vec![], 5000);
    assert!(matches!(answer.try_recv(), Ok(Err(Error::Lost(_)))));
}

#[test]
fn each_connection_has_a_higher_epoch_and_carries_the_unanswered_requests_again() {
    let mut session = opened();
    let _answers = (write(&mut session, None, 0), acquire(&mut session, 1, 0));
    let before = sent(&mut session, 0);
    reply(&mut session, 1, Outcome::Done(wire::Empty {}), 0);
    for epoch in 1..3 {
        let hello = connect(&mut session, vec![], 100);
        assert_eq!(
            hello,
            Hello::Resume(wire::Resume {
                session: 1,
                secret: "s".into(),
                epoch,
                ..Default::default()
            })
        );
        assert_eq!(sent(&mut session, 100), before[1..]);
    }
}

#[test]
fn a_cancel_is_sent_only_if_its_acquire_was_and_leaves_nothing() {
    let mut session = opened();
    let _answers = [acquire(&mut session, 1, 0)];
    sent(&mut session, 0);
    let _unsent = acquire(&mut session, 2, 0);
    for key in [1, 2] {
        session.take(Intent::Release { key, used: false, waiter: None }, at(0));
    }
    assert_eq!(sent(&mut session, 0), [(2, release(1, true))]);
    reply(&mut session, 1, Outcome::Acquisition(standing(1, Phase::Granted)), 0);
    reply(&mut session, 2, Outcome::Done(wire::Empty {}), 0);
    assert!(session.acquisitions.is_empty() && session.requests.is_empty());
}

#[test]
fn only_a_session_for_which_nobody_waits_takes_its_time_and_never_the_last_half_of_its_timeout() {
    let mut session = opened();
    let _grant = held(&mut session);
    assert!(session.is_resting());
    let spare = [0, 4000, 4500, 9000].map(|now| session.time_to_spare(at(now)));
    assert_eq!(spare, [4500, 500, 0, 0].map(at));

    let _answer = acquire(&mut session, 2, 0);
    assert!(!session.is_resting());
    sent(&mut session, 0);
    reply(&mut session, 2, Outcome::Acquisition(standing(2, Phase::Waiting)), 0);
    assert!(!session.is_resting(), "a waiter must hear of its grant at once");
}

#[test]
fn a_hundred_thousand_timeouts_leave_nothing() {
    let mut session = opened();
    for key in 1..=100_000 {
        let (mut answer, number) = (acquire(&mut session, key, 0), 2 * key - 1);
        sent(&mut session, 0);
        reply(&mut session, number, Outcome::Acquisition(standing(number, Phase::Waiting)), 0);
        session.take(Intent::StopWaiting(key), at(0));
        assert!(matches!(answer.try_recv(), Ok(Err(Error::TimedOut(_)))));
        assert_eq!(sent(&mut session, 0), [(number + 1, release(number, true))]);
        reply(&mut session, number + 1, Outcome::Done(wire::Empty {}), 0);
    }
    assert!(session.acquisitions.is_empty() && session.requests.is_empty());
}

#[test]
fn nothing_of_an_old_guard_reaches_the_next_session() {
    let mut session = opened();
    let old = held(&mut session);
    let mut guarded = write(&mut session, Some(1), 0);
    let mut new = acquire(&mut session, 2, 0);
    expire(&mut session, 100);
    assert!(matches!(connect(&mut session, vec![], 200), Hello::Open(_)));
    assert_eq!(old.hold.loss(at(200)), Some(Loss::SessionEnded));

    // The new acquisition has the number that the old one had.
    assert!(matches!(sent(&mut session, 200)[..], [(1, Operation::Acquire(_))]));
    assert!(matches!(guarded.try_recv(), Ok(Err(Error::Lost(_)))));
    reply(&mut session, 1, Outcome::Acquisition(standing(1, Phase::Granted)), 200);
    session.take(Intent::Release { key: 1, used: true, waiter: None }, at(200));
    assert_eq!(sent(&mut session, 200), []);
    assert_eq!(new.try_recv().unwrap().unwrap().hold.loss(at(200)), None);
}

#[test]
fn an_outage_tells_a_sent_write_from_an_unsent_one_and_neither_is_sent_later() {
    let mut session = opened();
    let mut in_flight = write(&mut session, None, 0);
    sent(&mut session, 0);
    session.disconnected("no quorum".into(), at(0));
    let (mut unsent, mut acquiring) = (write(&mut session, None, 0), acquire(&mut session, 1, 0));
    session.tick(at(9999));
    assert_eq!(in_flight.try_recv().unwrap_err(), TryRecvError::Empty);
    session.tick(at(10_000));
    assert!(matches!(in_flight.try_recv(), Ok(Err(Error::OutcomeUnknown(_)))));
    assert!(matches!(unsent.try_recv(), Ok(Err(Error::Unavailable(_)))));
    assert!(matches!(acquiring.try_recv(), Ok(Err(Error::Unavailable(_)))));
    connect(&mut session, vec![], 11_000);
    assert_eq!(sent(&mut session, 11_000), [(1, Operation::Barrier(wire::Empty {}))]);
}

#[test]
fn a_silent_node_is_left_with_over_half_the_timeout_to_spare() {
    let mut session = opened();
    let _grant = held(&mut session);
    assert_eq!(session.next_tick(), at(2000));
    session.next_frame(at(2000)).unwrap();
    assert!(!session.is_silent(at(3999)) && session.is_silent(at(4000)));
}

#[test]
fn a_silent_connection_is_kept_for_half_the_timeout_and_counts_as_an_outage() {
    let mut session = opened();
    let _grant = held(&mut session);
    session.next_frame(at(2000)).unwrap();
    let (waiter, mut answer) = oneshot::channel();
    let operation = Operation::Get(wire::Get::default());
    session.take(Intent::Call { operation, needs: None, waiter }, at(4000));
    assert!(session.next_frame(at(4000)).is_none());
    session.tick(at(4000));
    assert_eq!(session.next_tick(), at(9000));
    assert!(session.check_link(at(8999)).is_ok() && session.check_link(at(9000)).is_err());

    session.disconnected("silent".into(), at(9000));
    session.tick(at(14_000));
    assert!(matches!(answer.try_recv(), Ok(Err(Error::Unavailable(_)))));
}

#[test]
fn a_reader_that_falls_behind_gets_one_gap_and_then_later_changes() {
    let mut session = opened();
    let ((events, mut reader), (waiter, _answer)) = (mpsc::channel(3), oneshot::channel());
    let request = wire::Watch { id: 1, ..Default::default() };
    session.take(Intent::Watch { request, events, waiter }, at(0));
    sent(&mut session, 0);
    reply(&mut session, 1, Outcome::Watching(wire::Watching::default()), 0);
    let change = |zxid| wire::Change { watch: 1, zxid, cursor: zxid, ..Default::default() };
    let mut read = || std::iter::from_fn(|| reader.try_recv().ok()).collect::<Vec<_>>();
    (1..=5).for_each(|zxid| hear(&mut session, Kind::Change(change(zxid)), 0));
    assert_eq!(read(), [change(1).into(), change(2).into(), Event::Gap]);
    hear(&mut session, Kind::Change(change(6)), 0);
    assert_eq!(read(), [change(6).into()]);
}

#[test]
fn a_grant_from_one_welcome_does_not_outlive_the_next() {
    let mut session = opened();
    let mut answer = acquire(&mut session, 1, 0);
    sent(&mut session, 0);
    session.disconnected("cut off".into(), at(0));
    session.hello(at(0));
    let acquisitions = vec![standing(1, Phase::Granted)];
    hear(&mut session, Kind::Welcome(wire::Welcome { acquisitions, ..Default::default() }), 9600);
    connect(&mut session, vec![], 30_000);
    assert!(matches!(answer.try_recv(), Ok(Err(Error::Lost(_)))));
}

#[test]
fn an_unanswered_minimum_hold_is_not_tried_again_in_the_next_session() {
    let mut session = opened();
    let mut answer = unanswered_minimum_hold(&mut session);
    expire(&mut session, 100);
    connect(&mut session, vec![], 200);
    assert!(matches!(answer.try_recv(), Ok(Err(Error::OutcomeUnknown(_)))));
    assert_eq!(sent(&mut session, 200), []);
}

#[test]
fn nor_is_it_said_to_have_had_no_effect_when_an_outage_outlasts_it() {
    let mut session = opened();
    let mut answer = unanswered_minimum_hold(&mut session);
    session.disconnected("cut off".into(), at(0));
    session.tick(at(10_000));
    assert!(matches!(answer.try_recv(), Ok(Err(Error::OutcomeUnknown(_)))));
}

#[test]
fn after_a_lapse_a_resume_renews_nothing_and_its_welcome_validates_nothing() {
    let mut session = opened();
    let mut answer = first(&mut session, Phase::Waiting);
    let hello = connect(&mut session, vec![standing(1, Phase::Granted)], 9500);
    assert!(matches!(hello, Hello::Resume(wire::Resume { without_renewal: true, .. })));
    assert_eq!(answer.try_recv().unwrap_err(), TryRecvError::Empty);
    renew(&mut session, 9500, 9600);
    assert_eq!(answer.try_recv().unwrap().unwrap().hold.valid_until(), at(19_000));
}

#[test]
fn a_node_that_talks_but_confirms_no_keep_alive_is_left_too() {
    let mut session = opened();
    let _grant = held(&mut session);
    session.next_frame(at(2000)).unwrap();
    hear(&mut session, Kind::Change(wire::Change::default()), 5900);
    assert!(!session.is_silent(at(5999)) && session.is_silent(at(6000)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn no_frame_from_a_node_makes_a_guard_outlast_its_renewal(
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), 0..8u8]), 1..4),
    ) {
        let granted = Some(Outcome::Acquisition(standing(1, Phase::Granted)));
        let kinds = [
            Kind::Reply(wire::Reply { number: 1, outcome: granted }),
            Kind::Alive(wire::Alive { keep_alive: 1, cursor: 1 }),
            Kind::Welcome(wire::Welcome { session: 1, ..Default::default() }),
            Kind::Change(wire::Change { watch: 1, kind: 1, ..Default::default() }),
            Kind::Reply(wire::Reply { number: 2, outcome: Some(Outcome::Busy(<_>::default())) }),
        ];
        let messages = kinds.map(|kind| wire::ServerMessage { kind: Some(kind) }).into();
        let mut bytes = wire::ServerFrame { messages }.encode_to_vec();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let Ok(frame) = wire::ServerFrame::decode(&bytes[..]) else { return Ok(()) };

        let mut session = opened();
        let (mut grant, _write) = (acquire(&mut session, 1, 0), write(&mut session, None, 0));
        sent(&mut session, 2000);
        session.receive(frame, at(5000));
        if let Ok(Ok(grant)) = grant.try_recv() {
            prop_assert!(grant.hold.valid_until() <= at(2000 + 9500));
        }
    }
}

fn early(session: &mut Session, id: u64) {
    hear(session, Kind::Update(wire::Acquisition { pass: 77, ..standing(id, Phase::Granted) }), 0);
}

fn passes_shown(session: &mut Session) -> Vec<(u64, u64)> {
    let Some(Hello::Resume(resume)) = session.hello(at(0)).hello else { panic!("no resume") };
    resume.early_grants.iter().map(|grant| (grant.acquisition, grant.pass)).collect()
}

#[test]
fn an_early_grant_is_shown_at_each_resume_until_its_release_is_answered() {
    let mut session = opened();
    let mut answer = first(&mut session, Phase::Waiting);
    early(&mut session, 1);
    answer.try_recv().unwrap().unwrap();
    session.take(Intent::Release { key: 1, used: true, waiter: None }, at(0));
    assert_eq!(sent(&mut session, 0), [(2, release(1, false))]);
    assert_eq!(passes_shown(&mut session), [(1, 77)]);
    reply(&mut session, 2, Outcome::Done(wire::Empty {}), 0);
    assert_eq!(passes_shown(&mut session), []);
}

#[test]
fn the_reply_to_a_resent_acquire_does_not_undo_an_early_grant() {
    let mut session = opened();
    let mut answer = acquire(&mut session, 1, 0);
    sent(&mut session, 0);
    early(&mut session, 1);
    reply(&mut session, 1, Outcome::Acquisition(standing(1, Phase::Waiting)), 0);
    assert_eq!(answer.try_recv().unwrap().unwrap().hold.loss(at(0)), None);
}

#[test]
fn a_release_behind_an_unanswered_write_does_not_hand_off() {
    let mut session = opened();
    held(&mut session);
    let answer = write(&mut session, Some(1), 0);
    sent(&mut session, 0);
    drop(answer);
    session.take(Intent::Release { key: 1, used: true, waiter: None }, at(0));
    let release = wire::Release { acquisition: 1, cancel: false, hands_off: false };
    assert_eq!(sent(&mut session, 0), [(3, Operation::Release(release))]);
}
