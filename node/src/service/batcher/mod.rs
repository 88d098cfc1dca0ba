//! Decides which commands share a log entry.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use quorlock_core::{Command, Operation};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::fair_queue::FairQueue;
use crate::raft::Route;
use crate::{codec, host};

/// An entry of this [`weight`] takes no further request.
pub(super) const ENTRY_WEIGHT: usize = 1 << 20;

/// No entry takes more renewals than this, so that they too leave room.
const RENEWALS_PER_ENTRY: usize = 16_384;

/// Of the opens and resumes that go with them.
const HELLOS_WEIGHT: usize = 32 << 10;

/// Clients answer one entry within moments of each other, and one that just misses the next waits a
/// whole commit. So an entry smaller than the last few waits for more, until none has come for this
/// long. That is below the resolution of timers, and is spent polling the sockets.
const LULL: Duration = Duration::from_micros(500);

/// Nor does it wait longer than this in all, which is about what a commit takes.
const LINGER: Duration = Duration::from_millis(1);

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
    recent_sizes: VecDeque<usize>,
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
            },
        )
    }

    fn len(&self) -> usize {
        self.renewals.len() + self.hellos.len() + self.others.len()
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
                Command::Open { .. } if self.overflow.bytes() > BACKLOG_BYTES => {
                    self.held_opens.push_back(command);
                }
                Command::Open { .. } | Command::Resume { .. } => self.queue(command),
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
        if matches!(command, Command::Open { .. } | Command::Resume { .. }) {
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

    /// Lines up the commands for one entry. If there are none, waits for some, up to `limit`.
    pub async fn gather(&mut self, limit: Duration) {
        self.take_from_overflow();
        if self.len() == 0
            && let Ok(Some(first)) = tokio::time::timeout(limit, self.arrivals.recv()).await
        {
            self.sort(first);
        }
        let usual = self.recent_sizes.iter().copied().max().unwrap_or(0);
        let (started, mut lull_since) = (Instant::now(), None);
        loop {
            if let Ok(more) = self.arrivals.try_recv() {
                self.sort(more);
                lull_since = None;
            } else if self.len() < usual
                && self.weight < ENTRY_WEIGHT
                && lull_since.get_or_insert_with(Instant::now).elapsed() < LULL
                && started.elapsed() < LINGER
            {
                host::poll_sockets().await;
            } else {
                break;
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
        let (before, mut entry) = (self.weight, self.take_renewals());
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
        self.recent_sizes.push_back(entry.len());
        (entry, before - self.weight)
    }
}
