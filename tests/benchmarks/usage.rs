//! What processes take of the machine.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use procfs::process::{Process, Status};

fn largest(pids: &[u32], kib: impl Fn(Status) -> Option<u64>) -> Result<f64> {
    pids.iter().try_fold(0.0, |most: f64, pid| {
        let kib = kib(Process::new(pid.cast_signed())?.status()?).context("a server has died")?;
        Ok(most.max(kib as f64 * 1024.0 / 1e6))
    })
}

/// That of the largest process.
pub fn resident_mb(pids: &[u32]) -> Result<f64> {
    largest(pids, |status| status.vmrss)
}

/// The most that any of them has had resident.
pub fn peak_mb(pids: &[u32]) -> Result<f64> {
    largest(pids, |status| status.vmhwm)
}

/// The time on a core of all their present threads.
fn cpu_time(pids: &[u32]) -> Result<Duration> {
    let mut total_ns = 0;
    for pid in pids {
        let threads = Process::new(pid.cast_signed())?.tasks()?.flatten();
        total_ns +=
            threads.flat_map(|it| it.schedstat()).map(|it| it.sum_exec_runtime).sum::<u64>();
    }
    Ok(Duration::from_nanos(total_ns))
}

/// How much of one core they take together, over the next `length`.
pub async fn cpu_percent(pids: &[u32], length: Duration) -> Result<f64> {
    let (before, started) = (cpu_time(pids)?, Instant::now());
    tokio::time::sleep(length).await;
    Ok(100.0 * cpu_time(pids)?.saturating_sub(before).div_duration_f64(started.elapsed()))
}

/// The same for a busy process. It is coarser, but also counts threads that end meanwhile.
pub async fn busy_cpu_percent(pid: u32, length: Duration) -> Result<f64> {
    let process = Process::new(pid.cast_signed())?;
    let ticks = || process.stat().map(|stat| stat.utime + stat.stime);
    let (before, started) = (ticks()?, Instant::now());
    tokio::time::sleep(length).await;
    let seconds = (ticks()? - before) as f64 / procfs::ticks_per_second() as f64;
    Ok(100.0 * seconds / started.elapsed().as_secs_f64())
}
