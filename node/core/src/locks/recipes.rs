//! Sharing a lock with the recipes of ZooKeeper clients, which order a queue by its names.
//!
//! Curator's mutex sorts by what follows the last `lock-`. kazoo's lock looks only at names that end
//! in `__lock__` and a number. A native entry's name suits both. Any other recipe could overtake it,
//! so no queue ever has both a native entry and a stranger.

use quorlock_proto::Path;

/// Whether the name is `prefix`, a UUID of that length, `suffix` and a sequence number.
fn is_named(path: &Path, prefix: &str, id_length: usize, suffix: &str) -> bool {
    let name = path.name().trim_end_matches(|c: char| c.is_ascii_digit());
    let is_uuid = |id: &str| {
        id.len() == id_length && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
    };
    let id = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    path.name().len() - name.len() == 10 && id.is_some_and(is_uuid)
}

/// Whether a plain entry is a reader of kazoo's or Curator's read/write lock.
pub(super) fn is_reader(path: &Path) -> bool {
    ["__rlock__", "__READ__"].iter().any(|mark| path.name().contains(mark))
}

/// Whether a plain entry is a permit of Curator's semaphore. They queue in `leases`, beside the mutex in `locks`.
pub(crate) fn is_curator_lease(path: &Path) -> bool {
    is_named(path, "_c_", 36, "-lease-")
}

/// Whether a node may be a permit of kazoo's semaphore, which has no sequence number and so is in no queue.
pub(crate) fn is_kazoo_lease(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Added to the path of kazoo's semaphore, it names the mutex at which its waiters queue.
pub(crate) const KAZOO_WAITERS: &str = "-__lock__";

/// The semaphore for which the entries of `lock` wait, if it is such a mutex.
pub(crate) fn kazoo_semaphore_of(lock: &Path) -> Option<Path> {
    Path::well_formed(lock.as_str().strip_suffix(KAZOO_WAITERS)?).ok()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Recipe {
    Native,
    /// It waits for a native entry that is ahead of it.
    Friendly,
    Stranger,
}

impl Recipe {
    /// That of a sequential node from a plain create.
    pub fn of_plain(path: &Path) -> Self {
        let mixes = is_named(path, "_c_", 36, "-lock-") || is_named(path, "", 32, "__lock__");
        if mixes { Self::Friendly } else { Self::Stranger }
    }

    /// Whether a persistent sequential node is a contender, as kazoo's locks can make, and not data.
    pub fn is_known(path: &Path) -> bool {
        Self::of_plain(path) == Self::Friendly || is_named(path, "", 32, "__rlock__")
    }
}

/// Recipes that see each other's entries. One family ignores another's, here as on ZooKeeper, so both can hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    CuratorMutex,
    CuratorReadWrite,
    CuratorLatch,
    Kazoo,
}

impl Family {
    pub const ALL: [Self; 4] =
        [Self::CuratorMutex, Self::CuratorReadWrite, Self::CuratorLatch, Self::Kazoo];

    /// None for a name that no known recipe gives.
    pub fn of_plain(path: &Path) -> Option<Self> {
        let marks: &[_] = match path.name().starts_with("_c_") {
            true => &[
                ("-lock-", Self::CuratorMutex),
                ("-__READ__", Self::CuratorReadWrite),
                ("-__WRIT__", Self::CuratorReadWrite),
                ("-latch-", Self::CuratorLatch),
            ],
            false => &[("__lock__", Self::Kazoo), ("__rlock__", Self::Kazoo)],
        };
        let stem = path.name().trim_end_matches(|c: char| c.is_ascii_digit());
        marks.iter().find(|(mark, _)| stem.ends_with(mark)).map(|(_, family)| *family)
    }
}
