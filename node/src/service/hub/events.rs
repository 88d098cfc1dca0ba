//! Telling watchers of changes. One write can have any number of them, so the work has a budget.

use std::time::Duration;

use quorlock_core::{Change, Command, Name, Operation, Reader, State, Step};
use quorlock_proto::host::now;

use super::Hub;
use crate::service::watches::Firing;
use crate::service::{Closed, Notice};

/// This many events take about as long as one node does.
const EVENTS_PER_NODE: usize = 8;

/// Behind a barrier there is a read, which a watch that resumes can make a long one.
const NODES_PER_BARRIER: usize = 8;

/// A round is all the entries that were waiting when the node last came to apply some. Events that
/// made one longer than this would hold up renewals, so the node closes connections instead.
const LONGEST_ROUND: Duration = Duration::from_millis(200);

/// However slow the host is, a round may have this many.
const EVENTS_PER_ROUND: u64 = 128 << 10;

/// Only those connections are closed that have had more than an equal share of that, and more than this.
const EVENTS_FOR_ANYONE: u64 = 64;

/// With fewer watches than this, no write has enough watchers to be worth a look.
const FEW_WATCHES: usize = 256;

#[derive(Default, Clone, Copy)]
pub(super) struct EventCount {
    all: u64,
    round: u64,
    before_round: u64,
    /// The connections that have had any in this round.
    receivers: u64,
    round_started: Duration,
}

/// One connection's, in the latest round in which it had any.
#[derive(Default, Clone, Copy)]
pub(super) struct EventsHad {
    round: u64,
    count: u64,
}

impl EventCount {
    fn start_round(&mut self, round_started: Duration) {
        let Self { all, round, .. } = *self;
        *self = Self { all, round: round + 1, before_round: all, receivers: 0, round_started };
    }

    /// Counts an event for a connection, and says whether that may have it.
    fn admit(&mut self, had: &mut EventsHad, now: impl Fn() -> Duration) -> bool {
        self.all += 1;
        if had.round != self.round || had.count == 0 {
            *had = EventsHad { round: self.round, count: 0 };
            self.receivers += 1;
        }
        had.count += 1;
        self.all - self.before_round <= EVENTS_PER_ROUND
            || had.count <= EVENTS_FOR_ANYONE.max(EVENTS_PER_ROUND / self.receivers)
            || now() < self.round_started + LONGEST_ROUND
    }
}

impl Hub {
    /// Since the node started.
    pub fn events(&self) -> u64 {
        self.events.all
    }

    pub fn renew_event_budget(&mut self) {
        self.events.start_round(now());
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
        for Firing { to: id, event, acl, is_last } in self.watches.fire(&change) {
            let Some(client) = self.clients.get(id) else { continue };
            if !self.events.admit(&mut client.events, now) {
                let why = "this node's watches bring more events than it can send; watch less";
                tracing::warn!("closed a connection: {why}");
                self.disconnect(id, Some(Closed::Unavailable(why.into())));
            } else if let Some(session) = client.session()
                && let reader = Reader::new(state, session)
                && (reader.may_see(&event.path, acl) || is_last && reader.may_be_woken(acl))
            {
                self.send(id, Notice::Event(event));
            }
        }
        self.watches.remember(change);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_budget_only_those_above_an_equal_share_pay_and_only_in_that_round() {
        let (mut count, mut all) = (EventCount::default(), [EventsHad::default(); 4]);
        let mut take = |count: &mut EventCount, who: usize, events: u64| {
            (0..events).take_while(|_| count.admit(&mut all[who], || LONGEST_ROUND)).count() as u64
        };
        assert_eq!(take(&mut count, 0, u64::MAX), EVENTS_PER_ROUND);
        assert_eq!([1, 2].map(|who| take(&mut count, who, 1000)), [1000; 2]);
        assert_eq!(take(&mut count, 3, u64::MAX), EVENTS_PER_ROUND / 4);
        count.start_round(Duration::ZERO);
        assert_eq!(take(&mut count, 0, u64::MAX), EVENTS_PER_ROUND);
        count.start_round(LONGEST_ROUND / 2);
        assert_eq!(take(&mut count, 0, 2 * EVENTS_PER_ROUND), 2 * EVENTS_PER_ROUND, "in good time");
    }
}
