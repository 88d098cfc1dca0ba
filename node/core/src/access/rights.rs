//! What a user's grants allow under which paths.

use std::collections::BTreeMap;

use quorlock_proto::Path;

use crate::credentials::Access;
use crate::reasons::Reason;

/// What a connection may do.
#[derive(Clone, Copy, Debug)]
pub enum Rights<'a> {
    /// Its node has no TLS.
    All,
    /// It has not logged in.
    None,
    /// What is granted to the user of this name.
    Of(&'a str, &'a BTreeMap<Path, Access>),
}

impl<'a> Rights<'a> {
    pub(crate) fn user(self) -> Option<&'a str> {
        if let Self::Of(name, _) = self { Some(name) } else { None }
    }

    /// The tops of the subtrees that may be read, at or below `path`.
    pub(crate) fn readable_under(self, path: &'a Path) -> Result<Vec<&'a Path>, Reason> {
        match self {
            Self::Of(_, grants)
                if !self.allow(path.as_str(), Access::Read) && self.lead_through(path) =>
            {
                let is_top = |it: &&Path| it.ancestors().all(|it| !self.allow(it, Access::Read));
                Ok(readable(grants).filter(|it| it.is_within(path)).filter(is_top).collect())
            }
            _ => self.require(path.as_str(), Access::Read).map(|()| vec![path]),
        }
    }

    /// Whether a grant on `path` or above it gives `access`.
    pub fn allow(self, path: &str, access: Access) -> bool {
        let Self::Of(_, grants) = self else { return matches!(self, Self::All) };
        let above = path.rmatch_indices('/').map(|(at, _)| &path[..at.max(1)]);
        std::iter::once(path)
            .chain(above)
            .flat_map(|at| grants.get(at))
            .any(|it| it.includes(access))
    }

    /// Refuses what [`Rights::allow`] does not allow.
    #[inline]
    pub fn require(self, path: &str, access: Access) -> Result<(), Reason> {
        match self {
            Self::All => Ok(()),
            _ if self.allow(path, access) => Ok(()),
            Self::Of(name, _) => Err(Reason::NotGranted(name.into(), access, path.into())),
            _ => Err(Reason::NotLoggedIn()),
        }
    }

    /// Whether something below `path` is granted. Recipes look for each parent of their lock.
    pub(crate) fn lead_through(self, path: &Path) -> bool {
        let Self::Of(_, grants) = self else { return false };
        readable(grants).any(|prefix| prefix.is_within(path))
    }
}

fn readable(grants: &BTreeMap<Path, Access>) -> impl Iterator<Item = &Path> {
    grants.iter().filter(|(_, access)| access.includes(Access::Read)).map(|(prefix, _)| prefix)
}
