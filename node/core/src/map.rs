//! A sorted map that is cloned in constant time, and takes little more memory than its items.
//!
//! It is a B+ tree whose blocks are shared between clones, and copied when one of them writes.
//! Snapshots, digests and the rollback of a transaction rest on that. The maps of the usual crates
//! give each block a fixed size. Here most maps have one item, and a block is as large as it is full.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Bound;
use std::slice;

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

#[cfg(test)]
thread_local! {
    /// The searches and iterations of this thread, by which tests measure work.
    pub(crate) static STEPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}

fn search<K: Borrow<Q>, Q: Ord + ?Sized, V>(items: &[(K, V)], key: &Q) -> Result<usize, usize> {
    count_step();
    items.binary_search_by(|(each, _)| each.borrow().cmp(key))
}

fn child_for<K: Borrow<Q>, Q: Ord + ?Sized, V>(children: &[Child<K, V>], key: &Q) -> usize {
    children[1..].partition_point(|(lowest, _)| lowest.borrow() <= key)
}

fn insert_at<T>(items: &mut Vec<T>, at: usize, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(1 + items.len() / 6);
    }
    items.insert(at, item);
}

fn remove_at<T>(items: &mut Vec<T>, at: usize) -> T {
    let item = items.remove(at);
    if items.capacity() > 2 + items.len() * 3 / 2 {
        items.shrink_to_fit();
    }
    item
}

fn upper_half<T>(items: &mut Vec<T>) -> Vec<T> {
    let upper = items.split_off(items.len() / 2);
    items.shrink_to_fit();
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

    fn split(&mut self) -> Child<K, V> {
        let upper = match self {
            Self::Leaf(items) => Self::Leaf(upper_half(items)),
            Self::Branch(children) => Self::Branch(upper_half(children)),
        };
        (upper.lowest_key().clone(), Arc::new(upper))
    }

    fn merge(children: &mut Vec<Child<K, V>>, lower: usize) {
        let upper = Arc::unwrap_or_clone(remove_at(children, lower + 1).1);
        let merged = Arc::make_mut(&mut children[lower].1);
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

    fn remove_if<Q: Ord + ?Sized>(
        &mut self,
        key: &Q,
        is_done: impl FnOnce(&mut V) -> bool,
    ) -> Option<V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Leaf(items) => {
                let at = search(items, key).ok()?;
                is_done(&mut items[at].1).then(|| remove_at(items, at).1)
            }
            Self::Branch(children) => {
                let at = child_for(children, key);
                let (lowest, child) = &mut children[at];
                let removed = Arc::make_mut(child).remove_if(key, is_done)?;
                // A key that has gone must not keep its memory.
                if (*lowest).borrow() == key {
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

impl<K: Ord + Clone, V: Clone> Map<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let mut block = self.root.as_deref()?;
        loop {
            match block {
                Block::Leaf(items) => return Some(&items[search(items, key).ok()?].1),
                Block::Branch(children) => block = &children[child_for(children, key)].1,
            }
        }
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let mut block = self.root.as_mut()?;
        loop {
            match Arc::make_mut(block) {
                Block::Leaf(items) => return search(items, key).ok().map(|at| &mut items[at].1),
                Block::Branch(children) => {
                    let at = child_for(children, key);
                    block = &mut children[at].1;
                }
            }
        }
    }

    pub fn get_or_insert_with(&mut self, key: &K, make: impl FnOnce() -> V) -> &mut V {
        let mut block = self.root.get_or_insert_with(|| Arc::new(Block::Leaf(Vec::new())));
        if block.len() >= FULL {
            let upper = Arc::make_mut(block).split();
            let lower = (block.lowest_key().clone(), block.clone());
            *block = Arc::new(Block::Branch(vec![lower, upper]));
        }
        loop {
            match Arc::make_mut(block) {
                Block::Leaf(items) => {
                    let at = search(items, key).unwrap_or_else(|at| {
                        insert_at(items, at, (key.clone(), make()));
                        self.len += 1;
                        at
                    });
                    return &mut items[at].1;
                }
                Block::Branch(children) => {
                    let mut at = child_for(children, key);
                    if children[at].1.len() >= FULL {
                        let upper = Arc::make_mut(&mut children[at].1).split();
                        let goes_up = upper.0 <= *key;
                        insert_at(children, at + 1, upper);
                        at += usize::from(goes_up);
                    }
                    block = &mut children[at].1;
                }
            }
        }
    }

    /// Says whether the key is new. If not, the map stays as it is.
    pub fn add(&mut self, key: &K, value: V) -> bool {
        let before = self.len;
        self.get_or_insert_with(key, || value);
        self.len > before
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.remove_if(key, |_| true)
    }

    /// Lets `is_done` change the value, and removes it if that says so.
    pub fn remove_if<Q: Ord + ?Sized>(
        &mut self,
        key: &Q,
        is_done: impl FnOnce(&mut V) -> bool,
    ) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let root = Arc::make_mut(self.root.as_mut()?);
        let removed = root.remove_if(key, is_done)?;
        self.len -= 1;
        match root {
            Block::Leaf(items) if items.is_empty() => self.root = None,
            Block::Branch(children) if children.len() == 1 => {
                self.root = children.pop().map(|(_, only)| only);
            }
            _ => {}
        }
        Some(removed)
    }

    pub fn first(&self) -> Option<&(K, V)> {
        count_step();
        self.root.as_ref()?.first_past(&|_| false)
    }

    pub fn last(&self) -> Option<&(K, V)> {
        count_step();
        self.root.as_ref()?.last_of(&|_| true)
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

    pub fn iter(&self) -> Iter<'_, K, V> {
        self.iter_from::<K>(Bound::Unbounded)
    }

    /// The items after `key` or, with none, all.
    pub fn iter_after(&self, key: Option<&K>) -> Iter<'_, K, V> {
        self.iter_from(key.map_or(Bound::Unbounded, Bound::Excluded))
    }

    pub fn iter_from<Q: Ord + ?Sized>(&self, start: Bound<&Q>) -> Iter<'_, K, V>
    where
        K: Borrow<Q>,
    {
        let is_low = |key: &K| match start {
            Bound::Included(start) => key.borrow() < start,
            Bound::Excluded(start) => key.borrow() <= start,
            Bound::Unbounded => false,
        };
        let mut iter = Iter { above: Vec::new(), items: [].iter() };
        self.root.iter().for_each(|root| iter.descend(root, is_low));
        iter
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

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { root: None, len: 0 }
    }
}

impl<K: Ord + Clone, V: Clone + PartialEq> PartialEq for Map<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().eq(other.iter())
    }
}

impl<K: Ord + Clone, V: Clone + Eq> Eq for Map<K, V> {}

impl<K: Ord + Clone + fmt::Debug, V: Clone + fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, value)| (key, value))).finish()
    }
}
