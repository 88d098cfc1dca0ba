//! This node's connections, and which session each speaks for.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use quorlock_core::ConnectionId;
use quorlock_proto::SessionId;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::events::EventsHad;
use crate::budgets::ConnectionBudget;
use crate::service::Read;
use crate::service::outbox::{self, Inbox, Outbox};
use crate::service::window::Room;

/// Something that a connection has asked for. A permit is its room in the connection's window.
#[allow(dead_code, reason = "a permit is only held")]
pub(in crate::service) enum Pending {
    Renewal(OwnedSemaphorePermit),
    /// With its number. It gets one reply, unless its connection is closed first. A barrier's is
    /// what its read finds.
    Logged(u64, Option<Box<Read>>, Room),
    LocalRead(Read),
    /// A linearizable read that is not logged. It runs after its [round](crate::service::confirmation).
    Unlogged(Box<UnloggedRead>),
}

pub(in crate::service) struct UnloggedRead {
    pub number: u64,
    pub read: Read,
    /// The hub sets it.
    pub round: u64,
    pub _room: Room,
}

pub(super) struct Client {
    pub outbox: Outbox,
    session: Option<SessionId>,
    /// Its session is over, and it waits only to be told so. It has no rights any more.
    pub is_ending: bool,
    /// In the order sent. The first is a read that may run only while the hub is behind the state.
    pub requests: VecDeque<Pending>,
    pub renewals: VecDeque<Pending>,
    /// Its unlogged reads of this round or an earlier one may run.
    pub finished_round: u64,
    /// The latest round that it has reads in.
    pub awaited_round: u64,
    /// The acquisitions that it has been granted early, until their hand-offs are applied.
    pub early_grants: BTreeSet<u64>,
    /// If it is set, the tickets of confirmed renewals go here, and wait behind no long reply.
    pub confirmations: Option<watch::Sender<u64>>,
    pub events: EventsHad,
}

impl Client {
    /// The session in whose name it may read.
    pub fn session(&self) -> Option<SessionId> {
        self.session.filter(|_| !self.is_ending)
    }
}

#[derive(Default)]
pub(super) struct Clients {
    /// Ordered, because dropping them wakes their tasks, and a simulated run must repeat.
    by_id: BTreeMap<ConnectionId, Client>,
    by_session: HashMap<SessionId, ConnectionId>,
}

impl Clients {
    pub fn add(&mut self, id: ConnectionId, budget: &ConnectionBudget) -> Inbox {
        let (outbox, inbox) = outbox::channel(budget);
        let (session, is_ending, requests, renewals, early_grants, confirmations, events) =
            Default::default();
        self.by_id.insert(
            id,
            Client {
                outbox,
                session,
                is_ending,
                requests,
                renewals,
                finished_round: 0,
                awaited_round: 0,
                early_grants,
                confirmations,
                events,
            },
        );
        inbox
    }

    /// Says whether the connection is here. No other may have the session.
    pub fn attach(&mut self, id: ConnectionId, session: SessionId) -> bool {
        let Some(client) = self.by_id.get_mut(&id) else { return false };
        client.session = Some(session);
        self.by_session.insert(session, id);
        true
    }

    pub fn remove(&mut self, id: ConnectionId) -> Option<Client> {
        let client = self.by_id.remove(&id)?;
        client.session.and_then(|session| self.by_session.remove(&session));
        Some(client)
    }

    pub fn get(&mut self, id: ConnectionId) -> Option<&mut Client> {
        self.by_id.get_mut(&id)
    }

    pub fn of(&mut self, session: SessionId) -> Option<(ConnectionId, &mut Client)> {
        let id = *self.by_session.get(&session)?;
        Some((id, self.by_id.get_mut(&id)?))
    }

    pub fn with_sessions(&self) -> Vec<ConnectionId> {
        self.by_id.iter().filter(|(_, it)| it.session().is_some()).map(|(id, _)| *id).collect()
    }
}
