//! Changes to znodes, for watches. Most have no watcher, so their paths are put together on demand.

use std::borrow::Cow;

use quorlock_proto::{Path, Zxid};

use crate::access::Acl;
use crate::{entry_names, footprint};

/// One change to one znode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// What happened.
    pub kind: ChangeKind,
    /// To which node.
    pub node: NodePath,
    /// In which transaction.
    pub zxid: Zxid,
    /// Counts changes from 1, with no gaps.
    pub cursor: u64,
    /// Decides who may hear of it.
    pub acl: Acl,
    /// Decides who may hear of it as a change to the parent's children.
    pub parent_acl: Acl,
}

impl Change {
    /// Roughly the memory that it keeps alive, beside its own size.
    pub fn weight(&self) -> usize {
        let acls = footprint::acl(&self.acl) + footprint::acl(&self.parent_acl);
        self.node.within.as_str().len() + acls.memory as usize
    }
}

/// What can happen to a znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum ChangeKind {
    Created,
    Set,
    Deleted,
}

/// The start of a path that some command had anyway, or an entry of the lock there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodePath {
    within: Path,
    length: u32,
    entry: Option<u64>,
}

impl From<&Path> for NodePath {
    fn from(path: &Path) -> Self {
        Self::new(path, path.as_str().len(), None)
    }
}

impl NodePath {
    pub(crate) fn new(within: &Path, length: usize, entry: Option<u64>) -> Self {
        Self { within: within.clone(), length: length.max(1) as u32, entry }
    }

    fn start(&self) -> &str {
        &self.within.as_str()[..self.length as usize]
    }

    /// The whole path.
    pub fn text(&self) -> Cow<'_, str> {
        match self.entry {
            None => self.start().into(),
            Some(number) => [self.start(), "/", &entry_names::name(number)].concat().into(),
        }
    }

    /// The text of each path above it, from the parent up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        let start = self.start();
        let slashes = (0..start.len()).rev().filter(move |at| start.as_bytes()[*at] == b'/');
        let above = slashes.filter(move |_| start != "/").map(move |at| &start[..at.max(1)]);
        self.entry.map(|_| start).into_iter().chain(above)
    }

    /// How many names it has.
    pub fn depth(&self) -> usize {
        self.ancestors().count()
    }

    /// Whether its text may be `top` or start with it, as far as that is quick to tell.
    pub fn may_start_with(&self, top: &str) -> bool {
        self.start().starts_with(top) || self.entry.is_some() && top.starts_with(self.start())
    }
}
