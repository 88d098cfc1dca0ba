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
        let (began, mut last_index) = (Instant::now(), None);
        let (mut grew, mut sent) = (began, began);
        loop {
            // A leader that reaches only a minority must go quiet, or it holds up their election.
            let has_quorum = self.quorum_silence().min(began.elapsed()) < self.silence_limit();
            if has_quorum || sent.elapsed() >= self.dialer.pace.longest_election_timeout() {
                sent = Instant::now();
                _ = self.raft.trigger().heartbeat().await;
            }
            let index = self.raft.metrics().borrow_watched().last_log_index;
            if index != last_index {
                (last_index, grew) = (index, Instant::now());
            }
            sleep(if grew.elapsed() < IDLE_AFTER { HEARTBEAT } else { IDLE_HEARTBEAT }).await;
        }
    }
}
