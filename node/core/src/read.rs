//! Looking at the state without changing it.

use bytes::Bytes;
use quorlock_proto::limits::{MAX_PAGE, PAGE_FILL_BYTES};
use quorlock_proto::{Path, Refusal, SessionId, Token, Zxid};

use crate::queues::{Entry, Place};
use crate::znode::Znode;
use crate::{
    Access, Acl, Holder, Limits, Permission, Phase, Principal, Rights, Rule, Standing, Stat, State,
    Users, Viewer,
};

/// Some of a node's children, in order of their names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// Their paths.
    pub children: Vec<Path>,
    /// Whether others follow.
    pub more: bool,
}

/// Zero asks for a full page.
pub(crate) fn page_size(asked: usize) -> usize {
    if asked == 0 { MAX_PAGE } else { asked.min(MAX_PAGE) }
}

/// How much the state holds, and how much it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct Counters {
    pub sessions: u64,
    pub znodes: u64,
    pub entries: u64,
    pub waiters: u64,
    pub releases: u64,
    pub wakeups: u64,
    pub data_bytes: u64,
    /// Those from a plain create.
    pub ephemerals: u64,
}

/// The tree, as far as grants and access lists show it to one session.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    state: &'a State,
    session: SessionId,
}

impl<'a> Reader<'a> {
    /// What the session's connection has shown itself to be.
    pub fn principals(self) -> &'a [Principal] {
        self.state.principals(self.session)
    }

    fn rights(self) -> Rights<'a> {
        self.state.rights(self.session)
    }

    /// Refuses unless its user may read `path`.
    pub fn check_granted(self, path: &str) -> Result<(), Refusal> {
        Ok(self.rights().require(path, Access::Read)?)
    }

    /// Whether it may hear of a change at `path`, which this list guards.
    pub fn may_see(self, path: &str, acl: &Acl) -> bool {
        self.viewer().may_see(path, acl)
    }

    /// Its view of the locks and the sessions.
    pub fn viewer(self) -> Viewer<'a> {
        Viewer { state: self.state, rights: self.rights(), principals: self.principals() }
    }

    /// All users, for an administrator of the cluster.
    pub fn users(self) -> Result<&'a Users, Refusal> {
        self.rights().require("/", Access::Admin)?;
        Ok(&self.state.users)
    }

    /// A node's metadata, which may also be seen on the way to a granted prefix.
    pub fn stat(self, path: &Path) -> Result<Stat, Refusal> {
        let denied = self.check_granted(path.as_str()).err();
        denied.filter(|_| !self.rights().lead_through(path)).map_or(Ok(()), Err)?;
        Ok(self.state.tree.access(path, self.principals(), Permission::Read)?.stat())
    }

    fn node(self, path: &Path) -> Result<&'a Znode, Refusal> {
        self.check_granted(path.as_str())?;
        Ok(self.state.tree.access(path, self.principals(), Permission::Read)?)
    }

    /// A node's value and metadata.
    pub fn get(self, path: &Path) -> Result<(Option<Bytes>, Stat), Refusal> {
        self.node(path).map(|node| (node.value.clone(), node.stat()))
    }

    /// A node's access list and metadata.
    pub fn acl(self, path: &Path) -> Result<(Vec<Rule>, Stat), Refusal> {
        self.check_granted(path.as_str())?;
        let administered = self.state.tree.access(path, self.principals(), Permission::Admin);
        let node = administered.or_else(|_| self.node(path))?;
        Ok((node.acl.shown_to(self.principals()), node.stat()))
    }

    /// All of a node's children, and its metadata.
    pub fn children(self, path: &Path) -> Result<(Vec<Path>, Stat), Refusal> {
        let stat = self.node(path)?.stat();
        Ok((self.state.tree.children(path, "").cloned().collect(), stat))
    }

    /// Up to `limit` children whose names sort after `after`. Zero asks for a full page.
    pub fn page(self, path: &Path, after: &str, limit: usize) -> Result<Page, Refusal> {
        self.node(path)?;
        let limit = page_size(limit);
        let (mut children, mut bytes) = (Vec::new(), 0);
        for child in self.state.tree.children(path, after) {
            if children.len() == limit || bytes >= PAGE_FILL_BYTES {
                return Ok(Page { children, more: true });
            }
            bytes += child.as_str().len();
            children.push(child.clone());
        }
        Ok(Page { children, more: false })
    }

    /// How many nodes there are below this one, at any depth.
    pub fn descendants(self, path: &Path) -> Result<usize, Refusal> {
        self.node(path).map(|_| self.state.tree.descendants(path))
    }

    /// The ephemeral nodes that the session has created.
    pub fn ephemerals(self) -> impl Iterator<Item = &'a Path> {
        let from_its_first = self.state.ephemerals.range((self.session, Path::root())..);
        from_its_first.map_while(move |(owner, path)| (*owner == self.session).then_some(path))
    }

    /// The first page of those who hold the lock.
    pub fn holders(self, lock: &Path) -> Result<Vec<Holder>, Refusal> {
        self.check_granted(lock.as_str())?;
        let state = self.state;
        if state.tree.get(lock).is_none() {
            return Ok(Vec::new());
        }
        let admitted =
            state.queues.of(self.node(lock)?.id).take_while(|entry| entry.watch.is_none());
        let granted = admitted.filter(|entry| state.is_granted(entry));
        Ok(granted.take(MAX_PAGE).map(|entry| state.holder(entry)).collect())
    }
}

impl State {
    /// The tree as `session` may see it. One that does not exist sees what anyone may.
    pub fn reader(&self, session: SessionId) -> Reader<'_> {
        Reader { state: self, session }
    }

    /// A node's metadata, whatever its access list, to tell what a ZooKeeper watch has missed.
    pub fn peek(&self, path: &Path) -> Option<Stat> {
        self.tree.get(path).map(Znode::stat)
    }

    /// Who may connect.
    pub fn users(&self) -> &Users {
        &self.users
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// That of the latest change.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// Every acquisition that a session has not given up.
    pub fn standings(&self, session: SessionId) -> Vec<Standing> {
        self.acquisitions_of(session)
            .filter(|(_, acquisition)| acquisition.phase != Phase::Gone)
            .map(|(id, acquisition)| self.standing(*id, acquisition))
            .collect()
    }

    /// The cursor of the latest [`Change`](crate::Change).
    pub fn cursor(&self) -> u64 {
        self.tree.cursor()
    }

    /// The present counts.
    pub fn counters(&self) -> Counters {
        Counters {
            sessions: self.sessions.len() as u64,
            znodes: self.tree.len() as u64,
            entries: self.queues.len() as u64,
            waiters: self.queues.waiters(),
            releases: self.releases,
            wakeups: self.wakeups,
            data_bytes: self.tree.bytes(),
            ephemerals: self.ephemerals.len() as u64,
        }
    }

    pub(crate) fn is_granted(&self, entry: &Entry) -> bool {
        entry.watch.is_none()
            && entry.owner.is_none_or(|id| self.acquisitions[&id].phase != Phase::Waiting)
    }

    pub(crate) fn session_of(&self, entry: &Entry) -> Option<SessionId> {
        entry.owner.map(|id| id.session).or_else(|| self.tree.get(&entry.path)?.stat().owner)
    }

    /// Where a session stands in queues, by acquires and then by plain creates.
    pub(crate) fn places_of(&self, session: SessionId) -> impl Iterator<Item = Place> {
        let native =
            self.acquisitions_of(session).flat_map(|(_, each)| each.places.iter().copied());
        let plain =
            self.reader(session).ephemerals().filter_map(|path| self.tree.get(path)?.kind.place());
        native.chain(plain)
    }

    pub(crate) fn holder(&self, entry: &Entry) -> Holder {
        let node = self.tree.get(&entry.path).expect("every entry has a znode");
        let stat = node.stat();
        let (identity, label, since_ms) = match entry.owner.map(|id| &self.acquisitions[&id]) {
            Some(owner) => (owner.identity.clone(), owner.label.clone(), owner.since_ms),
            None => {
                let session = stat.owner.and_then(|owner| self.sessions.get(&owner));
                let identity = session.map(|session| session.identity.clone());
                (identity.unwrap_or_default(), String::new(), entry.plain_since_ms)
            }
        };
        Holder {
            lock: entry.path.parent().unwrap_or_else(Path::root),
            identity,
            label,
            token: Token::new(stat.created_zxid.get()),
            since_ms,
            // A plain contender's value can be large, and is there for whoever reads its znode.
            value: entry.owner.and_then(|_| node.value.clone()).unwrap_or_default(),
        }
    }
}
