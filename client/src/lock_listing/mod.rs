//! Seeing who holds what, and freeing a lock safely.

mod types;

use quorlock_proto::limits::MAX_PAGE;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::{Token, wire};

pub use self::types::{
    Contender, Deadlock, Incident, IncidentKind, Mode, Party, Phase, Queue, SessionSummary, Survey,
    Wait,
};
use crate::{Client, Error};

impl Client {
    /// The holders and waiters of every lock at and below `path` that this client may read.
    ///
    /// ```no_run
    /// # async fn run(client: quorlock_client::Client) -> Result<(), quorlock_client::Error> {
    /// for lock in client.who("jobs").await?.locks {
    ///     for entry in &lock.holders {
    ///         println!("{}: {}, with {} waiting", lock.path, entry.holder, lock.waiters.len());
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// Each 1,000 entries or so are read at one moment. A lock that changes hands between two such
    /// reads can show both holders.
    pub async fn who(&self, path: impl AsRef<str>) -> Result<Survey, Error> {
        self.who_page(path, None, usize::MAX).await
    }

    /// As [`Client::who`], for up to `limit` entries, or 1,000 if that is zero.
    /// `from` is the [`Survey::next`] of the last page.
    pub async fn who_page(
        &self,
        path: impl AsRef<str>,
        from: Option<&str>,
        limit: usize,
    ) -> Result<Survey, Error> {
        let (mut listing, mut room) = (
            Survey { next: from.map(Into::into), ..Survey::default() },
            if limit == 0 { MAX_PAGE } else { limit },
        );
        loop {
            let (path, from) = (path.as_ref().into(), listing.next.unwrap_or_default());
            let request = wire::Who { path, from, limit: room.try_into().unwrap_or(u32::MAX) };
            let Outcome::Survey(page) = self.call(Operation::Who(request), None).await? else {
                return Err(Error::unexpected_reply());
            };
            room = room.saturating_sub(page.contenders.len());
            page.contenders.into_iter().for_each(|entry| append(&mut listing.locks, entry.into()));
            listing.history.extend(page.history.into_iter().map(Incident::from));
            listing.next = types::unless_empty(page.next);
            if room == 0 || listing.next.is_none() {
                return Ok(listing);
            }
        }
    }

    /// Up to 16 groups of clients that have waited for one another for 10 s, with a lock at or below `path`.
    ///
    /// Nothing is aborted. Two tasks on one client may be unrelated, and such a deadlock ends by itself.
    pub async fn deadlocks(&self, path: impl AsRef<str>) -> Result<Vec<Deadlock>, Error> {
        let request = wire::ListDeadlocks { path: path.as_ref().into() };
        match self.call(Operation::ListDeadlocks(request), None).await? {
            Outcome::Deadlocks(all) => Ok(all.deadlocks.into_iter().map(Into::into).collect()),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// The open sessions, oldest first. A user who may not read `/` sees only that user's own.
    pub async fn sessions(&self) -> Result<Vec<SessionSummary>, Error> {
        let (mut sessions, mut after) = (Vec::new(), 0);
        loop {
            let request = Operation::ListSessions(wire::ListSessions { after });
            let Outcome::Sessions(page) = self.call(request, None).await? else {
                return Err(Error::unexpected_reply());
            };
            sessions.extend(page.sessions.into_iter().map(SessionSummary::from));
            after = page.next;
            if after == 0 {
                return Ok(sessions);
            }
        }
    }

    /// Revokes the grant of the lock `name` that has `token`, and waives its minimum hold. The
    /// history keeps the `reason`. With TLS it takes admin access to the lock.
    ///
    /// ```no_run
    /// # async fn run(client: quorlock_client::Client) -> Result<(), quorlock_client::Error> {
    /// for holder in client.holders("jobs/nightly").await? {
    ///     client.evict("jobs/nightly", holder.token, "hung since midnight").await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// The holder's guard turns invalid. The lock moves on when that guard is dropped, or else one
    /// session timeout later. A ZooKeeper client is disconnected and its session left to expire, so
    /// it loses all its locks.
    ///
    /// It fails with the code [`NotHeld`](crate::Code::NotHeld) if that grant has ended, so it cannot
    /// hit a later holder.
    pub async fn evict(
        &self,
        name: impl AsRef<str>,
        token: Token,
        reason: impl Into<String>,
    ) -> Result<(), Error> {
        let request =
            wire::Evict { path: name.as_ref().into(), token: token.get(), reason: reason.into() };
        self.call(Operation::Evict(request), None).await.map(drop)
    }
}

fn append(locks: &mut Vec<Queue>, entry: Contender) {
    if locks.last().is_none_or(|last| last.path != entry.holder.path) {
        locks.push(Queue { path: entry.holder.path.clone(), ..Queue::default() });
    }
    let Queue { holders, waiters, .. } = locks.last_mut().expect("there is one now");
    if entry.phase == Phase::Waiting { waiters } else { holders }.push(entry);
}
