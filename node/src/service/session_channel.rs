//! The two halves of a session's connection, as a front end holds them.

use std::sync::Arc;

use quorlock_core::{AcquisitionStatus, Attachment, Command, ConnectionId, Directory, Operation};
use quorlock_proto::{Refusal, Zxid};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::batcher::weight_of;
use super::hub::Pending;
use super::outbox::Inbox;
use super::{Notice, Read, Replica};
use crate::raft::Route;

/// The weight that one connection may have on its way through the log. Past it, the connection
/// is not read. So a flood takes bounded memory, and puts about one entry ahead of the others.
const WINDOW: usize = 1 << 20;

/// Renewals pass every queue, so they have a window of their own, of this many.
const RENEWAL_WINDOW: usize = 64;

/// The weight of a linearizable read, whose cost its barrier does not show.
const READ_WEIGHT: usize = 4 << 10;

/// Why a connection is over.
#[derive(Debug)]
pub(crate) enum Closed {
    /// The session may well be alive. Its client should resume it.
    Unavailable(String),
    /// The session is over, or was never granted. If it ended on this connection, at this zxid.
    Ended(Refusal, Option<Zxid>),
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
    LinearizableRead(u64, Read),
    /// Answered by this node as soon as the connection's earlier requests have been.
    LocalRead(Read),
}

impl Request {
    /// How much of the window it takes.
    fn weight(&self) -> usize {
        match self {
            Self::Write(_, operation) => weight_of(operation).min(WINDOW),
            Self::LinearizableRead(..) => READ_WEIGHT,
            Self::LocalRead(_) => 0,
        }
    }
}

/// The session, as of the moment that it moved to this connection.
pub(crate) struct Welcome {
    pub attachment: Attachment,
    pub acquisitions: Vec<AcquisitionStatus>,
    pub directory: Arc<Directory>,
    pub zxid: Zxid,
}

pub(crate) struct SessionChannel {
    pub welcome: Box<Welcome>,
    pub submitter: Submitter,
    pub notices: Notices,
}

impl SessionChannel {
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
        let [window, renewal_window] = [WINDOW, RENEWAL_WINDOW].map(Semaphore::new).map(Arc::new);
        let attachment = welcome.attachment;
        let submitter = Submitter { id, attachment, window, renewal_window, replica, route };
        Ok(Self { welcome, submitter, notices })
    }
}

/// The way in.
pub(crate) struct Submitter {
    id: ConnectionId,
    attachment: Attachment,
    window: Arc<Semaphore>,
    renewal_window: Arc<Semaphore>,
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
            let room = self.make_room(&self.renewal_window, 1, &mut parcel).await?;
            parcel.0.push(Command::KeepAlive { session, epoch, ticket, acknowledged });
            parcel.1.push(Pending::Renewal(room));
        }
        for request in requests {
            let weight = request.weight();
            let (number, operation, read) = match request {
                Request::Write(number, operation) => (number, operation, None),
                Request::LinearizableRead(number, read) => (number, Operation::Barrier, Some(read)),
                Request::LocalRead(read) => {
                    parcel.1.push(Pending::LocalRead(read));
                    continue;
                }
            };
            let command = Command::Request { session, epoch, number, acknowledged, operation };
            let room = self.make_room(&self.window, weight, &mut parcel).await?;
            parcel.0.push(command);
            parcel.1.push(Pending::Logged(read, room));
        }
        self.send(parcel)
    }

    /// How many of these `submit` would take without waiting. More room comes with a reply.
    pub fn room_for<'a>(&self, requests: impl IntoIterator<Item = &'a Request>) -> usize {
        let take = |room: &mut usize, request: &Request| {
            room.checked_sub(request.weight()).map(|left| *room = left)
        };
        requests.into_iter().scan(self.window.available_permits(), take).count()
    }

    async fn make_room(
        &self,
        window: &Arc<Semaphore>,
        weight: usize,
        parcel: &mut Parcel,
    ) -> Option<OwnedSemaphorePermit> {
        if let Ok(room) = window.clone().try_acquire_many_owned(weight as u32) {
            return Some(room);
        }
        self.send(std::mem::take(parcel))?;
        tokio::select! {
            room = window.clone().acquire_many_owned(weight as u32) => room.ok(),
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
