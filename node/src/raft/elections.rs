//! Asking for votes, and answering those who ask. [`Contact`](super::contact::Contact) says when.
//!
//! openraft keeps a lease for the leader, during which it neither votes nor campaigns. No promise
//! rests on that lease, so it is ended whenever the leader has been silent for long enough. A
//! pre-vote fails unless a majority has ended it, so one mistaken member unseats nobody.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::RaftError;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use tokio::time::{Instant, sleep, sleep_until};

use super::contact::Rank;
use super::records::RaftVote;
use super::{Consensus, Leadership, Types};
use crate::host::random;

/// A timer that is later than this shows that this member was held up itself.
const LATE: Duration = Duration::from_millis(20);

impl Consensus {
    pub(super) async fn campaign_while_leaderless(self) {
        let (mut updates, mut chance) = (self.raft.server_metrics(), random());
        let pace = &self.dialer.pace;
        if self.raft.voter_ids().eq([self.id()]) {
            self.campaign().await;
        }
        loop {
            let term = updates.borrow_watched().vote.leader_id.term;
            self.contact.lock().note_term(term, self.leads());
            let due = self.next_campaign(chance);
            tokio::select! {
                biased;
                changed = updates.changed() => if changed.is_ok() { continue } else { return },
                () = self.leader_is_dead.notified() => continue,
                () = sleep_until(due), if !self.leads() => {}
            }
            // The leader's messages may be waiting in the sockets.
            if due.elapsed() > LATE && !self.contact.lock().knows_leader_is_dead() {
                sleep(due.elapsed().min(pace.election_timeout() / 2)).await;
            }
            let is_same_term = updates.borrow_watched().vote.leader_id.term == term;
            if is_same_term && self.next_campaign(chance) <= Instant::now() {
                self.campaign().await;
                chance = random();
            }
        }
    }

    fn next_campaign(&self, chance: f64) -> Instant {
        let leader = self.leadership().map(|known| known.leader);
        let others: Vec<_> = self.raft.voter_ids().filter(|id| Some(*id) != leader).collect();
        let ahead = others.iter().filter(|id| **id < self.id()).count() as u32;
        let rank = Rank { ahead, all: others.len() as u32 };
        self.contact.lock().next_campaign(&self.dialer.pace, rank, chance)
    }

    async fn campaign(&self) {
        self.contact.lock().note_campaign();
        _ = self.end_lease().await;
        _ = self.raft.trigger().elect(true).await;
    }

    /// For a follower that has found its leader's port closed. It need not wait for a timeout.
    pub fn replace(&self, dead: Leadership) {
        if self.leadership() == Some(dead) {
            self.contact.lock().note_closed_port();
            self.leader_is_dead.notify_one();
        }
    }

    /// Returns this member's vote.
    async fn end_lease(&self) -> Result<RaftVote, RaftError<Types>> {
        let mine = self.raft.with_raft_state(|state| *state.vote_ref()).await?;
        let is_silent = !self.contact.lock().hears_leader(&self.dialer.pace);
        if mine.committed && mine.leader_id.voted_for != self.id() && is_silent {
            // A transfer to another node is the one call that ends the lease here, and does no more.
            let transfer = TransferLeaderRequest::new(mine, mine.leader_id.voted_for, None);
            _ = self.raft.handle_transfer_leader(transfer).await?;
        }
        Ok(mine)
    }

    /// None if it is too early for an election.
    pub(super) async fn answer_pre_vote(
        &self,
        request: VoteRequest<Types>,
    ) -> Result<Option<VoteResponse<Types>>, RaftError<Types>> {
        let (pace, contact) = (&self.dialer.pace, || self.contact.lock());
        let hears_leader = contact().hears_leader(pace);
        if hears_leader || contact().awaits_election(pace) {
            return Ok(None);
        }
        self.end_lease().await?;
        let (candidate, their_log) = (request.vote.leader_id.voted_for, request.last_log_id);
        let mut response = self.raft.pre_vote(request).await?;
        // Of two that campaign at once, only one may go on, or each would vote for itself.
        let wins_tie = self.id() < candidate && response.last_log_id == their_log;
        response.vote_granted &= !(wins_tie && contact().may_be_in_a_tie(pace));
        if response.vote_granted {
            contact().note_pre_vote_granted();
        }
        Ok(Some(response))
    }

    /// `request` is given this member's vote.
    pub(super) async fn answer_vote(
        &self,
        request: impl FnOnce(RaftVote) -> VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>, RaftError<Types>> {
        // A vote that is still being synced does not show in the term yet.
        self.contact.lock().note_election();
        self.raft.vote(request(self.end_lease().await?)).await
    }
}
