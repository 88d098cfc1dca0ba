//! Looking at the state without changing it.

mod deadlocks;
mod lock_listing;
mod overview;
mod semaphores;

use bytes::Bytes;
use quorlock_proto::limits::PAGE_FILL_BYTES;
use quorlock_proto::{Path, Refusal, SessionId};

pub use self::deadlocks::{Deadlock, Deadlocks, Wait};
pub use self::lock_listing::{Bookmark, Contender, LockListing, SessionSummary, Viewer, waits};
pub use self::overview::Excerpt;
use crate::access::{Acl, Users};
use crate::command::Secret;
use crate::credentials::{Access, Login, Permission, Principal, Rule};
use crate::effect::{AcquisitionStatus, Phase, Stat};
use crate::incident::Holder;
use crate::sessions::Caller;
use crate::state::State;
use crate::tree::NodeName;
use crate::znodes::Znode;

/// Some of a node's children, in order of their names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// Their names.
    pub children: Vec<NodeName>,
    /// Whether others follow.
    pub more: bool,
}

/// The tree, as far as grants and access lists show it to one session.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    state: &'a State,
    caller: Caller<'a>,
}

impl<'a> Reader<'a> {
    /// That of `session`. Only one that has just ended may be missing, and it has all grants.
    pub fn new(state: &'a State, session: SessionId) -> Self {
        Self { state, caller: state.caller(session) }
    }

    /// That of `session` for a caller that is not connected to it, if it could resume it. None if the
    /// session is over.
    pub fn on_showing(
        state: &'a State,
        (session, secret): (SessionId, Secret),
        login: &Login,
        now_ms: u64,
    ) -> Result<Option<Self>, Refusal> {
        let Some(known) = state.sessions.get(session).filter(|it| it.secret == secret) else {
            return Ok(None);
        };
        known.admit(login, (&state.users, state.version()), now_ms)?;
        Ok(Some(Self::new(state, session)))
    }

    /// What the session's connection has shown itself to be.
    pub fn principals(self) -> &'a [Principal] {
        self.caller.principals
    }

    /// Refuses unless it may read `path`.
    pub fn check_granted(self, path: &str) -> Result<(), Refusal> {
        let denied = self.caller.rights.require(path, Access::Read).err();
        Ok(denied.filter(|_| !self.stands_in_queue_at(path)).map_or(Ok(()), Err)?)
    }

    /// Whether `path` is a lock at which it has a plain entry, or perhaps another entry there. Its recipe must read those to
    /// take its turn and leave, even after its grant has been taken back.
    fn stands_in_queue_at(self, path: &str) -> bool {
        let parent =
            path.rsplit_once('/').map(|(parent, _)| if parent.is_empty() { "/" } else { parent });
        let is_stored = |path| self.peek(&path).is_some_and(|stat| stat.owner.is_none());
        let parent = parent.filter(|_| !Path::well_formed(path).is_ok_and(is_stored));
        let locks = [Some(path), parent].into_iter().flatten().flat_map(Path::well_formed);
        let mut locks = locks.filter(|lock| self.state.znodes.locks.queues.get(lock).is_some());
        self.caller.rights.user().is_some()
            && locks.any(|lock| {
                self.state.znodes.plain_places_of(self.caller.id).any(|it| it.lock == lock)
            })
    }

    /// Whether it may hear of a change at `path`, which this list guards.
    pub fn may_see(self, path: &str, acl: &Acl) -> bool {
        self.viewer().may_see(path, acl)
    }

    /// Whether it may hear of a change that ends a one-shot watch. It had a grant when it set that. If it
    /// has lost it since, and is not told, it may wait in a lock's queue for ever.
    pub fn may_be_woken(self, acl: &Acl) -> bool {
        acl.allows(self.principals(), Permission::Read)
    }

    /// Its view of the locks and the sessions.
    pub fn viewer(self) -> Viewer<'a> {
        Viewer { state: self.state, rights: self.caller.rights, principals: self.principals() }
    }

    /// All users, for an administrator of the cluster.
    pub fn users(self) -> Result<&'a Users, Refusal> {
        self.caller.rights.require("/", Access::Admin)?;
        Ok(&self.state.users)
    }

    /// A node's metadata, which may also be seen on the way to a granted prefix.
    pub fn stat(self, path: &Path) -> Result<Stat, Refusal> {
        let denied = self.check_granted(path.as_str()).err();
        denied.filter(|_| !self.caller.rights.lead_through(path)).map_or(Ok(()), Err)?;
        Ok(self.state.znodes.access(path, self.principals(), Permission::Read)?.stat())
    }

    fn node(self, path: &Path) -> Result<Znode<'a>, Refusal> {
        self.check_granted(path.as_str())?;
        Ok(self.state.znodes.access(path, self.principals(), Permission::Read)?)
    }

    /// A node's value and metadata.
    pub fn get(self, path: &Path) -> Result<(Option<Bytes>, Stat), Refusal> {
        self.node(path).map(|node| (node.value(), node.stat()))
    }

    /// A node's access list and metadata.
    pub fn acl(self, path: &Path) -> Result<(Vec<Rule>, Stat), Refusal> {
        self.check_granted(path.as_str())?;
        let administered = self.state.znodes.access(path, self.principals(), Permission::Admin);
        let node = administered.or_else(|_| self.node(path))?;
        Ok((node.acl().shown_to(self.principals()), node.stat()))
    }

    /// All of a node's children, and its metadata.
    pub fn children(self, path: &Path) -> Result<(Vec<NodeName>, Stat), Refusal> {
        let node = self.node(path)?;
        Ok((self.state.znodes.children((node, path), "").collect(), node.stat()))
    }

    /// Up to `limit` children whose names sort after `after`. Zero asks for a full page.
    pub fn page(self, path: &Path, after: &str, limit: usize) -> Result<Page, Refusal> {
        let (node, limit) = (self.node(path)?, lock_listing::page_size(limit));
        let (mut children, mut bytes) = (Vec::new(), 0);
        for child in self.state.znodes.children((node, path), after) {
            if children.len() == limit || bytes >= PAGE_FILL_BYTES {
                return Ok(Page { children, more: true });
            }
            bytes += path.as_str().trim_end_matches('/').len() + 1 + child.as_str().len();
            children.push(child);
        }
        Ok(Page { children, more: false })
    }

    /// How many nodes there are below this one, at any depth.
    pub fn descendants(self, path: &Path) -> Result<usize, Refusal> {
        self.node(path).map(Znode::descendants)
    }

    /// The ephemeral nodes that the session has created.
    pub fn ephemerals(self) -> impl Iterator<Item = &'a Path> {
        self.state.znodes.ephemerals(self.caller.id).map(|(path, _)| path)
    }

    /// The first page of those who hold the lock.
    pub fn holders(self, lock: &Path) -> Result<Vec<Holder>, Refusal> {
        self.viewer().holders(lock)
    }

    /// Every acquisition that the session has not given up.
    pub fn acquisitions(self) -> Vec<AcquisitionStatus> {
        let locks = &self.state.znodes.locks;
        let kept = locks.acquisitions_of(self.caller.id).filter(|(_, it)| it.phase != Phase::Gone);
        kept.map(|(number, acquisition)| locks.status(*number, acquisition, self.state.version()))
            .collect()
    }

    /// A node's metadata, whatever its access list, to tell what a ZooKeeper watch has missed.
    pub fn peek(self, path: &Path) -> Option<Stat> {
        self.state.znodes.get(path).map(Znode::stat)
    }
}
