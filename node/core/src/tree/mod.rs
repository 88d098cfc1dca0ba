//! The stored znodes. The tree keeps each node's counters right and reports every change; whether a
//! change is allowed is for its callers to decide.
//!
//! The entries of a native lock are children of its node too, but the tree only counts and reports
//! them. `locks` has what they hold.

mod child;
mod ledger;
mod name;
mod node;
mod position;
mod stored;
mod walk;

use bytes::Bytes;
use quorlock_proto::{Path, SessionId, Zxid};

pub(crate) use self::child::NodeRef;
use self::ledger::{Ledger, start_timer, stop_lingering, stop_timer};
pub use self::name::NodeName;
use self::name::Wanted;
pub(crate) use self::node::{Content, Kind, Node};
pub(crate) use self::position::Position;
pub(crate) use self::stored::TreeLoader;
use self::walk::{Filling, Walk};
use crate::access::Acl;
use crate::change::ChangeKind;
use crate::command::Timer;
use crate::context::Context;
use crate::effect::Stat;
use crate::entry_names;
use crate::footprint::Footprint;
use crate::map::Map;

/// The nodes that ZooKeeper clients expect to find.
const BUILT_IN: [&str; 4] = ["/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"];

pub(crate) fn is_built_in(path: &str) -> bool {
    BUILT_IN.contains(&path)
}

fn built_in_content(path: &str) -> Content {
    match path {
        // ZooKeeper shows that version as -1.
        "/zookeeper/config" => {
            Content { acl: Acl::read_only(), acl_version: u32::MAX.into(), ..Content::empty() }
        }
        _ => Content::empty(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tree {
    root: Node,
    ledger: Ledger,
}

impl Default for Tree {
    fn default() -> Self {
        let mut loader = TreeLoader::new(0);
        for path in BUILT_IN {
            let names = || path.split('/').filter(|name| !name.is_empty());
            let node = Node::new(Some(built_in_content(path)), Zxid::default(), 0);
            loader.push(names().count(), names().next_back().unwrap_or(""), node);
        }
        loader.finish().expect("these are the built-in nodes")
    }
}

impl Tree {
    /// How many changes there have been.
    pub fn cursor(&self) -> u64 {
        self.ledger.cursor
    }

    /// With the entries of native locks, and without the built-in nodes.
    pub fn len(&self) -> usize {
        self.ledger.nodes
    }

    pub fn footprint(&self) -> Footprint {
        self.ledger.footprint
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ledger.ephemeral_count
    }

    /// The ephemeral nodes of a session, and whether each stands in a queue.
    pub fn ephemerals(&self, session: SessionId) -> Option<&Map<Path, bool>> {
        self.ledger.ephemerals.get(&session)
    }

    /// The same, for a caller that goes on to remove them all.
    pub fn take_ephemerals(&mut self, session: SessionId) -> Map<Path, bool> {
        self.ledger.ephemerals.remove(&session).unwrap_or_default()
    }

    /// The node at `goal`, or else the last one on the way there.
    pub fn nearest<'p>(&self, goal: Position<'p>) -> (NodeRef<'_>, Position<'p>) {
        let (mut node, mut at) = (NodeRef::from(&self.root), goal.root());
        while let Some((name, next)) = at.step_towards(goal)
            && let Some(child) = node.node.children.get(&name)
        {
            (node, at) = (child.get(), next);
        }
        (node, at)
    }

    pub fn get(&self, path: &Path) -> Option<NodeRef<'_>> {
        let goal = Position::at(path);
        let (node, at) = self.nearest(goal);
        (at.length() == goal.length()).then_some(node)
    }

    /// The timer of each node after `path` that can have one.
    pub fn timers_after(
        &self,
        path: Option<&Path>,
        now_ms: u64,
    ) -> impl Iterator<Item = (&Path, Option<(Timer, u64)>)> + use<'_> {
        self.ledger.timed.iter_after(path).map(move |(path, ())| {
            (path, self.get(path).and_then(|node| node.timer(|| path.clone(), now_ms)))
        })
    }

    fn grow<T>(
        &mut self,
        goal: Position,
        filling: Filling,
        cx: &mut Context,
        change: impl FnOnce(&mut Node, &mut Walk) -> T,
    ) -> Option<T> {
        let mut walk = Walk { goal, ledger: &mut self.ledger, cx };
        walk.grow((&mut self.root, goal.root()), filling, change)
    }

    fn shrink<T>(
        &mut self,
        goal: Position,
        sweeps: bool,
        cx: &mut Context,
        change: impl FnOnce(&mut Node, &mut Walk) -> T,
    ) -> Option<T> {
        let mut walk = Walk { goal, ledger: &mut self.ledger, cx };
        walk.shrink((&mut self.root, goal.root()), sweeps, change)
    }

    /// Creates the node of a lock, and whatever is missing above it.
    pub fn ensure_lock(&mut self, lock: &Path, cx: &mut Context) {
        self.grow(Position::at(lock), Filling::Implicit, cx, |_, _| {});
    }

    /// Does that too, counts a new entry of the lock, and returns its sequence number.
    pub fn add_entry(&mut self, lock: &Path, cx: &mut Context) -> u64 {
        let number = self.grow(Position::at(lock), Filling::Implicit, cx, |node, walk| {
            skip_taken_names(node, walk.cx);
            walk.ledger.add_entry(node, walk.goal, walk.cx)
        });
        number.expect("every node is made")
    }

    /// The same, for a command that has changed nothing yet. None, with no change, if the lock has
    /// a node already, or unless the nearest node that exists `takes_children`.
    pub fn add_entry_of_new_lock(
        &mut self,
        lock: &Path,
        takes_children: &dyn Fn(Option<&Content>, Position) -> bool,
        cx: &mut Context,
    ) -> Option<u64> {
        self.grow(Position::at(lock), Filling::ImplicitIf(takes_children), cx, |node, walk| {
            walk.cx.changed.then(|| walk.ledger.add_entry(node, walk.goal, walk.cx))
        })?
    }

    pub fn remove_entry(&mut self, lock: &Path, number: u64, cx: &mut Context) {
        self.shrink(Position::at(lock), true, cx, |node, Walk { goal, ledger, cx }| {
            ledger.remove_entry(node, *goal, number, cx);
        });
    }

    /// The path must be free. Any missing parents are made persistent.
    pub fn insert(&mut self, path: &Path, content: Content, cx: &mut Context) -> Stat {
        let at = Position::at(path);
        self.grow(at.parent(), Filling::Persistent, cx, |parent, Walk { goal, ledger, cx }| {
            let (node, name) = (Node::new(Some(content), cx.zxid, cx.time_ms), path.name());
            stop_lingering(parent, *goal, cx);
            ledger.on_creation(parent.acl(), (Wanted::new(name), at), &node, cx);
            let stat = node.own_stat();
            parent.add_child(name, node);
            parent.count_child(true, cx.zxid);
            stat
        })
        .expect("every node is made")
    }

    /// The node must exist.
    pub fn set(&mut self, path: &Path, value: Option<Bytes>, cx: &mut Context) -> Stat {
        self.write(path, cx, |node, Walk { goal, ledger, cx }| {
            stop_timer(node, *goal, cx);
            let content = node.content_mut();
            content.value = value;
            content.version += 1;
            (content.modified_zxid, content.modified_ms) = (cx.zxid, cx.time_ms);
            if let Kind::Ttl { lapsed, .. } = &mut content.kind {
                *lapsed = false;
            }
            start_timer(node, *goal, cx);
            ledger.report(ChangeKind::Set, goal.node_path(None), [node.acl(), Acl::OPEN], cx);
        })
    }

    /// The node must exist. No watch sees this change.
    pub fn set_acl(&mut self, path: &Path, acl: Acl, cx: &mut Context) -> Stat {
        cx.changed = true;
        self.write(path, cx, |node, _| {
            let content = node.content_mut();
            (content.acl, content.acl_version) = (acl, content.acl_version + 1);
        })
    }

    fn write(
        &mut self,
        path: &Path,
        cx: &mut Context,
        change: impl FnOnce(&mut Node, &mut Walk),
    ) -> Stat {
        let stat = self.shrink(Position::at(path), false, cx, |node, walk| {
            walk.ledger.footprint -= node.content_mut().footprint(path.as_str());
            change(node, walk);
            walk.ledger.footprint += node.content_mut().footprint(path.as_str());
            node.own_stat()
        });
        stat.expect("the caller found the node")
    }

    /// The node must exist, have no children, and not be built in. If it `sweeps`, the nodes above
    /// go too, as far as they were there only for their children.
    pub fn remove(&mut self, path: &Path, sweeps: bool, cx: &mut Context) -> Option<Kind> {
        let (at, name) = (Position::at(path), path.name());
        let kind = self.shrink(at.parent(), sweeps, cx, |parent, Walk { ledger, cx, .. }| {
            let node = parent.children.remove(&Wanted::new(name))?;
            parent.descendants -= 1;
            ledger.on_removal(parent, (Wanted::new(name), at), &node.get(), cx);
            Some(node.get().kind())
        });
        kind.flatten().expect("the caller found the node")
    }

    /// Removes the node at `lowest` and those above it, as far as they are spent.
    pub fn sweep(&mut self, lowest: Position, cx: &mut Context) {
        self.shrink(lowest, true, cx, |_, _| {});
    }

    /// Ends a node's time to live, unless it was set while the timer's command was on its way.
    pub fn end_time_to_live(&mut self, path: &Path, modified: Zxid, cx: &mut Context) {
        let content = self.get(path).and_then(|it| it.node.content.as_deref());
        if let Some(&Content { kind: Kind::Ttl { ttl_ms, .. }, modified_zxid, .. }) = content
            && modified_zxid == modified
        {
            self.shrink(Position::at(path), true, cx, |node, _| {
                node.content_mut().kind = Kind::Ttl { ttl_ms, lapsed: true };
            });
        }
    }

    /// Removes a lingering container, unless it was used while the timer's command was on its way.
    pub fn end_lingering(&mut self, path: &Path, emptied: Zxid, cx: &mut Context) {
        if self.get(path).is_some_and(|node| node.is_lingering() && node.children_zxid == emptied) {
            self.remove(path, true, cx);
        }
    }
}

/// Moves a lock's counter past the names that plain children have taken.
fn skip_taken_names(lock: &mut Node, cx: &mut Context) {
    const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
    let children = lock.children.len() as u64;
    while children > 0 && lock.child(&entry_names::name(lock.children_created)).is_some() {
        // So many can only have been taken on purpose. Nobody can know beforehand where a leap that
        // depends on the time will land, and at least every second name in its range is free.
        let dice = (cx.time_ms ^ lock.children_created).wrapping_mul(SCATTER) >> 24;
        lock.children_created += if cx.spend(1) { 1 } else { 1 + dice % (2 * children) };
    }
}

#[cfg(test)]
impl Tree {
    /// To set counters that would take too long to reach.
    pub fn tamper(&mut self, path: &Path, change: impl FnOnce(&mut Node)) {
        let mut node = &mut self.root;
        for name in path.as_str().split('/').filter(|name| !name.is_empty()) {
            node = node.child_mut(name).unwrap();
        }
        change(node);
    }
}
