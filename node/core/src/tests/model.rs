//! Holds the state machine against a plain model, over random mixes of every kind of lock.
//!
//! The model is one list in arrival order, and works everything out again from that list after
//! each action. It has no watches, no tree and no counters to get wrong.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use quorlock_proto::{Code, SequencePrefix};

use super::*;

const NAMES: [&str; 4] = ["/a", "/a/b", "/c/d/e", "/f"];
const SESSIONS: usize = 4;

#[derive(Clone, Debug)]
enum Action {
    Acquire { who: usize, request: Acquire },
    CreatePlain { who: usize, name: &'static str },
    Release { which: Index, cancel: bool },
    Downgrade(Index),
    Fire(Index),
}

#[derive(Debug)]
struct Ticket {
    id: AcquisitionId,
    claims: Vec<Claim>,
    /// Its znode, if a plain create made it.
    plain: Option<Path>,
    phase: Phase,
    minimum: bool,
    maximum: bool,
    slots: Vec<u32>,
}

#[derive(Debug, PartialEq)]
enum Answer {
    Accepted,
    Busy,
    WrongKind,
}

#[derive(Default)]
struct Model {
    tickets: Vec<Ticket>,
    /// Native tickets granted since the last comparison.
    woken: BTreeSet<AcquisitionId>,
}

impl Model {
    /// The modes of the first `count` tickets in the queue of `lock`.
    fn queue(&self, lock: &Path, count: usize) -> Vec<Mode> {
        let claims = self.tickets[..count].iter().flat_map(|ticket| &ticket.claims);
        claims.filter(|claim| claim.path == *lock).map(|claim| claim.mode).collect()
    }

    fn has_room(&self, claims: &[Claim], position: usize) -> bool {
        let permits = |mode: &Mode| if let Mode::Permits { take, .. } = mode { *take } else { 0 };
        claims.iter().all(|claim| {
            let ahead = self.queue(&claim.path, position);
            match claim.mode {
                Mode::Exclusive | Mode::Candidate => ahead.is_empty(),
                Mode::Shared => ahead.iter().all(|mode| *mode == Mode::Shared),
                Mode::Permits { take, of } => ahead.iter().map(permits).sum::<u32>() + take <= of,
            }
        })
    }

    fn join(&mut self, id: AcquisitionId, request: &Acquire, plain: Option<Path>) -> Answer {
        let kind = |mode| match mode {
            Mode::Exclusive | Mode::Shared => 0,
            Mode::Permits { of, .. } => of,
            Mode::Candidate => u32::MAX,
        };
        let clashes = |claim: &Claim| {
            self.queue(&claim.path, self.tickets.len())
                .into_iter()
                .any(|mode| kind(mode) != kind(claim.mode))
        };
        if request.claims.iter().any(clashes) {
            return Answer::WrongKind;
        }
        if request.no_wait && !self.has_room(&request.claims, self.tickets.len()) {
            return Answer::Busy;
        }
        self.tickets.push(Ticket {
            id,
            claims: request.claims.clone(),
            plain,
            phase: Phase::Waiting,
            minimum: request.at_least_ms > 0,
            maximum: request.at_most_ms.is_some(),
            slots: Vec::new(),
        });
        Answer::Accepted
    }

    fn change(&mut self, which: impl Fn(&Ticket) -> bool, how: impl Fn(&mut Ticket)) {
        self.tickets.iter_mut().filter(|ticket| which(ticket)).for_each(how);
    }

    fn release(&mut self, which: impl Fn(&Ticket) -> bool, cancel: bool) {
        self.change(which, |ticket| {
            ticket.minimum &= !cancel && ticket.phase != Phase::Waiting;
            ticket.phase = Phase::Gone;
        });
    }

    /// Drops what has ended, and grants what has room.
    fn settle(&mut self) {
        self.tickets.retain(|ticket| ticket.phase != Phase::Gone || ticket.minimum);
        for at in 0..self.tickets.len() {
            if self.tickets[at].phase != Phase::Waiting
                || !self.has_room(&self.tickets[at].claims, at)
            {
                continue;
            }
            if let Claim { path, mode: Mode::Permits { take, .. } } =
                self.tickets[at].claims[0].clone()
            {
                let rivals = self.tickets.iter().filter(|ticket| ticket.claims[0].path == path);
                let taken: Vec<u32> = rivals.flat_map(|ticket| ticket.slots.clone()).collect();
                self.tickets[at].slots =
                    (0..).filter(|s| !taken.contains(s)).take(take as usize).collect();
            }
            self.tickets[at].phase = Phase::Granted;
            self.woken.extend(self.tickets[at].plain.is_none().then_some(self.tickets[at].id));
        }
    }

    fn timers(&self) -> BTreeSet<Timer> {
        let mut timers = BTreeSet::new();
        for Ticket { id, phase, minimum, maximum, .. } in &self.tickets {
            timers
                .extend((*minimum && *phase != Phase::Waiting).then_some(Timer::MinimumHold(*id)));
            timers
                .extend((*maximum && *phase == Phase::Granted).then_some(Timer::MaximumHold(*id)));
            timers.extend((*phase == Phase::Revoked).then_some(Timer::Revocation(*id)));
        }
        timers
    }
}

#[derive(Default)]
struct Run {
    bench: Bench,
    model: Model,
    sessions: Vec<SessionId>,
    /// As a leader would have them, from effects alone.
    hold_timers: BTreeSet<Timer>,
    last_token: u64,
    /// Which slots a waiter gets then depends on how far the backlog has come.
    is_sliced: bool,
}

impl Run {
    /// Does it to both sides. Returns the effects, and the acquisition that it made, if any.
    fn act(&mut self, action: Action) -> (Vec<Effect>, Option<AcquisitionId>) {
        let pick = |model: &Model, which: Index| {
            let ticket = model.tickets.get(which.index(model.tickets.len().max(1)))?;
            (ticket.phase != Phase::Gone).then(|| (ticket.id, ticket.plain.clone()))
        };
        match action {
            Action::Acquire { who, request } => {
                self.join(who, &request, Operation::Acquire(request.clone()))
            }
            Action::CreatePlain { who, name } => {
                let prefix = SequencePrefix::parse(&format!("{name}/{:032}__lock__", 0)).unwrap();
                if Reader::new(&self.bench.state, SessionId::default()).peek(&path(name)).is_none()
                {
                    return (vec![], None);
                }
                let step = Step::Create(create(Name::Sequential(prefix), Lifetime::Ephemeral));
                self.join(who, &exclusive(name), alone(step))
            }
            Action::Release { which, cancel } => {
                let Some((id, plain)) = pick(&self.model, which) else { return (vec![], None) };
                self.model.release(|ticket| ticket.id == id, cancel);
                let operation = match plain {
                    Some(path) => alone(Step::Delete { path, version: Version::Any }),
                    None => Operation::Release { acquisition: id.number, cancel, hands_off: false },
                };
                (self.bench.request(id.session, operation).1, None)
            }
            Action::Downgrade(which) => {
                let Some((id, None)) = pick(&self.model, which) else { return (vec![], None) };
                self.model.change(
                    |ticket| ticket.id == id && ticket.phase == Phase::Granted,
                    |ticket| {
                        let writes = ticket.claims.iter_mut().filter(|c| c.mode == Mode::Exclusive);
                        writes.for_each(|claim| claim.mode = Mode::Shared);
                    },
                );
                (
                    self.bench
                        .request(id.session, Operation::Downgrade { acquisition: id.number })
                        .1,
                    None,
                )
            }
            Action::Fire(which) => (self.fire(which), None),
        }
    }

    fn join(
        &mut self,
        who: usize,
        request: &Acquire,
        operation: Operation,
    ) -> (Vec<Effect>, Option<AcquisitionId>) {
        let session = self.sessions[who];
        let before = self.bench.state.clone();
        let (number, effects) = self.bench.request(session, operation);
        let Some(Effect::Reply { outcome, .. }) = effects.last() else { panic!("no reply") };
        let (answer, plain) = match outcome {
            Outcome::Acquisition(status, _) => {
                assert!(status.token.get() > self.last_token);
                self.last_token = status.token.get();
                (Answer::Accepted, None)
            }
            Outcome::Committed(steps) => (Answer::Accepted, Some(steps[0].path.clone())),
            Outcome::Busy(_) => (Answer::Busy, None),
            Outcome::Refused(refusal) if refusal.code() == Code::WrongKind => {
                (Answer::WrongKind, None)
            }
            other => panic!("unexpected {other:?}"),
        };
        let id = AcquisitionId { session, number };
        assert_eq!(answer, self.model.join(id, request, plain));
        if answer != Answer::Accepted {
            let after = &self.bench.state;
            assert_eq!(before.znodes, after.znodes);
        }
        (effects, Some(id))
    }

    fn fire(&mut self, which: Index) -> Vec<Effect> {
        let mut timers: Vec<_> = self.model.timers().into_iter().collect();
        timers.extend(self.sessions.iter().copied().map(Timer::Session));
        let timer = which.get(&timers).clone();
        match timer {
            Timer::Session(ended) => {
                // One at a time and newest first, which decides who gets which slots.
                let ids: Vec<_> = self.model.tickets.iter().map(|ticket| ticket.id).collect();
                for id in ids.into_iter().rev().filter(|id| id.session == ended) {
                    self.model.release(|ticket| ticket.id == id, false);
                    self.model.settle();
                }
                self.sessions.retain(|session| *session != ended);
                self.sessions.push(self.bench.open("next"));
            }
            Timer::MinimumHold(id) => self.model.change(|t| t.id == id, |t| t.minimum = false),
            Timer::MaximumHold(id) => {
                self.model.change(|t| t.id == id, |t| t.phase = Phase::Revoked)
            }
            Timer::Revocation(id) => self.model.release(|ticket| ticket.id == id, false),
            Timer::Ttl(..) | Timer::Sweep(..) | Timer::Quarantine(_) | Timer::Dismissal(_) => {
                unreachable!()
            }
        }
        self.hold_timers.remove(&timer);
        self.bench.apply(Command::Fire(timer))
    }

    fn compare(&mut self, effects: Vec<Effect>, newcomer: Option<AcquisitionId>) {
        let mut woken = Vec::new();
        for effect in effects {
            match effect {
                Effect::Update { session, status } if status.phase == Phase::Granted => {
                    woken.push(AcquisitionId { session, number: status.number });
                }
                Effect::StartTimer(timer, _) => _ = self.hold_timers.insert(timer),
                Effect::StopTimer(timer) => _ = self.hold_timers.remove(&timer),
                _ => {}
            }
        }
        woken.sort();
        self.model.settle();
        let expected =
            std::mem::take(&mut self.model.woken).into_iter().filter(|id| Some(*id) != newcomer);
        assert_eq!(woken, expected.collect::<Vec<_>>(), "exactly those let in are woken");
        assert_eq!(self.hold_timers, self.model.timers());

        let slots = |slots: &[u32]| (slots.len(), (!self.is_sliced).then(|| slots.to_vec()));
        for session in &self.sessions {
            let theirs = self.model.tickets.iter().filter(|ticket| ticket.id.session == *session);
            let expected = theirs
                .filter(|ticket| ticket.plain.is_none() && ticket.phase != Phase::Gone)
                .map(|ticket| (ticket.id.number, ticket.phase, slots(&ticket.slots)));
            let standings = Reader::new(&self.bench.state, *session).acquisitions().into_iter();
            let actual =
                standings.map(|status| (status.number, status.phase, slots(&status.slots)));
            assert_eq!(actual.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }

        let claims: Vec<_> = self.model.tickets.iter().flat_map(|ticket| &ticket.claims).collect();
        let parents: BTreeSet<_> =
            claims.iter().flat_map(|c| c.path.ancestors().chain([c.path.as_str()])).collect();
        let counters = self.bench.state.counters();
        assert_eq!(counters.entries as usize, claims.len());
        assert_eq!(counters.znodes as usize, claims.len() + parents.len().saturating_sub(1));
    }
}

fn claims() -> impl Strategy<Value = Vec<Claim>> {
    let name = || prop::sample::select(&NAMES[..]);
    let alone = |name: &str, mode| vec![Claim { path: path(name), mode }];
    let lock_mode = || prop_oneof![Just(Mode::Exclusive), Just(Mode::Shared)];
    let several = prop::collection::btree_map(name(), lock_mode(), 1..4).prop_map(|modes| {
        modes.into_iter().map(|(name, mode)| Claim { path: path(name), mode }).collect::<Vec<_>>()
    });
    prop_oneof![
        4 => (name(), lock_mode()).prop_map(move |(name, mode)| alone(name, mode)),
        2 => several.prop_shuffle(),
        // A name of its own, or other kinds would seldom let a semaphore's queue grow.
        3 => (1..=4u32).prop_map(move |take| alone("/pool", Mode::Permits { take, of: 5 })),
        1 => (name(), 2..4u32).prop_map(move |(name, of)| alone(name, Mode::Permits { take: 1, of })),
        1 => name().prop_map(move |name| alone(name, Mode::Candidate)),
    ]
}

fn action() -> impl Strategy<Value = Action> {
    let seldom = || prop::bool::weighted(0.2);
    let acquire = (0..SESSIONS, claims(), seldom(), seldom(), seldom()).prop_map(
        |(who, claims, no_wait, minimum, maximum)| {
            let (at_least_ms, at_most_ms) = (u64::from(minimum), maximum.then_some(5));
            let request =
                Acquire { claims, no_wait, at_least_ms, at_most_ms, ..Acquire::default() };
            Action::Acquire { who, request }
        },
    );
    prop_oneof![
        12 => acquire,
        1 => (0..SESSIONS, prop::sample::select(&NAMES[..]))
            .prop_map(|(who, name)| Action::CreatePlain { who, name }),
        7 => (any::<Index>(), seldom()).prop_map(|(which, cancel)| Action::Release { which, cancel }),
        2 => any::<Index>().prop_map(Action::Downgrade),
        2 => any::<Index>().prop_map(Action::Fire),
    ]
}

fn config() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = match config.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1),
        chosen => chosen,
    };
    ProptestConfig { rng_seed, failure_persistence: None, ..config }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_core_agrees_with_a_plain_list(
        actions in prop::collection::vec(action(), 1..200),
        work_per_entry in prop::option::of(1..4u64),
    ) {
        let mut run = Run { is_sliced: work_per_entry.is_some(), ..Run::default() };
        work_per_entry.into_iter().for_each(|work| run.bench.bound_work(work));
        run.sessions = (0..SESSIONS).map(|_| run.bench.open("first")).collect();
        for action in actions {
            let (mut effects, newcomer) = run.act(action);
            if run.bench.state.has_backlog() {
                prop_assert_eq!(&run.bench.reloaded(), &run.bench.state);
                effects.extend(run.bench.finish());
            }
            run.compare(effects, newcomer);
        }

        for session in run.sessions {
            run.bench.apply(Command::Fire(Timer::Session(session)));
        }
        run.bench.finish();
        let lingering: Vec<_> = running_timers(&run.bench.state, 0).collect();
        for (timer, _) in lingering {
            run.bench.apply(Command::Fire(timer));
        }
        run.bench.finish();
        let state = run.bench.state;
        prop_assert_eq!(state.counters().data_bytes, 0);
        let Counters { znodes, entries, waiters, ephemerals, .. } = state.counters();
        prop_assert_eq!([znodes, entries, waiters, ephemerals], [0; 4]);
        prop_assert_eq!(state.znodes.footprint(), Default::default());
        prop_assert_eq!(state.znodes.locks.owners().count() + state.znodes.locks.queues.iter().count(), 0);
    }
}
