//! Answers the other members.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future};
use openraft::raft::TransferLeaderRequest;
use quorlock_core::FOLLOWER_HINTS_VERSION;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::messages::{self, Addressee, Append, ElectionMessage, VoteReply};
use super::relay::{self, Intake};
use super::transfer;
use super::wire::peer_server::{Peer, PeerServer};
use super::wire::{self, ClusterVersion, Frame};
use crate::raft::settings::MAX_PEER_FRAME_BYTES;
use crate::raft::{Build, Consensus};
use crate::transport::Caller;

type Answer<T> = Result<Response<T>, Status>;
type Frames = BoxStream<'static, Result<Frame, Status>>;
pub(super) type Sender = mpsc::Sender<Result<Frame, Status>>;

/// Only a stream carries more than this, and it is not read until its caller has been admitted.
const MAX_CALL_BYTES: usize = 4 << 10;

pub(in crate::raft) fn routes(consensus: Consensus, intake: Arc<dyn Intake>) -> Routes {
    let server = PeerServer::new(Server { consensus, intake });
    Routes::new(SizeLimits(server))
}

/// Sets the size limit of each call, which tonic has only for a whole service.
#[derive(Clone)]
struct SizeLimits(PeerServer<Server>);

impl NamedService for SizeLimits {
    const NAME: &str = PeerServer::<Server>::NAME;
}

impl Service<http::Request<Body>> for SizeLimits {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let limit = match request.uri().path().rsplit('/').next() {
            Some("Append" | "Install" | "Relay") => MAX_PEER_FRAME_BYTES,
            _ => MAX_CALL_BYTES,
        };
        self.0.clone().max_decoding_message_size(limit).call(request)
    }
}

struct Server {
    consensus: Consensus,
    intake: Arc<dyn Intake>,
}

pub(super) fn stopped(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}

impl Server {
    /// The request's content, if a member of this cluster meant it for this node.
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let header = request.metadata().get_bin(Addressee::HEADER).and_then(|h| h.to_bytes().ok());
        let header =
            header.ok_or_else(|| Status::invalid_argument("this port is for members only"))?;
        let to: Addressee = messages::unpack(&header)?;
        let folder = &self.consensus.folder;
        let Some(joined) = folder.joined_cluster() else {
            self.consensus.peering.iter().for_each(|it| it.note_call());
            return Err(stopped("the cluster has not formed here yet"));
        };
        let problem = if to.cluster != joined.cluster {
            "is in another cluster"
        } else if to.node != folder.node() {
            "is not the one called"
        } else if to.folder != folder.id() {
            "has another data folder than the member of that id"
        } else {
            request.extensions().get().into_iter().for_each(|it: &Caller| it.budget.exempt());
            return Ok(request.into_inner());
        };
        Err(Status::permission_denied(format!("node {} {problem}", folder.node())))
    }

    /// Answers with the frames that `work` sends, and then its error if it fails.
    fn stream<F>(&self, work: impl FnOnce(Sender) -> F) -> Answer<Frames>
    where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let (answers, frames) = mpsc::channel(4);
        let work = work(answers.clone());
        self.consensus.lifecycle.spawn(async move {
            if let Err(status) = work.await {
                _ = answers.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(frames).boxed()))
    }
}

#[tonic::async_trait]
impl Peer for Server {
    type AppendStream = Frames;
    type InstallStream = Frames;
    type RelayStream = Frames;

    async fn introduce(&self, _: Request<Frame>) -> Answer<Frame> {
        Ok(Response::new(Frame::of(&self.consensus.introduction())))
    }

    async fn survey(&self, _: Request<Frame>) -> Answer<Frame> {
        Ok(Response::new(Frame::of(&self.consensus.presence())))
    }

    async fn enlist(&self, request: Request<Frame>) -> Answer<Frame> {
        Ok(Response::new(Frame::of(&self.consensus.enlist(request.get_ref().read()?).await?)))
    }

    async fn members(&self, request: Request<Frame>) -> Answer<Frame> {
        self.admit(request).map(|_| Response::new(Frame::of(&self.consensus.members())))
    }

    async fn describe(&self, request: Request<Frame>) -> Answer<wire::Build> {
        self.admit(request)?;
        let Build { release, highest_version } = Build::of_this_node();
        Ok(Response::new(wire::Build { release, highest_version }))
    }

    async fn mark_folder(&self, request: Request<ClusterVersion>) -> Answer<Frame> {
        let version = self.admit(request)?.number;
        if version > Build::of_this_node().highest_version {
            return Err(Status::failed_precondition(format!("it lacks cluster version {version}")));
        }
        self.consensus.mark_folder(version).await.map_err(stopped)?;
        Ok(Response::new(Frame::default()))
    }

    async fn read_index(&self, request: Request<Frame>) -> Answer<Frame> {
        self.admit(request)?;
        let index = self.intake.read_index().await.ok_or_else(|| stopped("it has no quorum"))?;
        Ok(Response::new(Frame::of(&index)))
    }

    async fn elect(&self, request: Request<Frame>) -> Answer<Frame> {
        let consensus = &self.consensus;
        let response = match self.admit(request)?.read()? {
            ElectionMessage::Vote(campaign) => {
                consensus.answer_vote(|mine| campaign.into_request(mine)).await
            }
            ElectionMessage::PreVote(campaign) => {
                let answer = consensus.answer_pre_vote(campaign.into_pre_vote()).await;
                answer.transpose().ok_or_else(|| stopped("it is too early for an election"))?
            }
            ElectionMessage::Transfer { from, to, last } => {
                let transfer = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
                _ = consensus.raft.handle_transfer_leader(transfer).await.map_err(stopped)?;
                return Ok(Response::new(Frame::of(&())));
            }
        };
        Ok(Response::new(Frame::of(&VoteReply::from(response.map_err(stopped)?))))
    }

    async fn append(&self, request: Request<Streaming<Frame>>) -> Answer<Frames> {
        let (contact, dialer) = (self.consensus.contact.clone(), self.consensus.dialer.clone());
        // A bad frame ends the stream, which the leader takes as a failure and starts over from.
        let requests = self.admit(request)?.scan((), move |(), frame| {
            let append = frame.and_then(|frame| frame.read::<Append>()).ok();
            append.iter().for_each(|it| contact.lock().note_append(it.term(), &dialer.pace));
            future::ready(append.filter(Append::is_consecutive).map(Into::into))
        });
        let requests = requests.take_until(self.consensus.lifecycle.stopping());
        let results = self.consensus.raft.stream_append(requests);
        let (intake, folder) = (self.intake.clone(), self.consensus.folder.clone());
        let answers = results.map(move |result| {
            let result = result.map_err(stopped)?;
            let hints = result.is_err() && folder.is_marked(FOLLOWER_HINTS_VERSION);
            Ok(Frame::of_append(result, intake.has_clients(), hints))
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn install(&self, request: Request<Streaming<Frame>>) -> Answer<Frames> {
        let frames = self.admit(request)?;
        self.stream(|answers| transfer::receive(frames, self.consensus.clone(), answers))
    }

    async fn relay(&self, request: Request<Streaming<Frame>>) -> Answer<Frames> {
        let frames = self.admit(request)?;
        // Followers hear of a leader before its first commit, and a second call costs round trips.
        let patience = self.consensus.silence_limit() / 2 * u32::from(self.consensus.leads());
        let route = self.intake.leading_route(patience).await;
        let route = route.ok_or_else(|| stopped("it has no quorum"))?;
        let strains = self.intake.strains();
        let forward =
            |answers| async move { relay::forward(frames, route, strains, &answers).await };
        // Decoding the commands is work for clients.
        self.consensus.service_thread.enter(|| self.stream(forward))
    }
}
