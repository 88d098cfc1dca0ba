//! What a node takes from its machine, beside sockets and files.

use std::time::SystemTime;

pub(crate) use rand::random;
pub(crate) use tokio::task::yield_now as poll_sockets;

/// The highest cluster version that this node supports.
pub(crate) fn highest_version() -> u32 {
    quorlock_core::LATEST_VERSION
}

pub(crate) fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Runs disk work or a long computation off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// The task's result, or its panic.
pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Drops a value that may take long to drop, off the runtime's threads.
pub(crate) fn discard(value: impl Send + 'static) {
    tokio::task::spawn_blocking(move || drop(value));
}
