//! The `Admin` service.

use std::io::Write;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, TryStreamExt};
use quorlock_core::SAVE_BACKUP;
use quorlock_proto::limits::{FRAME_FILL_BYTES, MAX_LABEL_BYTES, check_size};
use quorlock_proto::wire::admin_server::Admin;
use quorlock_proto::wire::{
    AddMemberReply, AddMemberRequest, Chunk, InitReply, InitRequest, RemoveMemberReply,
    RemoveMemberRequest, SaveSnapshotRequest, TransferLeaderReply, TransferLeaderRequest,
};
use quorlock_proto::{DEFAULT_PEER_PORT, address};
use tonic::{Request, Response, Status, Streaming};

use super::inbound::checked_reason;
use super::{Front, login_of};
use crate::Backup;
use crate::budgets::Occupancy;
use crate::front::HELLO_PATIENCE;
use crate::host::blocking;
use crate::raft::{Consensus, CutOff, Founded, Precautions};
use crate::service::Denied;
use crate::transport::Caller;

type Answer<T> = Result<Response<T>, Status>;

fn host_of<T>(request: &Request<T>) -> String {
    let host = request.extensions().get().map(|it: &Caller| it.address.ip().to_canonical());
    host.map(|it| it.to_string()).unwrap_or_default()
}

/// None for an empty cluster.
async fn receive_backup(
    consensus: &Consensus,
    request: Request<Streaming<InitRequest>>,
) -> Result<Option<(Backup, Precautions)>, Status> {
    let (caller, mut parts) = (request.extensions().get().cloned(), request.into_inner());
    let mut next = async || {
        let part = tokio::time::timeout(HELLO_PATIENCE, parts.message()).await;
        caller.iter().for_each(Caller::has_been_read);
        part.map_err(|_| Status::unavailable("the request has stalled"))?
    };
    // A call that is cut off before its first message must not pass for one without a backup.
    let mut part = next().await?.ok_or_else(|| Status::invalid_argument("send an InitRequest"))?;
    let Some(restore) = part.restore else {
        let stray = || Status::invalid_argument("set `restore` in the first message of a backup");
        return (part.backup.is_empty() && next().await?.is_none())
            .then_some(None)
            .ok_or_else(stray);
    };
    let unstored = |cause: &dyn ToString| {
        Status::unavailable(format!("cannot store the backup: {}", cause.to_string()))
    };
    let mut file = consensus.scratch_file().await.map_err(|it| unstored(&it))?;
    loop {
        file = blocking(move || file.write_all(&part.backup).map(|()| file))
            .await
            .map_err(|it| unstored(&it))?;
        let Some(following) = next().await? else { break };
        part = following;
    }
    let backup = blocking(|| Backup::received(file))
        .await
        .map_err(|it| Status::invalid_argument(it.to_string()))?;
    let (no_holder_left, ignores_old_addresses) =
        (restore.no_holder_left, restore.ignore_old_addresses);
    Ok(Some((backup, Precautions { no_holder_left, ignores_old_addresses })))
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
        let consensus =
            self.service.administer(login_of(request), host_of(request), what, why).await?;
        Ok((consensus, self.budget_of(request).occupy()))
    }
}

#[tonic::async_trait]
impl Admin for Front {
    type SaveSnapshotStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn init(&self, request: Request<Streaming<InitRequest>>) -> Answer<InitReply> {
        let consensus =
            self.service.authorize(&login_of(&request), &host_of(&request), "found the cluster")?;
        let _place = self.budget_of(&request).occupy();
        let Founded { cluster, is_new, peer_address } = match consensus.existing_cluster().await? {
            Some(existing) => existing,
            None => consensus.init(receive_backup(consensus, request).await?).await?,
        };
        Ok(Response::new(InitReply { cluster: format!("{cluster:032x}"), is_new, peer_address }))
    }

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
            self.authorize(&request, SAVE_BACKUP.into(), &request.get_ref().reason).await?;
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
