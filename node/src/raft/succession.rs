//! Changes of leader that do not wait for an election timeout.

use std::collections::BTreeSet;

use openraft::raft::TransferLeaderRequest;
use tokio::time::sleep;

use super::records::RaftVote;
use super::settings::{CAMPAIGN_TURN, LEASE, SILENCE_LIMIT};
use super::{Consensus, Declined, Leadership};

impl Consensus {
    /// If this member leads, asks the voter that has most of the log to take over.
    pub async fn hand_over(&self) -> Option<u64> {
        self.leadership().filter(|now| now.leader == self.id())?;
        let voters = self.members().into_iter().filter(|(id, member)| {
            *id != self.id()
                && !member.is_learner
                && member.silence.is_some_and(|it| it < SILENCE_LIMIT)
        });
        let (successor, _) = voters.min_by_key(|(_, member)| (member.lag, member.silence))?;
        self.hand_over_to(successor).await
    }

    async fn hand_over_to(&self, successor: u64) -> Option<u64> {
        _ = self.raft.trigger().transfer_leader(successor).await;
        let wait = self.raft.wait(Some(SILENCE_LIMIT));
        wait.metrics(|now| now.current_leader == Some(successor), "hand-over").await.ok()?;
        tracing::info!("handed over to node {successor}");
        Some(successor)
    }

    /// Returns the new leader.
    pub async fn transfer_leader(&self, to: Option<u64>) -> Result<u64, Declined> {
        let others = self.raft.voter_ids().filter(|id| *id != self.id());
        let successors: BTreeSet<_> = others.filter(|id| to.is_none_or(|to| to == *id)).collect();
        let successor = match to {
            Some(to) if to == self.id() => Some(to),
            Some(to) if successors.is_empty() => {
                return Err(Declined::Refused(format!("node {to} is no voting member")));
            }
            None if successors.is_empty() => {
                return Err(Declined::Refused("there is no other voter".into()));
            }
            _ if self.hear_from(&successors, 1).await.is_err() => {
                return Err(Declined::MembersDown(format!(
                    "{successors:?} cannot lead: no answer"
                )));
            }
            Some(to) => self.hand_over_to(to).await,
            None => self.hand_over().await,
        };
        successor.ok_or_else(|| Declined::NotYet("the hand-over did not succeed".into()))
    }

    /// One round of campaigns, for a follower that has found its leader's port closed.
    ///
    /// No promise rests on the leader's lease, so giving it up is safe. And the pre-vote fails
    /// unless a majority has given it up, so one mistaken follower unseats nobody.
    pub async fn replace(&self, dead: Leadership) {
        let found = tokio::time::Instant::now();
        self.contact.lock().closed_port = Some(found);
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
