//! Describing writes.

use std::time::Duration;

use bytes::Bytes;
use quorlock_proto::wire::create::Lifetime;
use quorlock_proto::wire::step::Action;
use quorlock_proto::wire::{self, Empty};

use crate::Stat;
use crate::clock::whole_ms;

/// A node to create. It is persistent and empty unless told otherwise.
///
/// ```
/// use quorlock_client::Create;
///
/// let job = Create::new("jobs/job-").sequential().value("resize 42").with_parents();
/// let presence = Create::new("workers/alpha").ephemeral();
/// ```
#[derive(Clone, Debug)]
#[must_use = "this only describes a node; pass it to `create`"]
pub struct Create {
    path: String,
    create: wire::Create,
}

impl Create {
    /// A node at `path`.
    pub fn new(path: impl AsRef<str>) -> Self {
        Self { path: path.as_ref().into(), create: wire::Create::default() }
    }

    /// Its value, of up to 1 MiB.
    pub fn value(mut self, value: impl Into<Bytes>) -> Self {
        self.create.value = value.into();
        self
    }

    /// Appends the parent's counter to the path, as ten digits.
    ///
    /// An ephemeral sequential node also queues for its parent. It is refused while that is in use
    /// as a lock, unless it is named as Curator's mutex or kazoo's lock would name it.
    pub fn sequential(mut self) -> Self {
        self.create.sequential = true;
        self
    }

    /// Creates missing parents, as persistent nodes.
    pub fn with_parents(mut self) -> Self {
        self.create.parents = true;
        self
    }

    /// It goes with this client's session, and can have no children.
    pub fn ephemeral(self) -> Self {
        self.lifetime(Lifetime::Ephemeral(Empty {}))
    }

    /// It goes with its last child.
    pub fn container(self) -> Self {
        self.lifetime(Lifetime::Container(Empty {}))
    }

    /// It goes once it has no child and has not been set for `ttl`.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.lifetime(Lifetime::TtlMs(whole_ms(ttl)))
    }

    fn lifetime(mut self, lifetime: Lifetime) -> Self {
        self.create.lifetime = Some(lifetime);
        self
    }
}

/// Steps that take effect together or not at all. Each sees the effects of those before it.
///
/// Pass it to [`Client::commit`](crate::Client::commit), or to [`Guard::commit`](crate::Guard::commit).
/// A refusal names the [step](crate::Refusal::step) that failed. A `version` of `None` matches any.
///
/// ```
/// use quorlock_client::{Create, Transaction};
///
/// let sale = Transaction::new()
///     .set("stock/42", "99", Some(7))
///     .create(Create::new("orders/order-").sequential());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "this only describes a transaction; pass it to `commit`"]
pub struct Transaction(pub(super) wire::Transaction);

impl Transaction {
    /// A transaction with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a node.
    pub fn create(self, node: Create) -> Self {
        self.step(node.path, Action::Create(node.create))
    }

    /// Replaces a node's value.
    pub fn set(self, path: impl AsRef<str>, value: impl Into<Bytes>, version: Option<u64>) -> Self {
        self.step(path, Action::Set(wire::Set { value: value.into(), version }))
    }

    /// Deletes a node that has no children.
    pub fn delete(self, path: impl AsRef<str>, version: Option<u64>) -> Self {
        self.step(path, Action::Delete(wire::Expect { version }))
    }

    /// Requires that a node exists.
    pub fn check(self, path: impl AsRef<str>, version: Option<u64>) -> Self {
        self.step(path, Action::Check(wire::Expect { version }))
    }

    fn step(mut self, path: impl AsRef<str>, action: Action) -> Self {
        self.0.steps.push(wire::Step { path: path.as_ref().into(), action: Some(action) });
        self
    }
}

/// The node that one step worked on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// With its number, if it was created as a sequential node.
    pub path: String,
    /// After the step or, for a delete, before it.
    pub stat: Stat,
}

impl From<wire::Applied> for Applied {
    fn from(applied: wire::Applied) -> Self {
        Self { path: applied.path, stat: applied.stat.unwrap_or_default().into() }
    }
}
