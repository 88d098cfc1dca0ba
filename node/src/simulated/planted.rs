//! The planted bugs of the service. See [`Bug`].

use quorlock_core::{Command, Effect};
use quorlock_proto::SessionId;
use quorlock_proto::host::{self, Bug, planted};
use tokio::sync::watch;

use super::Replica;
use super::routing::Routing;
use crate::raft::Machine;

pub(super) fn renew_without_commit(replica: &Replica, session: SessionId, ticket: Option<u64>) {
    if let Some(ticket) = ticket.filter(|_| planted(Bug::RenewedWithoutCommit)) {
        let state = replica.state();
        replica.hub().deliver(Effect::Alive { session, ticket }, &state);
    }
}

pub(super) fn forward_expiries(expiries: Vec<Command>, routing: &watch::Sender<Routing>) {
    if expiries.is_empty() || !planted(Bug::ExpiryForwarded) {
        return;
    }
    let mut routing = routing.subscribe();
    host::spawn(async move {
        while routing.changed().await.is_ok() {
            if let Routing::Open { route, .. } = &*routing.borrow() {
                _ = route.send(expiries);
                return;
            }
        }
    });
}
