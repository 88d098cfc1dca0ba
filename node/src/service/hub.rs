//! This node's connections, and which effects go to which.
//!
//! A connection gets every notice of its session in commit order, or it is closed. None is ever
//! skipped: a client that missed a revocation but saw the next renewal would think that it held on.
//! The one notice that comes ahead of its commit is an early grant.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use quorlock_core::{
    Acl, AcquisitionId, Change, Command, ConnectionId, Effect, Heir, Outcome, Phase, State,
};
use quorlock_proto::SessionId;
use tokio::sync::OwnedSemaphorePermit;

use super::lookups::Looker;
use super::outbox::{self, Inbox, Outbox};
use super::triggers::Triggers;
use super::watches::Watches;
use super::{Answer, Closed, Lookup, Notice, Query, Welcome};

/// Something that a connection has asked for. A permit is its room in the connection's window.
#[allow(dead_code, reason = "a permit is only held")]
pub(super) enum Pending {
    Renewal(OwnedSemaphorePermit),
    /// Each request that reaches the log gets one reply, unless its connection is closed first.
    Reply(Option<Query>, OwnedSemaphorePermit),
    Lookup(Lookup),
}

struct Connection {
    outbox: Outbox,
    session: Option<SessionId>,
    /// In the order sent. The first is never a lookup, since nothing would hold that back.
    requests: VecDeque<Pending>,
    renewals: VecDeque<Pending>,
    /// The acquisitions that it has been granted early, until their hand-offs are applied.
    early_grants: BTreeSet<u64>,
}

/// Grants to this node's clients after a wait.
#[derive(Clone, Copy, Default)]
pub(crate) struct WakeupsSent {
    pub all: u64,
    pub early: u64,
}

#[derive(Default)]
pub(super) struct Hub {
    /// Ordered, because dropping them wakes their tasks, and a simulated run must repeat.
    connections: BTreeMap<ConnectionId, Connection>,
    sessions: HashMap<SessionId, ConnectionId>,
    watches: Watches,
    triggers: Triggers,
    wakeups_sent: WakeupsSent,
}

impl Hub {
    pub fn register(&mut self, id: ConnectionId) -> Inbox {
        let (outbox, inbox) = outbox::channel();
        let (session, requests, renewals, early_grants) = Default::default();
        self.connections
            .insert(id, Connection { outbox, session, requests, renewals, early_grants });
        inbox
    }

    /// None if the connection has been closed.
    pub fn expect(&mut self, id: ConnectionId, pending: Vec<Pending>, state: &State) -> Option<()> {
        let connection = self.connections.get_mut(&id)?;
        for each in pending {
            match each {
                Pending::Renewal(_) => connection.renewals.push_back(each),
                _ => connection.requests.push_back(each),
            }
        }
        self.look_up(id, state);
        Some(())
    }

    pub fn disconnect(&mut self, id: ConnectionId, why: Option<Closed>) {
        let Some(connection) = self.connections.remove(&id) else { return };
        if let Some(session) = connection.session {
            self.sessions.remove(&session);
        }
        self.watches.remove_all(id);
        self.triggers.remove_all(id);
        if let Some(why) = why {
            connection.outbox.close(why);
        }
    }

    pub fn disconnect_all(&mut self) {
        *self = Self { wakeups_sent: self.wakeups_sent, ..Self::default() };
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn wakeups_sent(&self) -> WakeupsSent {
        self.wakeups_sent
    }

    pub fn watches(&self) -> u64 {
        (self.watches.len() + self.triggers.len()) as u64
    }

    /// Tells the heir of `arrived`, if there is one and it is connected here.
    pub fn hand_off(&mut self, arrived: &Command, state: &State) -> Option<Command> {
        let Heir { id, standing, pass } = state.heir(arrived, |id| self.was_granted_early(id))?;
        let connection = *self.sessions.get(&id.session)?;
        self.connections.get_mut(&connection)?.early_grants.insert(id.number).then(|| {
            self.wakeups_sent.all += 1;
            self.wakeups_sent.early += 1;
            self.send(connection, Notice::Update(standing, Some(pass)));
            Command::HandOff(id, pass)
        })
    }

    pub fn settle_hand_off(&mut self, heir: AcquisitionId) {
        let connection = self.sessions.get(&heir.session);
        if let Some(connection) = connection.and_then(|id| self.connections.get_mut(id)) {
            connection.early_grants.remove(&heir.number);
        }
    }

    fn was_granted_early(&self, AcquisitionId { session, number }: AcquisitionId) -> bool {
        let connection = self.sessions.get(&session).and_then(|id| self.connections.get(id));
        connection.is_some_and(|connection| connection.early_grants.contains(&number))
    }

    /// `state` is as the effect's command left it.
    pub fn deliver(&mut self, effect: Effect, state: &State) {
        match effect {
            Effect::Attached(id, attachment) => {
                let session = attachment.session;
                self.end(session, || {
                    Closed::Unavailable("the session has a newer connection".into())
                });
                if let Some(local) = self.connections.get_mut(&id) {
                    local.session = Some(session);
                    self.sessions.insert(session, id);
                    let (acquisitions, zxid) = (state.standings(session), state.zxid());
                    let directory = state.directory().clone();
                    let welcome = Welcome { attachment, acquisitions, directory, zxid };
                    self.send(id, Notice::Welcome(welcome.into()));
                }
            }
            Effect::Rejected { connection, refusal } => {
                self.disconnect(connection, Some(Closed::Ended(refusal, None)));
            }
            Effect::Alive { session, ticket } => {
                if let Some(&id) = self.sessions.get(&session) {
                    self.connections.get_mut(&id).and_then(|local| local.renewals.pop_front());
                    self.send(id, Notice::Alive { ticket, cursor: state.cursor() });
                }
            }
            Effect::Reply { session, number, outcome } => {
                if let Some(&id) = self.sessions.get(&session) {
                    self.reply(id, session, number, outcome, state);
                    self.look_up(id, state);
                }
            }
            Effect::Update { session, standing } => {
                let (is_grant, number) = (standing.phase == Phase::Granted, standing.number);
                if let Some(&id) = self.sessions.get(&session)
                    && !(is_grant && self.was_granted_early(AcquisitionId { session, number }))
                {
                    self.wakeups_sent.all += u64::from(is_grant);
                    self.send(id, Notice::Update(standing, None));
                }
            }
            Effect::Misnumbered { session, problem } => {
                self.end(session, || Closed::Violation(problem))
            }
            Effect::Ended { session, refusal } => {
                self.end(session, || Closed::Ended(refusal, Some(state.zxid())))
            }
            Effect::Barred(session) => {
                self.end(session, || Closed::Unavailable("the session is left to expire".into()))
            }
            Effect::Directory => {
                let welcomed = self.connections.iter().filter(|(_, it)| it.session.is_some());
                for id in welcomed.map(|(id, _)| *id).collect::<Vec<_>>() {
                    self.send(id, Notice::Directory(state.directory().clone()));
                }
            }
            Effect::Change(change) => self.announce(&change, state),
            Effect::StartTimer(..)
            | Effect::StopTimer(_)
            | Effect::Waited(_)
            | Effect::Held(_)
            | Effect::Incident(_) => {}
        }
    }

    fn announce(&mut self, change: &Change, state: &State) {
        for (id, watch, acl) in self.watches.matching(change) {
            let notice = Notice::Change { watch, change: change.clone() };
            self.show(id, notice, (change.path.as_str(), acl), state);
        }
        self.watches.remember(change);
        for (event, acl, met) in self.triggers.fire(change) {
            met.into_iter().for_each(|id| {
                self.show(id, Notice::Fired(event.clone()), (&event.path, acl), state)
            });
        }
    }

    fn show(&mut self, id: ConnectionId, notice: Notice, (path, acl): (&str, &Acl), state: &State) {
        let session = self.connections.get(&id).and_then(|connection| connection.session);
        if session.is_some_and(|session| state.reader(session).may_see(path, acl)) {
            self.send(id, notice);
        }
    }

    fn reply(
        &mut self,
        id: ConnectionId,
        session: SessionId,
        number: u64,
        outcome: Outcome,
        state: &State,
    ) {
        let mut missed = Vec::new();
        let answer = match self.connections.get_mut(&id).and_then(|it| it.requests.pop_front()) {
            Some(Pending::Reply(Some(query), _)) => query
                .run(id, state.reader(session), &mut self.watches, state.cursor(), &mut missed)
                .unwrap_or_else(|refusal| Answer::Outcome(Outcome::Refused(refusal))),
            _ => Answer::Outcome(outcome),
        };
        self.send(id, Notice::Reply { number, answer, zxid: state.zxid() });
        for (watch, change) in missed {
            self.send(id, Notice::Change { watch, change });
        }
    }

    /// Answers the lookups that no write is ahead of.
    fn look_up(&mut self, id: ConnectionId, state: &State) {
        while let Some(Connection { session: Some(session), requests, .. }) =
            self.connections.get_mut(&id)
            && let Some(Pending::Lookup(lookup)) =
                requests.pop_front_if(|next| matches!(next, Pending::Lookup(_)))
        {
            let (session, triggers) = (*session, &mut self.triggers);
            let mut looker = Looker { connection: id, session, state, triggers, missed: vec![] };
            let found = looker.run(lookup);
            looker.missed.into_iter().for_each(|event| self.send(id, Notice::Fired(event)));
            self.send(id, Notice::Found { found, zxid: state.zxid() });
        }
    }

    fn send(&mut self, id: ConnectionId, notice: Notice) {
        if self.connections.get(&id).is_some_and(|to| !to.outbox.send(notice)) {
            self.disconnect(id, None);
        }
    }

    fn end(&mut self, session: SessionId, why: impl FnOnce() -> Closed) {
        if let Some(&id) = self.sessions.get(&session) {
            self.disconnect(id, Some(why()));
        }
    }
}
