//! A node in its parent's map. That of most locks is no more than the moment of its creation.

use std::num::NonZeroU64;
use std::ops::Deref;

use quorlock_proto::Zxid;
use triomphe::Arc;

use super::node::Node;
use crate::effect::Stat;
use crate::map::{Map, unshare};

#[derive(Clone, Debug)]
pub(super) enum Child {
    /// An acquire made it, and its only child so far is that acquire's entry.
    NewLock(Birth),
    Other(Arc<Node>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Birth {
    zxid: NonZeroU64,
    time_ms: u64,
}

/// Each new lock's node is this, but for its zxids and its time.
static NEW_LOCK: Node = new_lock(Zxid::new(0), 0);

const fn new_lock(zxid: Zxid, time_ms: u64) -> Node {
    Node {
        created_zxid: zxid,
        created_ms: time_ms,
        children_zxid: zxid,
        children_version: 1,
        children_created: 1,
        content: None,
        children: Map::new(),
        entries: 1,
        descendants: 1,
    }
}

impl Birth {
    fn node(self) -> Node {
        new_lock(Zxid::new(self.zxid.get()), self.time_ms)
    }

    fn of(node: &Node) -> Option<Self> {
        let Node { created_zxid, children_version, children_created, entries, descendants, .. } =
            *node;
        let is_new_lock = (children_version, children_created, entries, descendants)
            == (1, 1, 1, 1)
            && node.children_zxid == created_zxid
            && node.content.is_none();
        let zxid = NonZeroU64::new(created_zxid.get()).filter(|_| is_new_lock)?;
        Some(Self { zxid, time_ms: node.created_ms })
    }
}

impl From<Node> for Child {
    #[inline(always)]
    fn from(node: Node) -> Self {
        Birth::of(&node).map_or_else(|| Self::Other(Arc::new(node)), Self::NewLock)
    }
}

impl Child {
    pub fn get(&self) -> NodeRef<'_> {
        match self {
            Self::NewLock(birth) => NodeRef { node: &NEW_LOCK, birth: Some(*birth) },
            Self::Other(node) => NodeRef::from(&**node),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut Node {
        if let Self::NewLock(birth) = *self {
            *self = Self::Other(Arc::new(birth.node()));
        }
        let Self::Other(node) = self else { unreachable!("it was just replaced") };
        unshare(node)
    }

    /// Lets `is_done` change the node. If that says so, the caller is to remove this.
    #[inline(always)]
    pub fn change(&mut self, is_done: impl FnOnce(&mut Node) -> bool) -> bool {
        let mut unpacked = None;
        let is_done = is_done(match self {
            Self::NewLock(birth) => unpacked.insert(birth.node()),
            Self::Other(node) => unshare(node),
        });
        if let Some(node) = unpacked.filter(|_| !is_done) {
            *self = node.into();
        }
        is_done
    }

    pub fn pack(&mut self) {
        if let Self::Other(node) = self
            && let Some(birth) = Birth::of(node)
        {
            *self = Self::NewLock(birth);
        }
    }
}

impl PartialEq for Child {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Other(one), Self::Other(other)) => one == other,
            (Self::NewLock(birth), Self::Other(node))
            | (Self::Other(node), Self::NewLock(birth)) => birth.node() == **node,
            (Self::NewLock(one), Self::NewLock(other)) => one.node() == other.node(),
        }
    }
}

impl Eq for Child {}

/// A node, however it is kept. Its zxids and times are to be had from [`NodeRef::stat`] only.
#[derive(Clone, Copy)]
pub(crate) struct NodeRef<'a> {
    pub node: &'a Node,
    birth: Option<Birth>,
}

impl NodeRef<'_> {
    pub fn stat(self) -> Stat {
        self.birth.map_or_else(|| self.node.own_stat(), |birth| birth.node().own_stat())
    }
}

impl<'a> From<&'a Node> for NodeRef<'a> {
    fn from(node: &'a Node) -> Self {
        Self { node, birth: None }
    }
}

impl Deref for NodeRef<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}
