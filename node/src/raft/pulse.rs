//! Runs openraft's timers only when they can have work. They tick five times for each heartbeat on
//! every member, which would be most of what an idle cluster costs.

use std::convert::Infallible;

use tokio::time::sleep;

use super::Consensus;
use super::settings::{HEARTBEAT, LEASE};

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
        loop {
            _ = self.raft.trigger().heartbeat().await;
            sleep(HEARTBEAT).await;
        }
    }

    /// A follower's is that of the election, which never comes within the leader's lease.
    async fn tick_in_silence(&self) -> Infallible {
        loop {
            let left = LEASE.saturating_sub(self.contact.lock().silence());
            self.raft.runtime_config().tick(left.is_zero());
            sleep(left.max(HEARTBEAT)).await;
        }
    }
}
