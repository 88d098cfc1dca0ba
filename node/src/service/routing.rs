//! Keeps a route to the log: this node's own proposer while it leads, and otherwise a relay.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use quorlock_core::Quotas;
use tokio::sync::watch;

use super::{Replica, leader};
use crate::raft::{Consensus, Route};

const PAUSE_BEFORE_NEW_RELAY: Duration = Duration::from_millis(25);

pub(super) enum Routing {
    Open {
        leader: u64,
        route: Route,
    },
    /// With the cause.
    Closed(String),
}

impl Routing {
    pub fn leaderless() -> Self {
        Self::Closed("there is no leader".into())
    }
}

pub(super) async fn maintain(
    consensus: Consensus,
    replica: Arc<Replica>,
    quotas: Quotas,
    routing: watch::Sender<Routing>,
) {
    loop {
        let leadership = consensus.leadership();
        let serve = async {
            match leadership {
                Some(mine) if mine.leader == consensus.id() => {
                    tracing::info!(term = mine.term, "leading");
                    leader::lead(&consensus, mine, &replica, quotas, &routing).await
                }
                Some(theirs) => {
                    tracing::info!(term = theirs.term, "following node {}", theirs.leader);
                    follow(&consensus, theirs.leader, &routing).await
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = consensus.leadership_changed(leadership) => {}
            never = serve => match never {},
        }
        routing.send_replace(Routing::leaderless());
    }
}

async fn follow(
    consensus: &Consensus,
    leader: u64,
    routing: &watch::Sender<Routing>,
) -> Infallible {
    loop {
        let relaying = async {
            match consensus.relay_to(leader).await {
                Ok(mut relay) => {
                    routing.send_replace(Routing::Open { leader, route: relay.route() });
                    relay.broken().await
                }
                Err(cause) => cause,
            }
        };
        // Answers come with the leader's entries, so a relay alone is of no use.
        let cause = tokio::select! {
            biased;
            () = consensus.leader_lost() => "nothing comes from it".into(),
            cause = relaying => cause,
        };
        routing
            .send_replace(Routing::Closed(format!("the last leader was node {leader} ({cause})")));
        tokio::time::sleep(PAUSE_BEFORE_NEW_RELAY).await;
    }
}
