//! The znode tree. It keeps each node's counters right and reports every change; whether a change
//! is allowed is for its callers to decide.

use std::cmp::Ordering;
use std::ops::Bound;

use bytes::Bytes;
use equivalent::{Comparable, Equivalent};
use imbl::OrdMap;
use quorlock_proto::{Code, Path, Refusal, SessionId, Zxid};
use serde::{Deserialize, Serialize};

use crate::queues::Place;
use crate::state::{Context, time_left};
use crate::{Change, ChangeKind, Effect, Stat, Timer};

/// Tells a node from every other that has had its path: the cursor of its creation.
pub(crate) type NodeId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Znode {
    pub id: NodeId,
    pub kind: Kind,
    pub value: Bytes,
    pub version: u64,
    pub children: u64,
    /// Also the next sequence number.
    pub children_created: u64,
    created_zxid: Zxid,
    modified_zxid: Zxid,
    children_zxid: Zxid,
    created_ms: u64,
    modified_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    #[default]
    Persistent,
    /// A sequential one has a place in its parent's queue.
    Ephemeral {
        owner: SessionId,
        place: Option<Place>,
    },
    Container,
    /// Made by an acquire. It goes with its last child, unless somebody stores a value in it.
    Implicit,
    Ttl {
        ttl_ms: u64,
        lapsed: bool,
    },
}

impl Znode {
    pub fn stat(&self) -> Stat {
        Stat {
            created_zxid: self.created_zxid,
            modified_zxid: self.modified_zxid,
            children_zxid: self.children_zxid,
            created_ms: self.created_ms,
            modified_ms: self.modified_ms,
            version: self.version,
            children_version: 2 * self.children_created - self.children,
            owner: match self.kind {
                Kind::Ephemeral { owner, .. } => Some(owner),
                _ => None,
            },
            value_length: self.value.len() as u64,
            children: self.children,
        }
    }

    fn is_spent(&self) -> bool {
        self.children == 0
            && match self.kind {
                Kind::Container | Kind::Implicit => self.children_created > 0,
                Kind::Ttl { lapsed, .. } => lapsed,
                Kind::Persistent | Kind::Ephemeral { .. } => false,
            }
    }

    fn timer(&self, path: &Path) -> Option<(Timer, u64)> {
        let Kind::Ttl { ttl_ms, lapsed: false } = self.kind else { return None };
        Some((Timer::Ttl(path.clone(), self.modified_zxid), ttl_ms))
    }

    fn start_timer(&self, path: &Path, cx: &mut Context) {
        if let Some((timer, ttl_ms)) = self.timer(path) {
            cx.start_timer(timer, ttl_ms);
        }
    }

    fn stop_timer(&self, path: &Path, cx: &mut Context) {
        cx.effects.extend(self.timer(path).map(|(timer, _)| Effect::StopTimer(timer)));
    }
}

/// Depth, then path. That puts the children of a node side by side, in order of their names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key(usize, Path);

/// Finds a [`Key`] without building a [`Path`].
struct Probe<'a>(usize, &'a str);

impl<'a> Probe<'a> {
    fn of(path: &'a Path) -> Self {
        Self(path.depth(), path.as_str())
    }

    fn above(path: &'a Path) -> impl Iterator<Item = Self> {
        (0..path.depth()).rev().zip(path.ancestors()).map(|(depth, text)| Self(depth, text))
    }
}

impl Equivalent<Key> for Probe<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        self.compare(key).is_eq()
    }
}

impl Comparable<Key> for Probe<'_> {
    fn compare(&self, key: &Key) -> Ordering {
        (self.0, self.1).cmp(&(key.0, key.1.as_str()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// Boxed, because each insertion and removal moves its neighbours in the map.
    nodes: OrdMap<Key, Box<Znode>>,
    cursor: u64,
}

impl Default for Tree {
    fn default() -> Self {
        Self { nodes: OrdMap::unit(Key(0, Path::root()), Box::default()), cursor: 0 }
    }
}

impl Tree {
    /// How many changes there have been.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Not counting the root.
    pub fn len(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn get(&self, path: &Path) -> Option<&Znode> {
        self.nodes.get(&Probe::of(path)).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut Znode> {
        self.nodes.get_mut(&Probe::of(path)).map(Box::as_mut)
    }

    pub fn require(&self, path: &Path) -> Result<&Znode, Refusal> {
        self.get(path).ok_or_else(|| Refusal::new(Code::NoNode, format!("{path} does not exist")))
    }

    /// The children of `parent` whose names sort after `after`.
    pub fn children(&self, parent: &Path, after: &str) -> impl Iterator<Item = &Path> {
        let depth = parent.depth() + 1;
        let prefix = if parent.is_root() { "/".into() } else { format!("{parent}/") };
        let start = format!("{prefix}{after}");
        let range = self.nodes.range((Bound::Excluded(Probe(depth, &start)), Bound::Unbounded));
        range.map_while(move |(Key(at, path), _)| {
            (*at == depth && path.as_str().starts_with(&prefix)).then_some(path)
        })
    }

    /// The node at `path` if there is one. Refuses if `path` could never have a child.
    pub fn check_parent(&self, path: &Path) -> Result<Option<&Znode>, Refusal> {
        let itself = self.get(path);
        let nearest = itself.map(|node| (path.as_str(), node)).or_else(|| {
            Probe::above(path).find_map(|at| Some((at.1, self.nodes.get(&at)?.as_ref())))
        });
        if let Some((at, Znode { kind: Kind::Ephemeral { .. }, .. })) = nearest {
            let message = format!("{at} is ephemeral and can have no children; use another path");
            return Err(Refusal::new(Code::EphemeralParent, message));
        }
        Ok(itself)
    }

    /// Creates `path` and whatever is missing above it.
    pub fn ensure(&mut self, path: &Path, kind: Kind, cx: &mut Context) {
        if self.get(path).is_some() {
            return;
        }
        if Probe::above(path).next().is_some_and(|parent| !self.nodes.contains_key(&parent))
            && let Some(parent) = path.parent()
        {
            self.ensure(&parent, kind, cx);
        }
        self.insert(path.clone(), kind, Bytes::new(), cx);
    }

    /// The path must be free, and its parent must exist.
    pub fn insert(&mut self, path: Path, kind: Kind, value: Bytes, cx: &mut Context) -> Stat {
        let parent = self.parent_mut(&path);
        parent.children += 1;
        parent.children_created += 1;
        parent.children_zxid = cx.zxid;
        self.report(ChangeKind::Created, &path, cx);
        let node = Znode {
            id: self.cursor,
            kind,
            value,
            created_zxid: cx.zxid,
            modified_zxid: cx.zxid,
            children_zxid: cx.zxid,
            created_ms: cx.time_ms,
            modified_ms: cx.time_ms,
            ..Znode::default()
        };
        node.start_timer(&path, cx);
        let stat = node.stat();
        self.nodes.insert(Key(path.depth(), path), node.into());
        stat
    }

    /// The node must exist.
    pub fn set(&mut self, path: &Path, value: Bytes, cx: &mut Context) -> Stat {
        self.report(ChangeKind::Set, path, cx);
        let node = self.get_mut(path).expect("the caller found the node");
        node.stop_timer(path, cx);
        node.value = value;
        node.version += 1;
        node.modified_zxid = cx.zxid;
        node.modified_ms = cx.time_ms;
        node.kind = match node.kind {
            // An acknowledged write must not vanish when the lock is released.
            Kind::Implicit => Kind::Persistent,
            Kind::Ttl { ttl_ms, .. } => Kind::Ttl { ttl_ms, lapsed: false },
            other => other,
        };
        node.start_timer(path, cx);
        node.stat()
    }

    /// The node must exist, have no children, and not be the root.
    pub fn remove(&mut self, path: &Path, cx: &mut Context) -> Box<Znode> {
        let node = self.nodes.remove(&Probe::of(path)).expect("the caller found the node");
        let parent = self.parent_mut(path);
        parent.children -= 1;
        parent.children_zxid = cx.zxid;
        node.stop_timer(path, cx);
        self.report(ChangeKind::Deleted, path, cx);
        node
    }

    /// Removes the nodes above `path` that were there only for their children.
    pub fn sweep_above(&mut self, path: &Path, cx: &mut Context) {
        for probe in Probe::above(path) {
            match self.nodes.get_key_value(&probe) {
                Some((Key(_, spent), node)) if node.is_spent() => self.remove(&spent.clone(), cx),
                _ => break,
            };
        }
    }

    /// Ends a node's time to live, unless it was set while the timer's command was on its way.
    pub fn lapse(&mut self, path: &Path, modified: Zxid, cx: &mut Context) {
        let Some(node) = self.get_mut(path).filter(|node| node.modified_zxid == modified) else {
            return;
        };
        let Kind::Ttl { lapsed, .. } = &mut node.kind else { return };
        *lapsed = true;
        if node.is_spent() {
            self.remove(path, cx);
            self.sweep_above(path, cx);
        }
    }

    pub fn timers(&self, now_ms: u64) -> impl Iterator<Item = (Timer, u64)> {
        self.nodes.iter().filter_map(move |(Key(_, path), node)| {
            let (timer, ttl_ms) = node.timer(path)?;
            Some((timer, time_left(node.modified_ms, ttl_ms, now_ms)))
        })
    }

    fn parent_mut(&mut self, path: &Path) -> &mut Znode {
        let parent = Probe::above(path).next().and_then(|parent| self.nodes.get_mut(&parent));
        parent.expect("every node but the root has a parent")
    }

    fn report(&mut self, kind: ChangeKind, path: &Path, cx: &mut Context) {
        self.cursor += 1;
        let change = Change { kind, path: path.clone(), zxid: cx.zxid, cursor: self.cursor };
        cx.emit(Effect::Change(change));
    }
}
