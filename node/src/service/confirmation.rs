//! Linearizable reads that stay out of the log. They wait for a *round*, in which this node learns
//! that it has applied all that any client could have heard of when the round began.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use quorlock_core::State;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{Replica, Service};
use crate::host::poll_sockets;
use crate::raft::{Consensus, Machine};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

const ROUND_PATIENCE: Duration = Duration::from_secs(2);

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
        let told = self.0.borrow().told;
        _ = self.0.subscribe().wait_for(|counts| counts.applied >= told).await;
    }
}

/// On the leader: the entry that reads must wait for, if they have arrived by now.
pub(super) async fn read_index(consensus: &Consensus, replica: &Replica) -> Option<u64> {
    replica.early_grants.until_applied().await;
    consensus.read_index().await
}

/// One round. None if it has failed.
async fn catch_up(consensus: &Consensus, replica: &Replica, leader: u64) -> Option<()> {
    let index = match leader == consensus.id() {
        true => read_index(consensus, replica).await,
        false => consensus.read_index_of(leader).await,
    };
    consensus.until_applied(index?).await
}

/// The rounds of callers that have no session. They too run one at a time, and are shared.
#[derive(Default)]
pub(super) struct SessionlessRounds {
    begun: AtomicU64,
    finished: Mutex<u64>,
}

impl Service {
    /// The state, with all that any client could have heard of when this was called. The error is a cause.
    pub(super) async fn current_state(&self) -> Result<State, String> {
        let SessionlessRounds { begun, finished } = &self.sessionless_rounds;
        let too_early = begun.load(SeqCst);
        let mut finished = finished.lock().await;
        if *finished <= too_early {
            let ((leader, route), round) = (self.route()?, begun.fetch_add(1, SeqCst) + 1);
            let confirmed = tokio::select! {
                biased;
                confirmed = catch_up(&self.consensus, &self.replica, leader) => confirmed,
                _ = timeout(ROUND_PATIENCE, route.closed()) => None,
            };
            confirmed.ok_or("the leader has not confirmed the read")?;
            *finished = round;
        }
        Ok(self.replica.state())
    }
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
        while catch_up(consensus, replica, leader).await.is_none() {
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
