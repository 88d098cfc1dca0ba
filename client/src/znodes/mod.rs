//! Reading and writing the tree of znodes. Every read is linearizable.

mod stat;
mod transaction;
mod watch;

use bytes::Bytes;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::{Code, wire};

pub use self::stat::Stat;
pub use self::transaction::{Applied, Create, Transaction};
pub use self::watch::{Change, ChangeKind, Event, Scope, Watch};
use crate::session::Key;
use crate::{Client, Error};

/// A node's value and metadata, as of one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Znode {
    /// Up to 1 MiB.
    pub value: Bytes,
    /// Its `version` is what an optimistic update passes to [`Client::set`].
    pub stat: Stat,
}

/// Some of a node's children.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// Their names, in byte order.
    pub names: Vec<String>,
    /// Whether others follow the last.
    pub more: bool,
}

/// A write whose future is dropped may or may not take effect, but never twice.
impl Client {
    /// Creates a node, and returns its path, which for a sequential node ends in its number.
    pub async fn create(&self, node: Create) -> Result<Applied, Error> {
        self.commit_one(Transaction::new().create(node)).await
    }

    /// Reads a node. A missing one is refused with [`Code::NoNode`].
    pub async fn get(&self, path: impl AsRef<str>) -> Result<Znode, Error> {
        self.read(path.as_ref(), false).await
    }

    /// A node's metadata, if it exists.
    pub async fn exists(&self, path: impl AsRef<str>) -> Result<Option<Stat>, Error> {
        match self.read(path.as_ref(), true).await {
            Err(error) if error.code() == Some(Code::NoNode) => Ok(None),
            read => read.map(|node| Some(node.stat)),
        }
    }

    /// Replaces a node's value. Given a `version`, it is refused with [`Code::BadVersion`] if the
    /// node is at another.
    pub async fn set(
        &self,
        path: impl AsRef<str>,
        value: impl Into<Bytes>,
        version: Option<u64>,
    ) -> Result<Stat, Error> {
        Ok(self.commit_one(Transaction::new().set(path, value, version)).await?.stat)
    }

    /// Deletes a node that has no children, with a `version` as for [`Client::set`].
    pub async fn delete(&self, path: impl AsRef<str>, version: Option<u64>) -> Result<(), Error> {
        self.commit_one(Transaction::new().delete(path, version)).await.map(drop)
    }

    /// The names of all of a node's children, in byte order.
    ///
    /// Each thousand is a read of its own, so a child that comes or goes meanwhile may be missed.
    pub async fn children(&self, path: impl AsRef<str>) -> Result<Vec<String>, Error> {
        let mut names: Vec<String> = Vec::new();
        loop {
            let page =
                self.children_page(&path, names.last().map_or("", String::as_str), 0).await?;
            names.extend(page.names);
            if !page.more {
                return Ok(names);
            }
        }
    }

    /// Up to `limit` children whose names sort after `after`. Start with `""`. A `limit` of zero,
    /// or over 1,000, means 1,000.
    pub async fn children_page(
        &self,
        path: impl AsRef<str>,
        after: &str,
        limit: u32,
    ) -> Result<Page, Error> {
        let request = wire::ListChildren { path: path.as_ref().into(), after: after.into(), limit };
        match self.call(Operation::ListChildren(request), None).await? {
            Outcome::Children(wire::Children { names, more }) => Ok(Page { names, more }),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Applies every step or none, and returns one result for each.
    pub async fn commit(&self, transaction: Transaction) -> Result<Vec<Applied>, Error> {
        self.transact(transaction, None).await
    }

    #[tracing::instrument(name = "quorlock.commit", skip_all, fields(steps = transaction.0.steps.len()))]
    pub(crate) async fn transact(
        &self,
        transaction: Transaction,
        guard: Option<Key>,
    ) -> Result<Vec<Applied>, Error> {
        match self.call(Operation::Transaction(transaction.0), guard).await? {
            Outcome::Committed(committed) => {
                Ok(committed.steps.into_iter().map(Into::into).collect())
            }
            _ => Err(Error::unexpected_reply()),
        }
    }

    async fn commit_one(&self, step: Transaction) -> Result<Applied, Error> {
        self.commit(step).await?.pop().ok_or_else(Error::unexpected_reply)
    }

    #[tracing::instrument(name = "quorlock.get", skip_all, fields(path = path))]
    async fn read(&self, path: &str, stat_only: bool) -> Result<Znode, Error> {
        match self.call(Operation::Get(wire::Get { path: path.into(), stat_only }), None).await? {
            Outcome::Node(node) => {
                Ok(Znode { value: node.value, stat: node.stat.unwrap_or_default().into() })
            }
            _ => Err(Error::unexpected_reply()),
        }
    }
}
