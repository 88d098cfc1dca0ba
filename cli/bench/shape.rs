//! The loads that are measured.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy)]
pub struct Size {
    pub connections: usize,
    pub tasks_each: usize,
    pub locks: usize,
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
}

impl Shape {
    pub fn size(self) -> Size {
        let (connections, tasks_each, locks) = match self {
            Self::Solo => (1, 1, 1),
            Self::Hot => (64, 1, 1),
            Self::LongQueue => (512, 1, 1),
            Self::Spread => (64, 1, 64),
            Self::Shared => (8, 64, 512),
        };
        Size { connections, tasks_each, locks }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().unwrap_or_default().get_name())
    }
}
