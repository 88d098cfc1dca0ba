//! This node's copy of the state, and those who must hear of each change to it.

use std::time::Duration;
use std::{mem, vec};

use futures_util::future::BoxFuture;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use quorlock_core::{
    Command, ConnectionId, Counters, Deadlines, LogEntry, State, is_heavy, work_of,
};
use quorlock_proto::Zxid;
use tokio::time::Instant;

use super::batcher::Arrival;
use super::hub::{Hub, Pending, WakeupsSent};
use super::lock_metrics::LockMetrics;
use crate::host::{blocking, discard, poll_sockets, unix_ms};
use crate::raft::{Batch, Machine};

/// After applying commands for this long, the thread turns to its sockets and timers.
const SLICE: Duration = Duration::from_millis(4);

/// The clock is read after this many commands.
const COMMANDS_PER_LOOK: usize = 16;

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
    lock_metrics: LockMetrics,
    /// For how long commands have been applied since the last pause.
    busy: Duration,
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

    pub(super) fn lock_metrics(&self) -> LockMetrics {
        self.inner.lock().lock_metrics.clone()
    }

    pub(super) fn start_timing(&self) -> Timing<'_> {
        self.inner.lock().deadlines = Some(Deadlines::default());
        Timing(self)
    }
}

/// Why [`Replica::apply_slice`] has stopped.
enum Stop {
    Finished,
    Pause,
    /// With a copy of the state to apply it to.
    Heavy(Box<(Command, State)>),
}

impl Replica {
    fn apply_slice(
        &self,
        (entry, time_ms): (&mut LogEntry, u64),
        commands: &mut vec::IntoIter<Command>,
    ) -> Stop {
        let inner = &mut *self.inner.lock();
        let (moment, was_busy) = (self.moment(time_ms, inner), inner.busy);
        loop {
            for command in commands.by_ref().take(COMMANDS_PER_LOOK) {
                if is_heavy(&inner.state, &command) {
                    return Stop::Heavy((command, inner.state.clone()).into());
                }
                let heir = if let Command::HandOff(heir, _) = command { Some(heir) } else { None };
                entry.apply(&mut inner.state, command);
                inner.pass_on_effects(entry, moment);
                // Only now: if a resume has voided the release, it is this command that grants.
                heir.into_iter().for_each(|heir| inner.hub.settle_hand_off(heir));
            }
            inner.busy = was_busy + (self.started.elapsed() - moment.steady);
            if inner.busy >= SLICE {
                inner.busy = Duration::ZERO;
                return Stop::Pause;
            }
            if commands.as_slice().is_empty() {
                return Stop::Finished;
            }
        }
    }

    /// Meanwhile the node answers its peers, and reads see the state as it was before the command.
    async fn apply_elsewhere(
        &self,
        (mut entry, time_ms): (LogEntry, u64),
        (command, mut copy): (Command, State),
    ) -> LogEntry {
        let (mut entry, copy) = blocking(move || {
            entry.apply(&mut copy, command);
            (entry, copy)
        })
        .await;
        let inner = &mut *self.inner.lock();
        let old = mem::replace(&mut inner.state, copy);
        inner.pass_on_effects(&mut entry, self.moment(time_ms, inner));
        discard(old);
        entry
    }

    fn moment(&self, entry_ms: u64, inner: &Inner) -> Moment {
        // What a restarted node replays has been counted and logged before.
        let is_news = entry_ms >= self.started_ms || !inner.hub.is_empty();
        Moment { steady: self.started.elapsed(), news_ms: is_news.then(unix_ms) }
    }
}

/// When effects are passed on.
#[derive(Clone, Copy)]
struct Moment {
    steady: Duration,
    /// The Unix time, unless they are only replayed.
    news_ms: Option<u64>,
}

impl Inner {
    fn pass_on_effects(&mut self, entry: &mut LogEntry, moment: Moment) {
        for effect in entry.effects.drain(..) {
            if let Some(deadlines) = &mut self.deadlines {
                deadlines.observe(&effect, moment.steady);
            }
            if let Some(now_ms) = moment.news_ms {
                self.lock_metrics.observe(&effect, now_ms);
            }
            self.hub.deliver(effect, &self.state);
        }
    }
}

impl Machine for Replica {
    fn apply(&self, Batch { time_ms, commands }: Batch) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (mut entry, mut commands) = (LogEntry::new(time_ms), commands.into_iter());
            loop {
                match self.apply_slice((&mut entry, time_ms), &mut commands) {
                    Stop::Finished => return,
                    Stop::Pause => poll_sockets().await,
                    Stop::Heavy(work) => {
                        entry = self.apply_elsewhere((entry, time_ms), *work).await
                    }
                }
            }
        })
    }

    fn state(&self) -> State {
        self.inner.lock().state.clone()
    }

    fn replace(&self, state: State) {
        let mut inner = self.inner.lock();
        discard(mem::replace(&mut inner.state, state));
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
        discard(self.with(|deadlines, state, now| deadlines.restart(state, now, unix_ms)));
    }

    pub fn until_due(&self) -> Duration {
        self.with(|deadlines, state, now| {
            deadlines.next_due(state).map_or(Duration::MAX, |due| due.saturating_sub(now))
        })
    }

    pub fn next_entry(&self, arrived: Vec<Command>) -> Vec<Command> {
        self.with(|deadlines, state, now| deadlines.next_entry(state, arrived, now))
    }

    /// If `arrived` hands a lock off early, this tells the heir. The command that records that must go
    /// into the log before anything that arrives later.
    pub fn on_arrival(&self, arrived: &Command) -> Arrival {
        let Inner { state, hub, .. } = &mut *self.0.inner.lock();
        Arrival { work: work_of(state, arrived), hand_off: hub.hand_off(arrived, state) }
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
        discard(self.0.inner.lock().deadlines.take());
    }
}
