//! This node's copy of the state, and those who must hear of each change to it.

use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use quorlock_core::{Command, ConnectionId, Counters, Deadlines, State};
use quorlock_proto::Zxid;
use tokio::time::Instant;

use super::hub::{Hub, Pending, WakeupsSent};
use super::meter::Meter;
use crate::host::unix_ms;
use crate::raft::{Batch, Machine};

pub(crate) struct Replica {
    /// One lock, so that a read or a new watch falls between two commands and misses nothing.
    inner: Mutex<Inner>,
    /// Its clock may stand still while the host is suspended, which only makes an expiry late.
    started: Instant,
    started_ms: u64,
}

#[derive(Default)]
struct Inner {
    state: State,
    hub: Hub,
    meter: Meter,
    /// Only while this node leads.
    deadlines: Option<Deadlines>,
}

impl Default for Replica {
    fn default() -> Self {
        Self { inner: Mutex::default(), started: Instant::now(), started_ms: unix_ms() }
    }
}

impl Replica {
    pub(super) fn hub(&self) -> MappedMutexGuard<'_, Hub> {
        MutexGuard::map(self.inner.lock(), |inner| &mut inner.hub)
    }

    pub(super) fn expect(&self, id: ConnectionId, pending: Vec<Pending>) -> Option<()> {
        let Inner { state, hub, .. } = &mut *self.inner.lock();
        hub.expect(id, pending, state)
    }

    /// The state's counters and zxid, the wake-ups sent from here, and the watches here.
    pub(super) fn counts(&self) -> (Counters, Zxid, WakeupsSent, u64) {
        let Inner { state, hub, .. } = &*self.inner.lock();
        (state.counters(), state.zxid(), hub.wakeups_sent(), hub.watches())
    }

    pub(super) fn meter(&self) -> Meter {
        self.inner.lock().meter.clone()
    }

    pub(super) fn start_timing(&self) -> Timing<'_> {
        self.inner.lock().deadlines = Some(Deadlines::default());
        Timing(self)
    }
}

impl Machine for Replica {
    fn apply(&self, batch: Batch) {
        let Inner { state, hub, meter, deadlines } = &mut *self.inner.lock();
        let (now, now_ms) = (self.started.elapsed(), unix_ms());
        // What a restarted node replays has been counted and logged before.
        let is_news = batch.time_ms >= self.started_ms || !hub.is_empty();
        let mut effects = Vec::new();
        for command in batch.commands {
            let heir = if let Command::HandOff(heir, _) = command { Some(heir) } else { None };
            state.apply(command, batch.time_ms, &mut effects);
            for effect in effects.drain(..) {
                if let Some(deadlines) = deadlines {
                    deadlines.observe(&effect, now);
                }
                if is_news {
                    meter.observe(&effect, now_ms);
                }
                hub.deliver(effect, state);
            }
            // Only now: if a resume has voided the release, it is this command that grants.
            heir.into_iter().for_each(|heir| hub.settle_hand_off(heir));
        }
    }

    fn state(&self) -> State {
        self.inner.lock().state.clone()
    }

    fn replace(&self, state: State) {
        let mut inner = self.inner.lock();
        inner.state = state;
        // Their clients resume, and are told where each acquisition and watch stands now.
        inner.hub.disconnect_all();
    }
}

/// The [`Deadlines`] of one leadership, on the real clock. They end when this is dropped.
pub(super) struct Timing<'a>(&'a Replica);

impl Timing<'_> {
    fn with<T>(&self, work: impl FnOnce(&mut Deadlines, &State, Duration) -> T) -> T {
        let Inner { state, deadlines, .. } = &mut *self.0.inner.lock();
        let deadlines = deadlines.as_mut().expect("there is one Timing at a time");
        work(deadlines, state, self.0.started.elapsed())
    }

    pub fn restart(&self, unix_ms: u64) {
        self.with(|deadlines, state, now| deadlines.restart(state, now, unix_ms));
    }

    pub fn until_due(&self) -> Duration {
        self.with(|deadlines, _, now| {
            deadlines.next_due().map_or(Duration::MAX, |due| due.saturating_sub(now))
        })
    }

    pub fn next_entry(&self, arrived: Vec<Command>) -> Vec<Command> {
        self.with(|deadlines, state, now| deadlines.next_entry(state, arrived, now))
    }

    /// If `arrived` hands a lock off early, tells the heir and returns the command that records it.
    /// That must go into the log before anything that arrives later.
    pub fn hand_off(&self, arrived: &Command) -> Option<Command> {
        let Inner { state, hub, .. } = &mut *self.0.inner.lock();
        hub.hand_off(arrived, state)
    }

    pub fn decided(&self) -> Vec<Command> {
        self.with(|deadlines, _, _| deadlines.decided().collect())
    }

    pub fn committed(&self) {
        self.with(|deadlines, _, _| deadlines.committed());
    }
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        self.0.inner.lock().deadlines = None;
    }
}
