//! One stored node. It knows its children by name, and not its own path.

use bytes::Bytes;
use quorlock_proto::{Path, SessionId, Zxid};
use triomphe::Arc;

use super::child::{Child, NodeRef};
use super::name::{NodeName, Wanted};
use crate::access::Acl;
use crate::command::Timer;
use crate::context::time_left;
use crate::effect::Stat;
use crate::footprint::{self, Footprint};
use crate::map::Map;

/// ZooKeeper's clients create a container and its child in two steps, and would pay for both in
/// every lock cycle if it went at once.
const LINGER_MS: u64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Node {
    pub(super) created_zxid: Zxid,
    pub(super) created_ms: u64,
    pub(super) children_zxid: Zxid,
    pub children_version: u64,
    /// Also the next sequence number.
    pub children_created: u64,
    /// None for a node that an acquire made and that nobody has written to. It goes with its last child.
    pub content: Option<Arc<Content>>,
    pub(super) children: Map<NodeName, Child>,
    /// The children that are entries of a native lock. Only their number is kept here.
    pub(super) entries: u32,
    /// At any depth, with such entries.
    pub(super) descendants: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Content {
    pub kind: Kind,
    /// None is ZooKeeper's null.
    pub value: Option<Bytes>,
    pub version: u64,
    pub acl: Acl,
    pub acl_version: u64,
    pub modified_zxid: Zxid,
    pub modified_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Persistent,
    /// A sequential one stands in its parent's queue.
    Ephemeral {
        owner: SessionId,
        is_queued: bool,
    },
    Container,
    Ttl {
        ttl_ms: u64,
        lapsed: bool,
    },
    LingeringContainer,
    /// Persistent, and in its parent's queue: kazoo's lock can be asked to make these.
    Contender,
}

impl Kind {
    pub fn owner(self) -> Option<SessionId> {
        if let Self::Ephemeral { owner, .. } = self { Some(owner) } else { None }
    }

    pub fn is_queued(self) -> bool {
        matches!(self, Self::Ephemeral { is_queued: true, .. } | Self::Contender)
    }

    pub(super) fn is_timed(self) -> bool {
        matches!(self, Self::Ttl { .. } | Self::LingeringContainer)
    }
}

impl Content {
    pub fn empty() -> Self {
        Self { value: Some(Bytes::new()), ..Self::default() }
    }

    pub(super) fn acl_in(content: &Option<Arc<Self>>) -> &Acl {
        content.as_ref().map_or(Acl::OPEN, |content| &content.acl)
    }

    pub fn value_length(&self) -> usize {
        self.value.as_ref().map_or(0, Bytes::len)
    }

    /// What it adds to that of a bare node at `path`.
    pub fn footprint(&self, path: &str) -> Footprint {
        let by_kind = match self.kind {
            Kind::Ephemeral { .. } => footprint::listing(path),
            kind if kind.is_timed() => footprint::node_timer(path),
            _ => Footprint::default(),
        };
        by_kind + footprint::value(self.value_length()) + footprint::acl(&self.acl)
    }
}

impl Node {
    pub(super) fn new(content: Option<Content>, zxid: Zxid, time_ms: u64) -> Self {
        let stamp = |it| Arc::new(Content { modified_zxid: zxid, modified_ms: time_ms, ..it });
        Self {
            created_zxid: zxid,
            created_ms: time_ms,
            children_zxid: zxid,
            content: content.map(stamp),
            ..Self::default()
        }
    }

    /// One with no children yet, which was created and last had a child come or go at these `zxids`.
    pub fn stored(
        content: Option<Content>,
        [created_zxid, children_zxid]: [Zxid; 2],
        created_ms: u64,
    ) -> Self {
        Self {
            created_zxid,
            children_zxid,
            created_ms,
            content: content.map(Arc::new),
            ..Self::default()
        }
    }

    /// An acknowledged write must not vanish when a lock is released, so this makes it persistent.
    pub(super) fn content_mut(&mut self) -> &mut Content {
        let (modified_zxid, modified_ms) = (self.created_zxid, self.created_ms);
        let empty = || Arc::new(Content { modified_zxid, modified_ms, ..Content::empty() });
        Arc::make_mut(self.content.get_or_insert_with(empty))
    }

    pub fn kind(&self) -> Option<Kind> {
        self.content.as_ref().map(|content| content.kind)
    }

    pub fn acl(&self) -> &Acl {
        Content::acl_in(&self.content)
    }

    pub fn value(&self) -> Option<Bytes> {
        self.content.as_ref().map_or(Some(Bytes::new()), |content| content.value.clone())
    }

    pub fn child(&self, name: &str) -> Option<NodeRef<'_>> {
        self.children.get(&Wanted::new(name)).map(Child::get)
    }

    pub(super) fn child_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.children.get_mut(&Wanted::new(name)).map(Child::get_mut)
    }

    /// Says whether the name was free.
    pub(super) fn add_child(&mut self, name: &str, child: Self) -> bool {
        let (name, before) = (Wanted::new(name), self.children.len());
        self.descendants += 1 + child.descendants;
        self.children.get_or_insert_with(&name, || (name.to_name(), child.into()));
        self.children.len() > before
    }

    /// Those of its stored children that sort after `name`.
    pub fn names_after<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        self.children.iter_from(std::ops::Bound::Excluded(&Wanted::new(name))).map(|(name, _)| name)
    }

    pub fn has_entries(&self) -> bool {
        self.entries > 0
    }

    pub fn descendants(&self) -> usize {
        self.descendants as usize
    }

    pub fn child_count(&self) -> u64 {
        self.children.len() as u64 + u64::from(self.entries)
    }

    pub(super) fn own_stat(&self) -> Stat {
        let content = self.content.as_deref();
        Stat {
            created_zxid: self.created_zxid,
            modified_zxid: content.map_or(self.created_zxid, |it| it.modified_zxid),
            children_zxid: self.children_zxid,
            created_ms: self.created_ms,
            modified_ms: content.map_or(self.created_ms, |it| it.modified_ms),
            version: content.map_or(0, |it| it.version),
            children_version: self.children_version,
            children_created: self.children_created,
            acl_version: content.map_or(0, |it| it.acl_version),
            owner: self.kind().and_then(Kind::owner),
            value_length: content.map_or(0, Content::value_length) as u64,
            children: self.child_count(),
        }
    }

    /// Whether it was there only for children that have gone.
    pub(super) fn is_spent(&self) -> bool {
        self.child_count() == 0
            && match self.kind() {
                None | Some(Kind::Container) => self.children_created > 0,
                Some(Kind::Ttl { lapsed, .. }) => lapsed,
                Some(_) => false,
            }
    }

    /// A child has come, or gone.
    pub(super) fn count_child(&mut self, is_new: bool, zxid: Zxid) {
        self.children_created += u64::from(is_new);
        self.children_version += 1;
        self.children_zxid = zxid;
    }

    pub(super) fn is_lingering(&self) -> bool {
        self.kind() == Some(Kind::LingeringContainer)
            && self.child_count() == 0
            && self.children_created > 0
    }

    /// The timer that runs for it now, and the milliseconds left on it.
    pub(super) fn timer(&self, path: impl FnOnce() -> Path, now_ms: u64) -> Option<(Timer, u64)> {
        let content = self.content.as_ref()?;
        match content.kind {
            Kind::Ttl { ttl_ms, lapsed: false } => Some((
                Timer::Ttl(path(), content.modified_zxid),
                time_left(content.modified_ms, ttl_ms, now_ms),
            )),
            _ => self.is_lingering().then(|| (Timer::Sweep(path(), self.children_zxid), LINGER_MS)),
        }
    }
}
