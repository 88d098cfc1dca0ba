//! The clock by which guards lapse.

use std::time::Duration;

/// The time since some fixed moment.
pub(crate) type Moment = Duration;

/// Counts the time that the host spends suspended, which `Instant` does not on Linux or macOS.
/// The cluster's clocks run on meanwhile.
#[cfg(all(unix, not(simulation)))]
pub(crate) fn now() -> Moment {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec.cast_unsigned(), time.tv_nsec as u32)
}

#[cfg(simulation)]
pub(crate) fn now() -> Moment {
    quorlock_proto::host::process().clock()
}

#[cfg(not(any(unix, simulation)))]
pub(crate) fn now() -> Moment {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

/// Rounded up, so that a short time is not taken for none.
pub(crate) fn whole_ms(length: Duration) -> u64 {
    length.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
