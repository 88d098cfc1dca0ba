//! What a member has lately heard from the others.

use std::time::Duration;

use tokio::time::Instant;

use super::settings::LEASE;

pub(super) struct Contact {
    /// Entries or a heartbeat.
    pub append: Instant,
    pub vote_request: Option<Instant>,
    /// When it gave up a leader's lease, on finding that leader's port closed.
    pub closed_port: Option<Instant>,
}

impl Contact {
    pub fn new() -> Self {
        Self { append: Instant::now(), vote_request: None, closed_port: None }
    }

    pub fn silence(&self) -> Duration {
        self.append.elapsed()
    }

    /// Whether a leader that was taken for dead has a lease again. openraft would not renew it
    /// within the term.
    pub fn leader_is_back(&self) -> bool {
        self.closed_port.is_some_and(|closed| closed < self.append) && self.silence() < LEASE
    }
}
