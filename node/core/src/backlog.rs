//! Work that commands had to leave for later entries.
//!
//! What must be atomic is never left: the end of a session, the removal of its ephemeral nodes, and
//! the steps of a transaction. Only what follows from those can wait, and waiting makes no grant sooner.

use quorlock_proto::{Path, SessionId};
use serde::{Deserialize, Serialize};

use crate::footprint::{self, Footprint};
use crate::map::Map;

/// One piece of unfinished work. It may find that there is nothing left to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Chore {
    /// Release the acquisitions of a session that has ended, from below this number downwards.
    Release { session: SessionId, below: u64, end: End },
    /// Admit the waiters of this lock that have room.
    Admit(Path),
    /// Remove this node and those above it, as far as they were there only for their children.
    Sweep(Path),
    /// Block the user's sessions in this range of ids, or only those that logged in with a secret.
    Block { user: String, only_by_secret: bool, after: SessionId, last: SessionId },
}

/// Why a session is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    Closed,
    Expired,
}

impl Chore {
    fn footprint(&self) -> Footprint {
        footprint::listing(match self {
            Self::Admit(path) | Self::Sweep(path) => path.as_str(),
            Self::Release { .. } | Self::Block { .. } => "",
        })
    }
}

/// First in, first out. A chore that is still unfinished after its turn goes to the back.
#[derive(Clone, Debug, Default, Eq)]
pub(crate) struct Backlog {
    chores: Map<u64, Chore>,
    footprint: Footprint,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.chores.is_empty()
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    pub fn iter(&self) -> impl Iterator<Item = &Chore> {
        self.chores.iter().map(|(_, chore)| chore)
    }

    pub fn push(&mut self, chore: Chore) {
        self.footprint += chore.footprint();
        self.chores.push(self.chores.last().map_or(0, |(last, _)| last + 1), chore);
    }

    pub fn pop(&mut self) -> Option<Chore> {
        let first = self.chores.first()?.0;
        self.chores.remove(&first).inspect(|chore| self.footprint -= chore.footprint())
    }
}

impl PartialEq for Backlog {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
