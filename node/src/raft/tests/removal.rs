//! A leader that the members' own change has removed.

use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use crate::TestCluster;
use crate::raft::settings::{RETRY_PAUSE, SILENCE_LIMIT};
use crate::raft::{Consensus, Declined};

/// `remove_member` would hand over first. Only an election amid the change leads here by itself.
async fn remove_the_leader(cluster: &TestCluster) -> &Consensus {
    loop {
        for node in cluster.nodes.iter().map(|node| &node.consensus) {
            // Only a leader can, and `finish_changes` may take the second step first.
            let itself = ChangeMembers::RemoveVoters([node.id()].into());
            _ = node.raft.change_membership(itself, false).await;
            let addresses = node.member_addresses();
            if !addresses.is_empty() && !addresses.contains_key(&node.id()) {
                return node;
            }
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// openraft lets it lead for a moment longer, and would let it change the members meanwhile.
#[tokio::test]
async fn a_removed_leader_declines_the_next_change() {
    let cluster = TestCluster::start().await.unwrap();
    let removed = timeout(Duration::from_secs(60), remove_the_leader(&cluster)).await.unwrap();
    let members = removed.raft.metrics().borrow_watched().membership_config.clone();
    // Until then, openraft would decline the next change itself.
    let committed = members.log_id().map(|id| id.index);
    _ = removed.raft.wait(Some(SILENCE_LIMIT)).applied_index_at_least(committed, "removed").await;
    let next = ChangeMembers::RemoveVoters(members.voter_ids().take(1).collect());
    let outcome = removed.change(&members, next).await;
    assert!(matches!(&outcome, Err(Declined::NotYet(why)) if why.contains("was removed")));
}
