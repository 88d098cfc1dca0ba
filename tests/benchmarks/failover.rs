//! How long locks stop when the leader goes.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use crate::load::{self, Locker};

const CONNECTIONS: usize = 8;
const ATTEMPT_EVERY: Duration = Duration::from_millis(10);
const ATTEMPTS: usize = 1000;

/// The time from calling `end_leader` to the first whole cycle that began after it returned.
///
/// Attempts start at a steady pace, each on a lock of its own, and every other one on a new
/// connection. So the result depends neither on how long a client waits for a request that the dead
/// leader took with it, nor on how long it waits before it connects again.
pub async fn pause<L: Locker>(
    connect: impl AsyncFn() -> Result<L>,
    end_leader: impl FnOnce(),
) -> Result<Duration> {
    let lockers = load::connect_many(CONNECTIONS, &connect).await?;
    let names = load::new_locks(&lockers[0], ATTEMPTS).await?;
    let ended = Instant::now();
    end_leader();

    let old_or_new = lockers.iter().flat_map(|locker| [Some(locker.clone()), None]);
    let mut next = names.into_iter().zip(old_or_new.cycle());
    let attempt = async |(name, old): (String, Option<L>)| {
        let mut locker = match old {
            Some(locker) => locker,
            None => connect().await?,
        };
        let (held, _) = locker.acquire(&name).await?;
        locker.release(held).await
    };
    let (mut attempts, mut pace) = (FuturesUnordered::new(), tokio::time::interval(ATTEMPT_EVERY));
    let pause = loop {
        tokio::select! {
            Some(Ok(())) = attempts.next() => break ended.elapsed(),
            _ = pace.tick() => {
                let Some(next) = next.next() else { bail!("locks did not flow again") };
                attempts.push(attempt(next));
            }
        }
    };
    drop(attempts);
    join_all(lockers.into_iter().map(L::finish)).await;
    Ok(pause)
}
