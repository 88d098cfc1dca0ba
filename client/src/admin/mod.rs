//! Running a cluster: its members, its backups and its [`users`].

mod founding;
mod users;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::host::Channel;
use quorlock_proto::wire::admin_client::AdminClient;
use quorlock_proto::wire::{self, SaveSnapshotRequest};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

pub use self::founding::{Founded, Restoring};
pub use self::users::{Access, NewSecret, User};
use crate::dial::{self, Dialer, Node};
use crate::status::PATIENCE;
use crate::{Error, NodeStatus, Options};

const PAUSE: Duration = Duration::from_millis(50);

/// For one step of a change. A leader that has frozen never answers.
const STEP_PATIENCE: Duration = Duration::from_secs(5);

/// Runs a cluster. With TLS, that takes admin access to `/`.
///
/// ```no_run
/// # async fn run() -> Result<(), quorlock_client::Error> {
/// use quorlock_client::{Admin, Options};
///
/// let admin = Admin::new("10.0.0.1,10.0.0.2", Options::new())?;
/// admin.remove_member(3).await?;
/// admin.add_member(4, "10.0.0.4:7281").await?;
/// # Ok(())
/// # }
/// ```
///
/// A change of the members that fails with [`Error::OutcomeUnknown`] may still be finished by the
/// cluster, and is safe to ask for again.
#[derive(Clone)]
pub struct Admin {
    dialer: Arc<Dialer>,
    options: Options,
    timeout: Duration,
    reason: String,
}

impl Admin {
    /// Checks the settings. Each call connects by itself.
    pub fn new(endpoints: impl AsRef<str>, options: Options) -> Result<Self, Error> {
        let dialer = Dialer::new(endpoints.as_ref(), &options)?.into();
        Ok(Self { dialer, options, timeout: Duration::from_secs(60), reason: String::new() })
    }

    /// How long a change of the members or of the leader, or a backup, may take: 60 s by default.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Says why, in the history and the log of each call.
    #[must_use]
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// The leader's view of the cluster, or a follower's if the leader is out of reach.
    pub async fn status(&self) -> Result<NodeStatus, Error> {
        let give_up = after(self.options.connect_timeout);
        loop {
            match self.find_leader().await {
                Err(Error::Unavailable(_)) if Instant::now() < give_up => sleep(PAUSE).await,
                found => return found.map(|node| node.status.into()),
            }
        }
    }

    /// Adds the node that runs with `--join` at `peer_address`, and returns once it has caught up
    /// and votes. For a member, it changes the address.
    pub async fn add_member(&self, id: u64, peer_address: impl Into<String>) -> Result<(), Error> {
        let request = wire::AddMemberRequest {
            id,
            peer_address: peer_address.into(),
            reason: self.reason.clone(),
        };
        let add = |mut leader: Leader| {
            let request = self.dialer.request(request.clone());
            async move { leader.add_member(request).await.map(drop) }
        };
        self.on_leader(STEP_PATIENCE, add).await
    }

    /// Removes a member, whose id is never used again. If those that remain would have no quorum, it
    /// fails with [`Code::MembersDown`](crate::Code::MembersDown).
    pub async fn remove_member(&self, id: u64) -> Result<(), Error> {
        let remove = |mut leader: Leader| async move {
            let request = wire::RemoveMemberRequest { id, reason: self.reason.clone() };
            leader.remove_member(self.dialer.request(request)).await.map(drop)
        };
        self.on_leader(STEP_PATIENCE, remove).await
    }

    /// Makes `to` the leader, or else the follower that has most of the log. Returns which it was.
    pub async fn transfer_leader(&self, to: Option<u64>) -> Result<u64, Error> {
        let transfer = |mut leader: Leader| async move {
            let request = wire::TransferLeaderRequest { to, reason: self.reason.clone() };
            let reply = leader.transfer_leader(self.dialer.request(request));
            Ok(reply.await?.into_inner().leader)
        };
        self.on_leader(STEP_PATIENCE, transfer).await
    }

    /// The bytes of a backup file, which has every change that was acknowledged before the call.
    /// It has sessions' secrets too.
    pub async fn backup(&self) -> Result<Vec<u8>, Error> {
        self.download(|| async { Ok(Vec::new()) }).await?.map_err(|it| Error::File(it.to_string()))
    }

    /// As [`Admin::backup`], but written to `file` as it comes. A new file is readable by its owner
    /// only. After a failure it may have a part of the backup.
    pub async fn backup_to(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let (file, mut options) = (file.as_ref(), tokio::fs::OpenOptions::new());
        options.write(true).create(true).truncate(true);
        #[cfg(unix)]
        options.mode(0o600);
        let written = self.download(|| options.open(file)).await?.map(drop);
        written.map_err(|cause| Error::File(format!("cannot write {}: {cause}", file.display())))
    }

    /// Each try gets a new sink from `open`. A failure of the sink is not tried again.
    async fn download<W, F>(&self, open: impl Fn() -> F) -> Result<io::Result<W>, Error>
    where
        W: AsyncWrite + Unpin,
        F: Future<Output = io::Result<W>>,
    {
        let open = &open;
        let save = |mut leader: Leader| async move {
            let request = self.dialer.request(SaveSnapshotRequest { reason: self.reason.clone() });
            let mut chunks = leader.save_snapshot(request).await?.into_inner();
            let mut sink = open().await;
            while let Ok(writer) = &mut sink
                && let Some(chunk) = chunks.message().await?
            {
                // Flushed each time, so that no write of a failed try lands in the next.
                let written =
                    async { writer.write_all(&chunk.data).await.and(writer.flush().await) };
                sink = written.await.and(sink);
            }
            Ok(sink)
        };
        self.on_leader(self.timeout, save).await.map_err(|error| match error {
            Error::OutcomeUnknown(cause) => Error::Unavailable(cause),
            other => other,
        })
    }

    async fn find_leader(&self) -> Result<Node, Error> {
        let node = self.dialer.choose(PATIENCE).await?;
        let members = node.status.members.iter().map(|member| member.client_address.clone());
        self.dialer.learn(&node.status.cluster, members.filter(|address| !address.is_empty()));
        if node.leads() { Ok(node) } else { self.dialer.choose(PATIENCE).await }
    }

    /// Repeats `call` until it is done or refused.
    async fn on_leader<T, F>(
        &self,
        patience: Duration,
        call: impl Fn(Leader) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let (give_up, mut was_sent) = (after(self.timeout), false);
        let unreachable_at = after(self.options.connect_timeout);
        loop {
            let failure = match self.find_leader().await {
                Ok(node) => {
                    was_sent = true;
                    match timeout_at(after(patience), call(AdminClient::new(node.channel))).await {
                        Ok(Ok(answer)) => return Ok(answer),
                        Ok(Err(status)) => dial::error(&status),
                        Err(_) => Error::Unavailable(format!("{}: no answer", node.name)),
                    }
                }
                Err(failure) => failure,
            };
            match failure {
                Error::Unavailable(cause) if was_sent && Instant::now() >= give_up => {
                    return Err(Error::OutcomeUnknown(cause));
                }
                Error::Unavailable(_) if was_sent || Instant::now() < unreachable_at => {
                    sleep(PAUSE).await
                }
                failure => return Err(failure),
            }
        }
    }
}

type Leader = AdminClient<Channel>;

fn after(length: Duration) -> Instant {
    Instant::now() + length.min(quorlock_proto::limits::MAX_TIMER)
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admin").field("options", &self.options).finish_non_exhaustive()
    }
}
