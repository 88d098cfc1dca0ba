//! Acquiring locks of every kind. The cluster decides who gets one; this only asks and waits.

mod election;
mod guard;
mod holder;
mod owner;
mod request;
mod signal;

use std::pin::pin;
use std::time::Duration;

use prost::Message;
use quorlock_proto::wire;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;

pub use self::election::{Election, Leadership, Observer};
pub use self::guard::Guard;
use self::guard::Ticket;
pub use self::holder::Holder;
pub use self::owner::{Owner, ReentrantGuard};
pub use self::request::Lock;
pub use self::signal::LossSignal;
use crate::session::Intent;
use crate::{Client, Error, client};

impl Client {
    /// Waits in turn for the exclusive lock `name`.
    ///
    /// The guard is the owner, not the client or the task: a second call waits for the first guard.
    /// See [`Client::acquire`] for errors and cancel safety.
    pub async fn lock(&self, name: impl AsRef<str>) -> Result<Guard, Error> {
        self.acquire(Lock::exclusive(name)).await
    }

    /// Takes the exclusive lock `name` if it is free, and otherwise fails with [`Error::Busy`].
    pub async fn try_lock(&self, name: impl AsRef<str>) -> Result<Guard, Error> {
        self.acquire(Lock::exclusive(name).no_wait()).await
    }

    /// As [`Client::lock`], but fails with [`Error::TimedOut`] after `wait`.
    pub async fn lock_timeout(
        &self,
        name: impl AsRef<str>,
        wait: Duration,
    ) -> Result<Guard, Error> {
        self.acquire(Lock::exclusive(name).wait(wait)).await
    }

    /// Acquires any kind of [`Lock`].
    ///
    /// Once it is in the queue, it keeps its place through failover and restarts, for as long as its
    /// session lives. Until then, an outage as long as the session timeout (but from 3 to 30 s) fails
    /// it with [`Error::Unavailable`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future at any stage takes the acquisition out of every queue, and gives back a
    /// grant that was on its way. So `tokio::time::timeout` and `select!` are correct around it.
    #[tracing::instrument(name = "quorlock.acquire", skip_all, fields(lock = lock.first_name(), token))]
    pub async fn acquire(&self, lock: Lock) -> Result<Guard, Error> {
        let guard = self.wait_for_grant(lock).await?;
        tracing::Span::current().record("token", guard.token().get());
        Ok(guard)
    }

    async fn wait_for_grant(&self, Lock { request, wait }: Lock) -> Result<Guard, Error> {
        client::check_size(request.encoded_len())?;
        let ticket = Ticket::new(self);
        let key = ticket.key;
        let mut answer = pin!(self.ask(|waiter| Intent::Acquire { key, request, waiter }));
        if let Some(wait) = wait {
            match tokio::time::timeout(wait, &mut answer).await {
                Ok(answer) => return answer.map(|grant| Guard::new(ticket, grant)),
                Err(_) => self.tell(Intent::StopWaiting(key)),
            }
        }
        answer.await.map(|grant| Guard::new(ticket, grant))
    }

    /// Who holds the lock `name` now: nobody, one writer, or up to 1,000 readers or permit holders.
    ///
    /// That is as the log has it. A mutex can pass on before its release has committed, and until
    /// then this and [`Client::evict`] know only the last holder.
    pub async fn holders(&self, name: impl AsRef<str>) -> Result<Vec<Holder>, Error> {
        let request = wire::ListHolders { path: name.as_ref().into() };
        match self.call(Operation::ListHolders(request), None).await? {
            Outcome::Holders(list) => Ok(list.holders.into_iter().map(Into::into).collect()),
            _ => Err(Error::unexpected_reply()),
        }
    }
}
