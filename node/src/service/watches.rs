//! Watches on znodes. They belong to a connection and are not replicated, unlike a waiter's watch
//! on its predecessor. A short history lets one continue on a new connection without a gap.

use std::collections::{BTreeMap, HashMap};

use quorlock_core::{Acl, Change, ChangeKind, ConnectionId, Reader};
use quorlock_proto::limits::MAX_WATCHES;
use quorlock_proto::{Code, Path, Refusal};

use super::history::History;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope {
    Data,
    Children,
    Subtree,
}

impl Scope {
    /// If it covers a change this many levels below the watched path, the list that guards that.
    fn covers(self, levels_below: usize, change: &Change) -> Option<&Acl> {
        match (self, levels_below) {
            (Self::Children, _) if change.kind == ChangeKind::Set => None,
            (Self::Children, 1) => Some(&change.parent_acl),
            (_, 0) | (Self::Subtree, _) => Some(&change.acl),
            _ => None,
        }
    }
}

/// The changed path and each one above it, with the number of levels between.
fn lineage(change: &Change) -> impl Iterator<Item = (usize, &str)> {
    std::iter::once(change.path.as_str()).chain(change.path.ancestors()).enumerate()
}

#[derive(Default)]
pub(super) struct Watches {
    by_path: HashMap<Path, BTreeMap<(ConnectionId, u64), Scope>>,
    by_connection: HashMap<ConnectionId, HashMap<u64, Path>>,
    history: History,
}

impl Watches {
    pub fn len(&self) -> usize {
        self.by_path.values().map(BTreeMap::len).sum()
    }

    pub fn add(
        &mut self,
        connection: ConnectionId,
        id: u64,
        path: Path,
        scope: Scope,
    ) -> Result<(), Refusal> {
        self.remove(connection, id);
        let theirs = self.by_connection.entry(connection).or_default();
        if theirs.len() >= MAX_WATCHES {
            let message =
                format!("a client may have {MAX_WATCHES} watches; watch a subtree instead");
            return Err(Refusal::new(Code::LimitExceeded, message));
        }
        theirs.insert(id, path.clone());
        self.by_path.entry(path).or_default().insert((connection, id), scope);
        Ok(())
    }

    pub fn remove(&mut self, connection: ConnectionId, id: u64) {
        if let Some(path) = self.by_connection.get_mut(&connection).and_then(|ids| ids.remove(&id))
        {
            self.unindex(&path, connection, id);
        }
    }

    pub fn remove_all(&mut self, connection: ConnectionId) {
        for (id, path) in self.by_connection.remove(&connection).unwrap_or_default() {
            self.unindex(&path, connection, id);
        }
    }

    fn unindex(&mut self, path: &Path, connection: ConnectionId, id: u64) {
        let Some(watchers) = self.by_path.get_mut(path) else { return };
        watchers.remove(&(connection, id));
        if watchers.is_empty() {
            self.by_path.remove(path);
        }
    }

    pub fn matching<'a>(&self, change: &'a Change) -> Vec<(ConnectionId, u64, &'a Acl)> {
        if self.by_path.is_empty() {
            return Vec::new();
        }
        let at_each_level = lineage(change).flat_map(|(levels, path)| {
            let watchers = self.by_path.get(path).into_iter().flatten();
            watchers
                .filter_map(move |(&(to, id), scope)| Some((to, id, scope.covers(levels, change)?)))
        });
        at_each_level.collect()
    }

    pub fn remember(&mut self, change: &Change) {
        self.history.push(change);
    }

    /// What such a watch would have seen between two cursors, unless some of it is forgotten.
    pub fn replay(
        &self,
        path: &Path,
        scope: Scope,
        after: u64,
        now: u64,
        reader: Reader,
    ) -> Option<Vec<Change>> {
        let mut changes = self.history.between(after, now, path)?;
        changes.retain(|change| {
            let levels = lineage(change).find(|(_, at)| *at == path.as_str());
            let acl = levels.and_then(|(levels, _)| scope.covers(levels, change));
            acl.is_some_and(|acl| reader.may_see(change.path.as_str(), acl))
        });
        Some(changes)
    }
}
