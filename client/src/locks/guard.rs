//! Holding a lock.

use std::fmt;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use quorlock_proto::wire::request::Operation;
use quorlock_proto::{Code, Token, wire};

use super::LossSignal;
use crate::session::{Grant, Intent, Key};
use crate::{Applied, Client, Error, Loss, Revocation, Transaction, clock};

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
    token: Token,
    slots: Vec<u32>,
    signal: LossSignal,
}

/// It runs before the ticket is dropped, so signals know before the release is sent.
impl Drop for Guard {
    fn drop(&mut self) {
        self.signal.0.end(Loss::Released);
    }
}

impl Guard {
    pub(super) fn new(mut ticket: Ticket, Grant { token, slots, hold }: Grant) -> Self {
        ticket.used = true;
        Self { ticket, token, slots, signal: LossSignal(hold) }
    }

    /// The lock's name, as it was given. For a multi-lock, the first.
    pub fn name(&self) -> &str {
        &self.names()[0]
    }

    /// All the names of a multi-lock.
    pub fn names(&self) -> &[String] {
        &self.signal.0.names
    }

    /// The fencing token. Pass it with each write, and have the resource refuse a lower one than it
    /// has seen. Nothing else stops a holder that was paused just after a check.
    pub fn token(&self) -> Token {
        self.token
    }

    /// Which of a semaphore's permits this holds, counted from 0. Empty for other locks.
    pub fn slots(&self) -> &[u32] {
        &self.slots
    }

    /// Whether the lock is held at this moment. It reads a clock and makes no network call.
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// As [`Guard::is_held`], for `?`.
    pub fn check(&self) -> Result<(), Error> {
        self.signal.loss().map_or(Ok(()), |loss| Err(Error::Lost(loss)))
    }

    /// For how long nobody else can be granted the lock, even if nothing more is heard from the
    /// cluster. Work that cannot stop at once should start to stop when this runs low.
    ///
    /// After a maximum hold or an eviction it is no longer renewed, and counts down the time left to wind up in.
    pub fn reserved_for(&self) -> Duration {
        self.signal.reserved_for()
    }

    /// Waits until the lock is lost.
    pub async fn lost(&self) -> Loss {
        self.signal.lost().await
    }

    /// Whether it was an eviction or the maximum hold, once the loss is [`Loss::Revoked`].
    pub fn revocation(&self) -> Option<Revocation> {
        self.signal.revocation()
    }

    /// A way for other tasks and threads to learn of the loss or the release.
    pub fn signal(&self) -> LossSignal {
        self.signal.clone()
    }

    /// The time left of the [maximum hold](crate::Lock::at_most), if there is one.
    pub fn hold_left(&self) -> Option<Duration> {
        self.signal.hold_left()
    }

    /// Moves the end of the maximum hold to `length` from now. It never shortens a hold, so a lock that has
    /// no maximum stays so. Call it in good time: a hold that runs out meanwhile stays lost.
    #[tracing::instrument(name = "quorlock.extend", skip_all, fields(lock = self.name()))]
    pub async fn extend(&self, length: Duration) -> Result<(), Error> {
        let sent = clock::now();
        let request = wire::Extend { acquisition: 0, length_ms: clock::whole_ms(length) };
        self.call(Operation::Extend(request)).await?;
        self.signal.0.extend(sent.saturating_add(length), clock::now());
        self.check()
    }

    async fn call(&self, operation: Operation) -> Result<(), Error> {
        self.check()?;
        let outcome = self.ticket.client.call(operation, Some(self.ticket.key)).await;
        outcome.map(drop).map_err(not_held_is_lost)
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
        self.call(Operation::Downgrade(wire::Downgrade::default())).await?;
        self.check().map(|()| self)
    }

    /// Releases the lock, and waits until the cluster has that on disk.
    ///
    /// It fails with [`Error::Lost`] if the lock was lost before this call. Whatever it returns, and
    /// if it is cancelled, the client goes on sending the release until it is answered.
    #[tracing::instrument(name = "quorlock.release", skip_all, fields(lock = self.name()))]
    pub async fn release(mut self) -> Result<(), Error> {
        self.check()?;
        self.signal.0.end(Loss::Released);
        self.ticket.released = true;
        let key = self.ticket.key;
        let release = |waiter| Intent::Release { key, used: true, waiter: Some(waiter) };
        self.ticket.client.ask(release).await.map(drop)
    }

    /// For a binding whose caller gave up just as the grant came. It waives the minimum hold.
    #[doc(hidden)]
    pub fn drop_unused(mut self) {
        self.ticket.used = false;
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
            .field("name", &self.name())
            .field("token", &self.token())
            .field("is_held", &self.is_held())
            .finish_non_exhaustive()
    }
}
