//! A load that remembers what was acknowledged, and checks later that the cluster still has it.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use quorlock_client::{Client, Create, Guard, limits};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::rig::{connect, soon};

const KEYS: usize = 8;
const LARGE_KEYS: usize = 2;

/// Its locks must outlast any outage.
const SESSION_TIMEOUT: Duration = Duration::from_secs(600);

/// Leaves room for many small entries between large ones, since a purge goes by their count.
const PAUSE_AFTER_LARGE: Duration = Duration::from_millis(150);
const PAUSE_AFTER_GRANT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    Small,
    /// Two of the keys get values of the largest size.
    SmallAndLarge,
}

#[derive(Clone, Copy, Debug, Default)]
struct Write {
    version: u64,
    bytes: usize,
}

/// A znode with one writer, which waits for each answer.
struct Key {
    number: usize,
    acknowledged: Write,
    /// The same, or the next.
    sent: Write,
}

impl Key {
    fn path(&self) -> String {
        format!("ledger/{}", self.number)
    }

    fn value(&self, write: Write) -> Vec<u8> {
        let mut block = [0; 1021];
        SmallRng::seed_from_u64(write.version << 8 | self.number as u64).fill_bytes(&mut block);
        let mut value = block.repeat(write.bytes.div_ceil(block.len()));
        value.truncate(write.bytes);
        value
    }

    fn check(&self, version: u64, value: &[u8]) -> anyhow::Result<()> {
        let (path, acknowledged) = (self.path(), self.acknowledged.version);
        let write = [self.acknowledged, self.sent].into_iter().find(|w| w.version == version);
        let write = write.with_context(|| {
            format!("{path} is at version {version}, but {acknowledged} was acknowledged")
        })?;
        ensure!(value == self.value(write), "{path} has the wrong value for version {version}");
        Ok(())
    }
}

/// Acknowledged changes.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub small: u64,
    pub large: u64,
    pub grants: u64,
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { small, large, grants } = self;
        write!(f, "{small} small writes, {large} of 1 MiB, {grants} grants")
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.small += more.small;
        self.large += more.large;
        self.grants += more.grants;
    }
}

pub struct Ledger {
    client: Client,
    keys: Vec<Key>,
    guards: Vec<Guard>,
}

impl Ledger {
    /// Takes the keys as they are, so an earlier ledger must have been closed.
    pub async fn open(endpoints: &str) -> anyhow::Result<Self> {
        let client = connect(endpoints, SESSION_TIMEOUT).await?;
        let mut keys = Vec::new();
        for number in 0..KEYS {
            let mut key = Key { number, acknowledged: Write::default(), sent: Write::default() };
            let stat = match soon("a read", client.exists(key.path())).await?? {
                Some(stat) => stat,
                None => {
                    let node = Create::new(key.path()).with_parents();
                    soon("a create", client.create(node)).await??.stat
                }
            };
            key.acknowledged = Write { version: stat.version, bytes: stat.value_length as usize };
            key.sent = key.acknowledged;
            keys.push(key);
        }
        Ok(Self { client, keys, guards: Vec::new() })
    }

    /// Writes and takes locks, until `meanwhile` ends. Call it once. The last writes stay unanswered.
    pub async fn write_during<T>(
        &mut self,
        values: Values,
        tally: &Cell<Tally>,
        meanwhile: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let client = &self.client;
        let writers = self.keys.iter_mut().map(|key| {
            let is_large = values == Values::SmallAndLarge && key.number < LARGE_KEYS;
            keep_writing(client, key, is_large, tally)
        });
        let load = async {
            tokio::try_join!(try_join_all(writers), keep_locking(client, &mut self.guards, tally))
        };
        tokio::select! {
            Err(failure) = load => Err(failure.context("the load failed")),
            outcome = meanwhile => outcome,
        }
    }

    /// Waits for the unanswered requests, then writes once more. So the log ends with a write whose
    /// loss would be seen.
    pub async fn settle(&mut self) -> anyhow::Result<()> {
        let key = &mut self.keys[KEYS - 1];
        let version = soon("a read", self.client.get(key.path())).await??.stat.version + 1;
        key.sent = Write { version, bytes: 100 };
        soon("a write", self.client.set(key.path(), key.value(key.sent), None)).await??;
        key.acknowledged = key.sent;
        Ok(())
    }

    /// Reads through a session of its own, from one of `endpoints`.
    pub async fn check(&self, endpoints: &str) -> anyhow::Result<()> {
        let reader = connect(endpoints, SESSION_TIMEOUT).await?;
        let values = self.keys.iter().map(async |key| {
            let node = reader.get(key.path()).await.with_context(|| key.path())?;
            key.check(node.stat.version, &node.value)
        });
        let grants = self.guards.iter().enumerate().map(async |(number, guard)| {
            let holders = reader.holders(lock_name(number)).await?;
            let is_held = holders.iter().map(|holder| holder.token).eq([guard.token()]);
            ensure!(is_held, "the grant of {} is gone", lock_name(number));
            Ok(())
        });
        let checks = async { tokio::try_join!(try_join_all(values), try_join_all(grants)) };
        soon("the ledger's reads", checks).await??;
        Ok(reader.close().await?)
    }

    /// Afterwards, none of its unanswered writes can still take effect.
    pub async fn close(self) -> anyhow::Result<()> {
        // A session's requests are answered in order, and a close by itself gives up quickly.
        soon("the last answers", self.client.exists("ledger")).await??;
        Ok(self.client.close().await?)
    }
}

fn lock_name(number: usize) -> String {
    format!("held/{number}")
}

fn count(tally: &Cell<Tally>, more: Tally) {
    let mut sum = tally.get();
    sum += more;
    tally.set(sum);
}

async fn keep_writing(
    client: &Client,
    key: &mut Key,
    is_large: bool,
    tally: &Cell<Tally>,
) -> anyhow::Result<Infallible> {
    loop {
        let last = key.acknowledged.version;
        let bytes = if is_large { limits::MAX_VALUE_BYTES } else { 1 + last as usize % 300 };
        key.sent = Write { version: last + 1, bytes };
        client.set(key.path(), key.value(key.sent), Some(last)).await?;
        key.acknowledged = key.sent;
        count(tally, Tally { small: (!is_large).into(), large: is_large.into(), grants: 0 });
        if is_large {
            tokio::time::sleep(PAUSE_AFTER_LARGE).await;
        }
    }
}

async fn keep_locking(
    client: &Client,
    guards: &mut Vec<Guard>,
    tally: &Cell<Tally>,
) -> anyhow::Result<Infallible> {
    loop {
        guards.push(client.lock(lock_name(guards.len())).await?);
        count(tally, Tally { grants: 1, ..Tally::default() });
        tokio::time::sleep(PAUSE_AFTER_GRANT).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_acknowledged_write_or_the_unanswered_one_passes() {
        let write = |version| Write { version, bytes: 2000 };
        let key = Key { number: 1, acknowledged: write(5), sent: write(6) };
        let passes = |version, content| key.check(version, &key.value(write(content))).is_ok();
        assert!(passes(5, 5) && passes(6, 6));
        assert!(!passes(4, 4), "rolled back");
        assert!(!passes(7, 7), "never sent");
        assert!(!passes(5, 4), "another write's value");
        assert!(key.check(5, &key.value(write(5))[..1999]).is_err(), "cut short");
    }
}
