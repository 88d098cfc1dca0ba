//! Tests of the state machine, and the bench that they share.

mod counters;
mod deadlines;
mod model;
mod quotas;
mod restore;
mod scripts;
mod survey;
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
    fn apply(&mut self, command: Command) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.state.apply(command, self.time_ms, &mut effects);
        effects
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
