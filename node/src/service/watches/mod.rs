//! Watches on znodes, for both protocols. They belong to a connection and are not replicated, unlike
//! a waiter's watch on its predecessor. A short history lets one continue on a new connection.
//!
//! Paths are plain text here, since ZooKeeper lets a client watch one that is malformed.

mod history;
mod kinds;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, hash_set};
use std::sync::Arc;

use quorlock_core::{Acl, Change, ConnectionId, Reader};
use quorlock_proto::limits::{MAX_TRIGGER_BYTES, MAX_WATCHES};
use quorlock_proto::{Code, Path, Refusal};

use self::history::History;
pub(crate) use self::kinds::{Event, EventKind, Scope, Trigger, Watch};

/// What the maps take for one path of one connection.
const OVERHEAD: usize = 256;

/// And for a numbered watch, of which one path can have many.
const NUMBERED_OVERHEAD: usize = 128;

/// A connection may have watches of this size, however much the others have.
const ALLOWANCE: usize = 16 << 10;

/// The paths of a closed connection that are given up in one step.
const REMOVED_PER_STEP: usize = 4096;

/// Paths of this depth or more are counted together.
const DEEPEST: usize = 80;

/// The watches of one connection.
#[derive(Default)]
struct Owned {
    paths: HashSet<Arc<str>>,
    bytes: usize,
    numbered: HashMap<u64, (Arc<str>, Watch)>,
}

#[derive(Default)]
pub(super) struct Watches {
    by_path: HashMap<Arc<str>, BTreeSet<(ConnectionId, Watch)>>,
    by_connection: HashMap<ConnectionId, Owned>,
    /// How many paths are watched at each depth. A change is looked up only where some are.
    paths_at_depth: Vec<usize>,
    len: usize,
    bytes: usize,
    limit: usize,
    /// The paths that closed connections still watch.
    orphans: Vec<(ConnectionId, hash_set::IntoIter<Arc<str>>)>,
    history: History,
}

fn depth_of(path: &str) -> usize {
    if path == "/" { 0 } else { path.matches('/').take(DEEPEST).count() }
}

fn of_connection(
    all: &BTreeSet<(ConnectionId, Watch)>,
    id: ConnectionId,
) -> impl Iterator<Item = Watch> {
    all.range((id, Watch::LOWEST)..).map_while(move |(owner, it)| (*owner == id).then_some(*it))
}

/// An event, before it is known whether its connection may have it.
pub(super) struct Firing<'a> {
    pub to: ConnectionId,
    pub event: Event,
    pub acl: &'a Acl,
    /// It ends a one-shot watch.
    pub is_last: bool,
}

impl Watches {
    /// They may take `limit` bytes together.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many may see a change at `path`.
    pub fn at_or_above(&self, path: &Path) -> usize {
        let lineage = std::iter::once(path.as_str()).chain(path.ancestors());
        lineage.filter_map(|at| self.by_path.get(at)).map(BTreeSet::len).sum()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, ConnectionId)> {
        self.by_path.iter().flat_map(|(path, all)| all.iter().map(move |(id, _)| (path, *id)))
    }

    /// How many connections have any, and on how many paths.
    pub fn spread(&self) -> (usize, usize) {
        (self.by_connection.values().filter(|it| !it.paths.is_empty()).count(), self.by_path.len())
    }

    /// A numbered watch replaces any other of its number.
    pub fn add(&mut self, id: ConnectionId, path: &str, watch: Watch) -> Result<(), Refusal> {
        watch.number().into_iter().for_each(|number| self.remove_numbered(id, number));
        let path = self.by_path.get_key_value(path).map_or_else(|| path.into(), |it| it.0.clone());
        let theirs = self.by_connection.entry(id).or_default();
        let is_new_path = !theirs.paths.contains(&path);
        let refuse = |message| Err(Refusal::new(Code::LimitExceeded, message));
        let is_over_budget = self.bytes >= self.limit
            && theirs.bytes + NUMBERED_OVERHEAD * theirs.numbered.len() >= ALLOWANCE;
        match watch.number() {
            number if is_over_budget && (is_new_path || number.is_some()) => {
                return refuse(
                    "watches have used up their share of this node's --max-client-memory; watch a \
                     subtree instead"
                        .into(),
                );
            }
            Some(_) if theirs.numbered.len() >= MAX_WATCHES => {
                return refuse(format!(
                    "a client may have {MAX_WATCHES} watches; watch a subtree instead"
                ));
            }
            Some(number) => _ = theirs.numbered.insert(number, (path.clone(), watch)),
            None if is_new_path && theirs.bytes >= MAX_TRIGGER_BYTES => {
                return refuse(
                    "this connection has too many watches; use a recursive one instead".into(),
                );
            }
            None => {}
        }
        if is_new_path {
            theirs.bytes += OVERHEAD + path.len();
            self.bytes += OVERHEAD + path.len();
            theirs.paths.insert(path.clone());
        }
        let all = self.by_path.entry(path).or_insert_with_key(|path| {
            self.paths_at_depth.resize(DEEPEST + 1, 0);
            self.paths_at_depth[depth_of(path)] += 1;
            BTreeSet::new()
        });
        if all.insert((id, watch)) {
            self.len += 1;
            self.bytes += watch.number().map_or(0, |_| NUMBERED_OVERHEAD);
        }
        Ok(())
    }

    pub fn has(&self, id: ConnectionId, path: &str, watch: Watch) -> bool {
        self.by_path.get(path).is_some_and(|all| all.contains(&(id, watch)))
    }

    pub fn remove(&mut self, id: ConnectionId, path: &str, watch: Watch) {
        let Some(all) = self.by_path.get_mut(path) else { return };
        if !all.remove(&(id, watch)) {
            return;
        }
        self.len -= 1;
        self.bytes -= watch.number().map_or(0, |_| NUMBERED_OVERHEAD);
        if of_connection(all, id).next().is_none() {
            self.bytes -= OVERHEAD + path.len();
            if let Some(theirs) = self.by_connection.get_mut(&id) {
                theirs.paths.remove(path);
                theirs.bytes -= OVERHEAD + path.len();
            }
        }
        if all.is_empty() {
            self.by_path.remove(path);
            self.paths_at_depth[depth_of(path)] -= 1;
        }
    }

    pub fn remove_numbered(&mut self, id: ConnectionId, number: u64) {
        let theirs = self.by_connection.get_mut(&id);
        if let Some((path, watch)) = theirs.and_then(|it| it.numbered.remove(&number)) {
            self.remove(id, &path, watch);
        }
    }

    /// If they are many, the rest are left to [`Watches::remove_some_orphans`].
    pub fn remove_all(&mut self, id: ConnectionId) {
        if let Some(theirs) = self.by_connection.remove(&id) {
            self.orphans.push((id, theirs.paths.into_iter()));
            self.remove_some_orphans();
        }
    }

    /// Says whether there were any.
    pub fn remove_some_orphans(&mut self) -> bool {
        let Some((id, mut paths)) = self.orphans.pop() else { return false };
        for path in paths.by_ref().take(REMOVED_PER_STEP) {
            let all = self.by_path.get(&path).into_iter();
            let theirs: Vec<_> = all.flat_map(|all| of_connection(all, id)).collect();
            theirs.into_iter().for_each(|watch| self.remove(id, &path, watch));
        }
        self.orphans.extend((paths.len() > 0).then_some((id, paths)));
        true
    }

    /// The events of a change, each with the list that guards it. One-shot triggers are used up.
    pub fn fire<'a>(&mut self, change: &'a Change) -> Vec<Firing<'a>> {
        if self.len == 0 {
            return Vec::new();
        }
        let depth = change.node.depth();
        let is_watched = |levels: usize| self.paths_at_depth[(depth - levels).min(DEEPEST)] > 0;
        let itself = is_watched(0).then(|| (0, change.node.text()));
        let above = (1..).zip(change.node.ancestors()).filter(|(levels, _)| is_watched(*levels));
        // Sorted and without repeats, triggers get the node's event and then its parent's, once each.
        let (mut numbered, mut triggered, mut used_up) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (levels, path) in itself.into_iter().chain(above.map(|(at, it)| (at, Cow::from(it)))) {
            let Some((path, all)) = self.by_path.get_key_value(&*path) else { continue };
            for &(id, watch) in all {
                let Some(aspect) = watch.sees(levels, change.kind) else { continue };
                match watch.number() {
                    Some(number) => numbered.push(((aspect, id, Some(number)), false)),
                    None => *triggered.entry((aspect, id, None)).or_default() |= watch.fires_once(),
                }
                used_up.extend(watch.fires_once().then(|| (id, path.clone(), watch)));
            }
        }
        used_up.into_iter().for_each(|(id, path, watch)| self.remove(id, &path, watch));
        let mut path = None;
        let events =
            numbered.into_iter().chain(triggered).map(|((aspect, to, number), is_last)| {
                let path = path.get_or_insert_with(|| change.node.text().into());
                Firing {
                    to,
                    event: Event::new(number, aspect, change, path),
                    acl: aspect.acl(change),
                    is_last,
                }
            });
        events.collect()
    }

    pub fn remember(&mut self, change: Change) {
        self.history.push(change);
    }

    /// What a watch would have told `reader` between two cursors, unless some of it is forgotten.
    pub fn replay(
        &self,
        (top, watch): (&str, Watch),
        (after, now): (u64, u64),
        reader: Reader,
    ) -> Option<Vec<Event>> {
        let near = self.history.between(after, now)?.filter(|it| it.node.may_start_with(top));
        let events = near.filter_map(|change| {
            let path = Arc::from(change.node.text());
            let mut lineage = std::iter::once(&*path).chain(change.node.ancestors());
            let aspect = watch.sees(lineage.position(|at| at == top)?, change.kind)?;
            let event = Event::new(watch.number(), aspect, change, &path);
            reader.may_see(&event.path, aspect.acl(change)).then_some(event)
        });
        Some(events.collect())
    }
}
