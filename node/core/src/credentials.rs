//! What commands say about who is asking, and about who may do what. `access` has the rules.

use std::fmt;
use std::net::IpAddr;

use quorlock_proto::Path;
use serde::{Deserialize, Serialize};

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
    /// A name that its node has checked, as that of a valid certificate.
    Certificate(String),
    /// A name and a secret.
    Secret(String, SecretHash),
}

/// What a grant allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Reading and watching.
    Read,
    /// Also locking and writing.
    Write,
    /// All that there is: also taking what is another's, and granting. On the root, running the cluster.
    Admin,
    /// Saving backups, and nothing else. It is granted on the root.
    Backup,
}

impl Access {
    pub(crate) fn includes(self, needed: Self) -> bool {
        self == needed || self == Self::Admin || (self, needed) == (Self::Write, Self::Read)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["read", "write", "admin", "backup"][*self as usize])
    }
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

/// What a [`Rule`] can allow, with its bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permission {
    /// Reading the node, listing its children, and seeing its changes.
    Read = 1,
    /// Setting its value.
    Write = 2,
    /// Creating a child, which includes taking it as a lock.
    Create = 4,
    /// Deleting a child.
    Delete = 8,
    /// Replacing its access list.
    Admin = 16,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Something that a connection has shown itself to be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Principal {
    /// Where it comes from.
    Address(IpAddr),
    /// `user:hash`, from a password that never reaches the log.
    Digest(String),
    /// One that its node has checked, in the words of a [`Rule`]. Access lists do not bind a super user.
    #[allow(missing_docs, reason = "explained above")]
    Named { scheme: String, id: String, is_super: bool },
}

impl Principal {
    /// The scheme and the id by which a rule names it. An address has none.
    pub fn name(&self) -> Option<(&str, &str)> {
        match self {
            Self::Address(_) => None,
            Self::Digest(id) => Some(("digest", id)),
            Self::Named { scheme, id, .. } => Some((scheme, id)),
        }
    }
}

/// One line of an access list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// The bits of the [`Permission`]s that it gives.
    pub permissions: u32,
    /// `world`, `digest`, `ip`, `sasl` or `x509`; or, in a request, `auth` for each name of the caller.
    pub scheme: String,
    /// Whom it names, in that scheme.
    pub id: String,
}
