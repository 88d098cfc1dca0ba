//! Who may connect to a cluster that has TLS, and how that is changed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use quorlock_proto::limits::{MAX_GRANT_BYTES, MAX_TIMER, MAX_USER_NAME_BYTES, MAX_USERS};
use quorlock_proto::{Code, Path, Refusal};
use serde::{Deserialize, Serialize};

use crate::{Access, Rights};

/// The user that a new cluster has.
pub const FIRST_ADMIN: &str = "admin";

/// The name in a member's certificate, which no user may have.
pub const MEMBER_NAME: &str = "node";

/// The SHA-256 of `user:secret`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretHash(pub [u8; 32]);

impl fmt::Debug for SecretHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretHash(..)")
    }
}

/// What a connection has shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Login {
    /// Its node has no TLS, and asks for nothing.
    Unchecked,
    /// Nothing so far. A ZooKeeper client sends its secret only once it has a session.
    Deferred,
    /// A valid certificate with this name.
    Certificate(String),
    /// A name and a secret.
    Secret(String, SecretHash),
}

/// Whom a login stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Actor {
    /// May do anything.
    Anyone,
    /// May do nothing.
    Nobody,
    User(String),
}

/// What an administrator asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub enum UserChange {
    Add,
    Remove,
    SetSecret { hash: Option<SecretHash>, valid_ms: Option<u64>, keep_old_ms: u64 },
    Grant { prefix: Path, access: Option<Access> },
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Users(Arc<BTreeMap<String, User>>);

impl Default for Users {
    fn default() -> Self {
        let admin = User { grants: [(Path::root(), Access::Admin)].into(), ..User::default() };
        Self(Arc::new([(FIRST_ADMIN.into(), admin)].into()))
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidArgument, message)
}

/// Refuses a name that would not fit in a certificate, a file name or `user:secret`.
pub fn check_user_name(name: &str) -> Result<(), Refusal> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    if name == MEMBER_NAME {
        Err(invalid(format!("the name {name:?} is kept for the members; choose another")))
    } else if (1..=MAX_USER_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed) {
        Ok(())
    } else {
        Err(invalid(format!(
            "a user's name has 1 to {MAX_USER_NAME_BYTES} ASCII letters, digits or any of -_.@"
        )))
    }
}

impl Users {
    /// In order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &User)> {
        self.0.iter()
    }

    pub(crate) fn knows(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// What `login` may do, unless it is refused at the Unix time `now_ms`.
    pub fn admit(&self, login: &Login, now_ms: u64) -> Result<Rights<'_>, Refusal> {
        self.identify(login, now_ms).map(|actor| self.rights(&actor))
    }

    pub(crate) fn identify(&self, login: &Login, now_ms: u64) -> Result<Actor, Refusal> {
        let refuse = |message: String| Err(Refusal::new(Code::Unauthenticated, message));
        match login {
            Login::Unchecked => Ok(Actor::Anyone),
            Login::Deferred => Ok(Actor::Nobody),
            Login::Certificate(name) if self.knows(name) => Ok(Actor::User(name.clone())),
            Login::Certificate(name) => {
                refuse(format!("the certificate names {name:?}, who is no user of this cluster"))
            }
            Login::Secret(name, shown) => {
                let known = self.0.get(name).into_iter().flat_map(|it| [it.secret, it.old_secret]);
                match known.flatten().find(|secret| secret.hash == *shown) {
                    None => refuse("the user's name or secret is wrong".into()),
                    Some(StoredSecret { expires_ms: Some(end), .. }) if end <= now_ms => {
                        refuse(format!("the secret of {name} has expired; get a new one"))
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
        user.map_or(Rights::None, |(name, user)| Rights::Of(name, user))
    }

    /// The users after `change`, which someone with the rights `by` asks for.
    pub(crate) fn changed(
        &self,
        by: Rights,
        name: &str,
        change: &UserChange,
        now_ms: u64,
    ) -> Result<Self, Refusal> {
        match change {
            UserChange::Grant { prefix, .. } => by.require(prefix.as_str(), Access::Admin)?,
            _ => by.require("/", Access::Admin)?,
        }
        check_user_name(name)?;
        let mut users = BTreeMap::clone(&self.0);
        match (change, users.get_mut(name)) {
            (UserChange::Add, None) => _ = users.insert(name.into(), User::default()),
            (UserChange::Add, Some(_)) => return Err(invalid(format!("user {name} exists"))),
            (_, None) => return Err(invalid(format!("there is no user {name}; add it first"))),
            (UserChange::Remove, _) => _ = users.remove(name),
            (&UserChange::SetSecret { hash, valid_ms, keep_old_ms }, Some(user)) => {
                let after = |length_ms: u64| now_ms + length_ms.min(MAX_TIMER.as_millis() as u64);
                user.old_secret = user.secret.filter(|_| keep_old_ms > 0).map(|old| {
                    let end = after(keep_old_ms).min(old.expires_ms.unwrap_or(u64::MAX));
                    StoredSecret { expires_ms: Some(end), ..old }
                });
                user.secret =
                    hash.map(|hash| StoredSecret { hash, expires_ms: valid_ms.map(after) });
            }
            (UserChange::Grant { prefix, access: Some(access) }, Some(user)) => {
                user.grants.insert(prefix.clone(), *access);
            }
            (UserChange::Grant { prefix, access: None }, Some(user)) => {
                let missing = || invalid(format!("{name} has no grant on exactly {prefix}"));
                user.grants.remove(prefix).ok_or_else(missing)?;
            }
        }
        if !users.values().any(User::runs_the_cluster) {
            return Err(invalid(format!(
                "{name} is the last administrator of /; make another first"
            )));
        }
        let prefixes = users.values().flat_map(|user| user.grants.keys());
        if users.len() > MAX_USERS
            || prefixes.map(|prefix| prefix.as_str().len()).sum::<usize>() > MAX_GRANT_BYTES
        {
            let message = format!(
                "a cluster has up to {MAX_USERS} users and {MAX_GRANT_BYTES} bytes of prefixes"
            );
            return Err(Refusal::new(Code::LimitExceeded, message));
        }
        Ok(Self(users.into()))
    }
}
