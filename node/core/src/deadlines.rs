//! The leader's side of time. Deadlines are not replicated: each leadership has its own.
//!
//! A session is safe because of three things done here.
//!
//! 1. A renewal moves the deadline before it goes into the log.
//! 2. An expiry, once decided, leads every entry of this leadership until one of them commits. So a
//!    renewal that comes later finds no session, and is never acknowledged.
//! 3. A leadership starts every session afresh, after it has the whole log.
//!
//! So if a keep-alive that arrived at `r` is acknowledged, any expiry comes after `r + T`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[cfg(simulation)]
use quorlock_proto::host::{Bug, planted};

use crate::{Command, Effect, State, Timer};

/// An entry takes no further timer once it fires this many, counting each node that an expiry
/// deletes as one. The rest wait for the next, so that renewals get through a mass expiry.
const WORK_PER_ENTRY: usize = 1024;

/// The timers of one leadership. `now` is the time since any fixed moment, on a steady clock.
#[derive(Debug, Default)]
pub struct Deadlines {
    running: BTreeMap<Timer, Duration>,
    soonest: BTreeSet<(Duration, Timer)>,
    decided: Vec<Timer>,
}

impl Deadlines {
    /// Starts all timers afresh. Call it when an entry of this leadership has just been applied.
    pub fn restart(&mut self, state: &State, now: Duration, unix_ms: u64) {
        self.running.clear();
        self.soonest.clear();
        for (timer, left) in state.timers(unix_ms) {
            #[cfg(simulation)]
            let left = match timer {
                Timer::Session(_) if planted(Bug::ShortGrace) => left / 2,
                _ => left,
            };
            self.start(timer, now + left);
        }
    }

    /// Follows an effect of an applied command.
    pub fn observe(&mut self, effect: &Effect, now: Duration) {
        match effect {
            Effect::StartTimer(timer, after) => self.start(timer.clone(), now + *after),
            Effect::StopTimer(timer) => self.stop(timer),
            _ => {}
        }
    }

    /// When [`Deadlines::next_entry`] will have something to fire.
    pub fn next_due(&self) -> Option<Duration> {
        self.soonest.first().map(|(due, _)| *due)
    }

    /// The commands of the next log entry: the timers that have run out, and then `arrived`.
    ///
    /// The entry may be appended under this leadership only, and after the previous one.
    pub fn next_entry(
        &mut self,
        state: &State,
        arrived: Vec<Command>,
        now: Duration,
    ) -> Vec<Command> {
        for command in &arrived {
            let (id, shown) = match command {
                Command::KeepAlive { session, .. } => (session, None),
                Command::Resume { session, secret, renews: true, .. } => (session, Some(secret)),
                _ => continue,
            };
            if let Some(session) = state.sessions.get(id)
                && shown.is_none_or(|secret| *secret == session.secret)
                && session.bar.is_none()
                && !session.ownership.is_anonymous()
            {
                self.start(Timer::Session(*id), now + Duration::from_millis(session.timeout_ms));
            }
        }
        let cost = |timer: &Timer| match timer {
            Timer::Session(id) | Timer::Dismissal(id) => {
                1 + state.sessions.get(id).map_or(0, |session| session.owned)
            }
            _ => 1,
        };
        let mut work: usize = self.decided.iter().map(cost).sum();
        while work < WORK_PER_ENTRY
            && let Some((_, timer)) = self.soonest.first().filter(|(due, _)| *due <= now).cloned()
        {
            self.stop(&timer);
            work += cost(&timer);
            self.decided.push(timer);
        }
        if self.decided.is_empty() {
            return arrived;
        }
        self.decided().chain(arrived).collect()
    }

    /// The timers that have fired but are not known to be in the log.
    pub fn decided(&self) -> impl Iterator<Item = Command> {
        self.decided.iter().cloned().map(Command::Fire)
    }

    /// The latest entry has been committed and applied.
    pub fn committed(&mut self) {
        self.decided.clear();
    }

    fn start(&mut self, timer: Timer, due: Duration) {
        self.stop(&timer);
        self.running.insert(timer.clone(), due);
        self.soonest.insert((due, timer));
    }

    fn stop(&mut self, timer: &Timer) {
        if let Some((timer, due)) = self.running.remove_entry(timer) {
            self.soonest.remove(&(due, timer));
        }
    }
}
