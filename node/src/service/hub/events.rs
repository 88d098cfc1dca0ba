//! Telling watchers of changes. One write can have any number of them, so the work has a budget.

use quorlock_core::{Change, Command, Name, Operation, Reader, State, Step};

use super::Hub;
use crate::service::{Closed, Notice};

/// This many events take about as long as one node does.
const EVENTS_PER_NODE: usize = 16;

/// Behind a barrier there is a read, which a watch that resumes can make a long one.
const NODES_PER_BARRIER: usize = 8;

/// A round is all the entries that were waiting when the node last came to apply some. Past this many
/// events in one, the node would hold up its renewals, and it closes connections instead.
const EVENTS_PER_ROUND: u64 = 2 << 20;

/// But not one that has had fewer than this in the round.
const EVENTS_FOR_ANYONE: u32 = 64;

/// With fewer watches than this, no write has enough watchers to be worth a look.
const FEW_WATCHES: usize = 256;

#[derive(Default, Clone, Copy)]
pub(super) struct EventCount {
    all: u64,
    round: u64,
    before_round: u64,
}

impl Hub {
    /// Since the node started.
    pub fn events(&self) -> u64 {
        self.events.all
    }

    pub fn renew_event_budget(&mut self) {
        self.events.round += 1;
        self.events.before_round = self.events.all;
    }

    /// What passing on the effects of `command` may cost here, counted in nodes. A leader fills its
    /// entries by this, so its own watchers slow their writers down and stay within the budget.
    pub fn work_of(&self, command: &Command) -> usize {
        let Command::Request { operation, .. } = command else { return 0 };
        let of_step = |step: &Step| match step {
            Step::Create(create) => match &create.name {
                Name::Exact(path) => self.watches.at_or_above(path),
                Name::Sequential(prefix) => self.watches.at_or_above(prefix.parent()),
            },
            Step::Set { path, .. } | Step::Delete { path, .. } => self.watches.at_or_above(path),
            _ => 0,
        };
        let events: usize = match operation {
            Operation::Barrier => return NODES_PER_BARRIER,
            _ if self.watches.len() < FEW_WATCHES => 0,
            Operation::Transact { steps, .. } => steps.iter().map(of_step).sum(),
            Operation::Acquire(acquire) => {
                acquire.claims.iter().map(|claim| self.watches.at_or_above(&claim.path)).sum()
            }
            _ => 0,
        };
        events / EVENTS_PER_NODE
    }

    pub(super) fn announce(&mut self, change: Change, state: &State) {
        for (id, event, acl) in self.watches.fire(&change) {
            self.events.all += 1;
            let Some(client) = self.clients.get(id) else { continue };
            let (round, had) = client.events;
            client.events =
                (self.events.round, if round == self.events.round { had + 1 } else { 1 });
            if self.events.all - self.events.before_round > EVENTS_PER_ROUND
                && client.events.1 > EVENTS_FOR_ANYONE
            {
                let why = "this node's watches bring more events than it can send; watch less";
                tracing::warn!("closed a connection: {why}");
                self.disconnect(id, Some(Closed::Unavailable(why.into())));
            } else if let Some(session) = client.session()
                && Reader::new(state, session).may_see(&event.path, acl)
            {
                self.send(id, Notice::Event(event));
            }
        }
        self.watches.remember(change);
    }
}
