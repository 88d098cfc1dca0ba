//! How far a member must have applied the log before it answers a linearizable read.

use std::sync::atomic::Ordering::Relaxed;

use openraft::ReadPolicy;

use super::Consensus;

impl Consensus {
    /// On the leader: an entry that is no earlier than any that was committed when this was called.
    /// A majority confirms, by answering a new heartbeat, that no other member had led by then.
    pub async fn read_index(&self) -> Option<u64> {
        // Never a lease, which would rest on the members' clocks.
        let confirmed = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        Some(confirmed.read_log_id().index())
    }

    /// On a follower: the `leader`'s answer to the same question.
    pub async fn read_index_of(&self, leader: u64) -> Option<u64> {
        self.dialer.read_index(leader, self.member_addresses().remove(&leader)?).await
    }

    /// None if the node stops first.
    pub async fn until_applied(&self, index: u64) -> Option<()> {
        if self.finished_index.load(Relaxed) < index {
            self.raft.wait(None).applied_index_at_least(Some(index), "a read").await.ok()?;
        }
        Some(())
    }
}
