//! A sorted map that is cloned in constant time, and takes little more memory than its items.
//!
//! It is a B+ tree whose blocks are shared between clones, and copied when one of them writes.
//! Snapshots, digests and the rollback of a transaction rest on that. The maps of the usual crates
//! give each block a fixed size. Here most maps have one item, and a block is as large as it is full.

use std::fmt;
use std::ops::Bound;
use std::slice;

use quorlock_proto::Path;
use triomphe::Arc;

/// A block with this many items is split before it gains another.
const FULL: usize = 32;

/// A block with fewer is merged with its neighbour.
const SPARSE: usize = 8;

#[derive(Clone)]
pub(crate) struct Map<K, V> {
    root: Option<Arc<Block<K, V>>>,
    len: usize,
}

/// A block, and the lowest key in it. A search never looks at the first key of a branch.
type Child<K, V> = (K, Arc<Block<K, V>>);

#[derive(Clone)]
enum Block<K, V> {
    Leaf(Vec<(K, V)>),
    Branch(Vec<Child<K, V>>),
}

/// What a map can be searched for.
pub(crate) trait Probe<K> {
    fn is_above(&self, key: &K) -> bool;
    fn is(&self, key: &K) -> bool;

    /// How many of the sorted `items` it is above.
    #[inline(always)]
    fn rank<V>(&self, items: &[(K, V)]) -> usize {
        items.partition_point(|(key, _)| self.is_above(key))
    }
}

impl<K: Ord> Probe<K> for K {
    #[inline(always)]
    fn is_above(&self, key: &K) -> bool {
        self > key
    }

    #[inline(always)]
    fn is(&self, key: &K) -> bool {
        self == key
    }
}

impl Probe<Path> for str {
    fn is_above(&self, key: &Path) -> bool {
        self > key.as_str()
    }

    fn is(&self, key: &Path) -> bool {
        self == key.as_str()
    }
}

struct AboveAll;

impl Probe<u64> for AboveAll {
    fn is_above(&self, _: &u64) -> bool {
        true
    }

    fn is(&self, _: &u64) -> bool {
        false
    }

    #[inline(always)]
    fn rank<V>(&self, items: &[(u64, V)]) -> usize {
        items.len()
    }
}

/// As `Arc::make_mut`, which is too large to be inlined and nearly always has nothing to do.
#[inline(always)]
pub(crate) fn unshare<T: Clone>(value: &mut Arc<T>) -> &mut T {
    #[cold]
    #[inline(never)]
    fn copy<T: Clone>(value: &mut Arc<T>) {
        Arc::make_mut(value);
    }
    if !value.is_unique() {
        copy(value);
    }
    Arc::get_mut(value).expect("nobody else has it")
}

#[cfg(test)]
thread_local! {
    /// The searches and iterations of this thread, by which tests measure work.
    pub(crate) static STEPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}

#[inline(always)]
fn search<K, V>(items: &[(K, V)], key: &(impl Probe<K> + ?Sized)) -> Result<usize, usize> {
    let at = key.rank(items);
    if items.get(at).is_some_and(|(found, _)| key.is(found)) { Ok(at) } else { Err(at) }
}

/// With whether `key` is the lowest in it.
#[inline(always)]
fn child_for<K, V>(children: &[Child<K, V>], key: &(impl Probe<K> + ?Sized)) -> (usize, bool) {
    search(&children[1..], key).map_or_else(|at| (at, false), |at| (at + 1, true))
}

#[inline(always)]
fn insert_at<T>(items: &mut Vec<T>, at: usize, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(1 + items.len() / 6);
    }
    items.insert(at, item);
}

#[inline(always)]
fn remove_at<T>(items: &mut Vec<T>, at: usize) -> T {
    let item = items.remove(at);
    if items.capacity() > 2 + items.len() * 3 / 2 {
        trim(items);
    }
    item
}

/// Not `shrink_to_fit`: an allocator keeps a block that is still half used.
#[inline(never)]
fn trim<T>(items: &mut Vec<T>) {
    let mut trimmed = Vec::with_capacity(items.len());
    trimmed.append(items);
    *items = trimmed;
}

fn upper_half<T>(items: &mut Vec<T>) -> Vec<T> {
    let upper = items.split_off(items.len() / 2);
    trim(items);
    upper
}

fn append<T>(items: &mut Vec<T>, more: Vec<T>) {
    items.reserve_exact(more.len());
    items.extend(more);
}

impl<K: Clone, V: Clone> Block<K, V> {
    fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.len(),
        }
    }

    fn lowest_key(&self) -> &K {
        match self {
            Self::Leaf(items) => &items[0].0,
            Self::Branch(children) => &children[0].0,
        }
    }

    /// After the lowest item has gone.
    fn renew_first_keys(&mut self) {
        if let Self::Branch(children) = self {
            let (lowest, child) = &mut children[0];
            unshare(child).renew_first_keys();
            *lowest = child.lowest_key().clone();
        }
    }

    fn split(&mut self) -> Child<K, V> {
        let upper = match self {
            Self::Leaf(items) => Self::Leaf(upper_half(items)),
            Self::Branch(children) => Self::Branch(upper_half(children)),
        };
        (upper.lowest_key().clone(), Arc::new(upper))
    }

    fn merge(children: &mut Vec<Child<K, V>>, lower: usize) {
        let upper = Arc::unwrap_or_clone(remove_at(children, lower + 1).1);
        let merged = unshare(&mut children[lower].1);
        match (&mut *merged, upper) {
            (Self::Leaf(items), Self::Leaf(more)) => append(items, more),
            (Self::Branch(children), Self::Branch(more)) => append(children, more),
            _ => unreachable!("all leaves are at one depth"),
        }
        if merged.len() > FULL {
            let upper = merged.split();
            insert_at(children, lower + 1, upper);
        }
    }

    fn remove_if(
        &mut self,
        key: &(impl Probe<K> + ?Sized),
        is_done: impl FnOnce(&mut V) -> bool,
    ) -> Option<V> {
        match self {
            Self::Leaf(items) => {
                let at = search(items, key).ok()?;
                is_done(&mut items[at].1).then(|| remove_at(items, at).1)
            }
            Self::Branch(children) => {
                let (at, is_lowest) = child_for(children, key);
                let (lowest, child) = &mut children[at];
                let removed = unshare(child).remove_if(key, is_done)?;
                // A key that has gone must not keep its memory.
                if is_lowest {
                    unshare(child).renew_first_keys();
                    *lowest = child.lowest_key().clone();
                }
                if child.len() < SPARSE {
                    Self::merge(children, at.saturating_sub(1));
                }
                Some(removed)
            }
        }
    }

    /// The last item whose key `is_low`. All such keys come before the others.
    fn last_of(&self, is_low: &impl Fn(&K) -> bool) -> Option<&(K, V)> {
        match self {
            Self::Leaf(items) => items[..items.partition_point(|(key, _)| is_low(key))].last(),
            Self::Branch(children) => {
                children[children[1..].partition_point(|(key, _)| is_low(key))].1.last_of(is_low)
            }
        }
    }

    /// The item after that.
    fn first_past(&self, is_low: &impl Fn(&K) -> bool) -> Option<&(K, V)> {
        match self {
            Self::Leaf(items) => items.get(items.partition_point(|(key, _)| is_low(key))),
            Self::Branch(children) => {
                let at = children[1..].partition_point(|(key, _)| is_low(key));
                children[at..].iter().find_map(|(_, child)| child.first_past(is_low))
            }
        }
    }
}

impl<K: Clone, V: Clone> Map<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, key: &(impl Probe<K> + ?Sized)) -> Option<&V> {
        count_step();
        let mut block = self.root.as_deref()?;
        loop {
            match block {
                Block::Leaf(items) => return Some(&items[search(items, key).ok()?].1),
                Block::Branch(children) => block = &children[child_for(children, key).0].1,
            }
        }
    }

    pub fn get_mut(&mut self, key: &(impl Probe<K> + ?Sized)) -> Option<&mut V> {
        count_step();
        let mut block = self.root.as_mut()?;
        loop {
            match unshare(block) {
                Block::Leaf(items) => return search(items, key).ok().map(|at| &mut items[at].1),
                Block::Branch(children) => {
                    let at = child_for(children, key).0;
                    block = &mut children[at].1;
                }
            }
        }
    }

    #[inline(always)]
    pub fn get_or_insert_with(
        &mut self,
        key: &impl Probe<K>,
        make: impl FnOnce() -> (K, V),
    ) -> &mut V {
        self.get_or_try_insert_with(key, || Some(make())).expect("it was made")
    }

    pub fn get_or_try_insert_with(
        &mut self,
        key: &impl Probe<K>,
        make: impl FnOnce() -> Option<(K, V)>,
    ) -> Option<&mut V> {
        count_step();
        let mut block =
            self.root.get_or_insert_with(|| Arc::new(Block::Leaf(Vec::with_capacity(1))));
        if block.len() >= FULL {
            let upper = unshare(block).split();
            let lower = (block.lowest_key().clone(), block.clone());
            *block = Arc::new(Block::Branch(vec![lower, upper]));
        }
        loop {
            match unshare(block) {
                Block::Leaf(items) => {
                    let at = match search(items, key) {
                        Ok(at) => at,
                        Err(at) => {
                            insert_at(items, at, make()?);
                            self.len += 1;
                            at
                        }
                    };
                    return Some(&mut items[at].1);
                }
                Block::Branch(children) => {
                    let mut at = child_for(children, key).0;
                    if children[at].1.len() >= FULL {
                        let upper = unshare(&mut children[at].1).split();
                        let goes_up = key.is_above(&upper.0) || key.is(&upper.0);
                        insert_at(children, at + 1, upper);
                        at += usize::from(goes_up);
                    }
                    block = &mut children[at].1;
                }
            }
        }
    }

    pub fn remove(&mut self, key: &(impl Probe<K> + ?Sized)) -> Option<V> {
        self.remove_if(key, |_| true)
    }

    /// Lets `is_done` change the value, and removes it if that says so.
    #[inline(always)]
    pub fn remove_if(
        &mut self,
        key: &(impl Probe<K> + ?Sized),
        is_done: impl FnOnce(&mut V) -> bool,
    ) -> Option<V> {
        count_step();
        let root = unshare(self.root.as_mut()?);
        let removed = root.remove_if(key, is_done)?;
        self.len -= 1;
        if let Block::Branch(children) = root
            && children.len() == 1
        {
            self.root = children.pop().map(|(_, only)| only);
        }
        Some(removed)
    }

    /// An emptied map keeps a small block for its next item, unless this is called.
    pub fn free_if_empty(&mut self) {
        if self.is_empty() {
            self.root = None;
        }
    }

    pub fn first(&self) -> Option<&(K, V)> {
        count_step();
        self.root.as_ref()?.first_past(&|_| false)
    }

    pub fn last(&self) -> Option<&(K, V)> {
        count_step();
        self.root.as_ref()?.last_of(&|_| true)
    }

    pub fn iter(&self) -> Iter<'_, K, V> {
        self.iter_past(|_| false)
    }

    pub fn iter_from<Q: Probe<K> + ?Sized>(&self, start: Bound<&Q>) -> Iter<'_, K, V> {
        self.iter_past(|key| match start {
            Bound::Included(start) => start.is_above(key),
            Bound::Excluded(start) => start.is_above(key) || start.is(key),
            Bound::Unbounded => false,
        })
    }

    fn iter_past(&self, is_low: impl Fn(&K) -> bool) -> Iter<'_, K, V> {
        let mut iter = Iter { above: Vec::new(), items: [].iter() };
        self.root.iter().for_each(|root| iter.descend(root, &is_low));
        iter
    }
}

impl<K: Ord + Clone, V: Clone> Map<K, V> {
    /// Says whether the key is new. If not, the map stays as it is.
    pub fn add(&mut self, key: &K, value: V) -> bool {
        let before = self.len;
        self.get_or_insert_with(key, || (key.clone(), value));
        self.len > before
    }

    /// The item with the highest key below `key`.
    pub fn before(&self, key: &K) -> Option<&(K, V)> {
        count_step();
        self.root.as_ref()?.last_of(&|each| each < key)
    }

    /// The item with the lowest key above `key`.
    pub fn after(&self, key: &K) -> Option<&(K, V)> {
        count_step();
        self.root.as_ref()?.first_past(&|each| each <= key)
    }

    /// The items after `key` or, with none, all.
    pub fn iter_after(&self, key: Option<&K>) -> Iter<'_, K, V> {
        self.iter_from(key.map_or(Bound::Unbounded, Bound::Excluded))
    }
}

impl<V: Clone> Map<u64, V> {
    /// For a key that is above all others, which needs no search.
    pub fn push(&mut self, key: u64, value: V) {
        debug_assert!(self.last().is_none_or(|(last, _)| *last < key));
        self.get_or_insert_with(&AboveAll, || (key, value));
    }
}

pub(crate) struct Iter<'a, K, V> {
    /// What is left of each branch on the way to the present leaf.
    above: Vec<slice::Iter<'a, Child<K, V>>>,
    items: slice::Iter<'a, (K, V)>,
}

impl<'a, K, V> Iter<'a, K, V> {
    fn descend(&mut self, mut block: &'a Block<K, V>, is_low: impl Fn(&K) -> bool) {
        loop {
            match block {
                Block::Leaf(items) => {
                    self.items = items[items.partition_point(|(key, _)| is_low(key))..].iter();
                    return;
                }
                Block::Branch(children) => {
                    let at = children[1..].partition_point(|(key, _)| is_low(key));
                    self.above.push(children[at + 1..].iter());
                    block = &children[at].1;
                }
            }
        }
    }
}

impl<'a, K, V> Iterator for Iter<'a, K, V> {
    type Item = &'a (K, V);

    fn next(&mut self) -> Option<Self::Item> {
        count_step();
        loop {
            if let Some(item) = self.items.next() {
                return Some(item);
            }
            match self.above.last_mut()?.next() {
                Some((_, next)) => self.descend(next, |_| false),
                None => _ = self.above.pop(),
            }
        }
    }
}

impl<K, V> Map<K, V> {
    pub const fn new() -> Self {
        Self { root: None, len: 0 }
    }
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Clone + PartialEq, V: Clone + PartialEq> PartialEq for Map<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().eq(other.iter())
    }
}

impl<K: Clone + Eq, V: Clone + Eq> Eq for Map<K, V> {}

impl<K: Clone + fmt::Debug, V: Clone + fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, value)| (key, value))).finish()
    }
}
