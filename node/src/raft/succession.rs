//! Changes of leader that do not wait for an election timeout.

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::time::sleep;

use super::records::RaftVote;
use super::settings::{CAMPAIGN_TURN, LEASE, SILENCE_LIMIT};
use super::{Consensus, Leadership};

impl Consensus {
    /// If this member leads, asks the follower that has most of the log to take over.
    pub async fn hand_over(&self) {
        let Some(mine) = self.leadership().filter(|now| now.leader == self.id()) else { return };
        let metrics = self.raft.metrics().borrow_watched().clone();
        let last_heard = |id| metrics.heartbeat.as_ref()?.get(id)?.map(|at| at.into_inner());
        let followers = metrics.replication.iter().flatten().filter(|(id, _)| {
            **id != mine.leader && last_heard(*id).is_some_and(|at| at.elapsed() < SILENCE_LIMIT)
        });
        let Some((heir, _)) = followers.max_by_key(|(_, matched)| **matched) else { return };
        _ = self.raft.trigger().transfer_leader(*heir).await;
        let wait = self.raft.wait(Some(SILENCE_LIMIT));
        if wait.metrics(|now| now.current_leader == Some(*heir), "hand-over").await.is_ok() {
            tracing::info!("handed over to node {heir}");
        }
    }

    /// One round of campaigns, for a follower that has found its leader's port closed.
    ///
    /// No promise rests on the leader's lease, so giving it up is safe. And the pre-vote fails
    /// unless a majority has given it up, so one mistaken follower unseats nobody.
    pub async fn replace(&self, dead: Leadership) {
        let found = tokio::time::Instant::now();
        if self.contact.lock().closed_port.replace(found).is_none_or(|last| last + LEASE < found) {
            tracing::info!("node {} has closed its port, so it is replaced at once", dead.leader);
        }
        // A transfer to another node is the one call that ends the lease here, and does no more.
        let vote = RaftVote::new_committed(dead.term, dead.leader);
        _ = self
            .raft
            .handle_transfer_leader(TransferLeaderRequest::new(vote, dead.leader, None))
            .await;
        // All find out at the same moment, so they take turns, or the vote would split.
        let survivors = self.raft.voter_ids().filter(|id| *id != dead.leader);
        let (before, after): (Vec<_>, Vec<_>) = survivors.partition(|id| *id < self.id());
        sleep(CAMPAIGN_TURN / 4 + CAMPAIGN_TURN * before.len() as u32).await;
        // A vote that is still being synced does not show in the leadership yet.
        if self.contact.lock().vote_request.is_none_or(|at| at + LEASE < found) {
            _ = self.raft.trigger().elect(true).await;
        }
        sleep(CAMPAIGN_TURN * after.len().max(1) as u32).await;
    }
}
