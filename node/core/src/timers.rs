//! The leader's side of time. Deadlines are not replicated: each leadership has its own.
//!
//! A session is safe because of three things done here.
//!
//! 1. A renewal moves the deadline before it goes into the log.
//! 2. An expiry, once decided, leads every entry of this leadership until one of them commits. So a
//!    renewal that comes later finds no session, and is never acknowledged.
//! 3. A leadership starts every session afresh, after it has the whole log. It does so a slice at a
//!    time, and a session that it has not reached yet has no deadline.
//!
//! So if a keep-alive that arrived at `r` is acknowledged, any expiry comes after `r + T`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorlock_proto::{Path, SessionId};

use crate::apply::work_of;
use crate::command::{AcquisitionId, Command, Timer};
use crate::effect::Effect;
use crate::state::State;

/// An entry takes no further timer once it fires this many, counting each node that an expiry
/// deletes as one. The rest wait for the next, so that renewals get through a mass expiry.
const WORK_PER_ENTRY: usize = 1024;

/// How many sessions, acquisitions or nodes a new leader looks at between two entries.
const LOADED_PER_ENTRY: usize = 2048;

/// The last thing whose timers a new leader has started.
#[derive(Clone, Debug)]
enum Loaded {
    Session(SessionId),
    Acquisition(AcquisitionId),
    Node(Path),
}

/// Timers, each with its milliseconds.
type Timers = [Option<(Timer, u64)>; 2];

/// All that can have timers after `loaded`, and how long a leader that starts them at `now_ms` must wait.
///
/// Sessions and revocations get their full time again, because safety rests on them. Holds and times
/// to live get what the wall clock says is left.
fn timers_after(
    state: &State,
    loaded: Loaded,
    now_ms: u64,
) -> impl Iterator<Item = (Loaded, Timers)> {
    let (session, acquisition, node) = match loaded {
        Loaded::Session(id) => (Some(id), Some(None), None),
        Loaded::Acquisition(id) => (None, Some(Some(id)), None),
        Loaded::Node(path) => (None, None, Some(path)),
    };
    let sessions = session.into_iter().flat_map(|after| state.sessions.after(after));
    let holds =
        acquisition.into_iter().flat_map(move |it| state.znodes.locks.timers_after(it, now_ms));
    let nodes = state.znodes.tree.timers_after(node.as_ref(), now_ms);
    sessions
        .map(move |(id, session)| (Loaded::Session(id), session.timers(id, now_ms)))
        .chain(holds.map(|(id, timers)| (Loaded::Acquisition(id), timers)))
        .chain(nodes.map(|(path, timer)| (Loaded::Node(path.clone()), [timer, None])))
}

/// Every running timer, with the milliseconds that a leader that starts at `now_ms` gives it.
pub fn running_timers(state: &State, now_ms: u64) -> impl Iterator<Item = (Timer, u64)> {
    let each = timers_after(state, Loaded::Session(SessionId::default()), now_ms);
    each.flat_map(|(_, timers)| timers).flatten().chain(state.rules.quarantine_timer())
}

/// The timers of one leadership. `now` is the time since any fixed moment, on a steady clock.
#[derive(Debug, Default)]
pub struct Deadlines {
    running: BTreeMap<Timer, Duration>,
    soonest: BTreeSet<(Duration, Timer)>,
    decided: Vec<Timer>,
    /// Until all the state's timers have been started.
    loaded: Option<Loaded>,
    /// Both clocks, as they were at the restart.
    restarted: (Duration, u64),
    is_postponed: bool,
    /// In place of the time that the state gives.
    container_linger: Option<Duration>,
}

impl Deadlines {
    /// Those of a leader that removes an emptied container after this long. No replica depends on when.
    pub fn with_container_linger(linger: Duration) -> Self {
        Self { container_linger: Some(linger), ..Self::default() }
    }

    fn length_of(&self, timer: &Timer, given: Duration) -> Duration {
        self.container_linger.filter(|_| matches!(timer, Timer::Sweep(..))).unwrap_or(given)
    }

    /// Starts all timers afresh. Call it when an entry of this leadership has just been applied.
    ///
    /// It returns the old ones, which may be too many to drop on a thread that must not pause.
    pub fn restart(&mut self, state: &State, now: Duration, unix_ms: u64) -> Self {
        let (loaded, restarted) = (Some(Loaded::Session(SessionId::default())), (now, unix_ms));
        let decided = std::mem::take(&mut self.decided);
        let old = std::mem::replace(
            self,
            Self {
                decided,
                loaded,
                restarted,
                container_linger: self.container_linger,
                ..Self::default()
            },
        );
        if let Some((timer, left_ms)) = state.rules.quarantine_timer() {
            self.start(timer, now + Duration::from_millis(left_ms));
        }
        self.load_some(state, now);
        old
    }

    /// One that runs already was started or renewed since the restart, and stays as it is.
    fn load_some(&mut self, state: &State, now: Duration) {
        let Some(loaded) = self.loaded.take() else { return };
        let now_ms = self.restarted.1 + now.saturating_sub(self.restarted.0).as_millis() as u64;
        let slice = timers_after(state, loaded, now_ms).take(LOADED_PER_ENTRY);
        for (count, (loaded, timers)) in (1..).zip(slice) {
            for (timer, left_ms) in timers.into_iter().flatten() {
                if !self.running.contains_key(&timer) {
                    let left = self.length_of(&timer, Duration::from_millis(left_ms));
                    self.start(timer, now + left);
                }
            }
            self.loaded = (count == LOADED_PER_ENTRY).then_some(loaded);
        }
    }

    /// Follows an effect of an applied command.
    pub fn observe(&mut self, effect: &Effect, now: Duration) {
        match effect {
            Effect::StartTimer(timer, after) => {
                self.start(timer.clone(), now + self.length_of(timer, *after))
            }
            Effect::StopTimer(timer) => self.stop(timer),
            _ => {}
        }
    }

    /// When [`Deadlines::next_entry`] will have something to do.
    pub fn next_due(&self, state: &State) -> Option<Duration> {
        let is_behind = self.loaded.is_some() || state.has_backlog();
        is_behind.then_some(Duration::ZERO).or(self.soonest.first().map(|(due, _)| *due))
    }

    /// Keeps further timers and the backlog out of the next entry, so that it is quick to apply.
    pub fn postpone(&mut self) {
        self.is_postponed = true;
    }

    /// The commands of the next log entry: the timers that have run out, then `arrived`, and then
    /// a slice of the backlog.
    ///
    /// The entry may be appended under this leadership only, and after the previous one.
    pub fn next_entry(
        &mut self,
        state: &State,
        mut arrived: Vec<Command>,
        now: Duration,
    ) -> Vec<Command> {
        for command in &arrived {
            let (id, shown) = match command {
                Command::KeepAlive { session, .. } => (session, None),
                Command::Resume { session, secret, renews: true, .. } => (session, Some(secret)),
                _ => continue,
            };
            if let Some(session) = state.sessions.get(*id)
                && shown.is_none_or(|secret| *secret == session.secret)
                && session.block.is_none()
                && !session.ownership.is_anonymous()
            {
                self.start(Timer::Session(*id), now + Duration::from_millis(session.timeout_ms));
            }
        }
        if !std::mem::take(&mut self.is_postponed) {
            self.load_some(state, now);
            arrived.extend(state.has_backlog().then_some(Command::Continue));
            self.decide_due(state, now);
        }
        if self.decided.is_empty() {
            return arrived;
        }
        self.decided().chain(arrived).collect()
    }

    fn decide_due(&mut self, state: &State, now: Duration) {
        let cost = |timer: &Timer| work_of(state, &Command::Fire(timer.clone()));
        let mut work: usize = self.decided.iter().map(cost).sum();
        while work < WORK_PER_ENTRY
            && let Some((_, timer)) = self.soonest.first().filter(|(due, _)| *due <= now).cloned()
        {
            self.stop(&timer);
            work += cost(&timer);
            self.decided.push(timer);
        }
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
