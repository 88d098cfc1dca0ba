//! One connection to another member.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::address;
use quorlock_proto::host::{self, Channel};
use tonic::metadata::MetadataValue;
use tonic::transport::ClientTlsConfig;
use tonic::{Code, Request, Status};

use super::messages::{self, Addressee};
use super::wire::peer_client::PeerClient;
use super::wire::{ClusterVersion, Frame};
use crate::raft::folder::Folder;
use crate::raft::formation::Introduction;
use crate::raft::records::MemberAddress;
use crate::raft::settings::{MAX_PEER_FRAME_BYTES, SILENCE_LIMIT, STALL_LIMIT};
use crate::raft::{Build, Member};

/// This node's way to the others.
pub(in crate::raft) struct Dialer {
    pub folder: Arc<Folder>,
    pub tls: Option<ClientTlsConfig>,
}

impl Dialer {
    /// A host name is resolved each time that the channel connects.
    fn dial(&self, address: &str) -> Result<PeerClient<Channel>, Status> {
        let endpoint = address::endpoint(address, self.tls.as_ref());
        let endpoint = endpoint.map_err(|cause| Status::invalid_argument(cause.message()))?;
        let channel = host::connect(endpoint.connect_timeout(SILENCE_LIMIT));
        Ok(PeerClient::new(channel).max_decoding_message_size(MAX_PEER_FRAME_BYTES))
    }

    /// Asks whoever is at `address` who it is.
    pub async fn introduce(&self, address: &str) -> Result<Introduction, String> {
        let call =
            async { self.dial(address)?.introduce(Frame::default()).await?.into_inner().read() };
        within(SILENCE_LIMIT, call)
            .await
            .map_err(|status| format!("{address}: {}", explain(&status)))
    }

    /// Asks member `id` how it sees the members.
    pub async fn members(
        self: &Arc<Self>,
        id: u64,
        address: MemberAddress,
    ) -> Option<BTreeMap<u64, Member>> {
        let (mut client, request) =
            Link::new(self.clone(), id, address).prepare(Frame::default()).ok()?;
        within(SILENCE_LIMIT, client.members(request)).await.ok()?.into_inner().read().ok()
    }

    pub async fn describe(
        self: &Arc<Self>,
        id: u64,
        address: MemberAddress,
    ) -> Result<Build, String> {
        Link::new(self.clone(), id, address).describe().await.map_err(|status| explain(&status))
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
        within(2 * SILENCE_LIMIT, call).await.map_err(|status| explain(&status))
    }
}

#[derive(Clone)]
pub(super) struct Link {
    dialer: Arc<Dialer>,
    pub target: u64,
    pub address: MemberAddress,
    client: Option<PeerClient<Channel>>,
}

impl Link {
    /// Connects at the first call.
    pub fn new(dialer: Arc<Dialer>, target: u64, address: MemberAddress) -> Self {
        Self { dialer, target, address, client: None }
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
            Some(client) => client,
            None => self.client.insert(self.dialer.dial(&self.address.host_port)?),
        };
        Ok((client.clone(), request))
    }

    pub async fn describe(&mut self) -> Result<Build, Status> {
        let (mut client, request) = self.prepare(Frame::default())?;
        match within(STALL_LIMIT, client.describe(request)).await.map(|it| it.into_inner()) {
            Ok(it) => Ok(Build { release: it.release, highest_version: it.highest_version }),
            Err(status) if status.code() == Code::Unimplemented => Ok(Build::first()),
            Err(status) => Err(status),
        }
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

/// It is the one that says "connection refused".
fn innermost_cause(status: &Status) -> Option<&(dyn Error + 'static)> {
    std::iter::successors(status.source(), |cause| (*cause).source()).last()
}

pub(super) fn explain(status: &Status) -> String {
    innermost_cause(status).map_or_else(|| status.message().into(), ToString::to_string)
}

pub(super) fn was_refused(status: &Status) -> bool {
    let cause = innermost_cause(status).and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}
