//! Following a guard without owning it.

use std::sync::Arc;
use std::time::Duration;

use crate::session::Hold;
use crate::{Loss, Revocation, clock};

/// Tells whether a guard is still valid, and keeps neither the lock nor its client alive. Give clones to
/// tasks and threads that must stop with the guard.
///
/// ```no_run
/// # async fn run(client: quorlock_client::Client) -> Result<(), quorlock_client::Error> {
/// let guard = client.lock("reports/daily").await?;
/// let signal = guard.signal();
/// std::thread::spawn(move || while signal.loss().is_none() { /* one more step */ });
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct LossSignal(pub(super) Arc<Hold>);

impl LossSignal {
    /// Why the lock is no longer held, or `None` while it is. It reads a clock and makes no network call.
    pub fn loss(&self) -> Option<Loss> {
        self.0.loss(clock::now())
    }

    /// See [`Guard::revocation`](crate::Guard::revocation).
    pub fn revocation(&self) -> Option<Revocation> {
        self.0.revocation(clock::now())
    }

    /// See [`Guard::reserved_for`](crate::Guard::reserved_for).
    pub fn reserved_for(&self) -> Duration {
        self.0.reserved_until().saturating_sub(clock::now())
    }

    /// See [`Guard::hold_left`](crate::Guard::hold_left).
    pub fn hold_left(&self) -> Option<Duration> {
        let left = self.0.ends_at()?.saturating_sub(clock::now());
        Some(if self.loss().is_none() { left } else { Duration::ZERO })
    }

    /// Waits until the lock is lost or released.
    pub async fn lost(&self) -> Loss {
        loop {
            let (ended, now) = (self.0.on_end.notified(), clock::now());
            if let Some(loss) = self.0.loss(now) {
                return loss;
            }
            _ = tokio::time::timeout(self.0.valid_until().saturating_sub(now), ended).await;
        }
    }
}
