//! The two halves of a session's connection, as a front end holds them.

use std::sync::Arc;

use quorlock_core::{Attachment, Command, ConnectionId, Operation, Standing};
use quorlock_proto::{Refusal, Zxid};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::batcher::weight;
use super::hub::Pending;
use super::outbox::Inbox;
use super::{Lookup, Notice, Query, Replica};
use crate::raft::Route;

/// The [`weight`] that one connection may have on its way through the log. Past it, the connection
/// is not read. So a flood takes bounded memory, and puts about one entry ahead of the others.
const WINDOW: usize = 1 << 20;

/// For a renewal, which passes every queue, and for a query, whose cost its barrier does not show.
const SURCHARGE: usize = 4 << 10;

/// Why a connection is over.
#[derive(Debug)]
pub(crate) enum Closed {
    /// The session may well be alive. Its client should resume it.
    Unavailable(String),
    /// The session is over, or was never granted.
    Ended(Refusal),
    /// The client broke the protocol.
    Violation(String),
}

impl Closed {
    fn route_lost() -> Self {
        Self::Unavailable("the leader changed or there is no quorum; resume the session".into())
    }
}

/// Each gets one answer, in the order sent.
pub(crate) enum Request {
    /// Goes through the log, under this number.
    Write(u64, Operation),
    /// Answered by this node when a barrier of this number has gone through the log.
    Query(u64, Query),
    /// Answered by this node as soon as the connection's earlier requests have been.
    Lookup(Lookup),
}

/// The session, as of the moment that it moved to this connection.
pub(crate) struct Welcome {
    pub attachment: Attachment,
    pub acquisitions: Vec<Standing>,
    pub zxid: Zxid,
}

pub(crate) struct Connection {
    pub welcome: Box<Welcome>,
    pub submitter: Submitter,
    pub notices: Notices,
}

impl Connection {
    /// Sends a hello through the log, and waits for its answer.
    pub(super) async fn establish(
        replica: Arc<Replica>,
        route: Route,
        id: ConnectionId,
        hello: Command,
    ) -> Result<Self, Closed> {
        let inbox = replica.hub().register(id);
        let mut notices = Notices { id, replica: replica.clone(), route: route.clone(), inbox };
        route.send(vec![hello]).map_err(|_| Closed::route_lost())?;
        let Notice::Welcome(welcome) = notices.next().await? else {
            unreachable!("the hub sends nothing to a connection before its welcome")
        };
        let (attachment, window) = (welcome.attachment, Semaphore::new(WINDOW).into());
        Ok(Self {
            welcome,
            submitter: Submitter { id, attachment, window, replica, route },
            notices,
        })
    }
}

/// The way in.
pub(crate) struct Submitter {
    id: ConnectionId,
    attachment: Attachment,
    window: Arc<Semaphore>,
    replica: Arc<Replica>,
    route: Route,
}

/// Commands that go to the log together, and what the hub is to expect of them.
type Parcel = (Vec<Command>, Vec<Pending>);

impl Submitter {
    /// Passes requests on, and waits while the window is full. None if the connection is closed.
    pub async fn submit(
        &self,
        keep_alive: Option<u64>,
        acknowledged: u64,
        requests: Vec<Request>,
    ) -> Option<()> {
        let Attachment { session, epoch, .. } = self.attachment;
        #[cfg(simulation)]
        super::planted::renew_without_commit(&self.replica, session, keep_alive);
        let mut parcel = Parcel::default();
        if let Some(ticket) = keep_alive {
            let room = self.make_room(SURCHARGE, &mut parcel).await?;
            parcel.0.push(Command::KeepAlive { session, epoch, ticket, acknowledged });
            parcel.1.push(Pending::Renewal(room));
        }
        for request in requests {
            let (number, operation, query) = match request {
                Request::Write(number, operation) => (number, operation, None),
                Request::Query(number, query) => (number, Operation::Barrier, Some(query)),
                Request::Lookup(lookup) => {
                    parcel.1.push(Pending::Lookup(lookup));
                    continue;
                }
            };
            let command = Command::Request { session, epoch, number, acknowledged, operation };
            let weight = weight(&command) + if query.is_some() { SURCHARGE } else { 0 };
            let room = self.make_room(weight, &mut parcel).await?;
            parcel.0.push(command);
            parcel.1.push(Pending::Reply(query, room));
        }
        self.send(parcel)
    }

    async fn make_room(&self, weight: usize, parcel: &mut Parcel) -> Option<OwnedSemaphorePermit> {
        let weight = weight.min(WINDOW) as u32;
        if let Ok(room) = self.window.clone().try_acquire_many_owned(weight) {
            return Some(room);
        }
        self.send(std::mem::take(parcel))?;
        tokio::select! {
            room = self.window.clone().acquire_many_owned(weight) => room.ok(),
            () = self.route.closed() => None,
        }
    }

    fn send(&self, (commands, pending): Parcel) -> Option<()> {
        self.replica.expect(self.id, pending)?;
        if commands.is_empty() { Some(()) } else { self.route.send(commands).ok() }
    }

    /// Ends the connection after the notices already due to it.
    pub fn close(self, why: Closed) {
        self.replica.hub().disconnect(self.id, Some(why));
    }
}

/// The way out. Dropping it ends the connection, and leaves the session as it is.
pub(crate) struct Notices {
    id: ConnectionId,
    replica: Arc<Replica>,
    route: Route,
    inbox: Inbox,
}

impl Notices {
    /// It is cancel safe.
    pub async fn next(&mut self) -> Result<Notice, Closed> {
        tokio::select! {
            biased;
            next = self.inbox.next() => next.unwrap_or_else(|| {
                Err(Closed::Unavailable("this node or the client fell behind; resume the session".into()))
            }),
            () = self.route.closed() => Err(Closed::route_lost()),
        }
    }

    /// The next notice, if it needs no waiting for.
    pub fn ready(&mut self) -> Option<Result<Notice, Closed>> {
        self.inbox.ready()
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        self.replica.hub().disconnect(self.id, None);
    }
}
