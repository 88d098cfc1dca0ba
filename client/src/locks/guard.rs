//! Holding a lock.

use std::fmt;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use quorlock_proto::wire::request::Operation;
use quorlock_proto::{Code, Token, wire};

use crate::session::{Grant, Intent, Key};
use crate::{Applied, Client, Error, Loss, Transaction, clock};

/// Gives up an acquisition when dropped, whatever stage that has reached.
pub(super) struct Ticket {
    client: Client,
    pub key: Key,
    used: bool,
    released: bool,
}

impl Ticket {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), key: client.new_key(), used: false, released: false }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.released {
            self.client.tell(Intent::Release { key: self.key, used: self.used, waiter: None });
        }
    }
}

/// A held lock of any kind. Dropping it releases the lock, without blocking.
///
/// It keeps its client's session alive. It turns invalid, for good, before the cluster can grant a
/// conflicting lock to anyone else.
///
/// ```no_run
/// # use quorlock_client::*;
/// # async fn run(client: Client) -> Result<(), Error> {
/// # async fn recount() -> String { String::new() }
/// let guard = client.lock("stock/42").await?;
/// let units = guard.while_held(recount()).await?;
/// guard.commit(Transaction::new().set("units/42", units, None)).await?;
/// guard.release().await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "the lock is released when this is dropped"]
pub struct Guard {
    ticket: Ticket,
    grant: Grant,
}

impl Guard {
    pub(super) fn new(mut ticket: Ticket, grant: Grant) -> Self {
        ticket.used = true;
        Self { ticket, grant }
    }

    /// The fencing token. Pass it with each write, and have the resource refuse a lower one than it
    /// has seen. Nothing else stops a holder that was paused just after a check.
    pub fn token(&self) -> Token {
        self.grant.token
    }

    /// Which of a semaphore's permits this holds, counted from 0. Empty for other locks.
    pub fn slots(&self) -> &[u32] {
        &self.grant.slots
    }

    /// Whether the lock is held at this moment. It reads a clock and makes no network call.
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// As [`Guard::is_held`], for `?`.
    pub fn check(&self) -> Result<(), Error> {
        self.grant.hold.loss(clock::now()).map_or(Ok(()), |loss| Err(Error::Lost(loss)))
    }

    /// For how long nobody else can be granted the lock, even if nothing more is heard from the
    /// cluster. Work that cannot stop at once should start to stop when this runs low.
    ///
    /// After a maximum hold or an eviction it is no longer renewed, and counts down the time left to wind up in.
    pub fn reserved_for(&self) -> Duration {
        self.grant.hold.reserved_until().saturating_sub(clock::now())
    }

    /// Waits until the lock is lost.
    pub async fn lost(&self) -> Loss {
        let hold = &self.grant.hold;
        loop {
            let (ended, now) = (hold.on_end.notified(), clock::now());
            if let Some(loss) = hold.loss(now) {
                return loss;
            }
            _ = tokio::time::timeout(hold.valid_until().saturating_sub(now), ended).await;
        }
    }

    /// Runs `work` only while the lock is held: it is not polled again once the lock is lost.
    ///
    /// It fails with [`Error::Lost`] too if the loss came during the last poll, since the work then
    /// did not all happen under the lock.
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Result<F::Output, Error> {
        let (mut work, mut lost) = (pin!(work.into_future()), pin!(self.lost()));
        std::future::poll_fn(|cx| {
            self.check()?;
            match work.as_mut().poll(cx) {
                Poll::Ready(output) => Poll::Ready(self.check().map(|()| output)),
                Poll::Pending => lost.as_mut().poll(cx).map(|loss| Err(Error::Lost(loss))),
            }
        })
        .await
    }

    /// Commits `transaction` only if the cluster still has this lock granted. That is fencing for
    /// znodes, with no token to check.
    pub async fn commit(&self, transaction: Transaction) -> Result<Vec<Applied>, Error> {
        self.check()?;
        self.ticket
            .client
            .transact(transaction, Some(self.ticket.key))
            .await
            .map_err(not_held_is_lost)
    }

    /// Turns an exclusive lock into a shared one, with no writer getting in between. The token stays.
    ///
    /// If it fails or is cancelled, the lock is released.
    pub async fn downgrade(self) -> Result<Self, Error> {
        self.check()?;
        let operation = Operation::Downgrade(wire::Downgrade::default());
        self.ticket
            .client
            .call(operation, Some(self.ticket.key))
            .await
            .map_err(not_held_is_lost)?;
        self.check().map(|()| self)
    }

    /// Releases the lock, and waits until the cluster has that on disk.
    ///
    /// It fails with [`Error::Lost`] if the lock was lost before this call. Whatever it returns, and
    /// if it is cancelled, the client goes on sending the release until it is answered.
    pub async fn release(mut self) -> Result<(), Error> {
        self.check()?;
        self.ticket.released = true;
        let key = self.ticket.key;
        let release = |waiter| Intent::Release { key, used: true, waiter: Some(waiter) };
        self.ticket.client.ask(release).await.map(drop)
    }
}

/// A session that still takes requests has lost a granted lock only by its revocation.
fn not_held_is_lost(error: Error) -> Error {
    if error.code() == Some(Code::NotHeld) { Error::Lost(Loss::Revoked) } else { error }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut guard = f.debug_struct("Guard");
        guard
            .field("token", &self.token())
            .field("is_held", &self.is_held())
            .finish_non_exhaustive()
    }
}
