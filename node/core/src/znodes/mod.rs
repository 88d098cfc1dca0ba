//! The tree as clients see it, in which each entry of a lock is an ephemeral sequential node.
//!
//! `tree` has the stored nodes and `locks` has the queues. This module shows them as one, and keeps
//! them in step.

mod acquire;
mod transact;

use bytes::Bytes;
use itertools::Itertools;
use quorlock_proto::limits::MAX_PATH_DEPTH;
use quorlock_proto::{Path, SessionId, Token};

use crate::access::Acl;
use crate::command::AcquisitionId;
use crate::context::Context;
use crate::credentials::{Permission, Principal};
use crate::effect::{Phase, Stat};
use crate::entry_names;
use crate::footprint::Footprint;
use crate::incident::Holder;
use crate::limits::Limit;
use crate::locks::{Acquisition, Entry, Locks, Origin, Owner, Place, Queue};
use crate::map::Map;
use crate::reasons::Reason;
use crate::rules::Rules;
use crate::sessions::{Caller, Sessions};
use crate::tree::{Content, Kind, NodeName, NodeRef, Position, Tree};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Znodes {
    pub tree: Tree,
    pub locks: Locks,
}

/// What a request that may add data is held against.
#[derive(Clone, Copy)]
pub(crate) struct Admission<'a> {
    pub caller: Caller<'a>,
    pub rules: &'a Rules,
    /// What counts towards the data quota beside the znodes.
    pub used_elsewhere: Footprint,
}

#[derive(Clone, Copy)]
pub(crate) enum Znode<'a> {
    Stored(NodeRef<'a>),
    NativeEntry(SessionId, &'a Acquisition),
}

impl<'a> Znode<'a> {
    pub fn acl(self) -> &'a Acl {
        if let Self::Stored(node) = self { node.node.acl() } else { Acl::OPEN }
    }

    pub fn stat(self) -> Stat {
        match self {
            Self::Stored(node) => node.stat(),
            Self::NativeEntry(owner, acquisition) => acquisition.stat(owner),
        }
    }

    pub fn value(self) -> Option<Bytes> {
        match self {
            Self::Stored(node) => node.value(),
            Self::NativeEntry(_, acquisition) => Some(acquisition.options().value.clone()),
        }
    }

    pub fn descendants(self) -> usize {
        if let Self::Stored(node) = self { node.descendants() } else { 0 }
    }
}

/// The place of the plain entry at `path`.
pub(crate) fn place_of(path: &Path) -> Place {
    let number = Entry::number_in(path).expect("a queued node's name is sequential");
    Place { lock: Position::at(path).parent().to_path(), number }
}

impl Znodes {
    pub fn footprint(&self) -> Footprint {
        self.tree.footprint() + self.locks.footprint()
    }

    /// The node at `goal`, or else the last one on the way there.
    fn nearest<'p>(&self, goal: Position<'p>) -> (Znode<'_>, Position<'p>) {
        let (node, at) = self.tree.nearest(goal);
        let entry = || {
            let (name, next) = node.has_entries().then(|| at.next_towards(goal))??;
            let number = entry_names::number(name)?;
            let id = self.locks.queues.get(&at.to_path())?.get(number)?.acquisition()?;
            Some((Znode::NativeEntry(id.session, self.locks.acquisition(id)), next))
        };
        entry().unwrap_or((Znode::Stored(node), at))
    }

    fn at(&self, goal: Position) -> Option<Znode<'_>> {
        let (node, at) = self.nearest(goal);
        (at.length() == goal.length()).then_some(node)
    }

    pub fn get(&self, path: &Path) -> Option<Znode<'_>> {
        self.at(Position::at(path))
    }

    pub fn require(&self, path: &Path) -> Result<Znode<'_>, Reason> {
        self.get(path).ok_or_else(|| Reason::Missing(path.clone()))
    }

    /// The node, if it exists and gives `caller` the permission.
    pub fn access(
        &self,
        path: &Path,
        caller: &[Principal],
        permission: Permission,
    ) -> Result<Znode<'_>, Reason> {
        let node = self.require(path)?;
        node.acl().require(caller, permission, path.as_str()).map(|()| node)
    }

    /// The names of the children of `node`, which is at `path`, that sort after `after`.
    pub fn children<'a>(
        &'a self,
        (node, path): (Znode<'a>, &'a Path),
        after: &str,
    ) -> impl Iterator<Item = NodeName> + use<'a> {
        let mut lists: Vec<Box<dyn Iterator<Item = NodeName>>> = Vec::new();
        if let Znode::Stored(node) = node {
            lists.push(Box::new(node.node.names_after(after).cloned()));
            if let Some(queue) = node.has_entries().then(|| self.locks.queues.of(path)) {
                for numbers in entry_names::after(after, queue.last_number()) {
                    let entries = queue.starting_at(*numbers.start());
                    let entries = entries.take_while(move |it| numbers.contains(&it.number));
                    let native = entries.filter(|it| it.acquisition().is_some());
                    lists.push(Box::new(
                        native.map(|it| entry_names::name(it.number).as_str().into()),
                    ));
                }
            }
        }
        lists.into_iter().kmerge_by(|a, b| a.as_str() < b.as_str())
    }

    /// The nearest node at or above `parent`. Refuses if `caller` could never give `parent` a child.
    fn check_parent<'p>(
        &self,
        parent: Position<'p>,
        caller: &[Principal],
    ) -> Result<(NodeRef<'_>, Position<'p>), Reason> {
        match self.nearest(parent) {
            (Znode::Stored(node), at) => {
                check_takes_children(node.content.as_deref(), at, caller).map(|()| (node, at))
            }
            (Znode::NativeEntry(..), at) => Err(Reason::EphemeralParent(at.text().into())),
        }
    }

    fn check_room_for_data(&self, by: Admission, more: Footprint) -> Result<(), Reason> {
        by.rules.check_room_for_data(self.footprint() + by.used_elsewhere, more)
    }

    fn check_room_to_own(&self, by: Admission, more: usize) -> Result<(), Reason> {
        let owned = self.owned_by(by.caller.id) + more;
        by.rules.limits.check(Limit::OwnedPerSession, owned, Reason::OwnsTooMuch)
    }

    /// Queue entries, permits and ephemeral nodes.
    pub fn owned_by(&self, session: SessionId) -> usize {
        self.locks.owner(session).map_or(0, Owner::units)
            + self.tree.ephemerals(session).map_or(0, Map::len)
    }

    /// The ephemeral nodes that a session has created, and whether each stands in a queue.
    pub fn ephemerals(&self, session: SessionId) -> impl Iterator<Item = &(Path, bool)> {
        self.tree.ephemerals(session).into_iter().flat_map(Map::iter)
    }

    pub fn plain_places_of(&self, session: SessionId) -> impl Iterator<Item = Place> {
        self.ephemerals(session).filter(|(_, is_queued)| *is_queued).map(|(path, _)| place_of(path))
    }

    /// Where a session stands in queues, by acquires and then by plain creates.
    pub fn places_of(&self, session: SessionId) -> impl Iterator<Item = Place> {
        let native = self.locks.acquisitions_of(session).flat_map(|(_, each)| each.places());
        native.cloned().chain(self.plain_places_of(session))
    }

    /// Those of them at which it holds.
    pub fn held_places_of(&self, session: SessionId) -> impl Iterator<Item = Place> {
        let granted = self.locks.acquisitions_of(session).filter(|it| it.1.phase != Phase::Waiting);
        let is_admitted = |at: &Place| self.locks.queues.of(&at.lock).is_admitted(at.number);
        let plain = self.plain_places_of(session).filter(is_admitted);
        granted.flat_map(|(_, each)| each.places()).cloned().chain(plain)
    }

    pub fn entry_at(&self, place: &Place) -> (&Queue, &Entry) {
        let queue = self.locks.queues.of(&place.lock);
        (queue, queue.get(place.number).expect("a place in use has an entry"))
    }

    pub fn stat_of(&self, entry: &Entry) -> Stat {
        match &entry.origin {
            Origin::Native(id, _) => self.locks.acquisition(*id).stat(id.session),
            Origin::Plain(plain) => self.tree.get(&plain.path).expect("it has a node").stat(),
        }
    }

    /// When it was granted or, until then, asked for.
    pub fn since_ms(&self, entry: &Entry) -> u64 {
        match &entry.origin {
            Origin::Native(id, _) => self.locks.acquisition(*id).since_ms,
            Origin::Plain(plain) => plain.since_ms,
        }
    }

    pub fn holder(&self, lock: &Path, entry: &Entry, sessions: &Sessions) -> Holder {
        let (stat, since_ms) = (self.stat_of(entry), self.since_ms(entry));
        let native = entry.acquisition().map(|id| (id, self.locks.acquisition(id).options()));
        let identity = match native {
            Some((id, _)) => self.locks.owner(id.session).map(|owner| &owner.identity),
            None => stat.owner.and_then(|id| sessions.get(id)).map(|session| &session.identity),
        };
        // A plain contender's value can be large, and is there for whoever reads its znode.
        let texts = native.map(|(_, options)| (options.label.clone(), options.value.clone()));
        let ((label, value), token) = (texts.unwrap_or_default(), stat.created_zxid.get());
        let (identity, token) = (identity.cloned().unwrap_or_default(), Token::new(token));
        Holder { lock: lock.clone(), identity, label, token, since_ms, value }
    }

    /// The owner is done with the acquisition, or can no longer be using it.
    pub fn release(&mut self, id: AcquisitionId, waives_minimum: bool, cx: &mut Context) {
        self.locks.release(id, waives_minimum, cx, |Place { lock, number }, cx| {
            cx.spend(work_of_reaching(lock));
            self.tree.remove_entry(lock, *number, cx);
        });
    }

    pub fn end_minimum_hold(&mut self, id: AcquisitionId, cx: &mut Context) {
        if self.locks.end_minimum_hold(id) {
            self.release(id, true, cx);
        }
    }

    /// Deletes a stored node that has no children, and passes on any lock that it held.
    pub fn delete(&mut self, path: &Path, sweeps: bool, cx: &mut Context) {
        if self.tree.remove(path, sweeps, cx).is_some_and(Kind::is_queued) {
            self.locks.leave_plain(&place_of(path), cx);
        }
    }

    /// All at once, as ZooKeeper promises: no client sees some of them gone and others not.
    pub fn delete_ephemerals(&mut self, session: SessionId, cx: &mut Context) {
        self.tree.take_ephemerals(session).iter().for_each(|(path, _)| self.delete(path, true, cx));
    }

    /// Releases the acquisitions of a session that has ended, from `below` that number downwards,
    /// which admits none of its own waiters. Returns where it ran out of work, if it did.
    pub fn release_all(
        &mut self,
        session: SessionId,
        mut below: u64,
        cx: &mut Context,
    ) -> Option<u64> {
        while let Some(&(number, _)) = self.locks.owner(session)?.acquisitions().before(&below) {
            if !cx.spend(1) {
                return Some(below);
            }
            self.release(AcquisitionId { session, number }, false, cx);
            below = number;
        }
        None
    }
}

/// For the stored node `at` that position.
fn check_takes_children(
    content: Option<&Content>,
    at: Position,
    caller: &[Principal],
) -> Result<(), Reason> {
    let Some(Content { acl, kind, .. }) = content else { return Ok(()) };
    acl.require(caller, Permission::Create, at.text())?;
    kind.owner().map_or(Ok(()), |_| Err(Reason::EphemeralParent(at.text().into())))
}

/// Going down eight levels takes about as long as removing a node. Each has two bytes or more.
fn work_of_reaching(path: &Path) -> usize {
    1 + path.as_str().len().min(2 * MAX_PATH_DEPTH) / 16
}
