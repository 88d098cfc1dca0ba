//! The whole replicated state: its parts, side by side. `apply` changes them, and `read` looks at them.

use std::sync::Arc;

use quorlock_proto::{SessionId, Zxid};

use crate::access::Users;
use crate::backlog::Backlog;
use crate::command::Command;
use crate::directory::Directory;
use crate::history::History;
use crate::limits::Limits;
use crate::rules::Rules;
use crate::sessions::{Caller, Sessions};
use crate::znodes::Znodes;

/// Everything that the cluster agrees on. A clone takes constant time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub(crate) zxid: Zxid,
    pub(crate) rules: Rules,
    pub(crate) znodes: Znodes,
    pub(crate) sessions: Sessions,
    pub(crate) users: Users,
    pub(crate) backlog: Backlog,
    pub(crate) directory: Arc<Directory>,
    pub(crate) history: Arc<History>,
}

/// How much the state holds, and how much it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct Counters {
    pub sessions: u64,
    pub znodes: u64,
    pub entries: u64,
    pub waiters: u64,
    pub releases: u64,
    pub wakeups: u64,
    pub data_bytes: u64,
    /// Those from a plain create.
    pub ephemerals: u64,
}

impl State {
    /// The cluster version. It never falls.
    pub fn version(&self) -> u32 {
        self.rules.version
    }

    /// Whether `command` has an effect at the present version, and so may be logged.
    pub fn accepts(&self, command: &Command) -> bool {
        matches!(command, Command::Upgrade(_)) || command.since() <= self.version()
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        &self.rules.limits
    }

    /// Who may connect.
    pub fn users(&self) -> &Users {
        &self.users
    }

    /// The members.
    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// That of the latest change.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// The cursor of the latest [`Change`](crate::Change).
    pub fn cursor(&self) -> u64 {
        self.znodes.tree.cursor()
    }

    /// Whether there is work for [`Command::Continue`].
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Whether it refuses locks, until the holders from before a restore have surely stopped.
    pub fn is_recovering(&self) -> bool {
        self.rules.check_not_quarantined().is_err()
    }

    /// Whether `command` is a request from a connection that its session has left, and so will
    /// have no effect on this state or any later one.
    pub fn ignores(&self, command: &Command) -> bool {
        let (Command::Request { session, epoch, .. } | Command::Skip { session, epoch, .. }) =
            command
        else {
            return false;
        };
        self.sessions.get(*session).is_some_and(|now| now.epoch > *epoch)
    }

    /// The present counts.
    pub fn counters(&self) -> Counters {
        let Znodes { tree, locks } = &self.znodes;
        Counters {
            sessions: self.sessions.len() as u64,
            znodes: tree.len() as u64,
            entries: locks.queues.entries(),
            waiters: locks.queues.waiters(),
            releases: locks.releases,
            wakeups: locks.wakeups,
            data_bytes: (self.znodes.footprint() + self.backlog.footprint()).shown(self.version()),
            ephemerals: tree.ephemeral_count() as u64,
        }
    }

    pub(crate) fn caller(&self, session: SessionId) -> Caller<'_> {
        Caller::new(session, &self.sessions, &self.users)
    }
}
