//! openraft's calls to other members.
//!
//! Three of its defaults only look like features: appends go one at a time, a pre-vote is always
//! granted, and a transfer fails. All three are implemented here.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{AnyError, RaftNetworkFactory};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tonic::{Status, Streaming};

use super::link::{self, Dialer, Link, within};
use super::messages::{Ballot, Elect, Install};
use super::pipeline::Pipeline;
use super::wire::Frame;
use crate::lifecycle::Lifecycle;
use crate::raft::records::{RaftVote, Seat, Vote};
use crate::raft::settings::{INSTALL_LIMIT, SILENCE_LIMIT, SNAPSHOT_CHUNK_BYTES, STALL_LIMIT};
use crate::raft::snapshot::Image;
use crate::raft::{Types, blocking};

pub(in crate::raft) struct Network {
    dialer: Arc<Dialer>,
    lifecycle: Lifecycle,
    spares: Spares,
}

/// Links that have carried a vote, by member, with the time of its answer.
type Spares = Arc<Mutex<BTreeMap<u64, (Link, Instant)>>>;

impl Network {
    pub fn new(dialer: Arc<Dialer>, lifecycle: Lifecycle) -> Self {
        Self { dialer, lifecycle, spares: Spares::default() }
    }

    fn peer(&self, target: u64, seat: &Seat) -> Peer {
        Peer {
            link: Link::new(self.dialer.clone(), target, seat.clone()),
            unanswered_since: None,
            lifecycle: self.lifecycle.clone(),
            spares: self.spares.clone(),
        }
    }
}

/// Entries, heartbeats and snapshots have a connection each, so that a heartbeat never queues behind
/// data.
impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    /// For one vote, or for a leader's entries.
    async fn new_client(&mut self, target: u64, seat: &Seat) -> Peer {
        let mut peer = self.peer(target, seat);
        if let Some((link, answered)) = self.spares.lock().remove(&target)
            && answered.elapsed() < SILENCE_LIMIT
        {
            peer.link = link;
        }
        peer
    }

    async fn new_heartbeat_client(&mut self, target: u64, seat: &Seat) -> Peer {
        self.peer(target, seat)
    }

    async fn new_snapshot_client(&mut self, target: u64, seat: &Seat) -> Peer {
        self.peer(target, seat)
    }
}

pub(in crate::raft) struct Peer {
    link: Link,
    unanswered_since: Option<Instant>,
    lifecycle: Lifecycle,
    spares: Spares,
}

fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(link::explain(&status)))
}

impl Peer {
    /// openraft gives a vote less time than a name lookup and a TLS handshake may take. So the call
    /// goes on when it is dropped, and leaves its connection for the next.
    async fn elect<T: DeserializeOwned>(&mut self, message: Elect) -> Result<T, RPCError<Types>> {
        let (mut client, request) = self.link.prepare(Frame::of(&message)).map_err(unreachable)?;
        let (link, spares) = (self.link.clone(), self.spares.clone());
        let (tell, told) = oneshot::channel();
        self.lifecycle.spawn(async move {
            let answer = within(SILENCE_LIMIT, client.elect(request)).await;
            if answer.is_ok() {
                spares.lock().insert(link.target, (link, Instant::now()));
            }
            _ = tell.send(answer);
        });
        let answer = told.await.unwrap_or_else(|_| Err(Status::cancelled("this node stops")));
        Ok(answer.and_then(|frame| frame.into_inner().read()).map_err(unreachable)?)
    }

    async fn send_snapshot(&mut self, vote: RaftVote, image: Image) -> Result<Vote, Status> {
        // A leader that went on offering a damaged file would keep its follower behind for ever.
        let read = blocking(|| image.read()).await;
        let read = read.inspect_err(|fault| self.lifecycle.fail(fault.clone()));
        let bytes = Bytes::from(read.map_err(|fault| Status::internal(fault.to_string()))?.0);
        let opening = Frame::of(&Install { vote: vote.into(), bytes: bytes.len() as u64 });
        let chunks: Vec<_> = bytes
            .chunks(SNAPSHOT_CHUNK_BYTES)
            .map(|chunk| Frame { body: bytes.slice_ref(chunk) })
            .collect();
        let count = chunks.len();

        let (mut client, request) =
            self.link.prepare(stream::iter([opening].into_iter().chain(chunks)))?;
        let mut answers = within(STALL_LIMIT, client.install(request)).await?.into_inner();
        for _ in 0..count {
            within(STALL_LIMIT, next_answer(&mut answers)).await?;
        }
        within(INSTALL_LIMIT, next_answer(&mut answers)).await?.read()
    }
}

async fn next_answer(answers: &mut Streaming<Frame>) -> Result<Frame, Status> {
    answers.message().await?.ok_or_else(link::ended)
}

type Answers<'a> = BoxStream<'a, Result<StreamAppendResult<Types>, RPCError<Types>>>;

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<Answers<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft backs off inside this stream, so dialling first would spin on a dead peer.
            let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            let opening =
                Pipeline::open(&mut self.link, &mut self.unanswered_since, first, requests);
            let pipeline = opening.await.map_err(unreachable)?;
            Ok(stream::unfold(Some(pipeline), |pipeline| async {
                let mut pipeline = pipeline?;
                let result =
                    pipeline.next().await.transpose()?.map_err(|status| unreachable(status).into());
                let goes_on = matches!(result, Ok(Ok(_)));
                Some((result, goes_on.then_some(pipeline)))
            })
            .boxed())
        })
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect::<Ballot>(Elect::Vote(request.into())).await.map(Into::into)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect::<Ballot>(Elect::PreVote(request.into())).await.map(Into::into)
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.elect(request.into()).await.map(Ok)
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = Image;

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: SnapshotOf<Types, Image>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sent = tokio::select! {
            closed = cancel => return Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot.snapshot) => sent,
        };
        let theirs = sent.inspect_err(|_| self.link.reset()).map_err(unreachable)?;
        Ok(SnapshotResponse::new(theirs.into()))
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}
