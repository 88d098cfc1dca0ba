//! Sharing a lock with the recipes of ZooKeeper clients, which order a queue by its names.
//!
//! Curator's mutex sorts by what follows the last `lock-`. kazoo's lock looks only at names that end
//! in `__lock__` and a number. A native entry's name suits both. Any other recipe could overtake it,
//! so no queue ever has both a native entry and a stranger.

use imbl::OrdMap;
use quorlock_proto::Path;

use crate::Reason;
use crate::queues::Entry;
use crate::tree::NodeId;

/// The queue is ordered by number and not by this name, so the name may outgrow ten digits.
pub(crate) fn entry_path(lock: &Path, number: u64) -> Path {
    let digits = format!("{number:010}");
    lock.child(&["native-lock-", &digits, "__lock__", &digits].concat()).expect("the name is valid")
}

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
pub(crate) fn is_reader(entry: &Entry) -> bool {
    entry.owner.is_none()
        && ["__rlock__", "__READ__"].iter().any(|mark| entry.path.name().contains(mark))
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

    pub fn of(entry: &Entry) -> Self {
        if entry.owner.is_some() { Self::Native } else { Self::of_plain(&entry.path) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Census {
    native: i64,
    friendly: i64,
    strangers: i64,
}

impl Census {
    fn add(&mut self, recipe: Recipe, change: i64) {
        *match recipe {
            Recipe::Native => &mut self.native,
            Recipe::Friendly => &mut self.friendly,
            Recipe::Stranger => &mut self.strangers,
        } += change;
    }
}

/// Who is in each queue, from its first plain entry until it is empty. Other queues are all native.
#[derive(Clone, Debug, Default, Eq)]
pub(crate) struct Recipes(OrdMap<NodeId, Census>);

/// A queue whose plain entries have left behaves as one that never had any.
impl PartialEq for Recipes {
    fn eq(&self, other: &Self) -> bool {
        let is_mixed = |(_, census): &(_, &Census)| census.friendly + census.strangers > 0;
        self.0.iter().filter(is_mixed).eq(other.0.iter().filter(is_mixed))
    }
}

impl Recipes {
    /// Refuses to let `newcomer` into the queue of `lock`, which is not empty, if they do not mix.
    pub fn check(&self, lock: NodeId, path: &Path, newcomer: Recipe) -> Result<(), Reason> {
        match (newcomer, self.0.get(&lock)) {
            (Recipe::Native, Some(Census { strangers: 1.., .. })) => {
                Err(Reason::StrangersQueue(path.clone()))
            }
            (Recipe::Stranger, None | Some(Census { native: 1.., .. })) => {
                Err(Reason::NativesQueue(path.clone()))
            }
            _ => Ok(()),
        }
    }

    /// `ahead` counts the entries that were there before.
    pub fn join(&mut self, lock: NodeId, entry: &Entry, ahead: impl FnOnce() -> usize) {
        if entry.owner.is_none() || self.0.contains_key(&lock) {
            let all_native = || Census { native: ahead() as i64, ..Census::default() };
            self.0.entry(lock).or_insert_with(all_native).add(Recipe::of(entry), 1);
        }
    }

    pub fn leave(&mut self, lock: NodeId, entry: &Entry) {
        let Some(census) = self.0.get_mut(&lock) else { return };
        census.add(Recipe::of(entry), -1);
        if *census == Census::default() {
            self.0.remove(&lock);
        }
    }
}
