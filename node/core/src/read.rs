//! Looking at the state without changing it.

use bytes::Bytes;
use quorlock_proto::limits::MAX_PAGE;
use quorlock_proto::{Path, Refusal, SessionId, Token};

use crate::queues::Entry;
use crate::{Holder, Phase, Standing, Stat, State};

/// Some of a node's children, in order of their names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// Their paths.
    pub children: Vec<Path>,
    /// Whether others follow.
    pub more: bool,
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
}

impl State {
    /// A node's value and metadata.
    pub fn get(&self, path: &Path) -> Result<(Bytes, Stat), Refusal> {
        self.tree.require(path).map(|node| (node.value.clone(), node.stat()))
    }

    /// Up to `limit` children whose names sort after `after`. Zero asks for a full page.
    pub fn children(&self, path: &Path, after: &str, limit: usize) -> Result<Page, Refusal> {
        self.tree.require(path)?;
        let limit = if limit == 0 { MAX_PAGE } else { limit.min(MAX_PAGE) };
        let mut rest = self.tree.children(path, after);
        let children = rest.by_ref().take(limit).cloned().collect();
        Ok(Page { children, more: rest.next().is_some() })
    }

    /// The first page of those who hold the lock.
    pub fn holders(&self, lock: &Path) -> Vec<Holder> {
        let entries = self.tree.get(lock).into_iter().flat_map(|node| self.queues.of(node.id));
        entries
            .take_while(|entry| entry.watch.is_none())
            .filter(|entry| {
                entry.owner.is_none_or(|id| self.acquisitions[&id].phase != Phase::Waiting)
            })
            .take(MAX_PAGE)
            .map(|entry| self.holder(entry))
            .collect()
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
        }
    }

    pub(crate) fn holder(&self, entry: &Entry) -> Holder {
        let node = self.tree.get(&entry.path).expect("every entry has a znode");
        let stat = node.stat();
        let (identity, label, since_ms) = match entry.owner.map(|id| &self.acquisitions[&id]) {
            Some(owner) => (owner.identity.clone(), owner.label.clone(), owner.since_ms),
            None => {
                let session = stat.owner.and_then(|owner| self.sessions.get(&owner));
                let identity = session.map(|session| session.identity.clone());
                (identity.unwrap_or_default(), String::new(), stat.created_ms)
            }
        };
        Holder {
            lock: entry.path.parent().unwrap_or_else(Path::root),
            identity,
            label,
            token: Token::new(stat.created_zxid.get()),
            since_ms,
            // A plain contender's value can be large, and is there for whoever reads its znode.
            value: if entry.owner.is_some() { node.value.clone() } else { Bytes::new() },
        }
    }
}
