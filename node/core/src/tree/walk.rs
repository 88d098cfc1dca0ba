//! The two ways down to a node that is to change: making what is missing on the way there, and
//! removing what is spent on the way back.

use triomphe::Arc;

use super::ledger::Ledger;
use super::node::{Content, Node};
use super::position::Position;
use crate::backlog::Chore;
use crate::context::Context;

pub(super) struct Walk<'a, 'b> {
    pub goal: Position<'a>,
    pub ledger: &'a mut Ledger,
    pub cx: &'a mut Context<'b>,
}

impl Walk<'_, '_> {
    /// Calls `change` at the goal. A node that is missing gets the content from `filler`.
    pub fn grow<T>(
        &mut self,
        (node, at): (&mut Node, Position),
        filler: fn() -> Option<Content>,
        change: impl FnOnce(&mut Node, &mut Self) -> T,
    ) -> T {
        let Some((name, next)) = at.step_towards(self.goal) else { return change(node, self) };
        let before = self.ledger.nodes;
        let result = match node.children.get_mut(name) {
            Some(child) => self.grow((Arc::make_mut(child), next), filler, change),
            None => {
                let mut child = Node::new(filler(), self.cx.zxid, self.cx.time_ms);
                self.ledger.on_creation(node, (name, next), &child, self.cx);
                let result = self.grow((&mut child, next), filler, change);
                node.children.add(&name.into(), Arc::new(child));
                result
            }
        };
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
        let spent = node.children.remove_if(name, |child| {
            let child = Arc::make_mut(child);
            result = self.shrink((child, next), sweeps, change);
            sweeps && result.is_some() && child.is_spent() && self.may_sweep(next)
        });
        if let Some(child) = spent {
            self.ledger.on_removal(node, (name, next), &child, self.cx);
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
