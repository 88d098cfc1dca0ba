//! The proposer. It keeps one entry in flight, and the next carries every command that arrived
//! meanwhile, so one fsync and one round trip serve them all.

use std::convert::Infallible;
use std::time::Duration;

use quorlock_core::{Command, Quotas};
use tokio::sync::watch;

use super::Replica;
use super::batcher::Batcher;
use super::confirmation::confirm_reads;
use super::pacing::Pacing;
use super::routing::Routing;
use crate::host::{poll_sockets, unix_ms};
use crate::raft::{Batch, Consensus, Leadership, NotCommitted};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

/// The settings that count only on the leader.
#[derive(Clone, Copy)]
pub(crate) struct Leading {
    pub quotas: Quotas,
    pub container_linger: Duration,
}

/// Proposes under `leadership` until dropped.
pub(super) async fn lead(
    consensus: &Consensus,
    leadership: Leadership,
    replica: &Replica,
    Leading { quotas, container_linger }: Leading,
    routing: &watch::Sender<Routing>,
) -> Infallible {
    let timing = replica.start_timing(container_linger);
    let commit = async |commands| {
        consensus.commit(leadership, Batch { time_ms: unix_ms(), commands }).await?;
        timing.committed();
        Ok::<(), NotCommitted>(())
    };
    loop {
        // Once an entry of its own is applied, a leader has the whole state and a quorum.
        if commit([timing.decided(), vec![Command::Configure(quotas)]].concat()).await.is_ok() {
            timing.restart(unix_ms());
            replica.early_grants.start_over();
            let (route, mut batcher) = Batcher::new(replica);
            let mut pacing = Pacing::new(replica.strains.followers());
            routing.send_replace(Routing::Open { leader: leadership.leader, route });
            let propose = async {
                loop {
                    let commands =
                        timing.next_entry(pacing.next(&mut batcher, || timing.until_due()).await);
                    pacing.add(&batcher, &commands);
                    if commands.is_empty() {
                        // It may be starting many timers, a slice each time round.
                        poll_sockets().await;
                        continue;
                    }
                    tokio::select! {
                        biased;
                        committed = commit(commands) => if committed.is_err() { break },
                        never = batcher.absorb() => match never {},
                    }
                    pacing.committed();
                }
            };
            tokio::select! {
                () = propose => {}
                never = confirm_reads(consensus, replica, leadership.leader) => match never {},
                never = consensus.finish_changes() => match never {},
                never = consensus.keep_up_to_date(leadership) => match never {},
                never = consensus.ask_for_digests(leadership) => match never {},
                () = consensus.quorum_lost() => tracing::warn!("lost touch with a quorum"),
            }
        }
        routing
            .send_replace(Routing::Closed("this node led, but too few members answer it".into()));
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
}
