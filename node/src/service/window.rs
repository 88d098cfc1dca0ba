//! What may be on its way through the log. Past that, a connection is not read. So floods take
//! bounded memory, and a renewal on its way to the leader has little ahead of it.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The weight for one connection, which is about that of an entry.
pub(super) const OWN: usize = 1 << 20;

/// For all of a node's connections together.
const SHARED: usize = 4 << 20;

/// A connection may have this much outside the shared window, so that floods never hold up a lock.
const ALLOWANCE: usize = 8 << 10;

#[derive(Clone)]
pub(super) struct SharedWindow(Arc<Semaphore>);

impl Default for SharedWindow {
    fn default() -> Self {
        Self(Semaphore::new(SHARED).into())
    }
}

/// One connection's.
#[derive(Clone)]
pub(super) struct Window {
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
}

/// A request's part of the windows, until this is dropped.
pub(super) struct Room {
    _own: OwnedSemaphorePermit,
    _shared: Option<OwnedSemaphorePermit>,
}

impl Window {
    pub fn new(shared: &SharedWindow) -> Self {
        Self { own: Semaphore::new(OWN).into(), shared: shared.0.clone() }
    }

    pub fn try_take(&self, weight: usize) -> Option<Room> {
        let _own = self.own.clone().try_acquire_many_owned(weight as u32).ok()?;
        let _shared = match OWN - self.own.available_permits() {
            ..=ALLOWANCE => None,
            _ => Some(self.shared.clone().try_acquire_many_owned(weight as u32).ok()?),
        };
        Some(Room { _own, _shared })
    }

    /// Waits until no request has any of it.
    pub async fn emptied(&self) {
        _ = self.own.acquire_many(OWN as u32).await;
    }

    pub async fn take(self, weight: usize) -> Room {
        let _own = self.own.clone().acquire_many_owned(weight as u32).await;
        let _shared = tokio::select! {
            biased;
            // Its earlier requests have been answered, and this one fits its allowance.
            _ = self.own.acquire_many((OWN - ALLOWANCE) as u32) => None,
            shared = self.shared.clone().acquire_many_owned(weight as u32) => shared.ok(),
        };
        Room { _own: _own.expect("a window is never closed"), _shared }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn floods_share_a_window_and_small_requests_go_on_beside_it() {
        let shared = SharedWindow::default();
        let flood = |_| Window::new(&shared).try_take(OWN);
        assert_eq!((0..9).filter_map(flood).collect::<Vec<_>>().len(), SHARED / OWN);

        let _full: Vec<_> = (0..9).filter_map(flood).collect();
        let quiet = Window::new(&shared);
        let first = quiet.try_take(ALLOWANCE).unwrap();
        let mut second = Box::pin(quiet.clone().take(1));
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.now_or_never().is_some());
        assert!(quiet.take(ALLOWANCE + 1).now_or_never().is_none());
    }
}
