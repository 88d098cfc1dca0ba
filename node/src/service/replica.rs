//! This node's copy of the state, and those who must hear of each change to it.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, vec};

use futures_util::future::BoxFuture;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use quorlock_core::{
    AcquisitionId, Command, ConnectionId, Counters, Deadlines, Effect, FOLLOWER_HINTS_VERSION,
    LogEntry, State, is_heavy, work_of,
};
use quorlock_proto::Zxid;
use tokio::time::Instant;

use super::batcher::Inspector;
use super::confirmation::EarlyGrants;
use super::hub::{Hub, Pending, WakeupsSent};
use super::lock_metrics::LockMetrics;
use super::pacing::Arrived;
use crate::host::{blocking, discard, poll_sockets, unix_ms};
use crate::raft::{Batch, Machine, Strains};

/// After applying commands for this long, the thread turns to its sockets and timers.
const SLICE: Duration = Duration::from_millis(4);

/// Renewals wait for the log, so it gets as long as the clients had at the last pause, up to this.
const LONGEST_SLICE: Duration = Duration::from_millis(20);

/// A node with clients strains once it has spent this long on the entries that were waiting.
const STRAIN: Duration = Duration::from_millis(15);

/// The clock is read after this many commands.
const COMMANDS_PER_LOOK: usize = 16;

/// The thread also pauses after this many events, in the middle of a command if need be.
const EVENTS_PER_SLICE: u64 = 16_384;

pub(crate) struct Replica {
    /// One lock, so that a read or a new watch falls between two commands and misses nothing.
    inner: Mutex<Inner>,
    /// Its clock may stand still while the host is suspended, which only makes an expiry late.
    started: Instant,
    started_ms: u64,
    /// Outside the lock, for which the consensus thread must not wait.
    pub(super) connections: AtomicUsize,
    pub(super) strains: Strains,
    pub(super) early_grants: EarlyGrants,
}

struct Inner {
    state: State,
    hub: Hub,
    lock_metrics: LockMetrics,
    /// For how long commands have been applied since the last pause.
    busy: Duration,
    last_pause: Duration,
    round_began: Duration,
    /// The hub's count of events, at the last pause.
    events_before: u64,
    /// Only while this node leads.
    deadlines: Option<Deadlines>,
}

impl Replica {
    /// Its connections' watches may take `watch_bytes` together.
    pub fn new(watch_bytes: usize) -> Self {
        let (state, lock_metrics, busy, events_before, deadlines) = Default::default();
        let inner = Inner {
            state,
            hub: Hub::new(watch_bytes),
            lock_metrics,
            last_pause: Duration::ZERO,
            round_began: Duration::ZERO,
            busy,
            events_before,
            deadlines,
        };
        let (started, started_ms) = (Instant::now(), unix_ms());
        Self {
            inner: inner.into(),
            started,
            started_ms,
            connections: 0.into(),
            strains: Strains::default(),
            early_grants: EarlyGrants::default(),
        }
    }

    pub(super) fn has_clients(&self) -> bool {
        self.connections.load(Relaxed) > 0
    }

    pub(super) fn is_recovering(&self) -> bool {
        self.inner.lock().state.is_recovering()
    }

    pub(super) fn hub(&self) -> MappedMutexGuard<'_, Hub> {
        MutexGuard::map(self.inner.lock(), |inner| &mut inner.hub)
    }

    pub(super) fn expect(&self, id: ConnectionId, pending: Vec<Pending>) -> Option<()> {
        let Inner { state, hub, .. } = &mut *self.inner.lock();
        hub.expect(id, pending, state)
    }

    pub(super) fn version(&self) -> u32 {
        self.inner.lock().state.version()
    }

    pub(super) fn finish_round(&self, round: u64, id: ConnectionId) {
        let Inner { state, hub, .. } = &mut *self.inner.lock();
        hub.finish_round(round, id, state);
    }

    /// The state's counters and zxid, the wake-ups sent from here, and the watches here with their bytes.
    pub(super) fn counts(&self) -> (Counters, Zxid, WakeupsSent, (usize, usize)) {
        let Inner { state, hub, .. } = &*self.inner.lock();
        (state.counters(), state.zxid(), hub.wakeups_sent(), hub.watches())
    }

    pub(super) fn lock_metrics(&self) -> LockMetrics {
        self.inner.lock().lock_metrics.clone()
    }

    pub(super) fn start_timing(&self, container_linger: Duration) -> Timing<'_> {
        self.inner.lock().deadlines = Some(Deadlines::with_container_linger(container_linger));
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

/// An entry, while it is applied.
struct Applying {
    entry: LogEntry,
    time_ms: u64,
    commands: vec::IntoIter<Command>,
    /// Of the latest command, if a pause has come before all were passed on.
    effects: VecDeque<Effect>,
    /// Whom that command hands a lock off to.
    heir: Option<AcquisitionId>,
}

impl Replica {
    fn apply_slice(&self, work: &mut Applying) -> Stop {
        let inner = &mut *self.inner.lock();
        let (moment, was_busy) = (self.moment(work.time_ms), inner.busy);
        let mut applied = 0_usize;
        while inner.pass_on_effects(work, moment) {
            let is_last = work.commands.as_slice().is_empty();
            if is_last || applied > 0 && applied.is_multiple_of(COMMANDS_PER_LOOK) {
                inner.busy = was_busy + (self.started.elapsed() - moment.steady);
            }
            if inner.busy >= inner.last_pause.clamp(SLICE, LONGEST_SLICE) {
                break;
            }
            let Some(command) = work.commands.next() else { return Stop::Finished };
            if is_heavy(&inner.state, &command) {
                return Stop::Heavy((command, inner.state.clone()).into());
            }
            work.heir = if let Command::HandOff(heir, _) = command { Some(heir) } else { None };
            work.entry.apply(&mut inner.state, command);
            if work.heir.is_some() && inner.deadlines.is_some() {
                self.early_grants.note_applied();
            }
            applied += 1;
        }
        (inner.busy, inner.events_before) = (Duration::ZERO, inner.hub.events());
        Stop::Pause
    }

    /// Meanwhile the node serves its clients, and reads see the state as it was before the command.
    async fn apply_elsewhere(&self, work: &mut Applying, (command, mut copy): (Command, State)) {
        let mut entry = mem::replace(&mut work.entry, LogEntry::new(work.time_ms));
        (work.entry, copy) = blocking(move || {
            entry.apply(&mut copy, command);
            (entry, copy)
        })
        .await;
        let inner = &mut *self.inner.lock();
        inner.hub.fall_behind();
        discard(mem::replace(&mut inner.state, copy));
    }

    async fn pause(&self) {
        let (began, last) = (Instant::now(), self.inner.lock().last_pause);
        self.note_strain(last);
        poll_sockets().await;
        self.inner.lock().last_pause = began.elapsed();
    }

    /// The round will take about this much longer.
    fn note_strain(&self, still: Duration) {
        let Inner { state, round_began, .. } = &*self.inner.lock();
        let is_slow = self.started.elapsed() + still >= *round_began + STRAIN;
        self.strains
            .set_own(is_slow && self.has_clients() && state.version() >= FOLLOWER_HINTS_VERSION);
    }

    fn moment(&self, entry_ms: u64) -> Moment {
        // What a restarted node replays has been counted and logged before.
        let is_news = entry_ms >= self.started_ms || self.has_clients();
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
    /// Says whether it has passed on all of them.
    fn pass_on_effects(&mut self, work: &mut Applying, moment: Moment) -> bool {
        let mut fresh = work.entry.effects.drain(..);
        while let Some(effect) = work.effects.pop_front().or_else(|| fresh.next()) {
            if let Some(deadlines) = &mut self.deadlines {
                deadlines.observe(&effect, moment.steady);
            }
            if let Some(now_ms) = moment.news_ms {
                self.lock_metrics.observe(&effect, now_ms);
            }
            self.hub.deliver(effect, &self.state);
            if self.hub.events() >= self.events_before + EVENTS_PER_SLICE {
                work.effects.extend(fresh);
                self.hub.fall_behind();
                return false;
            }
        }
        // Only now: if a resume has voided the release, it is this command that grants.
        work.heir.take().into_iter().for_each(|heir| self.hub.settle_hand_off(heir));
        self.hub.catch_up(&self.state);
        true
    }
}

impl Inspector for Replica {
    fn work(&self, command: &Command) -> Option<usize> {
        let Inner { state, hub, .. } = &*self.inner.lock();
        (!state.ignores(command)).then(|| work_of(state, command) + hub.work_of(command))
    }

    /// If it hands a lock off early, this tells the heir.
    fn hand_off(&self, command: &Command) -> Option<Command> {
        let Inner { state, hub, .. } = &mut *self.inner.lock();
        hub.hand_off(command, state).inspect(|_| self.early_grants.note_told())
    }
}

impl Machine for Replica {
    fn start_round(&self) {
        let inner = &mut *self.inner.lock();
        inner.round_began = self.started.elapsed();
        inner.hub.renew_event_budget();
    }

    fn end_round(&self) {
        self.strains.set_own(false);
    }

    fn apply(&self, Batch { time_ms, commands }: Batch) -> BoxFuture<'_, ()> {
        let (entry, commands) = (LogEntry::new(time_ms), commands.into_iter());
        let mut work = Applying { entry, time_ms, commands, effects: VecDeque::new(), heir: None };
        Box::pin(async move {
            loop {
                match self.apply_slice(&mut work) {
                    Stop::Finished => return,
                    Stop::Pause => self.pause().await,
                    Stop::Heavy(heavy) => {
                        self.note_strain(STRAIN);
                        self.apply_elsewhere(&mut work, *heavy).await;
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
        discard(inner.hub.disconnect_all());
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

    pub fn next_entry(&self, arrived: Arrived) -> Vec<Command> {
        self.with(|deadlines, state, now| {
            if arrived.are_renewals_alone {
                deadlines.postpone();
            }
            deadlines.next_entry(state, arrived.commands, now)
        })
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
