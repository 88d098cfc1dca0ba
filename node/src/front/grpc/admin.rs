//! The `Admin` service.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, TryStreamExt};
use quorlock_proto::limits::{FRAME_FILL_BYTES, MAX_LABEL_BYTES, check_size};
use quorlock_proto::wire::admin_server::Admin;
use quorlock_proto::wire::{
    AddMemberReply, AddMemberRequest, Chunk, RemoveMemberReply, RemoveMemberRequest,
    SaveSnapshotRequest, TransferLeaderReply, TransferLeaderRequest,
};
use quorlock_proto::{DEFAULT_PEER_PORT, address};
use tonic::{Request, Response, Status};

use super::inbound::checked_reason;
use super::{Front, login_of};
use crate::budgets::Occupancy;
use crate::raft::{Consensus, CutOff, Declined};
use crate::service::Denied;
use crate::transport::Caller;

type Answer<T> = Result<Response<T>, Status>;

impl From<Declined> for Status {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::NotYet(cause) => Self::unavailable(cause),
            Declined::Refused(problem) => Self::invalid_argument(problem),
            Declined::MembersDown(problem) => Self::failed_precondition(problem),
        }
    }
}

impl Front {
    /// The connection does not count as idle until the second result is dropped.
    async fn authorize<T>(
        &self,
        request: &Request<T>,
        what: String,
        reason: &str,
    ) -> Result<(&Consensus, Option<Occupancy>), Denied>
    where
        T: Sync,
    {
        let why = checked_reason(reason.into()).map_err(Denied::Refused)?;
        let host = request.extensions().get().map(|it: &Caller| it.address.ip().to_canonical());
        let host = host.map(|it| it.to_string()).unwrap_or_default();
        let consensus = self.service.administer(login_of(request), host, what, why).await?;
        Ok((consensus, self.budget_of(request).occupy()))
    }
}

#[tonic::async_trait]
impl Admin for Front {
    type SaveSnapshotStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn add_member(&self, request: Request<AddMemberRequest>) -> Answer<AddMemberReply> {
        let AddMemberRequest { id, peer_address, reason } = request.get_ref();
        let address = check_size("the address", peer_address.len(), MAX_LABEL_BYTES)
            .and_then(|()| address::parse(peer_address, DEFAULT_PEER_PORT))
            .map_err(Denied::Refused)?;
        let what = format!("add node {id} at {address}");
        let (consensus, _place) = self.authorize(&request, what, reason).await?;
        consensus.add_member(*id, address).await?;
        Ok(Response::new(AddMemberReply {}))
    }

    async fn remove_member(
        &self,
        request: Request<RemoveMemberRequest>,
    ) -> Answer<RemoveMemberReply> {
        let RemoveMemberRequest { id, reason } = request.get_ref();
        let (consensus, _place) =
            self.authorize(&request, format!("remove node {id}"), reason).await?;
        consensus.remove_member(*id).await?;
        Ok(Response::new(RemoveMemberReply {}))
    }

    async fn transfer_leader(
        &self,
        request: Request<TransferLeaderRequest>,
    ) -> Answer<TransferLeaderReply> {
        let TransferLeaderRequest { to, reason } = request.get_ref();
        let what =
            to.map_or("transfer the leadership".into(), |to| format!("make node {to} the leader"));
        let (consensus, _place) = self.authorize(&request, what, reason).await?;
        Ok(Response::new(TransferLeaderReply { leader: consensus.transfer_leader(*to).await? }))
    }

    async fn save_snapshot(
        &self,
        request: Request<SaveSnapshotRequest>,
    ) -> Answer<Self::SaveSnapshotStream> {
        let (consensus, place) =
            self.authorize(&request, "save a backup".into(), &request.get_ref().reason).await?;
        let messages = move |bytes: Vec<u8>| {
            let _kept_to_the_end = &place;
            let bytes = Bytes::from(bytes);
            let chunks =
                bytes.chunks(FRAME_FILL_BYTES).map(|it| Ok(Chunk { data: bytes.slice_ref(it) }));
            stream::iter(chunks.collect::<Vec<_>>())
        };
        let cut_off = |CutOff| Status::unavailable("the node stops, or the backup was not read");
        let chunks = consensus.backup().map_err(cut_off).map_ok(messages).try_flatten();
        Ok(Response::new(chunks.boxed()))
    }
}
