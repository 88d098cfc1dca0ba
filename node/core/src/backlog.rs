//! Work that commands had to leave for later entries.
//!
//! What must be atomic is never left: the end of a session, the removal of its ephemeral nodes, the
//! steps of a transaction, and the revocation of a credential. Waiting makes no grant come sooner.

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
            Self::Release { .. } => "",
        })
    }
}

/// First in, first out, but sweeps come last, since nobody waits for one.
/// A chore that is still unfinished after its turn goes to the back.
#[derive(Clone, Debug, Default, Eq)]
pub(crate) struct Backlog {
    /// The others, and then the sweeps.
    queues: [Map<u64, Chore>; 2],
    footprint: Footprint,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(Map::is_empty)
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    pub fn iter(&self) -> impl Iterator<Item = &Chore> {
        self.queues.iter().flat_map(Map::iter).map(|(_, chore)| chore)
    }

    pub fn push(&mut self, chore: Chore) {
        self.footprint += chore.footprint();
        let queue = &mut self.queues[usize::from(matches!(chore, Chore::Sweep(_)))];
        queue.push(queue.last().map_or(0, |(last, _)| last + 1), chore);
    }

    pub fn pop(&mut self) -> Option<Chore> {
        let queue = self.queues.iter_mut().find(|queue| !queue.is_empty())?;
        let first = queue.first()?.0;
        queue.remove(&first).inspect(|chore| self.footprint -= chore.footprint())
    }
}

impl PartialEq for Backlog {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
