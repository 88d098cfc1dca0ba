//! The loads that are measured.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy)]
pub struct Size {
    pub connections: usize,
    pub tasks_each: usize,
    pub locks: usize,
    /// Whether each cycle takes a new name in the place of its lock.
    pub is_fresh: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Shape {
    /// 1 connection, 1 lock
    Solo,
    /// 64 connections, 1 lock
    Hot,
    /// 512 connections, 1 lock
    LongQueue,
    /// 64 connections, a lock each
    Spread,
    /// 8 connections of 64 tasks, a lock for each task
    Shared,
    /// The same, but each cycle takes a name that was never used before
    Fresh,
}

impl Shape {
    pub fn size(self) -> Size {
        let (connections, tasks_each, locks) = match self {
            Self::Solo => (1, 1, 1),
            Self::Hot => (64, 1, 1),
            Self::LongQueue => (512, 1, 1),
            Self::Spread => (64, 1, 64),
            Self::Shared | Self::Fresh => (8, 64, 512),
        };
        Size { connections, tasks_each, locks, is_fresh: self == Self::Fresh }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().unwrap_or_default().get_name())
    }
}
