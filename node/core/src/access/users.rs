//! Who may connect to a cluster that has TLS, and how that is changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorlock_proto::{Path, Refusal};
use serde::{Deserialize, Serialize};

use super::Rights;
use crate::credentials::{Access, Login, SecretHash, UserChange};
use crate::limits::{Limit, Limits};
use crate::reasons::Reason;

/// The user that a new cluster has.
pub const FIRST_ADMIN: &str = "admin";

/// The name in a member's certificate, which no user may have.
pub const MEMBER_NAME: &str = "node";

/// Whom a login stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Actor {
    /// May do anything.
    Anyone,
    /// May do nothing.
    Nobody,
    User(String),
}

impl UserChange {
    pub(crate) fn describe(&self, name: &str) -> String {
        match self {
            Self::Add => format!("add user {name}"),
            Self::Remove => format!("remove user {name}"),
            Self::SetSecret { .. } => format!("replace the secret of {name}"),
            Self::Grant { prefix, access: Some(access) } => {
                format!("grant {name} {access} access to {prefix}")
            }
            Self::Grant { prefix, access: None } => {
                format!("revoke the grant of {name} on {prefix}")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct StoredSecret {
    hash: SecretHash,
    expires_ms: Option<u64>,
}

/// Someone who may connect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    secret: Option<StoredSecret>,
    old_secret: Option<StoredSecret>,
    /// Each covers its path and all below it.
    pub grants: BTreeMap<Path, Access>,
}

impl User {
    /// None without a secret, and otherwise the Unix time at which it expires, if it does.
    pub fn secret_expiry_ms(&self) -> Option<Option<u64>> {
        self.secret.map(|secret| secret.expires_ms)
    }

    fn runs_the_cluster(&self) -> bool {
        self.grants.get("/") == Some(&Access::Admin)
    }
}

/// Shared, because the state is cloned far more often than this changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Users(Arc<BTreeMap<String, User>>);

impl Default for Users {
    fn default() -> Self {
        let admin = User { grants: [(Path::root(), Access::Admin)].into(), ..User::default() };
        Self(Arc::new([(FIRST_ADMIN.into(), admin)].into()))
    }
}

/// Refuses a name that would not fit in a certificate, a file name or `user:secret`.
pub fn check_user_name(name: &str) -> Result<(), Refusal> {
    Ok(check_name(name, &Limits::of_this_build())?)
}

fn check_name(name: &str, limits: &Limits) -> Result<(), Reason> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    let most = limits[Limit::UserNameBytes];
    if name == MEMBER_NAME {
        Err(Reason::ReservedName())
    } else if (1..=most).contains(&(name.len() as u64)) && name.chars().all(is_allowed) {
        Ok(())
    } else {
        Err(Reason::BadUserName(most))
    }
}

impl Users {
    pub(crate) fn none() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn put_back(&mut self, name: String, user: User) {
        Arc::make_mut(&mut self.0).insert(name, user);
    }

    /// In order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &User)> {
        self.0.iter()
    }

    pub(crate) fn knows(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// What `login` may do, unless it is refused at the Unix time `now_ms`.
    pub fn admit(&self, login: &Login, now_ms: u64) -> Result<Rights<'_>, Reason> {
        self.identify(login, now_ms).map(|actor| self.rights(&actor))
    }

    pub(crate) fn identify(&self, login: &Login, now_ms: u64) -> Result<Actor, Reason> {
        match login {
            Login::Unchecked => Ok(Actor::Anyone),
            Login::Deferred => Ok(Actor::Nobody),
            Login::Certificate(name) if self.knows(name) => Ok(Actor::User(name.clone())),
            Login::Certificate(name) => Err(Reason::UnknownCertificate(name.clone())),
            Login::Secret(name, shown) => {
                let known = self.0.get(name).into_iter().flat_map(|it| [it.secret, it.old_secret]);
                match known.flatten().find(|secret| secret.hash == *shown) {
                    None => Err(Reason::WrongSecret()),
                    Some(StoredSecret { expires_ms: Some(end), .. }) if end <= now_ms => {
                        Err(Reason::SecretExpired(name.clone()))
                    }
                    Some(_) => Ok(Actor::User(name.clone())),
                }
            }
        }
    }

    pub(crate) fn rights(&self, actor: &Actor) -> Rights<'_> {
        let user = match actor {
            Actor::Anyone => return Rights::All,
            Actor::Nobody => None,
            Actor::User(name) => self.0.get_key_value(name),
        };
        user.map_or(Rights::None, |(name, user)| Rights::Of(name, &user.grants))
    }

    /// The users after `change`, which someone with the rights `by` asks for.
    pub(crate) fn changed(
        &self,
        by: Rights,
        name: &str,
        change: &UserChange,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<Self, Reason> {
        match change {
            UserChange::Grant { prefix, .. } => by.require(prefix.as_str(), Access::Admin)?,
            _ => by.require("/", Access::Admin)?,
        }
        check_name(name, limits)?;
        let mut users = BTreeMap::clone(&self.0);
        match (change, users.get_mut(name)) {
            (UserChange::Add, None) => _ = users.insert(name.into(), User::default()),
            (UserChange::Add, Some(_)) => return Err(Reason::UserExists(name.into())),
            (_, None) => return Err(Reason::NoSuchUser(name.into())),
            (UserChange::Remove, _) => _ = users.remove(name),
            (&UserChange::SetSecret { hash, valid_ms, keep_old_ms }, Some(user)) => {
                let after =
                    |length_ms: u64| now_ms.saturating_add(length_ms.min(limits[Limit::TimerMs]));
                user.old_secret = user.secret.filter(|_| keep_old_ms > 0).map(|old| {
                    let end = after(keep_old_ms).min(old.expires_ms.unwrap_or(u64::MAX));
                    StoredSecret { expires_ms: Some(end), ..old }
                });
                user.secret =
                    hash.map(|hash| StoredSecret { hash, expires_ms: valid_ms.map(after) });
            }
            (UserChange::Grant { prefix, access: Some(Access::Backup) }, _)
                if !prefix.is_root() =>
            {
                return Err(Reason::BackupOfAPart());
            }
            (UserChange::Grant { prefix, access: Some(access) }, Some(user)) => {
                user.grants.insert(prefix.clone(), *access);
            }
            (UserChange::Grant { prefix, access: None }, Some(user)) => {
                let missing = || Reason::NoSuchGrant(name.into(), prefix.clone());
                user.grants.remove(prefix).ok_or_else(missing)?;
            }
        }
        if !users.values().any(User::runs_the_cluster) {
            return Err(Reason::LastAdministrator(name.into()));
        }
        let prefixes = users.values().flat_map(|user| user.grants.keys());
        let too_many = |_| Reason::TooManyUsers(limits[Limit::Users], limits[Limit::GrantBytes]);
        limits.check(Limit::Users, users.len(), too_many)?;
        limits.check(Limit::GrantBytes, prefixes.map(|it| it.as_str().len()).sum(), too_many)?;
        Ok(Self(users.into()))
    }
}
