//! The sums and indexes of the tree, and all else that follows from a node's coming or going.

use quorlock_proto::{Path, SessionId};

use super::node::{Kind, Node};
use super::position::Position;
use crate::access::Acl;
use crate::change::{Change, ChangeKind, NodePath};
use crate::context::Context;
use crate::effect::Effect;
use crate::footprint::{self, Footprint};
use crate::map::Map;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ledger {
    /// How many changes there have been.
    pub cursor: u64,
    /// With the entries of native locks, and without the built-in nodes.
    pub nodes: usize,
    /// Without those entries, and without the built-in nodes as they start.
    pub footprint: Footprint,
    /// With whether each stands in a queue.
    pub ephemerals: Map<SessionId, Map<Path, bool>>,
    pub ephemeral_count: usize,
    /// The nodes that can have a timer.
    pub timed: Map<Path, ()>,
}

fn footprint_of(node: &Node, path: &str, name: &str) -> Footprint {
    let content = node.content.as_ref().map(|content| content.footprint(path));
    footprint::node(path, name) + content.unwrap_or_default()
}

impl Ledger {
    pub fn count_in(&mut self, node: &Node, name: &str, text: &str, path: impl FnOnce() -> Path) {
        self.nodes += 1;
        self.footprint += footprint_of(node, text, name);
        match node.kind() {
            Some(Kind::Ephemeral { owner, is_queued }) => {
                self.ephemerals.get_or_insert_with(&owner, Map::default).add(&path(), is_queued);
                self.ephemeral_count += 1;
            }
            Some(kind) if kind.is_timed() => _ = self.timed.add(&path(), ()),
            _ => {}
        }
    }

    fn count_out(&mut self, node: &Node, name: &str, path: &str) {
        self.nodes -= 1;
        self.footprint -= footprint_of(node, path, name);
        match node.kind() {
            Some(Kind::Ephemeral { owner, .. }) => {
                self.ephemerals.remove_if(&owner, |theirs| {
                    theirs.remove(path);
                    theirs.is_empty()
                });
                self.ephemeral_count -= 1;
            }
            Some(kind) if kind.is_timed() => _ = self.timed.remove(path),
            _ => {}
        }
    }

    /// `child`, which is `at` that position, is about to be put into `parent`.
    pub fn on_creation(
        &mut self,
        parent: &mut Node,
        (name, at): (&str, Position),
        child: &Node,
        cx: &mut Context,
    ) {
        self.count_in(child, name, at.text(), || at.to_path());
        before_new_child(parent, || at.parent(), cx);
        self.report(ChangeKind::Created, at.node_path(None), [child.acl(), parent.acl()], cx);
        start_timer(child, at, cx);
    }

    /// `child` has just been taken out of `parent`.
    pub fn on_removal(
        &mut self,
        parent: &mut Node,
        (name, at): (&str, Position),
        child: &Node,
        cx: &mut Context,
    ) {
        self.count_out(child, name, at.text());
        stop_timer(child, at, cx);
        after_lost_child(parent, || at.parent(), cx);
        self.report(ChangeKind::Deleted, at.node_path(None), [child.acl(), parent.acl()], cx);
    }

    pub fn add_entry(&mut self, lock: &mut Node, at: Position, number: u64, cx: &mut Context) {
        before_new_child(lock, || at, cx);
        (lock.entries, lock.descendants) = (lock.entries + 1, lock.descendants + 1);
        self.nodes += 1;
        self.report(ChangeKind::Created, at.node_path(Some(number)), [Acl::OPEN, lock.acl()], cx);
    }

    pub fn remove_entry(&mut self, lock: &mut Node, at: Position, number: u64, cx: &mut Context) {
        (lock.entries, lock.descendants) = (lock.entries - 1, lock.descendants - 1);
        self.nodes -= 1;
        after_lost_child(lock, || at, cx);
        self.report(ChangeKind::Deleted, at.node_path(Some(number)), [Acl::OPEN, lock.acl()], cx);
    }

    pub fn report(&mut self, kind: ChangeKind, node: NodePath, acls: [&Acl; 2], cx: &mut Context) {
        self.cursor += 1;
        cx.changed = true;
        let (acl, parent_acl, zxid) = (acls[0].clone(), acls[1].clone(), cx.zxid);
        cx.emit(Effect::Change(Change { kind, node, zxid, cursor: self.cursor, acl, parent_acl }));
    }
}

fn before_new_child<'a>(parent: &mut Node, at: impl FnOnce() -> Position<'a>, cx: &mut Context) {
    if parent.is_lingering() {
        stop_timer(parent, at(), cx);
    }
    parent.children_created += 1;
    parent.children_version += 1;
    parent.children_zxid = cx.zxid;
}

fn after_lost_child<'a>(parent: &mut Node, at: impl FnOnce() -> Position<'a>, cx: &mut Context) {
    parent.children_version += 1;
    parent.children_zxid = cx.zxid;
    if parent.is_lingering() {
        start_timer(parent, at(), cx);
    }
}

pub(super) fn start_timer(node: &Node, at: Position, cx: &mut Context) {
    if let Some(timer) = node.timer(|| at.to_path(), cx.time_ms) {
        cx.start_timer(timer);
    }
}

pub(super) fn stop_timer(node: &Node, at: Position, cx: &mut Context) {
    if let Some((timer, _)) = node.timer(|| at.to_path(), cx.time_ms) {
        cx.stop_timer(timer);
    }
}
