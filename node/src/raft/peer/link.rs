//! One connection to another member.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::host::{self, Channel};
use tonic::metadata::MetadataValue;
use tonic::transport::Endpoint;
use tonic::{Request, Response, Status};

use super::messages::{self, Caller};
use super::wire::Frame;
use super::wire::peer_client::PeerClient;
use crate::raft::folder::{Folder, Identity};
use crate::raft::settings::{MAX_PEER_FRAME_BYTES, SILENCE_LIMIT};

pub(super) struct Link {
    folder: Arc<Folder>,
    target: u64,
    address: String,
    client: Option<PeerClient<Channel>>,
}

impl Link {
    /// Connects at the first call.
    pub fn new(folder: Arc<Folder>, target: u64, address: &str) -> Self {
        Self { folder, target, address: address.into(), client: None }
    }

    /// The client, and `message` with the header that says who calls whom.
    pub fn prepare<T>(&mut self, message: T) -> Result<(PeerClient<Channel>, Request<T>), Status> {
        let roster = self.folder.roster().ok_or_else(|| Status::unavailable("not formed yet"))?;
        let from = self.folder.node();
        let caller = Caller {
            cluster: roster.cluster,
            from,
            folder: roster.folders[&from],
            to: self.target,
        };
        let mut request = Request::new(message);
        let header = MetadataValue::from_bytes(&messages::pack(&caller));
        request.metadata_mut().insert_bin(Caller::HEADER, header);
        let client = match &self.client {
            Some(client) => client,
            None => self.client.insert(dial(&self.address)?),
        };
        Ok((client.clone(), request))
    }

    /// Makes the next call use a new connection. After a partition, TCP can take minutes to retry
    /// on an old one.
    pub fn reset(&mut self) {
        self.client = None;
    }
}

fn dial(address: &str) -> Result<PeerClient<Channel>, Status> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(|cause| Status::invalid_argument(format!("bad address {address:?}: {cause}")))?;
    let channel = host::connect(endpoint.connect_timeout(SILENCE_LIMIT));
    Ok(PeerClient::new(channel).max_decoding_message_size(MAX_PEER_FRAME_BYTES))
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

/// Asks whoever is at `address` who it is.
pub(in crate::raft) async fn introduce(address: &str) -> Result<Identity, String> {
    let call = async {
        dial(address)?.introduce(Frame::default()).await.map(Response::into_inner)?.read()
    };
    within(SILENCE_LIMIT, call).await.map_err(|status| format!("{address}: {}", explain(&status)))
}
