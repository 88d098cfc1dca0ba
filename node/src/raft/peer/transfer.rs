//! A snapshot on its way from the leader's file to a follower's, a chunk at a time.

use std::fs::File;
use std::path::Path;

use openraft::Snapshot;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::link::{self, Link, within};
use super::messages::Install;
use super::server::{Sender, stopped};
use super::wire::Frame;
use crate::Error;
use crate::lifecycle::Lifecycle;
use crate::raft::records::{RaftVote, Vote};
use crate::raft::settings::{INSTALL_LIMIT, STALL_LIMIT};
use crate::raft::state_file::CheckedReader;
use crate::raft::versions::advice;
use crate::raft::{Consensus, blocking, snapshot};

/// Chunks that are sent ahead of their answers.
const WINDOW: usize = 8;

/// Why a snapshot has not reached its follower.
pub(super) enum NotSent {
    /// Its build cannot read the file.
    TooOld(String),
    Failed(Status),
}

impl From<Status> for NotSent {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

/// Stops this node for a fault of its own disk.
fn fail(lifecycle: &Lifecycle, fault: Error) -> Status {
    let status = Status::internal(fault.to_string());
    if !lifecycle.is_stopping() {
        lifecycle.fail(fault);
    }
    status
}

/// Returns the follower's vote. Nothing is read until the follower has answered.
pub(super) async fn send(
    link: &mut Link,
    vote: RaftVote,
    (file, path): (File, &Path),
    lifecycle: &Lifecycle,
) -> Result<Vote, NotSent> {
    let build = link.describe().await?;
    // A leader that went on offering a damaged file would keep its follower behind for ever.
    let fail = |fault| fail(lifecycle, fault);
    let path = path.to_owned();
    let open = move || Ok((snapshot::format_of(&file, &path)?, CheckedReader::new(file, &path)?));
    let (format, mut file) = blocking(open).await.map_err(fail)?;
    // A format that this build could not have written is damage, which the checksum will show.
    if (build.highest_version + 1..=crate::host::highest_version()).contains(&format) {
        let (id, release) = (link.target, build.release);
        return Err(NotSent::TooOld(format!(
            "node {id} needs a snapshot, which its quorlock {release} cannot read; {} there",
            advice(format)
        )));
    }

    let (chunks, outgoing) = mpsc::channel(WINDOW + 1);
    _ = chunks.try_send(Frame::of(&Install { vote: vote.into(), bytes: file.length }));
    let (mut client, request) = link.prepare(ReceiverStream::new(outgoing))?;
    let mut answers = within(STALL_LIMIT, client.install(request)).await?.into_inner();
    let mut unanswered = 0;
    loop {
        let chunk;
        (chunk, file) = blocking(move || (file.next_chunk(), file)).await;
        let Some(chunk) = chunk.map_err(fail)? else { break };
        // There is room for a whole window. If the connection has failed, the answers say so.
        _ = chunks.try_send(Frame { body: chunk.into(), ..Frame::default() });
        unanswered += 1;
        if unanswered == WINDOW {
            within(STALL_LIMIT, next(&mut answers)).await?;
            unanswered -= 1;
        }
    }
    drop(chunks);
    for _ in 0..unanswered {
        within(STALL_LIMIT, next(&mut answers)).await?;
    }
    Ok(within(INSTALL_LIMIT, next(&mut answers)).await?.read()?)
}

async fn next(frames: &mut Streaming<Frame>) -> Result<Frame, Status> {
    frames.message().await?.ok_or_else(link::ended)
}

/// Nothing is changed until the whole file has come and has passed its checks.
pub(super) async fn receive(
    mut frames: Streaming<Frame>,
    Consensus { raft, snapshots, lifecycle, .. }: Consensus,
    answers: Sender,
) -> Result<(), Status> {
    let fail = |fault| fail(&lifecycle, fault);
    let opening: Install = within(STALL_LIMIT, next(&mut frames)).await?.read()?;
    let mut file = blocking(move || snapshots.begin_incoming()).await.map_err(fail)?;
    let mut received = 0;
    while received < opening.bytes {
        let chunk = within(STALL_LIMIT, next(&mut frames)).await?.body;
        received += chunk.len() as u64;
        file = blocking(move || file.append(&chunk).map(|()| file)).await.map_err(fail)?;
        let answer = async { answers.send(Ok(Frame::default())).await.map_err(stopped) };
        within(STALL_LIMIT, answer).await?;
    }
    let (meta, snapshot) = blocking(|| file.finish()).await.map_err(|fault| match fault {
        Error::Storage { .. } => fail(fault),
        _ => Status::data_loss("the snapshot fails its checks"),
    })?;
    let installed =
        raft.install_full_snapshot(opening.vote.into(), Snapshot { meta, snapshot }).await;
    let vote = Vote::from(installed.map_err(stopped)?.vote);
    answers.send(Ok(Frame::of(&vote))).await.map_err(stopped)
}
