//! The whole replicated state, and the one door into it.

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use quorlock_proto::{Path, SessionId, Zxid};

use crate::acquisitions::Acquisition;
use crate::history::History;
use crate::queues::Queues;
use crate::sessions::Session;
use crate::tree::Tree;
use crate::{
    AcquisitionId, Command, Directory, Effect, FIRST_VERSION, Limits, Quotas, Timer, Users,
};

/// Everything that the cluster agrees on.
///
/// Its maps are persistent, so a clone takes constant time. Snapshots and the rollback of a failed
/// transaction rest on that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub(crate) version: u32,
    pub(crate) limits: Limits,
    pub(crate) zxid: Zxid,
    pub(crate) tree: Tree,
    pub(crate) sessions: OrdMap<SessionId, Session>,
    /// Ephemeral nodes made by a plain create. Those made by an acquire go with their acquisition.
    pub(crate) ephemerals: OrdSet<(SessionId, Path)>,
    pub(crate) acquisitions: OrdMap<AcquisitionId, Acquisition>,
    pub(crate) queues: Queues,
    pub(crate) quotas: Quotas,
    pub(crate) releases: u64,
    pub(crate) wakeups: u64,
    pub(crate) users: Users,
    pub(crate) anonymous_sessions: u64,
    pub(crate) directory: Arc<Directory>,
    /// For how long a restored cluster still admits no lock.
    pub(crate) quarantine_ms: u64,
    pub(crate) history: Arc<History>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: FIRST_VERSION,
            limits: Limits::default(),
            zxid: Zxid::default(),
            tree: Tree::default(),
            sessions: OrdMap::new(),
            ephemerals: OrdSet::new(),
            acquisitions: OrdMap::new(),
            queues: Queues::default(),
            quotas: Quotas::default(),
            releases: 0,
            wakeups: 0,
            users: Users::default(),
            anonymous_sessions: 0,
            directory: Arc::default(),
            quarantine_ms: 0,
            history: Arc::default(),
        }
    }
}

/// What all the changes of one command share.
pub(crate) struct Context<'a> {
    pub zxid: Zxid,
    pub time_ms: u64,
    pub effects: &'a mut Vec<Effect>,
    /// Whether the command has used up its zxid.
    pub changed: bool,
}

impl Context<'_> {
    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn time_since(&self, start_ms: u64) -> Duration {
        Duration::from_millis(self.time_ms.saturating_sub(start_ms))
    }

    pub fn start_timer(&mut self, timer: Timer, after_ms: u64) {
        self.emit(Effect::StartTimer(timer, Duration::from_millis(after_ms)));
    }
}

impl State {
    /// Applies a committed command, which the leader stamped with the Unix time `time_ms`, and
    /// appends its effects.
    pub fn apply(&mut self, command: Command, time_ms: u64, effects: &mut Vec<Effect>) {
        if !self.accepts(&command) {
            return;
        }
        let cx =
            &mut Context { zxid: Zxid::new(self.zxid.get() + 1), time_ms, effects, changed: false };
        match command {
            Command::Open { connection, secret, timeout_ms, identity, login, principals } => {
                match self.admit_session(timeout_ms, &login, time_ms) {
                    Ok(ownership) => {
                        let new = Session::new(secret, timeout_ms, identity, ownership, principals);
                        self.open(connection, new, cx);
                    }
                    Err(refusal) => cx.emit(Effect::Rejected { connection, refusal }),
                }
            }
            Command::Resume {
                connection,
                session,
                secret,
                epoch,
                login,
                principals,
                early_grants,
                ..
            } => match self.resume(session, secret, epoch, &login, principals, time_ms) {
                Ok(attachment) => {
                    for (number, pass) in early_grants {
                        self.take_over(AcquisitionId { session, number }, pass, cx);
                    }
                    cx.emit(Effect::Attached(connection, attachment));
                }
                Err(refusal) => cx.emit(Effect::Rejected { connection, refusal }),
            },
            Command::KeepAlive { session, epoch, ticket, acknowledged } => {
                if self.hear(session, epoch, acknowledged).is_some() {
                    cx.emit(Effect::Alive { session, ticket });
                }
            }
            Command::Request { session, epoch, number, acknowledged, operation } => {
                if self.hear(session, epoch, acknowledged).is_some() {
                    self.request(session, number, operation, cx);
                }
            }
            Command::Fire(Timer::Session(session)) => {
                self.record_expiry(session, cx);
                self.end_session(session, "expired", cx);
            }
            Command::Fire(Timer::MinimumHold(id)) => self.end_minimum_hold(id, cx),
            Command::Fire(Timer::MaximumHold(id)) => self.end_maximum_hold(id, cx),
            Command::Fire(Timer::Revocation(id)) => self.release(id, false, cx),
            Command::Fire(Timer::Ttl(path, modified)) => self.tree.lapse(&path, modified, cx),
            Command::Fire(Timer::Sweep(path, emptied)) => self.tree.sweep(&path, emptied, cx),
            Command::Fire(Timer::Quarantine(left_ms)) => self.end_quarantine_step(left_ms, cx),
            Command::Fire(Timer::Dismissal(session)) => self.dismiss(session, cx),
            Command::Configure(quotas) => self.quotas = quotas,
            Command::HandOff(heir, pass) => self.take_over(heir, pass, cx),
            Command::Members(ids) => self.set_members(&ids, cx),
            Command::Advertise(member, address) => self.advertise(member, address, cx),
            Command::Administer { login, host, what, why } => {
                self.record_call(&login, host, what, why, cx)
            }
            Command::Upgrade(version) => self.version = self.version.max(version),
            Command::SetLimits(values) => self.limits.update(&values),
            Command::TakeDigest | Command::Digest { .. } => {}
        }
        if cx.changed {
            self.zxid = cx.zxid;
        }
    }

    /// Every running timer, and how long a leader that starts at the Unix time `now_ms` must wait.
    ///
    /// Sessions and revocations get their full time again, because safety rests on them. Holds
    /// and times to live get what the wall clock says is left.
    pub(crate) fn timers(&self, now_ms: u64) -> impl Iterator<Item = (Timer, Duration)> {
        let sessions =
            self.sessions.iter().map(|(id, session)| (Timer::Session(*id), session.life_ms()));
        let holds = self.acquisitions.iter().flat_map(move |(id, each)| each.timers(*id, now_ms));
        sessions
            .chain(self.sessions.iter().filter_map(move |(id, it)| it.dismissal_timer(*id, now_ms)))
            .chain(holds)
            .chain(self.tree.timers(now_ms))
            .chain(self.quarantine_timer())
            .map(|(timer, left_ms)| (timer, Duration::from_millis(left_ms)))
    }
}

/// What is left of `length_ms`. A clock that has gone back never makes it longer than it was.
pub(crate) fn time_left(start_ms: u64, length_ms: u64, now_ms: u64) -> u64 {
    length_ms.saturating_sub(now_ms.saturating_sub(start_ms))
}
