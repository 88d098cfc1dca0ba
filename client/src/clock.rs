//! The clock by which guards lapse.

use std::time::Duration;

pub(crate) use quorlock_proto::host::now;

/// The time since some fixed moment.
pub(crate) type Moment = Duration;

/// Rounded up, so that a short time is not taken for none.
pub(crate) fn whole_ms(length: Duration) -> u64 {
    length.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// A time that the cluster has told.
pub(crate) fn from_unix_ms(ms: u64) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_millis(ms)
}
