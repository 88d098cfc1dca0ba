//! Following changes to znodes.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use quorlock_proto::{Path, Zxid, wire};
use tokio::sync::mpsc;

use crate::session::{Intent, Key};
use crate::{Client, Error};

/// Events that a watch keeps for its reader. Further ones become one [`Event::Gap`].
const BACKLOG: usize = 16_384;

/// Which changes a watch sees. Its path need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The node being created, set or deleted.
    Data,
    /// The node, or one of its children, being created or deleted.
    Children,
    /// Any change to the node or below it.
    Subtree,
}

/// What a [`Watch`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A node changed.
    Change(Change),
    /// Changes may have been missed, so read again what you need. The watch goes on.
    Gap,
}

/// One change to one znode.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// What happened.
    pub kind: ChangeKind,
    /// To which node.
    pub path: String,
    /// In which transaction.
    pub zxid: Zxid,
}

/// What happened to a znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// It was created.
    Created,
    /// Its value was set.
    Set,
    /// It was deleted, by a request or because its time had come.
    Deleted,
}

impl From<wire::Change> for Event {
    fn from(change: wire::Change) -> Self {
        let kind = match change.kind.try_into() {
            Ok(wire::ChangeKind::Created) => ChangeKind::Created,
            Ok(wire::ChangeKind::Set) => ChangeKind::Set,
            Ok(wire::ChangeKind::Deleted) => ChangeKind::Deleted,
            Err(_) => return Self::Gap,
        };
        Self::Change(Change { kind, path: change.path, zxid: Zxid::new(change.zxid) })
    }
}

/// A stream of changes in commit order. Dropping it ends the watch.
///
/// After a reconnect it continues where it was, or yields [`Event::Gap`] if it cannot.
///
/// ```no_run
/// # use quorlock_client::*;
/// # async fn run(client: Client) -> Result<(), Error> {
/// let mut watch = client.watch("app/config", Scope::Data).await?;
/// loop {
///     println!("{:?}", client.get("app/config").await?.value);
///     if watch.next().await.is_none() {
///         break;
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "the watch ends when this is dropped"]
pub struct Watch {
    client: Client,
    id: Key,
    events: mpsc::Receiver<Event>,
}

impl Client {
    /// Starts a watch, which sees every change after this returns. To follow a value, watch first
    /// and read second.
    pub async fn watch(&self, path: impl AsRef<str>, scope: Scope) -> Result<Watch, Error> {
        let path = Path::parse(path.as_ref())?.to_string();
        let scope = match scope {
            Scope::Data => wire::Scope::Data,
            Scope::Children => wire::Scope::Children,
            Scope::Subtree => wire::Scope::Subtree,
        };
        let (sender, events) = mpsc::channel(BACKLOG);
        let watch = Watch { client: self.clone(), id: self.new_key(), events };
        let request = wire::Watch { id: watch.id, path, scope: scope.into(), after: None };
        self.ask(|waiter| Intent::Watch { request, events: sender, waiter }).await?;
        Ok(watch)
    }
}

impl Watch {
    /// The next event, or `None` once the client is closed. It is cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }
}

impl Stream for Watch {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.events.poll_recv(cx)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.client.tell(Intent::Unwatch(self.id));
    }
}
