//! Blocking reads, writes and watches.

use std::time::Duration;

use bytes::Bytes;

use super::{Client, Runtime};
use crate::{Applied, Create, Error, Event, Page, Scope, Stat, Transaction, Znode};

impl Client {
    /// See [`crate::Client::create`].
    pub fn create(&self, node: Create) -> Result<Applied, Error> {
        self.runtime.wait(self.inner.create(node))
    }

    /// See [`crate::Client::get`].
    pub fn get(&self, path: impl AsRef<str>) -> Result<Znode, Error> {
        self.runtime.wait(self.inner.get(path))
    }

    /// See [`crate::Client::exists`].
    pub fn exists(&self, path: impl AsRef<str>) -> Result<Option<Stat>, Error> {
        self.runtime.wait(self.inner.exists(path))
    }

    /// See [`crate::Client::set`].
    pub fn set(
        &self,
        path: impl AsRef<str>,
        value: impl Into<Bytes>,
        version: Option<u64>,
    ) -> Result<Stat, Error> {
        self.runtime.wait(self.inner.set(path, value, version))
    }

    /// See [`crate::Client::delete`].
    pub fn delete(&self, path: impl AsRef<str>, version: Option<u64>) -> Result<(), Error> {
        self.runtime.wait(self.inner.delete(path, version))
    }

    /// See [`crate::Client::children`].
    pub fn children(&self, path: impl AsRef<str>) -> Result<Vec<String>, Error> {
        self.runtime.wait(self.inner.children(path))
    }

    /// See [`crate::Client::children_page`].
    pub fn children_page(
        &self,
        path: impl AsRef<str>,
        after: &str,
        limit: u32,
    ) -> Result<Page, Error> {
        self.runtime.wait(self.inner.children_page(path, after, limit))
    }

    /// See [`crate::Client::commit`].
    pub fn commit(&self, transaction: Transaction) -> Result<Vec<Applied>, Error> {
        self.runtime.wait(self.inner.commit(transaction))
    }

    /// See [`crate::Client::watch`].
    pub fn watch(&self, path: impl AsRef<str>, scope: Scope) -> Result<Watch, Error> {
        Ok(Watch {
            inner: self.runtime.wait(self.inner.watch(path, scope))?,
            runtime: self.runtime.clone(),
        })
    }
}

/// The blocking form of [`crate::Watch`]. It ends when the client is closed.
#[derive(Debug)]
#[must_use = "the watch ends when this is dropped"]
pub struct Watch {
    inner: crate::Watch,
    runtime: Runtime,
}

impl Watch {
    /// Waits up to `limit` for an event. `Ok(None)` means that none came.
    pub fn next_within(&mut self, limit: Duration) -> Result<Option<Event>, Error> {
        let next = self.runtime.wait_up_to(limit, self.inner.next());
        next.map(|event| event.ok_or(Error::Closed)).transpose()
    }
}

impl Iterator for Watch {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.runtime.wait(self.inner.next())
    }
}
