//! What a user's grants allow under which paths.

use std::fmt;

use quorlock_proto::Path;
use serde::{Deserialize, Serialize};

use crate::{Reason, User};

/// What a grant allows. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// Reading and watching.
    Read,
    /// Locking and writing.
    Write,
    /// Taking what is another's, and granting. On the root, running the cluster.
    Admin,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["read", "write", "admin"][*self as usize])
    }
}

/// What a connection may do.
#[derive(Clone, Copy, Debug)]
pub enum Rights<'a> {
    /// Its node has no TLS.
    All,
    /// It has not logged in.
    None,
    /// What is granted to the user of this name.
    Of(&'a str, &'a User),
}

impl<'a> Rights<'a> {
    pub(crate) fn user(self) -> Option<&'a str> {
        if let Self::Of(name, _) = self { Some(name) } else { None }
    }

    /// The tops of the subtrees that may be read, at or below `path`.
    pub(crate) fn readable_under(self, path: &'a Path) -> Result<Vec<&'a Path>, Reason> {
        match self {
            Self::Of(_, user)
                if !self.allow(path.as_str(), Access::Read) && self.lead_through(path) =>
            {
                let is_top =
                    |prefix: &&Path| prefix.ancestors().all(|it| !user.grants.contains_key(it));
                Ok(user
                    .grants
                    .keys()
                    .filter(|prefix| prefix.is_within(path))
                    .filter(is_top)
                    .collect())
            }
            _ => self.require(path.as_str(), Access::Read).map(|()| vec![path]),
        }
    }

    /// Whether a grant on `path` or above it gives `access`.
    pub fn allow(self, path: &str, access: Access) -> bool {
        let Self::Of(_, user) = self else { return matches!(self, Self::All) };
        let above = path.rmatch_indices('/').map(|(at, _)| &path[..at.max(1)]);
        std::iter::once(path).chain(above).any(|at| user.grants.get(at) >= Some(&access))
    }

    /// Refuses what [`Rights::allow`] does not allow.
    pub fn require(self, path: &str, access: Access) -> Result<(), Reason> {
        match self {
            _ if self.allow(path, access) => Ok(()),
            Self::Of(name, _) => Err(Reason::NotGranted(name.into(), access, path.into())),
            _ => Err(Reason::NotLoggedIn()),
        }
    }

    /// Whether something below `path` is granted. Recipes look for each parent of their lock.
    pub(crate) fn lead_through(self, path: &Path) -> bool {
        let Self::Of(_, user) = self else { return false };
        user.grants.keys().any(|prefix| prefix.is_within(path))
    }
}
