//! The kinds of watch, which changes each one sees, and what its client is then told.

use std::sync::Arc;

use quorlock_core::{Acl, Change, ChangeKind};
use quorlock_proto::Zxid;

/// What a connection watches a path for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Watch {
    /// ZooKeeper's. However many of a connection's triggers see a change, it gets one event.
    Trigger(Trigger),
    /// The native one. It has a number from its client, and an event of its own for every change.
    Numbered(u64, Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trigger {
    /// Once, when the node is created, set or deleted.
    Data,
    /// Once, when a child comes or goes, or the node is deleted.
    Children,
    /// As both of those, every time.
    Persistent,
    /// As `Data` on the node and on all below it, every time.
    Recursive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Data,
    Children,
    Subtree,
}

/// As what a watch sees a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Aspect {
    OfTheNode,
    OfItsParent,
}

impl Aspect {
    /// The list that decides who may hear of it.
    pub fn acl(self, change: &Change) -> &Acl {
        if self == Self::OfTheNode { &change.acl } else { &change.parent_acl }
    }
}

impl Watch {
    pub(super) const LOWEST: Self = Self::Trigger(Trigger::Data);

    /// How it sees a change that is this many levels below its path, if at all.
    pub(super) fn sees(self, levels_below: usize, kind: ChangeKind) -> Option<Aspect> {
        use ChangeKind::{Deleted, Set};
        let (of_itself, of_children, of_all_below) = match self {
            Self::Trigger(Trigger::Data) | Self::Numbered(_, Scope::Data) => (true, false, false),
            Self::Trigger(Trigger::Children) => (kind == Deleted, true, false),
            Self::Numbered(_, Scope::Children) => (kind != Set, true, false),
            Self::Trigger(Trigger::Persistent) => (true, true, false),
            Self::Trigger(Trigger::Recursive) | Self::Numbered(_, Scope::Subtree) => {
                (true, false, true)
            }
        };
        match levels_below {
            0 => of_itself.then_some(Aspect::OfTheNode),
            1 if of_children => (kind != Set).then_some(Aspect::OfItsParent),
            _ => of_all_below.then_some(Aspect::OfTheNode),
        }
    }

    pub(super) fn fires_once(self) -> bool {
        matches!(self, Self::Trigger(Trigger::Data | Trigger::Children))
    }

    pub(super) fn number(self) -> Option<u64> {
        if let Self::Numbered(number, _) = self { Some(number) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventKind {
    Node(ChangeKind),
    /// Only for triggers, which are not told which child came or went.
    Children,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    /// None for triggers.
    pub watch: Option<u64>,
    pub kind: EventKind,
    pub path: Arc<str>,
    /// The zxid and the cursor of the change. None if a trigger missed it between two connections.
    pub position: Option<(Zxid, u64)>,
}

impl Event {
    /// `path` is that of the changed node.
    pub(super) fn new(
        watch: Option<u64>,
        aspect: Aspect,
        change: &Change,
        path: &Arc<str>,
    ) -> Self {
        let (kind, path) = match (watch, aspect) {
            (None, Aspect::OfItsParent) => {
                (EventKind::Children, change.node.ancestors().next().unwrap_or("/").into())
            }
            _ => (EventKind::Node(change.kind), path.clone()),
        };
        Self { watch, kind, path, position: Some((change.zxid, change.cursor)) }
    }
}
