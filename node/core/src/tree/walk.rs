//! The two ways down to a node that is to change: making what is missing on the way there, and
//! removing what is spent on the way back.

use super::ledger::Ledger;
use super::node::{Content, Node};
use super::position::Position;
use crate::backlog::Chore;
use crate::command::Timer;
use crate::context::Context;

pub(super) struct Walk<'a, 'b> {
    pub goal: Position<'a>,
    pub ledger: &'a mut Ledger,
    pub cx: &'a mut Context<'b>,
}

/// What becomes of a node that is missing.
#[derive(Clone, Copy)]
pub(super) enum Filling<'a> {
    Persistent,
    /// It will go with its last child.
    Implicit,
    /// The same, but only where this allows a child for a node with that content. Nor is one made
    /// beside the entries of a lock, whose names the tree does not know.
    ImplicitIf(&'a dyn Fn(Option<&Content>, Position) -> bool),
}

impl Walk<'_, '_> {
    /// Calls `change` at the goal. None if the `filling` makes no node on the way, and then
    /// nothing has changed.
    pub fn grow<T>(
        &mut self,
        (node, at): (&mut Node, Position),
        filling: Filling,
        change: impl FnOnce(&mut Node, &mut Self) -> T,
    ) -> Option<T> {
        let Some((name, next)) = at.step_towards(self.goal) else {
            return Some(change(node, self));
        };
        let (before, was_lingering) = (self.ledger.nodes, node.is_lingering());
        let (mut change, mut result) = (Some(change), None);
        let child = node.children.get_or_try_insert_with(&name, || {
            let (content, filling) = match filling {
                Filling::Persistent => (Some(Content::empty()), filling),
                Filling::ImplicitIf(allows)
                    if node.entries > 0 || !allows(node.content.as_deref(), at) =>
                {
                    return None;
                }
                Filling::Implicit | Filling::ImplicitIf(_) => (None, Filling::Implicit),
            };
            let mut child = Node::new(content, self.cx.zxid, self.cx.time_ms);
            self.ledger.on_creation(Content::acl_in(&node.content), (name, next), &child, self.cx);
            result = self.grow((&mut child, next), filling, change.take()?);
            Some((name.to_name(), child.into()))
        });
        let Some(child) = child else {
            node.children.free_if_empty();
            return None;
        };
        if let Some(change) = change {
            child.change(|child| {
                result = self.grow((child, next), filling, change);
                false
            });
        } else {
            if was_lingering {
                self.cx.stop_timer(Timer::Sweep(at.to_path(), node.children_zxid));
            }
            node.count_child(true, self.cx.zxid);
        }
        node.descendants += (self.ledger.nodes - before) as u32;
        result
    }

    /// Calls `change` at the goal, if that exists. Then, if it `sweeps`, removes the goal and the
    /// nodes above it as far as they are spent.
    pub fn shrink<T>(
        &mut self,
        (node, at): (&mut Node, Position),
        sweeps: bool,
        change: impl FnOnce(&mut Node, &mut Self) -> T,
    ) -> Option<T> {
        let Some((name, next)) = at.step_towards(self.goal) else {
            return Some(change(node, self));
        };
        let (before, mut result) = (self.ledger.nodes, None);
        let spent = node.children.remove_if(&name, |child| {
            child.change(|child| {
                result = self.shrink((child, next), sweeps, change);
                sweeps && result.is_some() && child.is_spent() && self.may_sweep(next)
            })
        });
        if let Some(child) = spent {
            self.ledger.on_removal(node, (name, next), &child.get(), self.cx);
        }
        node.descendants -= (before - self.ledger.nodes) as u32;
        result
    }

    fn may_sweep(&mut self, spent: Position) -> bool {
        let may = self.cx.spend(1);
        if !may {
            self.cx.chores.push(Chore::Sweep(spent.to_path()));
        }
        may
    }
}
