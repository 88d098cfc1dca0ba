//! Running a cluster without async.

use std::path::Path;
use std::time::Duration;

use super::Runtime;
use crate::{Access, Error, Founded, NewSecret, NodeStatus, Options, Restoring, User};

/// The blocking form of [`crate::Admin`].
#[derive(Clone, Debug)]
pub struct Admin {
    inner: crate::Admin,
    runtime: Runtime,
}

impl Admin {
    /// See [`crate::Admin::new`].
    pub fn new(endpoints: impl AsRef<str>, options: Options) -> Result<Self, Error> {
        Ok(Self { inner: crate::Admin::new(endpoints, options)?, runtime: Runtime::start()? })
    }

    /// See [`crate::Admin::timeout`].
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { inner: self.inner.timeout(timeout), ..self }
    }

    /// See [`crate::Admin::reason`].
    #[must_use]
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { inner: self.inner.reason(reason), ..self }
    }

    /// See [`crate::Admin::status`].
    pub fn status(&self) -> Result<NodeStatus, Error> {
        self.runtime.wait(self.inner.status())
    }

    /// See [`crate::Admin::init`].
    pub fn init(&self) -> Result<Founded, Error> {
        self.runtime.wait(self.inner.init())
    }

    /// See [`crate::Admin::init_from_backup`].
    pub fn init_from_backup(&self, backup: Restoring) -> Result<Founded, Error> {
        self.runtime.wait(self.inner.init_from_backup(backup))
    }

    /// See [`crate::Admin::add_member`].
    pub fn add_member(&self, id: u64, peer_address: impl Into<String>) -> Result<(), Error> {
        self.runtime.wait(self.inner.add_member(id, peer_address))
    }

    /// See [`crate::Admin::remove_member`].
    pub fn remove_member(&self, id: u64) -> Result<(), Error> {
        self.runtime.wait(self.inner.remove_member(id))
    }

    /// See [`crate::Admin::transfer_leader`].
    pub fn transfer_leader(&self, to: Option<u64>) -> Result<u64, Error> {
        self.runtime.wait(self.inner.transfer_leader(to))
    }

    /// See [`crate::Admin::backup`].
    pub fn backup(&self) -> Result<Vec<u8>, Error> {
        self.runtime.wait(self.inner.backup())
    }

    /// See [`crate::Admin::backup_to`].
    pub fn backup_to(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        self.runtime.wait(self.inner.backup_to(file))
    }

    /// See [`crate::Admin::users`].
    pub fn users(&self) -> Result<Vec<User>, Error> {
        self.runtime.wait(self.inner.users())
    }

    /// See [`crate::Admin::add_user`].
    pub fn add_user(&self, name: &str) -> Result<(), Error> {
        self.runtime.wait(self.inner.add_user(name))
    }

    /// See [`crate::Admin::remove_user`].
    pub fn remove_user(&self, name: &str) -> Result<(), Error> {
        self.runtime.wait(self.inner.remove_user(name))
    }

    /// See [`crate::Admin::set_secret`].
    pub fn set_secret(&self, name: &str, secret: NewSecret) -> Result<(), Error> {
        self.runtime.wait(self.inner.set_secret(name, secret))
    }

    /// See [`crate::Admin::grant`].
    pub fn grant(&self, name: &str, prefix: &str, access: Option<Access>) -> Result<(), Error> {
        self.runtime.wait(self.inner.grant(name, prefix, access))
    }
}
