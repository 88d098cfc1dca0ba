//! Leader election: a queue whose entries carry a value, and whose head others can follow.

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};

use crate::{Client, Error, Guard, Holder, Lock, Scope, Watch};

/// An election. Candidates lead one at a time, in the order in which they came.
///
/// ```no_run
/// # async fn schedule() {}
/// # async fn run(client: quorlock_client::Client) -> Result<(), quorlock_client::Error> {
/// let leadership = client.election("scheduler").campaign("10.0.0.7:8080").await?;
/// leadership.while_held(schedule()).await?;
/// leadership.resign().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Election {
    client: Client,
    name: String,
    label: String,
}

impl Client {
    /// The election `name`. This sends nothing.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election { client: self.clone(), name: name.as_ref().into(), label: String::new() }
    }
}

impl Election {
    /// Labels this handle's campaigns, as [`Lock::label`] does.
    #[must_use]
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Waits to be the leader. Observers then see `value`, which has up to 1,024 bytes.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future withdraws the candidate, as for [`Client::acquire`].
    pub async fn campaign(&self, value: impl Into<Bytes>) -> Result<Leadership, Error> {
        let lock = Lock::candidate(&self.name, value.into()).label(&self.label);
        self.client.acquire(lock).await.map(Leadership)
    }

    /// The leader now, if there is a candidate.
    pub async fn leader(&self) -> Result<Option<Holder>, Error> {
        Ok(self.client.holders(&self.name).await?.into_iter().next())
    }

    /// Follows the leader, starting with the present one.
    pub async fn observe(&self) -> Result<Observer, Error> {
        let watch = self.client.watch(&self.name, Scope::Children).await?;
        let first = self.leader().await?;
        let start = (self.clone(), watch, first.clone());
        let later = stream::unfold(start, |(election, mut watch, known)| async move {
            let leader = election.next_leader(&mut watch, &known).await?;
            Some((leader.clone(), (election, watch, leader)))
        });
        Ok(Observer(stream::iter([first]).chain(later).fuse().boxed()))
    }

    /// The outer `None` says that the client is closed, or may no longer read the election.
    async fn next_leader(
        &self,
        watch: &mut Watch,
        known: &Option<Holder>,
    ) -> Option<Option<Holder>> {
        watch.next().await?;
        loop {
            // One read answers for every change so far.
            while watch.next().now_or_never().flatten().is_some() {}
            match self.leader().await {
                Ok(leader) if leader != *known => return Some(leader),
                Ok(_) => _ = watch.next().await?,
                Err(Error::Unavailable(_)) => {}
                Err(_) => return None,
            }
        }
    }
}

/// Being the leader. It dereferences to a [`Guard`], and dropping it resigns.
#[derive(Debug)]
#[must_use = "the leader resigns when this is dropped"]
pub struct Leadership(Guard);

impl Leadership {
    /// Hands over to the next candidate, as [`Guard::release`] does.
    pub async fn resign(self) -> Result<(), Error> {
        self.0.release().await
    }
}

impl Deref for Leadership {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.0
    }
}

/// A stream of an election's leaders, with `None` for a time without one.
///
/// It always comes to the latest leader, and may skip one that lasted only a moment. It lasts
/// through outages. It ends when the client is closed or may no longer read the election, and
/// [`Election::leader`] then says which.
///
/// ```no_run
/// # async fn run(client: quorlock_client::Client) -> Result<(), quorlock_client::Error> {
/// let mut leaders = client.election("scheduler").observe().await?;
/// while let Some(leader) = leaders.next().await {
///     println!("send work to {:?}", leader.map(|leader| leader.value));
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct Observer(BoxStream<'static, Option<Holder>>);

impl Observer {
    /// The next change of leader, or `None` at the end. It is cancel safe.
    pub async fn next(&mut self) -> Option<Option<Holder>> {
        self.0.next().await
    }
}

impl Stream for Observer {
    type Item = Option<Holder>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl std::fmt::Debug for Observer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}
