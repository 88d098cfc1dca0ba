//! Decides which commands share a log entry.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use quorlock_core::{Command, Operation};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::fair_queue::FairQueue;
use crate::codec;
use crate::fine_timer::FineTimer;
use crate::raft::Route;

/// An entry of this weight takes no further request.
pub(super) const ENTRY_WEIGHT: usize = 1 << 20;

/// No entry takes more renewals than this, so that they too leave room.
const RENEWALS_PER_ENTRY: usize = 16_384;

/// Of the opens and resumes that go with them.
const HELLOS_WEIGHT: usize = 32 << 10;

/// Clients answer one entry within moments of each other, and one that just misses the next waits a
/// whole commit. So an entry smaller than the last few waits for more, in steps of this length, until
/// one brings none.
const LULL: Duration = Duration::from_micros(400);

/// Nor does it begin a step after about what a commit takes, and what the usual number of requests
/// takes to answer and to read.
const LINGER: Duration = Duration::from_millis(1);
const LINGER_PER_REQUEST: Duration = Duration::from_micros(40);
const LONGEST_LINGER: Duration = Duration::from_millis(5);

/// Renewals get no entry of their own until this long after the last entry, so that many share one.
/// To their sessions that is a delay in the network.
const RENEWAL_SPACING: Duration = Duration::from_millis(25);

/// How many entries "the last few" are. A lone client, whose entries are all alike, never lingers.
const MEMORY: usize = 8;

/// No session is opened while this much waits for room. One that closes leaves its requests behind.
const BACKLOG_BYTES: usize = 64 << 20;

const NODE_WEIGHT: usize = 256;

/// What an operation costs, as far as it shows by itself: its bytes, and as much for each node that it
/// may make as applying that takes.
pub(super) fn weight_of(operation: &Operation) -> usize {
    codec::encoded_size(operation) + NODE_WEIGHT * operation.work()
}

fn is_hello(command: &Command) -> bool {
    matches!(command, Command::Open { .. } | Command::OpenOnce { .. } | Command::Resume { .. })
}

/// What the leader's state says of commands.
pub(super) trait Inspector {
    /// The nodes that it will make or touch, or as much other work. None if it will have no effect.
    fn work(&self, command: &Command) -> Option<usize>;
    /// It now has its place in the log. The result goes right behind it.
    fn hand_off(&self, command: &Command) -> Option<Command>;
}

pub(super) struct Batcher<'a, I> {
    inspector: &'a I,
    arrivals: mpsc::UnboundedReceiver<Vec<Command>>,
    /// They pass the others, so that a flood of requests expires nobody.
    renewals: VecDeque<Command>,
    /// So do opens and resumes, without which a client that lost its connection cannot renew.
    hellos: VecDeque<(Command, usize)>,
    /// Their order is settled.
    others: VecDeque<(Command, usize)>,
    /// Of the hellos and the others.
    weight: usize,
    /// What came while there was enough for an entry.
    overflow: FairQueue,
    held_opens: VecDeque<Command>,
    /// Without the renewals.
    recent_sizes: VecDeque<usize>,
    last_entry: Instant,
    timer: Arc<FineTimer>,
}

impl<'a, I: Inspector> Batcher<'a, I> {
    /// The route closes when the batcher is dropped.
    pub fn new(inspector: &'a I) -> (Route, Self) {
        let (route, arrivals) = mpsc::unbounded_channel();
        let (renewals, hellos, others, weight, overflow, held_opens) = Default::default();
        let recent_sizes = [0; MEMORY].into();
        (
            route,
            Self {
                inspector,
                arrivals,
                renewals,
                hellos,
                others,
                weight,
                overflow,
                held_opens,
                recent_sizes,
                last_entry: Instant::now(),
                timer: FineTimer::new().into(),
            },
        )
    }

    /// How many commands are lined up, beside renewals.
    fn requests(&self) -> usize {
        self.hellos.len() + self.others.len()
    }

    /// Of what is lined up for the next entries.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn has_renewals(&self) -> bool {
        !self.renewals.is_empty()
    }

    pub fn weigh(&self, command: &Command) -> Option<usize> {
        self.inspector.work(command).map(|work| codec::encoded_size(command) + NODE_WEIGHT * work)
    }

    fn sort(&mut self, commands: Vec<Command>) {
        for command in commands {
            match command {
                Command::KeepAlive { .. } => self.renewals.push_back(command),
                Command::Open { .. } | Command::OpenOnce { .. }
                    if self.overflow.bytes() > BACKLOG_BYTES =>
                {
                    self.held_opens.push_back(command);
                }
                _ if is_hello(&command) => self.queue(command),
                _ if self.weight < ENTRY_WEIGHT && self.overflow.is_empty() => self.queue(command),
                _ => {
                    let Some(weight) = self.weigh(&command) else { continue };
                    self.overflow.push(command, weight, |it| self.inspector.work(it).is_none());
                }
            }
        }
    }

    fn queue(&mut self, command: Command) {
        let Some(weight) = self.weigh(&command) else { return };
        self.weight += weight;
        if is_hello(&command) {
            return self.hellos.push_back((command, weight));
        }
        let hand_off = self.inspector.hand_off(&command);
        self.others.push_back((command, weight));
        hand_off.into_iter().for_each(|hand_off| self.queue(hand_off));
    }

    fn take_from_overflow(&mut self) {
        while self.weight < ENTRY_WEIGHT
            && let Some(next) = self.overflow.pop()
        {
            self.queue(next);
        }
        while self.overflow.bytes() <= BACKLOG_BYTES
            && let Some(open) = self.held_opens.pop_front()
        {
            self.queue(open);
        }
    }

    /// Takes commands in as they come, so that hand-offs do not wait for the entry in flight.
    pub async fn absorb(&mut self) -> Infallible {
        while let Some(commands) = self.arrivals.recv().await {
            self.sort(commands);
        }
        std::future::pending().await
    }

    /// Lines up the commands for one entry. It waits for some, but no longer than `limit`.
    pub async fn gather(&mut self, limit: Duration) {
        self.take_from_overflow();
        while let Ok(commands) = self.arrivals.try_recv() {
            self.sort(commands);
        }
        if self.requests() == 0 && !limit.is_zero() {
            _ = timeout(limit, self.until_worth_an_entry()).await;
        }
        if self.requests() > 0 {
            self.linger().await;
        }
    }

    async fn until_worth_an_entry(&mut self) {
        let mut renewals_due = pin!(sleep_until(self.last_entry + RENEWAL_SPACING));
        while self.requests() == 0 {
            tokio::select! {
                biased;
                () = &mut renewals_due, if self.has_renewals() => return,
                arrived = self.arrivals.recv() => match arrived {
                    Some(commands) => self.sort(commands),
                    None => return,
                },
            }
        }
    }

    async fn linger(&mut self) {
        let usual = self.recent_sizes.iter().copied().max().unwrap_or(0);
        let limit = LONGEST_LINGER.min(LINGER + LINGER_PER_REQUEST * usual as u32);
        let wants_more = |it: &Self| it.requests() < usual && it.weight < ENTRY_WEIGHT;
        let (started, mut before) = (Instant::now(), 0);
        let timer = self.timer.clone();
        while wants_more(self) && self.requests() > before && started.elapsed() < limit {
            before = self.requests();
            let mut step = pin!(timer.sleep(LULL));
            while wants_more(self) {
                tokio::select! {
                    biased;
                    Some(commands) = self.arrivals.recv() => self.sort(commands),
                    () = &mut step => break,
                }
            }
        }
    }

    /// With some hellos, since a resume is the only renewal of a client that has lost its connection.
    pub fn take_renewals(&mut self) -> Vec<Command> {
        let count = self.renewals.len().min(RENEWALS_PER_ENTRY);
        let (mut entry, mut room) =
            (self.renewals.drain(..count).collect::<Vec<_>>(), HELLOS_WEIGHT);
        while let Some((hello, weight)) = self.hellos.pop_front_if(|(_, weight)| *weight <= room) {
            room -= weight;
            self.weight -= weight;
            entry.push(hello);
        }
        entry
    }

    /// With its weight.
    pub fn take_entry(&mut self) -> (Vec<Command>, usize) {
        let (before, requests) = (self.weight, self.requests());
        let mut entry = self.take_renewals();
        entry.reserve(self.hellos.len() + self.others.len());
        for queue in [&mut self.hellos, &mut self.others] {
            while before - self.weight < ENTRY_WEIGHT
                && let Some((command, weight)) = queue.pop_front()
            {
                self.weight -= weight;
                entry.push(command);
            }
        }
        self.recent_sizes.pop_front();
        self.recent_sizes.push_back(requests - self.requests());
        if !entry.is_empty() {
            self.last_entry = Instant::now();
        }
        (entry, before - self.weight)
    }
}
