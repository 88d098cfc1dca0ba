//! Describing an acquisition.

use std::time::Duration;

use bytes::Bytes;
use quorlock_proto::wire::claim::Mode;
use quorlock_proto::wire::{self, Empty};

use crate::clock::whole_ms;

/// What to acquire and how, for [`Client::acquire`](crate::Client::acquire).
///
/// A name is a path, with or without its leading slash. At any time a name is one kind of lock: a
/// read/write lock (exclusive and shared), a semaphore of one size, or an election.
///
/// ```
/// use std::time::Duration;
/// use quorlock_client::Lock;
///
/// // Of five hosts that start this job at about the same time, one runs it.
/// let nightly = Lock::exclusive("jobs/nightly").at_least(Duration::from_secs(300)).no_wait();
/// let segment = Lock::permits("stock/42", 1, 10).label("order 1234");
/// let transfer = Lock::all(["accounts/7", "accounts/9"]).wait(Duration::from_secs(2));
/// ```
#[derive(Clone, Debug)]
#[must_use = "this only describes a lock; pass it to `acquire`"]
pub struct Lock {
    pub(super) request: wire::Acquire,
    pub(super) wait: Option<Duration>,
}

impl Lock {
    fn empty() -> Self {
        Self { request: wire::Acquire::default(), wait: None }
    }

    pub(super) fn first_name(&self) -> Option<&str> {
        self.request.claims.first().map(|claim| claim.path.as_str())
    }

    fn and(mut self, name: impl AsRef<str>, mode: Option<Mode>) -> Self {
        self.request.claims.push(wire::Claim { path: name.as_ref().into(), mode });
        self
    }

    /// A mutex, which is also the write side of a read/write lock.
    pub fn exclusive(name: impl AsRef<str>) -> Self {
        Self::empty().and_exclusive(name)
    }

    /// The read side. It waits for any writer that came earlier, so writers do not starve.
    pub fn shared(name: impl AsRef<str>) -> Self {
        Self::empty().and_shared(name)
    }

    /// `take` permits at once, of a semaphore that has `of`. Every user must give the same `of`.
    ///
    /// [`Guard::slots`](crate::Guard::slots) says which permits they are.
    pub fn permits(name: impl AsRef<str>, take: u32, of: u32) -> Self {
        Self::empty().and(name, Some(Mode::Permits(wire::Permits { take, of })))
    }

    /// Exclusive locks on all of `names`, or on none. The order does not matter, and multi-locks
    /// cannot deadlock with one another.
    pub fn all(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        names.into_iter().fold(Self::empty(), Self::and_exclusive)
    }

    /// For [`Election::campaign`](crate::Election::campaign), and for bindings.
    #[doc(hidden)]
    pub fn candidate(name: &str, value: Bytes) -> Self {
        let mut lock = Self::empty().and(name, Some(Mode::Candidate(Empty {})));
        lock.request.value = value;
        lock
    }

    /// Makes it a multi-lock that also has `name` exclusively.
    pub fn and_exclusive(self, name: impl AsRef<str>) -> Self {
        self.and(name, None)
    }

    /// Makes it a multi-lock that also has `name` shared.
    pub fn and_shared(self, name: impl AsRef<str>) -> Self {
        self.and(name, Some(Mode::Shared(Empty {})))
    }

    /// Says what the lock is held for. Others see it beside the host and the pid.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.request.label = label.into();
        self
    }

    /// Gives up after `limit` with [`Error::TimedOut`](crate::Error::TimedOut). Zero means
    /// [`Lock::no_wait`].
    pub fn wait(mut self, limit: Duration) -> Self {
        self.request.no_wait = limit.is_zero();
        self.wait = Some(limit).filter(|limit| !limit.is_zero());
        self
    }

    /// Fails with [`Error::Busy`](crate::Error::Busy) in place of joining a queue.
    pub fn no_wait(self) -> Self {
        self.wait(Duration::ZERO)
    }

    /// Keeps others out for `length` from the grant, even after a release or the session's end.
    pub fn at_least(mut self, length: Duration) -> Self {
        self.request.at_least_ms = whole_ms(length);
        self
    }

    /// Loses the guard `length` after the grant. The lock moves on when the guard is dropped, or
    /// else one session timeout later.
    pub fn at_most(mut self, length: Duration) -> Self {
        self.request.at_most_ms = Some(whole_ms(length));
        self
    }
}
