//! Tasks that lock and unlock as fast as they are let. `tests/benchmarks` runs them on other lock
//! services too.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use quorlock_client::{Client, Guard};

use super::shape::Size;
use super::witness::Witness;

/// More at once would overflow a node's queue of connections to accept.
const CONNECTING_AT_ONCE: usize = 32;

/// One connection to a lock service. Its clones share it.
pub trait Locker: Clone + Send + 'static {
    type Held: Send;

    /// Does whatever a lock needs once, before its first use.
    async fn prepare(&mut self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Gives the fencing token too, if the service has them.
    fn acquire(
        &mut self,
        name: &str,
    ) -> impl Future<Output = Result<(Self::Held, Option<u64>)>> + Send;

    /// Returns once the service has confirmed it.
    fn release(&mut self, held: Self::Held) -> impl Future<Output = Result<()>> + Send;

    async fn finish(self) {}
}

impl Locker for Client {
    type Held = Guard;

    async fn acquire(&mut self, name: &str) -> Result<(Guard, Option<u64>)> {
        let guard = self.lock(name).await?;
        let token = guard.token().get();
        Ok((guard, Some(token)))
    }

    async fn release(&mut self, guard: Guard) -> Result<()> {
        Ok(guard.release().await?)
    }

    async fn finish(self) {
        _ = self.close().await;
    }
}

pub struct Measured {
    pub cycles: u64,
    pub cycles_per_second: f64,
    pub overlaps: u64,
    acquire_us: Histogram<u64>,
}

impl Measured {
    pub fn acquire_ms(&self, quantile: f64) -> f64 {
        self.acquire_us.value_at_quantile(quantile) as f64 / 1000.0
    }
}

pub async fn connect_many<L>(count: usize, connect: impl AsyncFn() -> Result<L>) -> Result<Vec<L>> {
    stream::iter(0..count).map(|_| connect()).buffered(CONNECTING_AT_ONCE).try_collect().await
}

/// Prepares locks whose names no other user of the service has.
pub async fn new_locks(locker: &impl Locker, count: usize) -> Result<Vec<String>> {
    let prefix = format!("/bench-{:08x}", rand::random::<u32>());
    let prepare = async |lock| {
        let name = format!("{prefix}/{lock}");
        locker.clone().prepare(&name).await.map(|()| name)
    };
    try_join_all((0..count).map(prepare)).await
}

/// A load whose tasks are running.
pub struct Started {
    #[allow(dead_code, reason = "only the benchmarks ask")]
    pub measuring: Range<Instant>,
    pub finished: LocalBoxFuture<'static, Result<Measured>>,
}

pub async fn run<L: Locker>(
    connect: impl AsyncFn() -> Result<L>,
    size: Size,
    duration: Duration,
) -> Result<Measured> {
    start(connect, size, duration).await?.finished.await
}

/// It warms up for a fifth of `duration` first.
pub async fn start<L: Locker>(
    connect: impl AsyncFn() -> Result<L>,
    size: Size,
    duration: Duration,
) -> Result<Started> {
    let lockers = connect_many(size.connections, connect).await?;
    let names = new_locks(&lockers[0], size.locks).await?;
    let locks = names.into_iter().map(|name| Lock { name, witness: Witness::default() });
    let locks: Vec<_> = locks.map(Arc::new).collect();
    let start = Instant::now() + duration / 5;
    let measuring = start..start + duration;

    // Round after round, so that neighbours in a queue are on different connections.
    let owners = lockers.iter().cycle().take(size.connections * size.tasks_each);
    let tasks = try_join_all(owners.zip(locks.iter().cycle()).map(|(locker, lock)| {
        tokio::spawn(cycle(locker.clone(), lock.clone(), size.is_fresh, measuring.clone()))
    }));
    let finished = async move {
        let results = tasks.await?;
        join_all(lockers.into_iter().map(L::finish)).await;

        let mut acquire_us = Histogram::new(3)?;
        for waits in results {
            waits?.into_iter().try_for_each(|wait| acquire_us.record(wait.into()))?;
        }
        let cycles = acquire_us.len();
        let overlaps = locks.iter().map(|lock| lock.witness.overlaps()).sum();
        let cycles_per_second = cycles as f64 / duration.as_secs_f64();
        Ok(Measured { cycles, cycles_per_second, overlaps, acquire_us })
    };
    Ok(Started { measuring, finished: Box::pin(finished) })
}

struct Lock {
    name: String,
    witness: Witness,
}

/// Returns how many microseconds each acquire took, for the cycles that ended while `measuring`.
async fn cycle(
    mut locker: impl Locker,
    lock: Arc<Lock>,
    is_fresh: bool,
    measuring: Range<Instant>,
) -> Result<Vec<u32>> {
    let (mut waits, mut now, mut cycles) = (Vec::new(), Instant::now(), 0_u64);
    while now < measuring.end {
        let fresh_name = is_fresh.then(|| format!("{}-{cycles}", lock.name));
        let (held, token) = locker.acquire(fresh_name.as_ref().unwrap_or(&lock.name)).await?;
        let wait = now.elapsed();
        // Only the tokens of one name need to rise.
        lock.witness.enter(token.filter(|_| !is_fresh));
        // Lets any task that was wrongly granted the lock run while this one has it.
        tokio::task::yield_now().await;
        lock.witness.leave();
        locker.release(held).await?;
        (now, cycles) = (Instant::now(), cycles + 1);
        if measuring.contains(&now) {
            waits.push(wait.as_micros().try_into().unwrap_or(u32::MAX));
        }
    }
    Ok(waits)
}
