//! Keeps a route to the log: this node's own proposer while it leads, and otherwise a relay.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::confirmation::confirm_reads;
use super::{Replica, leader};
use crate::raft::{Consensus, Leadership, NoRelay, Route};

const PAUSE_BEFORE_NEW_RELAY: Duration = Duration::from_millis(25);

/// Lets a leader that is dying close its port, so that the next attempt finds that out.
const PAUSE_AFTER_A_BREAK: Duration = Duration::from_millis(5);

#[derive(Clone)]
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
    leading: leader::Leading,
    routing: watch::Sender<Routing>,
) {
    let mut leaderships = consensus.leaderships();
    loop {
        let leadership = *leaderships.borrow_and_update();
        let serve = async {
            match leadership {
                Some(mine) if mine.leader == consensus.id() => {
                    tracing::info!(term = mine.term, "leading");
                    leader::lead(&consensus, mine, &replica, leading, &routing).await
                }
                Some(theirs) => {
                    tracing::info!(term = theirs.term, "following node {}", theirs.leader);
                    follow(&consensus, theirs, &replica, &routing).await
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = leaderships.changed() => {}
            never = serve => match never {},
        }
        routing.send_replace(Routing::leaderless());
    }
}

async fn follow(
    consensus: &Consensus,
    leadership: Leadership,
    replica: &Replica,
    routing: &watch::Sender<Routing>,
) -> Infallible {
    let (leader, mut has_told) = (leadership.leader, false);
    let close = |cause: &dyn Display| {
        routing
            .send_replace(Routing::Closed(format!("the last leader was node {leader} ({cause})")));
    };
    loop {
        let relaying = async {
            let mut relay = consensus.relay_to(leader).await?;
            routing.send_replace(Routing::Open { leader, route: relay.route() });
            tokio::select! {
                biased;
                broken = relay.broken(&replica.strains) => Ok(broken),
                never = confirm_reads(consensus, replica, leader) => match never {},
            }
        };
        // Answers come with the leader's entries, so a relay alone is of no use.
        let ended = tokio::select! {
            biased;
            () = consensus.leader_lost() => Err(NoRelay::Other("nothing comes from it".into())),
            ended = relaying => ended,
        };
        match ended {
            Ok(broken) => {
                close(&broken);
                sleep(PAUSE_AFTER_A_BREAK).await;
            }
            Err(cause @ NoRelay::PortClosed) => {
                close(&cause);
                if !std::mem::replace(&mut has_told, true) {
                    tracing::info!("node {leader} has closed its port, so it is replaced at once");
                }
                consensus.replace(leadership);
                sleep(PAUSE_BEFORE_NEW_RELAY).await;
            }
            Err(cause) => {
                close(&cause);
                sleep(PAUSE_BEFORE_NEW_RELAY).await;
            }
        }
    }
}
