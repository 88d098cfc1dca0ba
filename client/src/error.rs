//! What can go wrong, told apart by what the caller should do next.

use quorlock_proto::{Code, Refusal};

use crate::Holder;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The lock was taken, and the acquire was not to wait.
    #[error("{} is held by {}", .0.path, .0)]
    Busy(Box<Holder>),

    /// The wait ran out, and the acquire has left the queue. The holder is the one from when it
    /// joined, if the cluster had said so by then.
    #[error("timed out waiting for {}", match .0 {
        Some(holder) => format!("{}, behind {holder}", holder.path),
        None => "the lock, before the cluster had answered".into(),
    })]
    TimedOut(Option<Box<Holder>>),

    /// The guard is no longer valid, and never will be again. Acquire the lock anew.
    #[error("the lock was lost: {0}")]
    Lost(Loss),

    /// The request was understood and turned down. Nothing changed.
    #[error(transparent)]
    Refused(#[from] Refusal),

    /// A write, a release or a minimum hold was sent, and may or may not take effect. Read to find out.
    #[error("the outcome is unknown: {0}")]
    OutcomeUnknown(String),

    /// No node was reachable, or none had a quorum. The call had no effect, and can be repeated.
    #[error("the cluster is unavailable: {0}")]
    Unavailable(String),

    /// The session expired while the acquire waited. The client opens a new one, so try again.
    #[error("the session expired while waiting for the lock; acquire it again")]
    SessionExpired,

    /// [`Client::close`](crate::Client::close) was called, or the client's runtime has shut down.
    #[error("the client is closed")]
    Closed,

    /// A file on this host could not be read or written.
    #[error("{0}")]
    File(String),
}

impl Error {
    /// The reason, if the request was refused.
    ///
    /// ```no_run
    /// # use quorlock_client::*;
    /// # async fn run(client: Client) -> Result<(), Error> {
    /// let node = client.get("app/config").await?;
    /// match client.set("app/config", "two", Some(node.stat.version)).await {
    ///     Err(error) if error.code() == Some(Code::BadVersion) => println!("somebody was faster"),
    ///     other => _ = other?,
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(refusal) => Some(refusal.code()),
            _ => None,
        }
    }

    /// Whether the same call may work later, with nobody changing it or a setting.
    ///
    /// A lost lock is not: stop the work first, and start it again under a new guard. Nor is an unknown
    /// outcome, since a write could then take effect twice. Nor is a cluster that was recreated.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Busy(_) | Self::TimedOut(_) | Self::Unavailable(_) | Self::SessionExpired => true,
            Self::Refused(refusal) => refusal.is_retryable(),
            Self::Lost(_) | Self::OutcomeUnknown(_) | Self::Closed | Self::File(_) => false,
        }
    }

    pub(crate) fn unexpected_reply() -> Self {
        Self::OutcomeUnknown("this client does not understand the node's reply; upgrade it".into())
    }
}

/// Why a guard turned invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// The session was not renewed in time: the cluster was out of reach, or this process stalled.
    #[error("its session was not renewed in time")]
    Lapsed,
    /// The cluster ended the session.
    #[error("its session has ended")]
    SessionEnded,
    /// The maximum hold ran out, or the holder was evicted.
    /// [`Guard::revocation`](crate::Guard::revocation) says which.
    #[error("its maximum hold ran out, or it was evicted")]
    Revoked,
    /// The client was closed.
    #[error("its client was closed")]
    Closed,
    /// The guard was released or dropped. Only a [`LossSignal`](crate::LossSignal) can tell of that.
    #[error("it was released")]
    Released,
}

/// The cause of a [`Loss::Revoked`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Revocation {
    /// Somebody evicted the holder.
    #[error("it was evicted")]
    Eviction,
    /// Its maximum hold ran out.
    #[error("its maximum hold ran out")]
    MaximumHold,
    /// One of the two. A cluster that has a member of release 0.1.0 does not say.
    #[error("{}", Loss::Revoked)]
    Unknown,
}
