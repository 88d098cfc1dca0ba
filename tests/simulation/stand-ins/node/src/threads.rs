//! Stands in for `threads.rs`. A simulated process has one thread.

use std::io;

use crate::budgets::Shed;

#[derive(Clone, Debug, Default)]
pub(crate) struct Thread;

impl Thread {
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }

    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        work.await
    }
}

pub(crate) struct Threads {
    pub consensus: Thread,
    pub service: Thread,
}

impl Threads {
    pub fn start() -> io::Result<Self> {
        Ok(Self { consensus: Thread, service: Thread })
    }

    pub fn shed(&self) -> Shed {
        Shed::default()
    }

    pub async fn end(self) {}
}
