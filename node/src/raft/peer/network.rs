//! openraft's calls to other members.
//!
//! Three of its defaults only look like features: appends go one at a time, a pre-vote is always
//! granted, and a transfer fails. All three are implemented here.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{AnyError, RaftNetworkFactory};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tonic::Status;

use super::link::{self, Dialer, Link, within};
use super::messages::{ElectionMessage, VoteReply};
use super::pipeline::Pipeline;
use super::transfer::{self, NotSent};
use super::wire::Frame;
use crate::lifecycle::Lifecycle;
use crate::raft::Types;
use crate::raft::records::{MemberAddress, RaftVote, Vote};
use crate::raft::settings::{SILENCE_LIMIT, STALL_LIMIT};
use crate::raft::snapshot::Image;

pub(in crate::raft) struct Network {
    dialer: Arc<Dialer>,
    lifecycle: Lifecycle,
    told_too_old: Arc<Mutex<BTreeSet<u64>>>,
}

impl Network {
    pub fn new(dialer: Arc<Dialer>, lifecycle: Lifecycle) -> Self {
        Self { dialer, lifecycle, told_too_old: Arc::default() }
    }

    fn peer(&self, target: u64, address: &MemberAddress) -> Peer {
        Peer {
            link: Link::new(self.dialer.clone(), target, address.clone()),
            unanswered_since: None,
            standing: Link::standing(self.dialer.clone(), target, address.clone()),
            is_for_heartbeats: false,
            lifecycle: self.lifecycle.clone(),
            told_too_old: self.told_too_old.clone(),
        }
    }
}

/// Entries and snapshots have a connection each, so that a heartbeat or a vote never queues behind data.
impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    /// For one vote, or for a leader's entries.
    async fn new_client(&mut self, target: u64, address: &MemberAddress) -> Peer {
        self.peer(target, address)
    }

    async fn new_heartbeat_client(&mut self, target: u64, address: &MemberAddress) -> Peer {
        Peer { is_for_heartbeats: true, ..self.peer(target, address) }
    }

    async fn new_snapshot_client(&mut self, target: u64, address: &MemberAddress) -> Peer {
        self.peer(target, address)
    }
}

pub(in crate::raft) struct Peer {
    link: Link,
    unanswered_since: Option<Instant>,
    standing: Link,
    is_for_heartbeats: bool,
    lifecycle: Lifecycle,
    told_too_old: Arc<Mutex<BTreeSet<u64>>>,
}

fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(link::explain(&status)))
}

impl Peer {
    /// An answer that comes late still counts, if the election is still on.
    async fn elect<T: DeserializeOwned>(
        &mut self,
        message: ElectionMessage,
    ) -> Result<T, RPCError<Types>> {
        let (mut client, request) =
            self.standing.prepare(Frame::of(&message)).map_err(unreachable)?;
        let answer = within(STALL_LIMIT, client.elect(request)).await.map_err(unreachable)?;
        self.standing.note_answer(None);
        Ok(answer.into_inner().read().map_err(unreachable)?)
    }

    async fn send_snapshot(&mut self, vote: RaftVote, image: Image) -> Result<Vote, Status> {
        let Image::Stored(file, path) = image else {
            return Err(Status::internal("only a stored snapshot is sent"));
        };
        match transfer::send(&mut self.link, vote, (file, &path), &self.lifecycle).await {
            Ok(theirs) => Ok(theirs),
            Err(NotSent::Failed(status)) => Err(status),
            Err(NotSent::TooOld(problem)) => {
                if self.told_too_old.lock().insert(self.link.target) {
                    tracing::warn!("{problem}");
                }
                // Only a new program there will change it.
                tokio::time::sleep(SILENCE_LIMIT).await;
                Err(Status::failed_precondition(problem))
            }
        }
    }
}

type Answers<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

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
            // The first request can be long in coming, and no answer is due until then.
            let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            // No heartbeat is sent until the last has ended, so one on a dead connection must end soon.
            let (link, answer_limit) = match self.is_for_heartbeats {
                true => (&mut self.standing, self.link.pace().silence_limit()),
                false => (&mut self.link, STALL_LIMIT),
            };
            let opening =
                Pipeline::open(link, &mut self.unanswered_since, answer_limit, first, requests);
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
        self.elect::<VoteReply>(ElectionMessage::Vote(request.into())).await.map(Into::into)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect::<VoteReply>(ElectionMessage::PreVote(request.into())).await.map(Into::into)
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
