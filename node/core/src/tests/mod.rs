//! Tests of the state machine, and the bench that they share.

mod bounds;
mod counters;
mod deadlines;
mod layers;
mod lock_listing;
mod map;
mod memory;
mod model;
mod quotas;
mod restore;
mod scripts;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use quorlock_proto::{Path, SessionId};

use crate::*;

const SECRET: Secret = Secret([7; 16]);
const TIMEOUT_MS: u32 = 10_000;

/// A state, and the request numbers that its clients would keep.
#[derive(Default)]
struct Bench {
    state: State,
    time_ms: u64,
    last_number: BTreeMap<SessionId, u64>,
}

impl Bench {
    fn at_latest_version() -> Self {
        let mut bench = Self::default();
        bench.apply(Command::Upgrade(LATEST_VERSION));
        bench
    }

    fn bound_work(&mut self, per_entry: u64) {
        self.apply(Command::Upgrade(LATEST_VERSION));
        self.apply(Command::SetLimits(vec![(Limit::WorkPerEntry, per_entry)]));
    }

    /// Works off the backlog, as a leader would.
    fn finish(&mut self) -> Vec<Effect> {
        let next = || self.state.has_backlog().then(|| self.apply(Command::Continue));
        std::iter::from_fn(next).flatten().collect()
    }

    /// The state as a snapshot brings it back.
    fn reloaded(&self) -> State {
        let mut loader = Loader::default();
        records(&self.state).for_each(|record| loader.push(record).unwrap());
        loader.finish().unwrap()
    }

    fn apply(&mut self, command: Command) -> Vec<Effect> {
        LogEntry::new(self.time_ms).apply_all(&mut self.state, [command])
    }

    fn open(&mut self, host: &str) -> SessionId {
        self.log_in(host, Login::Unchecked).unwrap()
    }

    fn log_in(&mut self, host: &str, login: Login) -> Result<SessionId, quorlock_proto::Refusal> {
        let identity = Arc::new(Identity { host: host.into(), pid: 1, is_zookeeper: false });
        let connection = ConnectionId(0);
        let open = Command::Open {
            connection,
            secret: SECRET,
            timeout_ms: TIMEOUT_MS,
            identity,
            login,
            principals: vec![],
        };
        match self.apply(open).pop() {
            Some(Effect::Attached(_, attachment)) => Ok(attachment.session),
            Some(Effect::Rejected { refusal, .. }) => Err(refusal),
            other => panic!("no session: {other:?}"),
        }
    }

    fn next_number(&mut self, session: SessionId) -> u64 {
        let last = self.last_number.entry(session).or_default();
        *last += 1;
        *last
    }

    /// Sends a request as a client would that has had all earlier replies.
    fn request(&mut self, session: SessionId, operation: Operation) -> (u64, Vec<Effect>) {
        let number = self.next_number(session);
        let acknowledged = number - 1;
        (
            number,
            self.apply(Command::Request { session, epoch: 0, number, acknowledged, operation }),
        )
    }

    fn outcome(&mut self, session: SessionId, operation: Operation) -> Outcome {
        match self.request(session, operation).1.pop() {
            Some(Effect::Reply { outcome, .. }) => outcome,
            other => panic!("no reply: {other:?}"),
        }
    }
}

fn path(text: &str) -> Path {
    Path::parse(text).unwrap()
}

fn create(name: Name, lifetime: Lifetime) -> Create {
    Create { name, value: None, lifetime, parents: false, acl: None }
}

fn alone(step: Step) -> Operation {
    Operation::Transact { guard: None, steps: vec![step] }
}

fn exclusive(name: &str) -> Acquire {
    Acquire {
        claims: vec![Claim { path: path(name), mode: Mode::Exclusive }],
        ..Acquire::default()
    }
}

fn claim(name: &str, mode: Mode) -> Operation {
    let claims = vec![Claim { path: path(name), mode }];
    Operation::Acquire(Acquire { claims, ..Acquire::default() })
}

fn release(acquisition: u64) -> Operation {
    Operation::Release { acquisition, cancel: false, hands_off: false }
}

/// An entry of kazoo's lock.
fn plain_contender(lock: &str) -> Operation {
    let prefix = quorlock_proto::SequencePrefix::parse(&format!("{lock}/{:032}__lock__", 0));
    let node = create(Name::Sequential(prefix.unwrap()), Lifetime::Ephemeral);
    alone(Step::Create(Create { parents: true, ..node }))
}
