//! The leader's heartbeats. They are most of what an idle cluster costs, so they slow down when
//! nothing is logged. openraft's own timer has only one pace.

use std::convert::Infallible;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use super::Consensus;
use super::settings::{HEARTBEAT, IDLE_AFTER, IDLE_HEARTBEAT};

impl Consensus {
    pub(super) async fn send_heartbeats_while_leading(self) {
        loop {
            let known = self.leadership();
            let leads = known.is_some_and(|now| now.leader == self.id());
            tokio::select! {
                biased;
                () = self.leadership_changed(known) => {}
                never = self.send_heartbeats(), if leads => match never {},
            }
        }
    }

    async fn send_heartbeats(&self) -> Infallible {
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
}
