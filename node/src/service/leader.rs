//! The proposer. It keeps one entry in flight, and the next carries every command that arrived
//! meanwhile, so one fsync and one round trip serve them all.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use quorlock_core::Command;
use tokio::sync::{mpsc, watch};

use super::Replica;
use super::routing::Routing;
use crate::codec;
use crate::raft::{Batch, Consensus, Leadership, NotCommitted};

/// Frames waiting for the next entry. When they are this many, connections are not read.
const BACKLOG: usize = 1024;

/// An entry this large takes no further frame.
const ENTRY_FILL_BYTES: usize = 1 << 20;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

/// Proposes under `leadership` until dropped.
pub(super) async fn lead(
    consensus: &Consensus,
    leadership: Leadership,
    replica: &Replica,
    routing: &watch::Sender<Routing>,
) -> Infallible {
    let timing = replica.start_timing();
    let commit = async |commands| {
        consensus.commit(leadership, &Batch { time_ms: unix_ms(), commands }).await?;
        timing.committed();
        Ok::<(), NotCommitted>(())
    };
    loop {
        // Once an entry of its own is applied, a leader has the whole state and a quorum.
        if commit(timing.decided()).await.is_ok() {
            timing.restart(unix_ms());
            let (route, mut backlog) = mpsc::channel(BACKLOG);
            routing.send_replace(Routing::Open { leader: leadership.leader, route });
            let propose = async {
                loop {
                    let arrived = gather(&mut backlog, timing.until_due()).await;
                    let commands = timing.next_entry(arrived);
                    if !commands.is_empty() && commit(commands).await.is_err() {
                        break;
                    }
                }
            };
            tokio::select! {
                () = propose => {}
                () = consensus.quorum_lost() => tracing::warn!("lost touch with a quorum"),
            }
        }
        routing
            .send_replace(Routing::Closed("this node led, but too few members answer it".into()));
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
}

/// Takes the commands that are waiting. If there are none, waits for some, up to `limit`.
async fn gather(backlog: &mut mpsc::Receiver<Vec<Command>>, limit: Duration) -> Vec<Command> {
    let first = tokio::time::timeout(limit, backlog.recv()).await;
    let mut commands = first.ok().flatten().unwrap_or_default();
    // Clients answer one entry at about the same time. This lets their sockets be read first.
    tokio::task::yield_now().await;
    let mut bytes = codec::encoded_size(&commands);
    while bytes < ENTRY_FILL_BYTES
        && let Ok(more) = backlog.try_recv()
    {
        bytes += codec::encoded_size(&more);
        commands.extend(more);
    }
    commands
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
