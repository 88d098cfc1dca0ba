//! ZooKeeper's watches. They belong to a connection, have no ids, and most fire once. However many
//! of a connection's triggers match a change, it gets one event.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use quorlock_core::{Acl, Change, ChangeKind, ConnectionId};
use quorlock_proto::limits::MAX_TRIGGER_BYTES;
use quorlock_proto::{Code, Refusal, Zxid};

/// What the maps take for one path of one connection.
const OVERHEAD: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Trigger {
    /// Once, when the node is created, set or deleted.
    Data = 1,
    /// Once, when a child comes or goes, or the node is deleted.
    Children = 2,
    /// As both of those, every time.
    Persistent = 4,
    /// As `Data` on the node and on all below it, every time.
    Recursive = 8,
}

/// A bit for each [`Trigger`].
type Set = u8;

fn set_of(triggers: &[Trigger]) -> Set {
    triggers.iter().fold(0, |set, trigger| set | *trigger as Set)
}

#[derive(Clone, Copy)]
pub(crate) enum EventKind {
    Created,
    Deleted,
    Set,
    Children,
}

#[derive(Clone)]
pub(crate) struct Event {
    pub kind: EventKind,
    pub path: Arc<str>,
    /// None if it was missed between two connections.
    pub zxid: Option<Zxid>,
}

/// An event, the access list that guards it, and those whose triggers it met.
pub(super) type Firing<'a> = (Event, &'a Acl, BTreeSet<ConnectionId>);

#[derive(Default)]
struct Armed {
    paths: HashSet<Arc<str>>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Triggers {
    by_path: HashMap<Arc<str>, BTreeMap<ConnectionId, Set>>,
    by_connection: HashMap<ConnectionId, Armed>,
}

impl Triggers {
    pub fn len(&self) -> usize {
        self.by_path.values().flat_map(BTreeMap::values).map(|set| set.count_ones() as usize).sum()
    }

    pub fn arm(&mut self, id: ConnectionId, path: &str, trigger: Trigger) -> Result<(), Refusal> {
        let path = self.by_path.get_key_value(path).map_or_else(|| path.into(), |it| it.0.clone());
        let theirs = self.by_connection.entry(id).or_default();
        if !theirs.paths.contains(&path) {
            if theirs.bytes >= MAX_TRIGGER_BYTES {
                let message = "this connection has too many watches; use a recursive one instead";
                return Err(Refusal::new(Code::LimitExceeded, message));
            }
            theirs.bytes += OVERHEAD + path.len();
            theirs.paths.insert(path.clone());
        }
        *self.by_path.entry(path).or_default().entry(id).or_default() |= trigger as Set;
        Ok(())
    }

    /// Says whether any of `triggers` was armed.
    pub fn disarm(
        &mut self,
        id: ConnectionId,
        path: &str,
        triggers: &[Trigger],
        only_check: bool,
    ) -> bool {
        let armed = self.by_path.get(path).and_then(|all| all.get(&id)).copied().unwrap_or(0);
        if !only_check {
            self.remove(id, path, set_of(triggers));
        }
        armed & set_of(triggers) != 0
    }

    pub fn remove_all(&mut self, id: ConnectionId) {
        for path in self.by_connection.remove(&id).unwrap_or_default().paths {
            self.remove(id, &path, Set::MAX);
        }
    }

    fn remove(&mut self, id: ConnectionId, path: &str, triggers: Set) {
        let Some(all) = self.by_path.get_mut(path) else { return };
        let Some(armed) = all.get_mut(&id) else { return };
        *armed &= !triggers;
        if *armed != 0 {
            return;
        }
        all.remove(&id);
        if all.is_empty() {
            self.by_path.remove(path);
        }
        if let Some(theirs) = self.by_connection.get_mut(&id) {
            theirs.paths.remove(path);
            theirs.bytes -= OVERHEAD + path.len();
        }
    }

    /// The event on the node, and then the one on its parent.
    pub fn fire<'a>(&mut self, change: &'a Change) -> Vec<Firing<'a>> {
        use Trigger::*;
        if self.by_path.is_empty() {
            return Vec::new();
        }
        let (kind, met): (_, &[_]) = match change.kind {
            ChangeKind::Created => (EventKind::Created, &[Data, Persistent, Recursive]),
            ChangeKind::Set => (EventKind::Set, &[Data, Persistent, Recursive]),
            ChangeKind::Deleted => (EventKind::Deleted, &[Data, Children, Persistent, Recursive]),
        };
        let path = change.path.as_str();
        let mut on_node = self.meet(path, met);
        for above in change.path.ancestors() {
            on_node.extend(self.meet(above, &[Recursive]));
        }
        let parent = change.path.ancestors().next().filter(|_| change.kind != ChangeKind::Set);
        let on_parent = parent.map(|parent| {
            let met = self.meet(parent, &[Children, Persistent]);
            (EventKind::Children, parent, &change.parent_acl, met)
        });
        let both = std::iter::once((kind, path, &change.acl, on_node)).chain(on_parent);
        both.filter(|(.., met)| !met.is_empty())
            .map(|(kind, path, acl, met)| {
                (Event { kind, path: path.into(), zxid: Some(change.zxid) }, acl, met)
            })
            .collect()
    }

    /// Those who have any of `triggers` on `path`. The one-shot ones are used up.
    fn meet(&mut self, path: &str, triggers: &[Trigger]) -> BTreeSet<ConnectionId> {
        let all = self.by_path.get(path).into_iter().flatten();
        let met: BTreeSet<_> =
            all.filter(|(_, armed)| **armed & set_of(triggers) != 0).map(|(id, _)| *id).collect();
        let once = set_of(triggers) & set_of(&[Trigger::Data, Trigger::Children]);
        met.iter().for_each(|id| self.remove(*id, path, once));
        met
    }
}
