//! Whether a lock can be taken through this node now.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Service;
use crate::raft::Positions;

const CHECK_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    NoQuorum,
    CannotCommit,
    Behind,
    Recovering,
    CertificateExpired,
}

impl Readiness {
    pub const ALL: [Self; 6] = [
        Self::Ready,
        Self::NoQuorum,
        Self::CannotCommit,
        Self::Behind,
        Self::Recovering,
        Self::CertificateExpired,
    ];

    /// For programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::NoQuorum => "no_quorum",
            Self::CannotCommit => "cannot_commit",
            Self::Behind => "behind",
            Self::Recovering => "recovering",
            Self::CertificateExpired => "certificate_expired",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::NoQuorum => "no quorum",
            Self::CannotCommit => "cannot commit: a majority has not stored the latest entries",
            Self::Behind => {
                "behind: this node has not applied what the cluster has committed, or does not vote yet"
            }
            Self::Recovering => "recovering: locks are refused for a while after a restore",
            Self::CertificateExpired => "certificate expired: no new connection to this node works",
        }
    }
}

/// One position in the log, which follows another.
#[derive(Default)]
struct Lag {
    /// Where the other was, and when.
    goal: Option<(u64, Instant)>,
    is_late: bool,
}

impl Lag {
    /// It is late from when it misses a goal by `limit`, until it reaches one in time.
    fn is_late(&mut self, reached: u64, wanted: u64, limit: Duration) -> bool {
        match self.goal {
            _ if reached >= wanted => *self = Self::default(),
            Some((goal, since)) if reached < goal => self.is_late |= since.elapsed() > limit,
            earlier => {
                self.is_late = earlier.map_or(self.is_late, |(_, since)| since.elapsed() > limit);
                self.goal = Some((wanted, Instant::now()));
            }
        }
        self.is_late
    }
}

pub(super) struct Health {
    commits: Lag,
    applying: Lag,
    latest: watch::Sender<Readiness>,
}

impl Default for Health {
    /// A node that starts is behind until it has shown that it is not.
    fn default() -> Self {
        let applying = Lag { goal: None, is_late: true };
        Self { commits: Lag::default(), applying, latest: watch::Sender::new(Readiness::NoQuorum) }
    }
}

impl Service {
    pub fn readiness(&self) -> Readiness {
        let Positions { last, committed, applied } = self.consensus.positions();
        let (limit, health) = (2 * self.consensus.silence_limit(), &mut *self.health.lock());
        let now = match committed {
            _ if self.has_expired_certificate() => Readiness::CertificateExpired,
            _ if self.route().is_err() => Readiness::NoQuorum,
            None => Readiness::Behind,
            Some(committed) => {
                let is_stuck = health.commits.is_late(committed, last, limit);
                match health.applying.is_late(applied, committed, limit) {
                    _ if is_stuck => Readiness::CannotCommit,
                    true => Readiness::Behind,
                    false if !self.consensus.votes() => Readiness::Behind,
                    false if self.replica.is_recovering() => Readiness::Recovering,
                    false => Readiness::Ready,
                }
            }
        };
        health.latest.send_if_modified(|known| std::mem::replace(known, now) != now);
        now
    }

    pub fn readiness_changes(&self) -> watch::Receiver<Readiness> {
        self.health.lock().latest.subscribe()
    }

    pub(super) async fn watch_health(self: Arc<Self>) {
        let mut routing = self.routing.clone();
        loop {
            self.readiness();
            if let Ok(Err(_)) = tokio::time::timeout(CHECK_PERIOD, routing.changed()).await {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_node_that_catches_up_is_behind_until_it_keeps_pace_and_a_busy_one_is_not() {
        let mut lag = Lag::default();
        for (reached, wanted, is_late) in [
            (0, 10, false),
            (10, 20, false),
            (20, 900, false),
            (30, 910, false),
            (40, 920, true),
            (900, 930, true),
            (930, 940, false),
        ] {
            assert_eq!(lag.is_late(reached, wanted, Duration::from_secs(3)), is_late, "{reached}");
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}
