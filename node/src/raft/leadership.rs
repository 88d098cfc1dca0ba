//! Who leads, committing under one leadership, and noticing that it has fallen silent.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::{Instant, ServerState};
use tokio::sync::watch;

use super::{Batch, Consensus, NoRelay, Relay, settings};

/// One node's time as leader. A term has one leader at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leadership {
    pub leader: u64,
    pub term: u64,
}

/// The batch was not appended, or it is unknown whether it will commit.
#[derive(Debug)]
pub(crate) struct NotCommitted;

impl Consensus {
    /// Who leads, as far as this member knows. It is a hint, and authorises nothing.
    pub fn leadership(&self) -> Option<Leadership> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let leader = metrics.current_leader?;
        let acting = leader != self.id() || metrics.state == ServerState::Leader;
        acting.then_some(Leadership { leader, term: metrics.vote.leader_id.term })
    }

    pub(super) fn leads(&self) -> bool {
        self.leadership().is_some_and(|now| now.leader == self.id())
    }

    /// For how long a member may be silent before it counts as out of touch.
    pub fn silence_limit(&self) -> Duration {
        self.dialer.pace.silence_limit()
    }

    /// Waits until [`Consensus::leadership`] is no longer `known`.
    pub(super) async fn leadership_changed(&self, known: Option<Leadership>) {
        let mut updates = self.raft.server_metrics();
        while self.leadership() == known {
            if updates.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// [`Consensus::leadership`] for the other thread, which a follower's metrics would wake at each entry.
    pub fn leaderships(&self) -> watch::Receiver<Option<Leadership>> {
        self.leaderships.subscribe()
    }

    pub(super) async fn announce_leaderships(self) {
        loop {
            let known = self.leadership();
            self.leaderships.send_if_modified(|last| std::mem::replace(last, known) != known);
            self.leadership_changed(known).await;
        }
    }

    /// Appends `batch` under `leadership` and no other, and waits until it is applied here.
    ///
    /// It waits for ever if the quorum is lost after the append. Race it with
    /// [`Consensus::quorum_lost`].
    pub async fn commit(&self, leadership: Leadership, batch: Batch) -> Result<(), NotCommitted> {
        let payload = self.proposal.encode(batch);
        loop {
            let (responder, result) = ProgressResponder::complete_only();
            let write = self.raft.write(payload.clone()).with_leader(leadership.term);
            write.responder(responder).await.map_err(|_| NotCommitted)?;
            match result.await {
                Ok(Ok(_)) => return Ok(()),
                // Nothing was appended. A leader whose lease has lapsed for a moment says this too.
                Ok(Err(openraft::errors::ClientWriteError::ForwardToLeader(_))) => {
                    tokio::time::sleep(settings::RETRY_PAUSE).await;
                    if self.leadership() != Some(leadership) {
                        return Err(NotCommitted);
                    }
                }
                _ => return Err(NotCommitted),
            }
        }
    }

    /// Waits until this leader has not heard from a quorum for a while.
    ///
    /// An isolated leader does not step down by itself, and its writes hang.
    pub async fn quorum_lost(&self) {
        while let Some(left) = self.silence_limit().checked_sub(self.quorum_silence()) {
            tokio::time::sleep(left.max(Duration::from_millis(1))).await;
        }
    }

    pub(super) fn quorum_silence(&self) -> Duration {
        // A sole voter is its own quorum, and openraft records no acknowledgement for it.
        if self.raft.voter_ids().eq([self.id()]) {
            return Duration::ZERO;
        }
        let acked = self.raft.metrics().borrow_watched().last_quorum_acked;
        acked.map_or(Duration::MAX, |at| at.into_inner().elapsed())
    }

    /// Waits until this follower has not heard from its leader for a while.
    ///
    /// With pre-vote, a follower that the leader cannot call goes on naming that leader.
    pub async fn leader_lost(&self) {
        let limit = || self.contact.lock().append + self.silence_limit();
        while tokio::time::Instant::now() < limit() {
            tokio::time::sleep_until(limit()).await;
        }
    }

    /// Opens a way for this follower's commands to reach `leader`.
    pub async fn relay_to(&self, leader: u64) -> Result<Relay, NoRelay> {
        let address = self.member_addresses().remove(&leader);
        let address =
            address.ok_or_else(|| NoRelay::Other("its address is not known yet".into()))?;
        Relay::open(&self.dialer, leader, address).await
    }
}
