//! Linearizable reads that stay out of the log. They wait for a *round*, in which this node learns
//! that it has applied all that any client could have heard of when the round began.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Replica;
use crate::host::poll_sockets;
use crate::raft::Consensus;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

/// After answering reads for this long, the thread turns to its other work.
const SLICE: Duration = Duration::from_millis(2);

/// Counts this leader's early grants. Clients hear of those before they commit, so a read must wait
/// for them too.
#[derive(Default)]
pub(super) struct EarlyGrants(watch::Sender<Counts>);

#[derive(Default)]
struct Counts {
    told: u64,
    applied: u64,
}

impl EarlyGrants {
    pub fn note_told(&self) {
        self.0.send_if_modified(|counts| {
            counts.told += 1;
            false
        });
    }

    pub fn note_applied(&self) {
        self.0.send_modify(|counts| counts.applied = counts.told.min(counts.applied + 1));
    }

    /// Those of an earlier route have been applied by now, or never will be.
    pub fn start_over(&self) {
        self.0.send_modify(|counts| counts.applied = counts.told);
    }

    async fn until_applied(&self) {
        #[cfg(simulation)]
        if quorlock_proto::host::planted(quorlock_proto::host::Bug::ReadPastEarlyGrant) {
            return;
        }
        let told = self.0.borrow().told;
        _ = self.0.subscribe().wait_for(|counts| counts.applied >= told).await;
    }
}

/// On the leader: the entry that reads must wait for, if they have arrived by now.
pub(super) async fn read_index(consensus: &Consensus, replica: &Replica) -> Option<u64> {
    replica.early_grants.until_applied().await;
    consensus.read_index().await
}

/// Runs one round after another while reads wait. When this is dropped, their route has closed.
pub(super) async fn confirm_reads(
    consensus: &Consensus,
    replica: &Replica,
    leader: u64,
) -> Infallible {
    let round_due = replica.hub().round_due();
    loop {
        let Some((round, connections)) = replica.hub().begin_round() else {
            round_due.notified().await;
            continue;
        };
        let confirm = async || {
            let index = match leader == consensus.id() {
                true => read_index(consensus, replica).await,
                false => consensus.read_index_of(leader).await,
            };
            consensus.until_applied(index?).await
        };
        while confirm().await.is_none() {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        let mut slice = Instant::now();
        for connection in connections {
            replica.finish_round(round, connection);
            if slice.elapsed() >= SLICE {
                poll_sockets().await;
                slice = Instant::now();
            }
        }
    }
}
