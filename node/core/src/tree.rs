//! The znode tree. It keeps each node's counters right and reports every change; whether a change
//! is allowed is for its callers to decide.

use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use equivalent::{Comparable, Equivalent};
use imbl::OrdMap;
use quorlock_proto::limits::MAX_PATH_DEPTH;
use quorlock_proto::{Path, Zxid};

use crate::state::Context;
use crate::znode::{Kind, Znode};
use crate::{Acl, Change, ChangeKind, Effect, Permission, Principal, Reason, Stat, Timer};

/// Tells a node from every other that has had its path: the cursor of its creation or, for a
/// built-in node, a number from the other end.
pub(crate) type NodeId = u64;

/// The nodes that ZooKeeper clients expect to find, each with its number of children.
const BUILT_IN: [(&str, u64); 4] =
    [("/", 1), ("/zookeeper", 2), ("/zookeeper/config", 0), ("/zookeeper/quota", 0)];

pub(crate) fn is_built_in(path: &Path) -> bool {
    BUILT_IN.iter().any(|(built_in, _)| path.as_str() == *built_in)
}

/// What every path below `top` starts with.
fn prefix_below(top: &Path) -> String {
    if top.is_root() { "/".into() } else { format!("{top}/") }
}

/// Depth, then path. That puts the children of a node side by side, in order of their names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tree {
    /// Boxed, because each insertion and removal moves its neighbours in the map.
    nodes: OrdMap<Key, Box<Znode>>,
    cursor: u64,
    /// Not counting the built-in nodes as they start.
    bytes: i64,
}

impl Default for Tree {
    fn default() -> Self {
        let nodes = BUILT_IN.into_iter().zip(0..).map(|((text, children), number)| {
            let path = Path::parse(text).expect("the path is valid");
            let empty = Znode::new(Kind::Persistent, Some(Bytes::new()));
            let mut node = Znode { id: NodeId::MAX - number, children, ..empty };
            if path.name() == "config" {
                // ZooKeeper shows that version as -1.
                (node.acl, node.acl_version) = (Acl::read_only(), u32::MAX.into());
            }
            (Key(path.depth(), path), Box::new(node))
        });
        Self { nodes: nodes.collect(), cursor: 0, bytes: 0 }
    }
}

impl Tree {
    /// The built-in nodes alone, after this many changes.
    pub fn at_cursor(cursor: u64) -> Self {
        Self { cursor, ..Self::default() }
    }

    /// Every node, each after its parent.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Znode)> {
        self.nodes.iter().map(|(Key(_, path), node)| (path, node.as_ref()))
    }

    /// Adds a stored node as it is, unless its path is taken or its parent is missing.
    pub fn put_back(&mut self, path: Path, node: Znode) -> Option<()> {
        self.bytes += node.bytes(&path) as i64;
        if is_built_in(&path) {
            let fresh = self.nodes.get_mut(&Probe::of(&path))?;
            self.bytes -= fresh.bytes(&path) as i64;
            **fresh = Znode { children: fresh.children, ..node };
            return Some(());
        }
        self.nodes.get_mut(&Probe::above(&path).next()?)?.children += 1;
        self.nodes.insert(Key(path.depth(), path), node.into()).is_none().then_some(())
    }

    /// How many changes there have been.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Not counting the built-in nodes.
    pub fn len(&self) -> usize {
        self.nodes.len() - BUILT_IN.len()
    }

    /// What counts towards the data quota.
    pub fn bytes(&self) -> u64 {
        self.bytes.try_into().unwrap_or(0)
    }

    pub fn get(&self, path: &Path) -> Option<&Znode> {
        self.nodes.get(&Probe::of(path)).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut Znode> {
        self.nodes.get_mut(&Probe::of(path)).map(Box::as_mut)
    }

    pub fn require(&self, path: &Path) -> Result<&Znode, Reason> {
        self.get(path).ok_or_else(|| Reason::Missing(path.clone()))
    }

    /// The node, if it exists and gives `caller` the permission.
    pub fn access(
        &self,
        path: &Path,
        caller: &[Principal],
        permission: Permission,
    ) -> Result<&Znode, Reason> {
        let node = self.require(path)?;
        node.acl.require(caller, permission, path.as_str()).map(|()| node)
    }

    /// The children of `parent` whose names sort after `after`.
    pub fn children(&self, parent: &Path, after: &str) -> impl Iterator<Item = &Path> + use<'_> {
        self.level(parent, parent.depth() + 1, after)
    }

    /// How many nodes there are below `top`, at any depth.
    pub fn descendants(&self, top: &Path) -> usize {
        if top.is_root() {
            return self.nodes.len() - 1;
        }
        let levels = (top.depth() + 1..).map(|depth| self.level(top, depth, "").count());
        levels.take_while(|count| *count > 0).sum()
    }

    /// The nodes at and below `top` that can be locks, by depth and then by path, starting at `from`.
    pub fn walk<'a>(
        &'a self,
        top: &Path,
        from: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a Znode)> + use<'a> {
        let itself = self.nodes.get_key_value(&Probe::of(top)).filter(|_| from == top);
        let prefix: Arc<str> = prefix_below(top).into();
        let below = (from.depth().max(top.depth() + 1)..=MAX_PATH_DEPTH).flat_map(move |depth| {
            let start = if depth == from.depth() { from.as_str() } else { &prefix };
            let (range, prefix) = (self.nodes.range(Probe(depth, start)..), prefix.clone());
            range.take_while(move |(Key(at, path), _)| {
                *at == depth && path.as_str().starts_with(&*prefix)
            })
        });
        itself.into_iter().chain(below).map(|(Key(_, path), node)| (path, node.as_ref()))
    }

    fn level(
        &self,
        top: &Path,
        depth: usize,
        after: &str,
    ) -> impl Iterator<Item = &Path> + use<'_> {
        let prefix = prefix_below(top);
        let start = format!("{prefix}{after}");
        let range = self.nodes.range((Bound::Excluded(Probe(depth, &start)), Bound::Unbounded));
        range.map_while(move |(Key(at, path), _)| {
            (*at == depth && path.as_str().starts_with(&prefix)).then_some(path)
        })
    }

    /// The node at `path` if there is one. Refuses if `caller` could never give `path` a child.
    pub fn check_parent(
        &self,
        path: &Path,
        caller: &[Principal],
    ) -> Result<Option<&Znode>, Reason> {
        let mut lineage = std::iter::once(Probe::of(path)).chain(Probe::above(path));
        let nearest = lineage.find_map(|at| Some((at.1, self.nodes.get(&at)?.as_ref())));
        let (at, node) = nearest.expect("the root exists");
        node.acl.require(caller, Permission::Create, at)?;
        if let Kind::Ephemeral { .. } = node.kind {
            return Err(Reason::EphemeralParent(at.into()));
        }
        Ok((at.len() == path.as_str().len()).then_some(node))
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
        self.insert(path.clone(), Znode::new(kind, Some(Bytes::new())), cx);
    }

    /// The path must be free, and its parent must exist.
    pub fn insert(&mut self, path: Path, new: Znode, cx: &mut Context) -> Stat {
        let parent_acl = self.count_child(&path, 1, cx);
        self.report(ChangeKind::Created, &path, new.acl.clone(), parent_acl, cx);
        let node = Znode {
            id: self.cursor,
            created_zxid: cx.zxid,
            modified_zxid: cx.zxid,
            children_zxid: cx.zxid,
            created_ms: cx.time_ms,
            modified_ms: cx.time_ms,
            ..new
        };
        node.start_timer(&path, cx);
        self.bytes += node.bytes(&path) as i64;
        let stat = node.stat();
        self.nodes.insert(Key(path.depth(), path), node.into());
        stat
    }

    /// The node must exist.
    pub fn set(&mut self, path: &Path, value: Option<Bytes>, cx: &mut Context) -> Stat {
        let node = self.store(path, |node| {
            node.stop_timer(path, cx);
            node.value = value;
            node.version += 1;
            node.modified_zxid = cx.zxid;
            node.modified_ms = cx.time_ms;
            if let Kind::Ttl { lapsed, .. } = &mut node.kind {
                *lapsed = false;
            }
            node.start_timer(path, cx);
        });
        let (stat, acl) = (node.stat(), node.acl.clone());
        self.report(ChangeKind::Set, path, acl, Acl::default(), cx);
        stat
    }

    /// The node must exist. No watch sees this change.
    pub fn set_acl(&mut self, path: &Path, acl: Acl, cx: &mut Context) -> Stat {
        cx.changed = true;
        self.store(path, |node| (node.acl, node.acl_version) = (acl, node.acl_version + 1)).stat()
    }

    fn store(&mut self, path: &Path, change: impl FnOnce(&mut Znode)) -> &Znode {
        let node = self.nodes.get_mut(&Probe::of(path)).expect("the caller found the node");
        self.bytes -= node.bytes(path) as i64;
        change(node);
        self.bytes += node.bytes(path) as i64;
        // An acknowledged write must not vanish when the lock is released.
        if node.kind == Kind::Implicit {
            node.kind = Kind::Persistent;
        }
        node
    }

    /// The node must exist, have no children, and not be built in.
    pub fn remove(&mut self, path: &Path, cx: &mut Context) -> Box<Znode> {
        let node = self.nodes.remove(&Probe::of(path)).expect("the caller found the node");
        self.bytes -= node.bytes(path) as i64;
        node.stop_timer(path, cx);
        let parent_acl = self.count_child(path, -1, cx);
        self.report(ChangeKind::Deleted, path, node.acl.clone(), parent_acl, cx);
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

    /// Removes a lingering container, unless it was used while the timer's command was on its way.
    pub fn sweep(&mut self, path: &Path, emptied: Zxid, cx: &mut Context) {
        let running = self.get(path).and_then(|node| node.timer(path, cx.time_ms));
        if matches!(running, Some((Timer::Sweep(_, since), _)) if since == emptied) {
            self.remove(path, cx);
            self.sweep_above(path, cx);
        }
    }

    pub fn timers(&self, now_ms: u64) -> impl Iterator<Item = (Timer, u64)> {
        self.nodes.iter().filter_map(move |(Key(_, path), node)| node.timer(path, now_ms))
    }

    /// Tells the parent of `path` that this child has come or gone. Returns its access list.
    fn count_child(&mut self, path: &Path, change: i64, cx: &mut Context) -> Acl {
        let parent = Probe::above(path).next().and_then(|parent| self.nodes.get_mut(&parent));
        let parent = parent.expect("every node but the root has a parent");
        let lingering = (parent.kind == Kind::LingeringContainer).then(|| path.parent()).flatten();
        lingering.iter().for_each(|at| parent.stop_timer(at, cx));
        parent.children = parent.children.strict_add_signed(change);
        parent.children_created += u64::from(change > 0);
        parent.children_version += 1;
        parent.children_zxid = cx.zxid;
        lingering.iter().for_each(|at| parent.start_timer(at, cx));
        parent.acl.clone()
    }

    fn report(
        &mut self,
        kind: ChangeKind,
        path: &Path,
        acl: Acl,
        parent_acl: Acl,
        cx: &mut Context,
    ) {
        self.cursor += 1;
        cx.changed = true;
        let (path, zxid, cursor) = (path.clone(), cx.zxid, self.cursor);
        cx.emit(Effect::Change(Change { kind, path, zxid, cursor, acl, parent_acl }));
    }
}
