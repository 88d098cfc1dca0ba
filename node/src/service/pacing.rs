//! When the leader makes its next entry, and whether that is for renewals alone.
//!
//! A renewal is confirmed when the client's own node has applied it, and so waits for every entry
//! before it. Two rules keep that to one heavy entry at most: renewals get an entry of their own
//! between heavy ones, and the leader does not outrun a follower that has clients.

use std::time::Duration;

use quorlock_core::Command;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::batcher::{Batcher, ENTRY_WEIGHT, Inspector};

/// An entry of this weight may take dozens of fsyncs.
const HEAVY: usize = ENTRY_WEIGHT / 2;

/// Followers get this long for a heavy entry, and less for a lighter one. So one on a slow host
/// costs a lightly loaded cluster next to nothing.
const LONGEST_REST: Duration = Duration::from_millis(400);

/// Meanwhile renewals go this often, for the clients of the other nodes.
const RENEWALS_IN_A_REST: Duration = Duration::from_millis(100);

/// What clients have brought for an entry.
pub(super) struct Arrived {
    pub commands: Vec<Command>,
    /// Nothing that is slow to apply may go with them.
    pub are_renewals_alone: bool,
}

pub(super) struct Pacing {
    straining_followers: watch::Receiver<usize>,
    /// Of the entry in flight.
    weight: usize,
    rest_until: Instant,
    was_heavy: bool,
    was_for_renewals: bool,
}

impl Pacing {
    pub fn new(straining_followers: watch::Receiver<usize>) -> Self {
        let (weight, was_heavy, was_for_renewals) = Default::default();
        Self {
            straining_followers,
            weight,
            rest_until: Instant::now(),
            was_heavy,
            was_for_renewals,
        }
    }

    /// If there are no commands, it waits for some, up to `limit`.
    pub async fn next(
        &mut self,
        batcher: &mut Batcher<'_, impl Inspector>,
        limit: impl FnOnce() -> Duration,
    ) -> Arrived {
        let is_resting = *self.straining_followers.borrow() > 0
            && tokio::select! {
                biased;
                goes_on = self.rest() => goes_on,
                never = batcher.absorb() => match never {},
            };
        if !is_resting {
            batcher.gather(limit()).await;
        }
        let is_near_heavy = self.was_heavy || batcher.weight() >= HEAVY;
        let are_renewals_alone =
            is_resting || is_near_heavy && batcher.has_renewals() && !self.was_for_renewals;
        let commands;
        (commands, self.weight) =
            if are_renewals_alone { (batcher.take_renewals(), 0) } else { batcher.take_entry() };
        self.was_for_renewals = are_renewals_alone && !commands.is_empty();
        Arrived { commands, are_renewals_alone }
    }

    /// Waits for a part of the rest, and says whether that goes on.
    async fn rest(&mut self) -> bool {
        let until = self.rest_until.min(Instant::now() + RENEWALS_IN_A_REST);
        // Timers cannot measure less.
        if until < Instant::now() + Duration::from_millis(1) {
            return false;
        }
        let eased = self.straining_followers.wait_for(|count| *count == 0);
        timeout_at(until, eased).await.is_err() && until < self.rest_until
    }

    /// Counts the commands that the leader has added to the entry itself.
    pub fn add(&mut self, batcher: &Batcher<'_, impl Inspector>, entry: &[Command]) {
        for command in entry {
            self.weight += match command {
                Command::Fire(_) => batcher.weigh(command).unwrap_or(0),
                Command::Continue => HEAVY,
                _ => 0,
            };
        }
    }

    /// The entry has been committed, and applied here.
    pub fn committed(&mut self) {
        let weight = std::mem::take(&mut self.weight);
        self.was_heavy = weight >= HEAVY;
        if !self.was_for_renewals {
            let share = weight.min(HEAVY) as f64 / HEAVY as f64;
            self.rest_until = Instant::now() + LONGEST_REST.mul_f64(share);
        }
    }
}
