//! Users and their grants. They count on nodes that have TLS, and can be set up before that.

use std::time::{Duration, SystemTime};

use quorlock_proto::wire::change_user::Change;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::{self, Empty};

use super::Admin;
use crate::clock::{from_unix_ms, whole_ms};
use crate::options::Hidden;
use crate::{Client, Error};

/// What a grant allows at its path and below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Reading and watching.
    Read,
    /// Also locking and writing.
    Write,
    /// Also evicting, deleting others' ephemeral nodes, and granting. On `/`, also users, members and
    /// backups.
    Admin,
    /// Saving backups, and nothing else. It is granted on `/`.
    Backup,
}

impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["read", "write", "admin", "backup"][*self as usize])
    }
}

const LEVELS: [(Access, wire::Access); 4] = [
    (Access::Read, wire::Access::Read),
    (Access::Write, wire::Access::Write),
    (Access::Admin, wire::Access::Admin),
    (Access::Backup, wire::Access::Backup),
];

/// Someone who may connect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct User {
    /// The name, which the user's certificates have too.
    pub name: String,
    /// Path prefixes, and what may be done there.
    pub grants: Vec<(String, Access)>,
    /// Whether the user has a secret.
    pub has_secret: bool,
    /// When that expires, if it does.
    pub secret_expires: Option<SystemTime>,
}

/// A secret for [`Admin::set_secret`].
///
/// ```no_run
/// # use quorlock_client::{Access, Admin, Error, NewSecret};
/// # async fn run(admin: Admin, random_text: String) -> Result<(), Error> {
/// admin.add_user("shop").await?;
/// admin.grant("shop", "/shop", Some(Access::Write)).await?;
/// admin.set_secret("shop", NewSecret::new(random_text)).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSecret(Hidden<wire::SetSecret>);

impl NewSecret {
    /// At least 22 random characters. The cluster keeps only a hash. An empty one leaves the user
    /// without a secret.
    pub fn new(secret: impl Into<String>) -> Self {
        Self(Hidden(wire::SetSecret { secret: secret.into(), valid_ms: None, keep_old_ms: 0 }))
    }

    /// After this long it opens no further connection.
    pub fn valid_for(mut self, length: Duration) -> Self {
        self.0.0.valid_ms = Some(whole_ms(length));
        self
    }

    /// The last secret goes on working for this long. Without this it is revoked: the user's sessions
    /// that rest on a secret are cut off, and expire.
    pub fn keep_old_for(mut self, length: Duration) -> Self {
        self.0.0.keep_old_ms = whole_ms(length);
        self
    }
}

impl Admin {
    /// All users, in order of their names.
    pub async fn users(&self) -> Result<Vec<User>, Error> {
        let Outcome::Users(all) = self.in_session(Operation::ListUsers(Empty {})).await? else {
            return Err(Error::unexpected_reply());
        };
        let grant = |grant: wire::Grant| {
            let (access, _) = LEVELS.into_iter().find(|(_, level)| *level == grant.access())?;
            Some((grant.prefix, access))
        };
        let user = |user: wire::User| User {
            name: user.name,
            grants: user.grants.into_iter().filter_map(grant).collect(),
            has_secret: user.has_secret,
            secret_expires: user.secret_expires_ms.map(from_unix_ms),
        };
        Ok(all.users.into_iter().map(user).collect())
    }

    /// Adds a user who has no grant and no secret.
    pub async fn add_user(&self, name: &str) -> Result<(), Error> {
        self.change_user(name, Change::Add(Empty {})).await
    }

    /// Removes a user, whose sessions are cut off and expire.
    pub async fn remove_user(&self, name: &str) -> Result<(), Error> {
        self.change_user(name, Change::Remove(Empty {})).await
    }

    /// Replaces a user's secret.
    pub async fn set_secret(&self, name: &str, secret: NewSecret) -> Result<(), Error> {
        self.change_user(name, Change::SetSecret(secret.0.0)).await
    }

    /// Sets what a user may do at `prefix` and below, or with `None` takes that grant back. Admin
    /// access to the prefix is enough for this.
    pub async fn grant(
        &self,
        name: &str,
        prefix: &str,
        access: Option<Access>,
    ) -> Result<(), Error> {
        let level = LEVELS.into_iter().find(|(ours, _)| Some(*ours) == access);
        let access = level.map_or(wire::Access::None, |(_, level)| level).into();
        self.change_user(name, Change::Grant(wire::Grant { prefix: prefix.into(), access })).await
    }

    async fn change_user(&self, name: &str, change: Change) -> Result<(), Error> {
        let request = wire::ChangeUser {
            name: name.into(),
            change: Some(change),
            reason: self.reason.clone(),
        };
        self.in_session(Operation::ChangeUser(request)).await.map(drop)
    }

    /// A session makes it take effect once.
    async fn in_session(&self, operation: Operation) -> Result<Outcome, Error> {
        let client = Client::open(self.dialer.clone(), self.options.clone()).await?;
        let outcome = client.call(operation, None).await;
        _ = client.close().await;
        outcome
    }
}
