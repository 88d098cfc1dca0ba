//! One place in a queue.

use quorlock_proto::Path;
use triomphe::Arc;

use super::recipes::{Family, Recipe, is_reader};
use crate::command::{AcquisitionId, Mode};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Its sequence number in its lock's node.
    pub number: u64,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// An acquire made it. Its znode is worked out from the acquisition when somebody looks.
    Native(AcquisitionId, Mode),
    /// A sequential create made it, as ZooKeeper's recipes do, and the tree has its znode.
    Plain(Arc<PlainEntry>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlainEntry {
    pub path: Path,
    /// When it was admitted or, until then, made.
    pub since_ms: u64,
}

impl Entry {
    pub fn plain(path: &Path, since_ms: u64) -> Option<Self> {
        let origin = Origin::Plain(Arc::new(PlainEntry { path: path.clone(), since_ms }));
        Some(Self { number: Self::number_in(path)?, origin })
    }

    /// The number of the plain entry at `path`, which a sequential name ends with.
    pub fn number_in(path: &Path) -> Option<u64> {
        let text = path.as_str();
        text.get(text.len().checked_sub(10)?..)?.parse().ok()
    }

    /// To the queue every plain entry is exclusive. Its own recipe decides when it holds.
    pub fn mode(&self) -> Mode {
        if let Origin::Native(_, mode) = self.origin { mode } else { Mode::Exclusive }
    }

    pub fn acquisition(&self) -> Option<AcquisitionId> {
        if let Origin::Native(id, _) = self.origin { Some(id) } else { None }
    }

    pub fn as_plain(&self) -> Option<&PlainEntry> {
        if let Origin::Plain(plain) = &self.origin { Some(plain) } else { None }
    }

    pub fn recipe(&self) -> Recipe {
        self.as_plain().map_or(Recipe::Native, |plain| Recipe::of_plain(&plain.path))
    }

    pub fn family(&self) -> Option<Family> {
        Family::of_plain(&self.as_plain()?.path)
    }

    /// Whether it is a reader of kazoo's or Curator's read/write lock.
    pub fn is_plain_reader(&self) -> bool {
        self.as_plain().is_some_and(|plain| is_reader(&plain.path))
    }
}
