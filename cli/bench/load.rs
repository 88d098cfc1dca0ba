//! Tasks that lock and unlock as fast as they are let.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use quorlock_client::{Client, Error};

use super::witness::Witness;
use crate::connection::Connection;

/// More at once would overflow a node's queue of connections to accept.
const CONNECTING_AT_ONCE: usize = 32;

pub struct Size {
    pub connections: usize,
    pub tasks_each: usize,
    pub locks: usize,
}

pub struct Measured {
    pub cycles: u64,
    pub acquire_us: Histogram<u64>,
    pub overlaps: u64,
}

pub async fn run(
    connection: &Connection,
    size: Size,
    duration: Duration,
) -> anyhow::Result<Measured> {
    let connecting = stream::iter(0..size.connections).map(|_| connection.connect());
    let clients: Vec<_> = connecting.buffered(CONNECTING_AT_ONCE).try_collect().await?;
    let witnesses: Vec<Arc<Witness>> = (0..size.locks).map(|_| Arc::default()).collect();
    // Names of its own, so that it meets no other user of the cluster.
    let prefix = format!("bench-{:08x}", rand::random::<u32>());
    let start = Instant::now() + duration / 5;

    let owners = clients.iter().flat_map(|client| std::iter::repeat_n(client, size.tasks_each));
    let tasks = owners.zip((0..size.locks).cycle()).map(|(client, lock)| {
        let (name, witness) = (format!("{prefix}/{lock}"), witnesses[lock].clone());
        tokio::spawn(cycle(client.clone(), name, witness, start..start + duration))
    });
    let results = try_join_all(tasks).await?;
    join_all(clients.iter().map(Client::close)).await;

    let mut acquire_us = Histogram::new(3)?;
    for waits in results {
        waits?.into_iter().try_for_each(|wait| acquire_us.record(wait.into()))?;
    }
    let overlaps = witnesses.iter().map(|witness| witness.overlaps()).sum();
    Ok(Measured { cycles: acquire_us.len(), acquire_us, overlaps })
}

/// Returns how many microseconds each acquire took, for the cycles that ended while `measuring`.
async fn cycle(
    client: Client,
    name: String,
    witness: Arc<Witness>,
    measuring: Range<Instant>,
) -> Result<Vec<u32>, Error> {
    let (mut waits, mut now) = (Vec::new(), Instant::now());
    while now < measuring.end {
        let guard = client.lock(&name).await?;
        let wait = now.elapsed();
        witness.enter(guard.token().get());
        // Lets any task that was wrongly granted the lock run while this one has it.
        tokio::task::yield_now().await;
        witness.leave();
        guard.release().await?;
        now = Instant::now();
        if measuring.contains(&now) {
            waits.push(wait.as_micros().try_into().unwrap_or(u32::MAX));
        }
    }
    Ok(waits)
}
