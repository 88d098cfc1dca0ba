//! Passes each effect on to the connections of this node that it concerns.
//!
//! A connection gets every notice of its session in commit order, or it is closed. None is ever
//! skipped: a client that missed a revocation but saw the next renewal would think that it held on.
//! The one notice that comes ahead of its commit is an early grant.

mod clients;
mod events;
mod grants;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use quorlock_core::{Attachment, ConnectionId, Effect, Reader, State};
use quorlock_proto::SessionId;
use tokio::sync::{Notify, Semaphore};

use self::clients::Clients;
pub(super) use self::clients::{Pending, UnloggedRead};
use self::events::EventCount;
pub(crate) use self::grants::WakeupsSent;
use super::outbox::Inbox;
use super::watches::Watches;
use super::{Closed, Notice, Welcome};
use crate::budgets::ConnectionBudget;

/// The watches of this node.
pub(crate) struct Watchers {
    pub some: Vec<(Arc<str>, SessionId)>,
    pub connections: usize,
    pub paths: usize,
    pub watches: usize,
}

pub(super) struct Hub {
    clients: Clients,
    watches: Watches,
    wakeups_sent: WakeupsSent,
    events: EventCount,
    /// While the state has changes of which some connections have not been told: the connections
    /// whose reads wait for that.
    held_reads: Option<BTreeSet<ConnectionId>>,
    /// However many very long reads there are, they take one core at most.
    very_long_reads: Arc<Semaphore>,
    /// The next round of unlogged reads, and the connections that wait for it.
    next_round: (u64, Vec<ConnectionId>),
    round_due: Arc<Notify>,
}

impl Hub {
    pub fn new(watch_bytes: usize) -> Self {
        let (clients, wakeups_sent, events, held_reads) = Default::default();
        let (watches, very_long_reads) = (Watches::new(watch_bytes), Semaphore::new(1).into());
        let (next_round, round_due) = ((1, Vec::new()), Arc::default());
        Self {
            clients,
            watches,
            wakeups_sent,
            events,
            held_reads,
            very_long_reads,
            next_round,
            round_due,
        }
    }

    pub fn register(&mut self, id: ConnectionId, budget: &ConnectionBudget) -> Inbox {
        self.clients.add(id, budget)
    }

    pub fn disconnect(&mut self, id: ConnectionId, why: Option<Closed>) {
        let Some(client) = self.clients.remove(id) else { return };
        self.watches.remove_all(id);
        if let Some(why) = why {
            client.outbox.close(why);
        }
    }

    /// Returns the watches, which may take long to drop.
    pub fn disconnect_all(&mut self) -> Watches {
        self.clients = Clients::default();
        let none = Watches::new(self.watches.limit());
        std::mem::replace(&mut self.watches, none)
    }

    /// Removes some watches of closed connections, and says whether there may be more.
    pub fn remove_some_orphans(&mut self) -> bool {
        self.watches.remove_some_orphans()
    }

    pub fn wakeups_sent(&self) -> WakeupsSent {
        self.wakeups_sent
    }

    /// Of at most `limit` watches, their paths and sessions. With how many connections and paths have any.
    pub fn watchers(&mut self, limit: usize) -> Watchers {
        let some = self.watches.iter().take(limit);
        let some =
            some.filter_map(|(path, id)| Some((path.clone(), self.clients.get(id)?.session()?)));
        let (connections, paths) = self.watches.spread();
        Watchers { some: some.collect(), connections, paths, watches: self.watches.len() }
    }

    /// With their bytes.
    pub fn watches(&self) -> (usize, usize) {
        (self.watches.len(), self.watches.bytes())
    }

    /// `state` is as the effect's command left it.
    pub fn deliver(&mut self, effect: Effect, state: &State) {
        match effect {
            Effect::Attached(id, attachment) => self.welcome(id, attachment, state),
            Effect::Rejected { connection, refusal } => {
                self.disconnect(connection, Some(Closed::Ended(refusal, None)));
            }
            Effect::Alive { session, ticket } => self.confirm_renewal(session, ticket, state),
            Effect::Reply { session, number, outcome } => {
                self.reply(session, number, outcome, state)
            }
            Effect::ReadsDue(session) => self.run_reads_before_write(session, state),
            Effect::Update { session, status } => self.update(session, status),
            Effect::Misnumbered { session, problem } => {
                self.end(session, || Closed::Violation(problem))
            }
            Effect::Ending(session) => {
                self.clients.of(session).into_iter().for_each(|(_, it)| it.is_ending = true);
            }
            Effect::Ended { session, refusal } => {
                self.end(session, || Closed::Ended(refusal, Some(state.zxid())))
            }
            Effect::Blocked(session) => {
                self.end(session, || Closed::Unavailable("the session is left to expire".into()))
            }
            Effect::Directory => {
                for id in self.clients.with_sessions() {
                    self.send(id, Notice::Directory(state.directory().clone()));
                }
            }
            Effect::Change(change) => self.announce(change, state),
            Effect::StartTimer(..)
            | Effect::StopTimer(_)
            | Effect::Waited(_)
            | Effect::Held(_)
            | Effect::RivalRecipes(_)
            | Effect::Incident(_) => {}
        }
    }

    fn welcome(&mut self, id: ConnectionId, attachment: Attachment, state: &State) {
        let session = attachment.session;
        self.end(session, || Closed::Unavailable("the session has a newer connection".into()));
        if self.clients.attach(id, session) {
            let acquisitions = Reader::new(state, session).acquisitions();
            let (directory, zxid) = (state.directory().clone(), state.zxid());
            self.send(
                id,
                Notice::Welcome(Welcome { attachment, acquisitions, directory, zxid }.into()),
            );
        }
    }

    fn send(&mut self, id: ConnectionId, notice: Notice) {
        if self.clients.get(id).is_some_and(|to| !to.outbox.send(notice)) {
            self.disconnect(id, None);
        }
    }

    fn end(&mut self, session: SessionId, why: impl FnOnce() -> Closed) {
        if let Some((id, _)) = self.clients.of(session) {
            self.disconnect(id, Some(why()));
        }
    }
}
