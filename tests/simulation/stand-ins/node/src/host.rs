//! Stands in for `host.rs`.

use std::time::Duration;

use quorlock_proto::host::process;
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub(crate) fn rng() -> SmallRng {
    SmallRng::seed_from_u64(process().random())
}

pub(crate) fn random<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    rng().random()
}

/// Virtual time stands still while any task is busy.
pub(crate) async fn poll_sockets() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

pub(crate) fn highest_version() -> u32 {
    process().highest_version()
}

pub(crate) fn unix_ms() -> u64 {
    process().unix_ms()
}

pub(crate) async fn blocking<T>(work: impl FnOnce() -> T) -> T {
    process().append_log(Vec::new()).await;
    work()
}

pub(crate) fn discard<T>(_: T) {}
