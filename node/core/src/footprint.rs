//! What each thing counts towards the data quota.
//!
//! Refusals rest on these numbers, so they are rules of the log, and the same on every platform.
//! Each is at least what the thing takes at worst, which `tests/benchmarks/run memory` checks.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use crate::access::Acl;
use crate::entry_names;

/// A node, with its metadata and its place among its parent's children.
pub(crate) const NODE: usize = 288;

/// A place in a queue, with a share of its acquisition.
const ENTRY: usize = 224;

/// A place in a session's list of ephemeral nodes.
const LISTING: usize = 64;

/// A timer in the leader's tables.
const TIMER: usize = 256;

/// A block of memory for something optional: an access list, one of its rules, or a label and value.
const BLOCK: usize = 128;

/// Each permit of a semaphore that is in use, whether it is taken or free.
pub(crate) const PERMIT: usize = 8;

/// A node and a rule as version 1 counts them, beside their texts.
const FIRST_NODE: usize = 256;
const FIRST_RULE: usize = 56;

/// Bytes, by the count of each version. All are kept, so that an upgrade need not count again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    /// Version 1 counts each znode with its whole path, and nothing else but permits.
    pub first_nodes: i64,
    pub first_permits: i64,
    pub memory: i64,
}

fn of(first_nodes: usize, memory: usize) -> Footprint {
    Footprint { first_nodes: first_nodes as i64, first_permits: 0, memory: memory as i64 }
}

/// The block that an allocator gives for `length` bytes. It has four sizes between two powers of two.
/// The fixed costs cover what a small one wastes, and a large one takes only the pages that it uses.
fn block(length: usize) -> usize {
    match length {
        129..65_536 => length.next_multiple_of(length.next_power_of_two() / 8),
        _ => length,
    }
}

/// Likewise for a name or a path, whose block has a header.
fn text(length: usize) -> usize {
    if length > 128 { block(length + 16) } else { length }
}

pub(crate) fn node(path_length: usize, name_length: usize) -> Footprint {
    of(FIRST_NODE + path_length, NODE + text(name_length))
}

pub(crate) fn value(length: usize) -> Footprint {
    of(length, block(length))
}

pub(crate) fn acl(acl: &Acl) -> Footprint {
    let rules = acl.rules();
    let each = rules.iter().map(|rule| {
        of(FIRST_RULE + rule.scheme.len() + rule.id.len(), BLOCK + block(rule.id.len()))
    });
    if rules.is_empty() { Footprint::default() } else { of(0, BLOCK) + each.sum() }
}

/// Something that refers to a node by its path: its session, or a clean-up that is still to come.
pub(crate) fn listing(path: &str) -> Footprint {
    of(0, LISTING + text(path.len()))
}

pub(crate) fn node_timer(path: &str) -> Footprint {
    of(0, TIMER + text(path.len()))
}

/// Beside its node. It keeps its own path, and its queue keeps the lock's.
pub(crate) fn plain_entry(path: &str) -> Footprint {
    of(0, ENTRY + 2 * text(path.len()))
}

pub(crate) fn native_entry(lock: &str, number: u64, value_length: usize) -> Footprint {
    of(
        FIRST_NODE + lock.len() + 1 + entry_names::length(number) + value_length,
        ENTRY + text(lock.len()),
    )
}

/// Beside its entries. One with a minimum hold may be all that keeps its session's `host` in memory.
pub(crate) fn acquisition(
    [label, value]: [usize; 2],
    timers: usize,
    host: Option<&str>,
) -> Footprint {
    let texts = block(label) + block(value);
    let options = if texts + timers > 0 { BLOCK + texts + timers * TIMER } else { 0 };
    of(0, options + host.map_or(0, |host| BLOCK + block(host.len())))
}

pub(crate) fn semaphore(size: usize) -> Footprint {
    let permits = (size * PERMIT) as i64;
    let memory = if size > 0 { permits + 2 * BLOCK as i64 } else { 0 };
    Footprint { first_nodes: 0, first_permits: permits, memory }
}

/// The nodes that are missing from `path`, of which the first `present` bytes exist. Version 1
/// takes all of its nodes to be missing, and as long as that path.
pub(crate) fn missing_nodes(path: &str, present: usize) -> Footprint {
    let names = path[present..].split('/').skip(1).map(|name| NODE + text(name.len()));
    of(path.matches('/').count() * (FIRST_NODE + path.len()), names.sum())
}

/// More than a new entry with its missing nodes can need by any count, and quick to work out.
pub(crate) fn ample_for_new_entry(lock: &str, value_length: usize) -> Footprint {
    let bytes = (lock.len() + 1) * (NODE + lock.len()) + value_length;
    of(bytes, bytes)
}

/// What a new native entry needs room for. Version 1 takes its node to be as long as its lock's.
pub(crate) fn new_native_entry(lock: &str, value_length: usize) -> Footprint {
    of(FIRST_NODE + lock.len() + value_length, ENTRY + text(lock.len()))
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            first_nodes: self.first_nodes + other.first_nodes,
            first_permits: self.first_permits + other.first_permits,
            memory: self.memory + other.memory,
        }
    }
}

impl Sub for Footprint {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            first_nodes: self.first_nodes - other.first_nodes,
            first_permits: self.first_permits - other.first_permits,
            memory: self.memory - other.memory,
        }
    }
}

impl AddAssign for Footprint {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Footprint {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
