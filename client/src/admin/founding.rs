//! Founding the cluster of nodes that run with `--peers`.

use std::path::PathBuf;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use quorlock_proto::wire::admin_client::AdminClient;
use quorlock_proto::wire::{self, InitReply, InitRequest};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Request, Response, Status};

use super::{Admin, PAUSE, STEP_PATIENCE, after};
use crate::Error;
use crate::dial::{self, Node};
use crate::status::PATIENCE;

const PART_BYTES: usize = 32 << 10;

/// The cluster that [`Admin::init`] has founded, or found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Founded {
    /// Its identity.
    pub cluster: String,
    /// If not, it was there before, and nothing has changed.
    pub is_new: bool,
    /// The peer address of a node that has it.
    pub peer_address: String,
}

/// A backup for [`Admin::init_from_backup`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Restoring {
    file: PathBuf,
    options: wire::Restore,
}

impl Restoring {
    /// That in `file`.
    pub fn new(file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), options: <_>::default() }
    }

    /// States that no client of the old cluster still holds a lock. Otherwise none is admitted for ten minutes.
    pub fn no_holder_left(mut self, no_holder_left: bool) -> Self {
        self.options.no_holder_left = no_holder_left;
        self
    }

    /// Goes ahead although the old members' addresses answer. That is for a drill with other clients.
    pub fn ignore_old_addresses(mut self, ignore_old_addresses: bool) -> Self {
        self.options.ignore_old_addresses = ignore_old_addresses;
        self
    }

    /// A failed read cuts it short, which the node finds by the checksum.
    async fn requests(&self) -> Result<BoxStream<'static, InitRequest>, Error> {
        let unreadable =
            |cause| Error::File(format!("cannot read {}: {cause}", self.file.display()));
        let file = File::open(&self.file).await.map_err(unreadable)?;
        let parts = stream::unfold(BufReader::with_capacity(1 << 20, file), async |mut file| {
            let mut backup = Vec::with_capacity(PART_BYTES);
            file.read_buf(&mut backup).await.ok().filter(|count| *count > 0)?;
            Some((InitRequest { restore: None, backup: backup.into() }, file))
        });
        let first = InitRequest { restore: Some(self.options), ..<_>::default() };
        Ok(stream::iter([first]).chain(parts).boxed())
    }
}

/// Boxed, because the compiler cannot tell that a call with a boxed stream is `Send`.
fn call(
    node: Node,
    request: Request<impl Stream<Item = InitRequest> + Send + 'static>,
) -> BoxFuture<'static, Result<Response<InitReply>, Status>> {
    Box::pin(async move { AdminClient::new(node.channel).init(request).await })
}

impl Admin {
    /// Founds the cluster of nodes that run with `--peers`, once all of those peers are up. If any of them has a
    /// cluster already, it changes nothing.
    ///
    /// A cluster that has lost all its folders needs [`Admin::init_from_backup`]. A new one would repeat its
    /// tokens, and grant locks that its holders still have.
    pub async fn init(&self) -> Result<Founded, Error> {
        self.found(None).await
    }

    /// As [`Admin::init`], with the znodes and users of a backup, and with higher tokens than the old cluster's.
    pub async fn init_from_backup(&self, backup: Restoring) -> Result<Founded, Error> {
        self.found(Some(&backup)).await
    }

    async fn found(&self, backup: Option<&Restoring>) -> Result<Founded, Error> {
        let give_up = after(self.timeout);
        loop {
            let mut problems = Vec::new();
            for address in self.dialer.addresses() {
                let answers =
                    self.dialer.probe(&address, PATIENCE.into()).collect::<Vec<_>>().await;
                for (_, node) in answers {
                    match async { self.found_at(node?, backup).await }.await {
                        Err(Error::Unavailable(it)) => {
                            problems.push(format!("{}: {it}", address.name))
                        }
                        outcome => return outcome,
                    }
                }
            }
            if Instant::now() >= give_up {
                let each = problems.join("\n  ");
                return Err(Error::Unavailable(format!(
                    "no node could found the cluster\n  {each}"
                )));
            }
            sleep(PAUSE).await;
        }
    }

    async fn found_at(&self, node: Node, backup: Option<&Restoring>) -> Result<Founded, Error> {
        let (requests, patience) = match backup {
            Some(backup) => (backup.requests().await?, self.timeout),
            None => (stream::iter([InitRequest::default()]).boxed(), STEP_PATIENCE),
        };
        let reply = timeout_at(after(patience), call(node, self.dialer.request(requests))).await;
        let reply = reply.map_err(|_| Error::Unavailable("no answer".into()))?;
        let InitReply { cluster, is_new, peer_address } =
            reply.map_err(|status| dial::error(&status))?.into_inner();
        Ok(Founded { cluster, is_new, peer_address })
    }
}
