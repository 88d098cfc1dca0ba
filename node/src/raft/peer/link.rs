//! One connection to another member.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorlock_proto::address;
use quorlock_proto::address::ClientTls;
pub(super) use quorlock_proto::failure::explain;
use quorlock_proto::host::{self, Channel};
use tokio::time::Instant;
use tonic::metadata::MetadataValue;
use tonic::{Code, Request, Status};

use super::messages::{self, Addressee};
use super::wire::peer_client::PeerClient;
use super::wire::{ClusterVersion, Frame};
use crate::raft::folder::Folder;
use crate::raft::formation::Introduction;
use crate::raft::pace::Pace;
use crate::raft::peering::{Applicant, Presence};
use crate::raft::records::MemberAddress;
use crate::raft::settings::{MAX_PEER_FRAME_BYTES, STALL_LIMIT};
use crate::raft::{Build, Member};
use crate::threads::Thread;

/// This node's way to the others.
pub(in crate::raft) struct Dialer {
    pub folder: Arc<Folder>,
    pub pace: Pace,
    tls: Option<ClientTls>,
    standing: Mutex<BTreeMap<u64, Standing>>,
    consensus_thread: Thread,
}

/// A connection to a member that stays open, for heartbeats, votes and small questions. So an
/// election needs no name server and no handshake.
struct Standing {
    address: MemberAddress,
    client: PeerClient<Channel>,
    unanswered_since: Option<Instant>,
}

impl Dialer {
    pub fn new(
        folder: Arc<Folder>,
        tls: Option<ClientTls>,
        pace: Pace,
        consensus_thread: Thread,
    ) -> Arc<Self> {
        Arc::new(Self { folder, pace, tls, standing: Mutex::default(), consensus_thread })
    }

    fn dial(&self, address: &str) -> Result<PeerClient<Channel>, Status> {
        let endpoint = address::endpoint(address, self.tls.is_some());
        let endpoint = endpoint.map_err(|cause| Status::invalid_argument(cause.message()))?;
        let channel = host::connect(endpoint, self.tls.clone(), None);
        Ok(PeerClient::new(channel).max_decoding_message_size(MAX_PEER_FRAME_BYTES))
    }

    /// One that has been silent is replaced. The calls that are on it go on, and still count.
    fn standing(&self, id: u64, address: &MemberAddress) -> Result<PeerClient<Channel>, Status> {
        let (limit, mut all) = (self.pace.silence_limit(), self.standing.lock());
        let known = all.remove(&id).filter(|known| {
            known.address == *address
                && known.unanswered_since.is_none_or(|at| at.elapsed() < limit)
        });
        let (client, since) = match known {
            Some(known) => (known.client, known.unanswered_since),
            None => (self.consensus_thread.enter(|| self.dial(&address.host_port))?, None),
        };
        let unanswered_since = since.or(Some(Instant::now()));
        all.insert(
            id,
            Standing { address: address.clone(), client: client.clone(), unanswered_since },
        );
        Ok(client)
    }

    pub fn keep_members(&self, members: &BTreeMap<u64, MemberAddress>) {
        self.standing.lock().retain(|id, _| members.contains_key(id));
        self.pace.keep_members(|id| members.contains_key(id));
    }

    /// Asks whoever is at `address` who it is.
    pub async fn introduce(&self, address: &str) -> Result<Introduction, String> {
        let call =
            async { self.dial(address)?.introduce(Frame::default()).await?.into_inner().read() };
        within(2 * self.pace.silence_limit(), call)
            .await
            .map_err(|status| format!("{address}: {}", explain(&status)))
    }

    /// Asks whoever is at `address` how it stands with its peers.
    pub async fn presence_at(&self, address: &str) -> Result<Presence, String> {
        let call =
            async { self.dial(address)?.survey(Frame::default()).await?.into_inner().read() };
        within(2 * self.pace.silence_limit(), call).await.map_err(|status| match status.code() {
            Code::Unimplemented => format!("{address}: it is no peer port, or runs quorlock 0.1.0"),
            _ => format!("{address}: {}", explain(&status)),
        })
    }

    /// Asks the leader at `address` for the next step that makes a member of `applicant`. Returns its cluster.
    pub async fn enlist(&self, address: &str, applicant: &Applicant) -> Result<u128, String> {
        let call =
            async { self.dial(address)?.enlist(Frame::of(applicant)).await?.into_inner().read() };
        within(10 * self.pace.silence_limit(), call).await.map_err(|status| match status.code() {
            Code::Unimplemented => {
                format!("the leader at {address} runs quorlock 0.1.0; upgrade it")
            }
            _ => format!("the leader at {address}: {}", explain(&status)),
        })
    }

    /// Asks member `id` how it sees the members.
    pub async fn members(
        self: &Arc<Self>,
        id: u64,
        address: MemberAddress,
    ) -> Option<BTreeMap<u64, Member>> {
        let (mut client, request) =
            Link::new(self.clone(), id, address).prepare(Frame::default()).ok()?;
        within(self.pace.silence_limit(), client.members(request))
            .await
            .ok()?
            .into_inner()
            .read()
            .ok()
    }

    pub async fn describe(
        self: &Arc<Self>,
        id: u64,
        address: MemberAddress,
    ) -> Result<Build, String> {
        Link::standing(self.clone(), id, address)
            .describe()
            .await
            .map_err(|status| explain(&status))
    }

    pub async fn read_index(self: &Arc<Self>, leader: u64, address: MemberAddress) -> Option<u64> {
        let mut link = Link::standing(self.clone(), leader, address);
        let (mut client, request) = link.prepare(Frame::default()).ok()?;
        let answer = within(self.pace.silence_limit(), client.read_index(request)).await.ok()?;
        link.note_answer(None);
        answer.into_inner().read().ok()
    }

    pub async fn mark_folder(
        self: &Arc<Self>,
        id: u64,
        address: MemberAddress,
        version: u32,
    ) -> Result<(), String> {
        let call = async {
            let mut link = Link::new(self.clone(), id, address);
            let (mut client, request) = link.prepare(ClusterVersion { number: version })?;
            client.mark_folder(request).await.map(drop)
        };
        within(2 * self.pace.silence_limit(), call).await.map_err(|status| explain(&status))
    }
}

#[derive(Clone)]
pub(super) struct Link {
    dialer: Arc<Dialer>,
    pub target: u64,
    pub address: MemberAddress,
    client: Option<PeerClient<Channel>>,
    is_standing: bool,
}

impl Link {
    /// Connects at the first call.
    pub fn new(dialer: Arc<Dialer>, target: u64, address: MemberAddress) -> Self {
        Self { dialer, target, address, client: None, is_standing: false }
    }

    /// Over the connection that stays open. Call [`Link::note_answer`] after each call that works.
    pub fn standing(dialer: Arc<Dialer>, target: u64, address: MemberAddress) -> Self {
        Self { is_standing: true, ..Self::new(dialer, target, address) }
    }

    pub fn pace(&self) -> &Pace {
        &self.dialer.pace
    }

    /// `asked` is when the call began, if the member had no work to do for it.
    pub fn note_answer(&self, asked: Option<Instant>) {
        let Some(client) = self.client.clone().filter(|_| self.is_standing) else { return };
        let proven = Standing { address: self.address.clone(), client, unanswered_since: None };
        self.dialer.standing.lock().insert(self.target, proven);
        asked.into_iter().for_each(|at| self.pace().note_round_trip(self.target, at.elapsed()));
    }

    /// The client, and `message` with the header that says whom it is for.
    pub fn prepare<T>(&mut self, message: T) -> Result<(PeerClient<Channel>, Request<T>), Status> {
        let joined = self.dialer.folder.joined_cluster();
        let cluster = joined.ok_or_else(|| Status::unavailable("not formed yet"))?.cluster;
        let addressee = Addressee { cluster, node: self.target, folder: self.address.folder };
        let mut request = Request::new(message);
        let header = MetadataValue::from_bytes(&messages::pack(&addressee));
        request.metadata_mut().insert_bin(Addressee::HEADER, header);
        let client = match &self.client {
            _ if self.is_standing => {
                self.client.insert(self.dialer.standing(self.target, &self.address)?)
            }
            Some(client) => client,
            None => self.client.insert(self.dialer.dial(&self.address.host_port)?),
        };
        Ok((client.clone(), request))
    }

    pub async fn describe(&mut self) -> Result<Build, Status> {
        let (mut client, request) = self.prepare(Frame::default())?;
        let asked = Instant::now();
        let build =
            match within(STALL_LIMIT, client.describe(request)).await.map(|it| it.into_inner()) {
                Ok(it) => Build { release: it.release, highest_version: it.highest_version },
                Err(status) if status.code() == Code::Unimplemented => Build::first(),
                Err(status) => return Err(status),
            };
        self.note_answer(Some(asked));
        Ok(build)
    }

    /// Makes the next call use a new connection. After a partition, TCP can take minutes to retry
    /// on an old one.
    pub fn reset(&mut self) {
        self.client = None;
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(silent(limit)))
}

pub(super) fn silent(limit: Duration) -> Status {
    Status::deadline_exceeded(format!("no answer within {limit:?}"))
}

pub(super) fn ended() -> Status {
    Status::unavailable("the peer ended the stream")
}
