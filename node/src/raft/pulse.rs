//! Runs openraft's timers only when they can have work. They tick 30 times a second on
//! every member, which would be most of what an idle cluster costs.

use std::convert::Infallible;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use super::Consensus;
use super::settings::{HEARTBEAT, IDLE_AFTER, IDLE_HEARTBEAT, LEASE};

impl Consensus {
    pub(super) async fn pulse(self) {
        loop {
            let known = self.leadership();
            let keep_time = async {
                match known {
                    Some(mine) if mine.leader == self.id() => self.beat().await,
                    Some(_) => self.tick_in_silence().await,
                    None => {
                        self.raft.runtime_config().tick(true);
                        std::future::pending().await
                    }
                }
            };
            tokio::select! {
                biased;
                () = self.leadership_changed(known) => {}
                never = keep_time => match never {},
            }
        }
    }

    /// A leader's only timer is that of its heartbeat.
    async fn beat(&self) -> Infallible {
        self.raft.runtime_config().tick(false);
        let (mut last_index, mut grew) = (None, Instant::now());
        loop {
            _ = self.raft.trigger().heartbeat().await;
            let index = self.raft.metrics().borrow_watched().last_log_index;
            if index != last_index {
                (last_index, grew) = (index, Instant::now());
            }
            sleep(if grew.elapsed() < IDLE_AFTER { HEARTBEAT } else { IDLE_HEARTBEAT }).await;
        }
    }

    /// A follower's is that of the election, which never comes within the leader's lease.
    async fn tick_in_silence(&self) -> Infallible {
        loop {
            let left = LEASE.saturating_sub(self.contact.lock().silence());
            self.raft.runtime_config().tick(left.is_zero());
            sleep(if left.is_zero() { HEARTBEAT } else { left }).await;
        }
    }
}
