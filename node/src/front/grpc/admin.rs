//! The `Admin` service.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use quorlock_proto::limits::FRAME_FILL_BYTES;
use quorlock_proto::wire::admin_server::Admin;
use quorlock_proto::wire::{
    AddMemberRequest, Chunk, Empty, RemoveMemberRequest, SaveSnapshotRequest, TransferLeaderReply,
    TransferLeaderRequest,
};
use quorlock_proto::{DEFAULT_PEER_PORT, address};
use tonic::{Request, Response, Status};

use super::Front;
use crate::raft::{Consensus, Declined};
use crate::service::Denied;

type Answer<T> = Result<Response<T>, Status>;

impl From<Declined> for Status {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::NotYet(cause) => Self::unavailable(cause),
            Declined::Refused(problem) => Self::failed_precondition(problem),
        }
    }
}

impl Front {
    async fn authorize<T>(&self, request: Request<T>) -> Result<(&Consensus, T), Denied> {
        let login = self.admit(&request)?;
        Ok((self.service.administer(&login).await?, request.into_inner()))
    }
}

#[tonic::async_trait]
impl Admin for Front {
    type SaveSnapshotStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn add_member(&self, request: Request<AddMemberRequest>) -> Answer<Empty> {
        let (consensus, AddMemberRequest { id, peer_address }) = self.authorize(request).await?;
        let address = address::parse(&peer_address, DEFAULT_PEER_PORT).map_err(Denied::Refused)?;
        consensus.add_member(id, address).await?;
        Ok(Response::new(Empty {}))
    }

    async fn remove_member(&self, request: Request<RemoveMemberRequest>) -> Answer<Empty> {
        let (consensus, RemoveMemberRequest { id }) = self.authorize(request).await?;
        consensus.remove_member(id).await?;
        Ok(Response::new(Empty {}))
    }

    async fn transfer_leader(
        &self,
        request: Request<TransferLeaderRequest>,
    ) -> Answer<TransferLeaderReply> {
        let (consensus, TransferLeaderRequest { to }) = self.authorize(request).await?;
        Ok(Response::new(TransferLeaderReply { leader: consensus.transfer_leader(to).await? }))
    }

    async fn save_snapshot(
        &self,
        request: Request<SaveSnapshotRequest>,
    ) -> Answer<Self::SaveSnapshotStream> {
        let bytes = Bytes::from(self.authorize(request).await?.0.backup().await);
        let chunks =
            bytes.chunks(FRAME_FILL_BYTES).map(|it| Ok(Chunk { data: bytes.slice_ref(it) }));
        Ok(Response::new(stream::iter(chunks.collect::<Vec<_>>()).boxed()))
    }
}
