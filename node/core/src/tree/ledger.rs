//! The sums and indexes of the tree, and all else that follows from a node's coming or going.

use quorlock_proto::{Path, SessionId};

use super::name::Wanted;
use super::node::{Content, Kind, Node};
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

impl Ledger {
    pub fn count_node(&mut self, path_length: usize, name_length: usize) {
        self.nodes += 1;
        self.footprint += footprint::node(path_length, name_length);
    }

    pub fn count_content(&mut self, content: &Content, text: &str, path: impl FnOnce() -> Path) {
        self.footprint += content.footprint(text);
        match content.kind {
            Kind::Ephemeral { owner, is_queued } => {
                let theirs = self.ephemerals.get_or_insert_with(&owner, || (owner, Map::default()));
                theirs.add(&path(), is_queued);
                self.ephemeral_count += 1;
            }
            kind if kind.is_timed() => _ = self.timed.add(&path(), ()),
            _ => {}
        }
    }

    fn count_content_out(&mut self, content: &Content, path: &str) {
        self.footprint -= content.footprint(path);
        match content.kind {
            Kind::Ephemeral { owner, .. } => {
                self.ephemerals.remove_if(&owner, |theirs| {
                    theirs.remove(path);
                    theirs.is_empty()
                });
                self.ephemeral_count -= 1;
            }
            kind if kind.is_timed() => _ = self.timed.remove(path),
            _ => {}
        }
    }

    /// `child` is new `at` that position. Its parent, which has that list, has yet to count it.
    #[inline(always)]
    pub fn on_creation(
        &mut self,
        parent_acl: &Acl,
        (name, at): (Wanted, Position),
        child: &Node,
        cx: &mut Context,
    ) {
        self.count_node(at.length(), name.len());
        self.report(ChangeKind::Created, at.node_path(None), [child.acl(), parent_acl], cx);
        if let Some(content) = &child.content {
            self.count_content(content, at.text(), || at.to_path());
            start_timer(child, at, cx);
        }
    }

    /// `child` has just been taken out of `parent`.
    #[inline(always)]
    pub fn on_removal(
        &mut self,
        parent: &mut Node,
        (name, at): (Wanted, Position),
        child: &Node,
        cx: &mut Context,
    ) {
        parent.children.free_if_empty();
        self.nodes -= 1;
        self.footprint -= footprint::node(at.length(), name.len());
        if let Some(content) = &child.content {
            self.count_content_out(content, at.text());
            stop_timer(child, at, cx);
        }
        after_lost_child(parent, || at.parent(), cx);
        self.report(ChangeKind::Deleted, at.node_path(None), [child.acl(), parent.acl()], cx);
    }

    /// Returns its sequence number.
    pub fn add_entry(&mut self, lock: &mut Node, at: Position, cx: &mut Context) -> u64 {
        let number = lock.children_created;
        stop_lingering(lock, at, cx);
        lock.count_child(true, cx.zxid);
        (lock.entries, lock.descendants) = (lock.entries + 1, lock.descendants + 1);
        self.nodes += 1;
        self.report(ChangeKind::Created, at.node_path(Some(number)), [Acl::OPEN, lock.acl()], cx);
        number
    }

    pub fn remove_entry(&mut self, lock: &mut Node, at: Position, number: u64, cx: &mut Context) {
        (lock.entries, lock.descendants) = (lock.entries - 1, lock.descendants - 1);
        self.nodes -= 1;
        after_lost_child(lock, || at, cx);
        self.report(ChangeKind::Deleted, at.node_path(Some(number)), [Acl::OPEN, lock.acl()], cx);
    }

    #[inline(always)]
    pub fn report(&mut self, kind: ChangeKind, node: NodePath, acls: [&Acl; 2], cx: &mut Context) {
        self.cursor += 1;
        cx.changed = true;
        let (acl, parent_acl, zxid) = (acls[0].clone(), acls[1].clone(), cx.zxid);
        cx.emit(Effect::Change(Change { kind, node, zxid, cursor: self.cursor, acl, parent_acl }));
    }
}

/// For a node that is about to get a child.
#[inline(always)]
pub(super) fn stop_lingering(parent: &Node, at: Position, cx: &mut Context) {
    if parent.is_lingering() {
        stop_timer(parent, at, cx);
    }
}

fn after_lost_child<'a>(parent: &mut Node, at: impl FnOnce() -> Position<'a>, cx: &mut Context) {
    parent.count_child(false, cx.zxid);
    if parent.is_lingering() {
        start_timer(parent, at(), cx);
    }
}

#[inline]
pub(super) fn start_timer(node: &Node, at: Position, cx: &mut Context) {
    if let Some(timer) = node.timer(|| at.to_path(), cx.time_ms) {
        cx.start_timer(timer);
    }
}

#[inline]
pub(super) fn stop_timer(node: &Node, at: Position, cx: &mut Context) {
    if let Some((timer, _)) = node.timer(|| at.to_path(), cx.time_ms) {
        cx.stop_timer(timer);
    }
}
