//! The two halves of a session's connection, as a front end holds them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use quorlock_core::{
    AcquisitionStatus, Attachment, Command, ConnectionId, Directory, Operation, Step,
    UNLOGGED_READS_VERSION,
};
use quorlock_proto::{Refusal, Zxid};
use tokio::sync::Semaphore;

use super::batcher::weight_of;
use super::hub::{Pending, UnloggedRead};
use super::outbox::Inbox;
use super::read_numbers::ReadNumbers;
use super::window::{self, Window};
use super::{Notice, Read, Replica, Service};
use crate::budgets::{ConnectionBudget, Occupancy};
use crate::raft::Route;

/// Renewals pass every queue, so they have a window of their own, of this many.
const RENEWAL_WINDOW: usize = 64;

/// The weight of a linearizable read, whose cost its size does not show.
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
    pub(super) fn route_lost() -> Self {
        Self::Unavailable("the leader changed or there is no quorum; resume the session".into())
    }
}

/// Each gets one answer, in the order sent.
pub(crate) enum Request {
    /// Goes through the log, under this number.
    Write(u64, Operation),
    /// Answered by this node once it is known to be up to date. It has a number like a write.
    LinearizableRead(u64, Read),
    /// Answered by this node as soon as the connection's earlier requests have been.
    LocalRead(Read),
}

impl Request {
    /// How much of the window it takes.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Write(_, operation) => weight_of(operation).min(window::OWN),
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
        service: &Arc<Service>,
        budget: &ConnectionBudget,
        route: Route,
        id: ConnectionId,
        hello: Command,
    ) -> Result<Self, Closed> {
        let replica = &service.replica;
        let inbox = replica.hub().register(id, budget);
        replica.connections.fetch_add(1, Relaxed);
        let mut notices = Notices {
            id,
            replica: replica.clone(),
            route: route.clone(),
            inbox,
            _place: budget.occupy(),
        };
        route.send(vec![hello]).map_err(|_| Closed::route_lost())?;
        let Notice::Welcome(welcome) = notices.next().await? else {
            unreachable!("the hub sends nothing to a connection before its welcome")
        };
        let (window, renewal_window) =
            (Window::new(&service.window), Semaphore::new(RENEWAL_WINDOW).into());
        let attachment = welcome.attachment;
        let numbers = ReadNumbers::after(attachment.applied, attachment.epoch > 0).into();
        let (service, has_waited_for_version) = (service.clone(), false.into());
        let submitter = Submitter {
            id,
            attachment,
            window,
            renewal_window,
            numbers,
            has_waited_for_version,
            service,
            route,
        };
        Ok(Self { welcome, submitter, notices })
    }
}

/// The way in.
pub(crate) struct Submitter {
    pub(super) id: ConnectionId,
    pub(super) attachment: Attachment,
    pub(super) window: Window,
    renewal_window: Arc<Semaphore>,
    numbers: Mutex<ReadNumbers>,
    has_waited_for_version: AtomicBool,
    pub(super) service: Arc<Service>,
    pub(super) route: Route,
}

/// Commands that go to the log together, and what the hub is to expect of them.
pub(super) type Parcel = (Vec<Command>, Vec<Pending>);

impl Submitter {
    /// Runs `reading`, which submits the client's requests and may give a reason to close.
    ///
    /// Requests that a closed route has lost keep their room in the node's window until their connection
    /// ends. [`Notices`] would end it, but nobody asks for those while the client does not read.
    pub async fn serve(&self, reading: impl Future<Output = Result<(), Closed>>) {
        let until_answered = async {
            reading.await?;
            self.window.emptied().await;
            Ok(())
        };
        let outcome = tokio::select! {
            biased;
            outcome = until_answered => outcome,
            () = self.route.closed() => Err(Closed::route_lost()),
        };
        if let Err(why) = outcome {
            self.service.replica.hub().disconnect(self.id, Some(why));
        }
    }

    /// Passes requests on, and waits while the window is full. None if the connection is closed.
    pub async fn submit(
        &self,
        keep_alive: Option<u64>,
        acknowledged: u64,
        requests: Vec<Request>,
    ) -> Option<()> {
        let Attachment { session, epoch, .. } = self.attachment;
        let mut parcel = Parcel::default();
        if let Some(ticket) = keep_alive {
            let room = self.renewal_window.clone().acquire_owned().await.ok()?;
            parcel.0.push(Command::KeepAlive { session, epoch, ticket, acknowledged });
            parcel.1.push(Pending::Renewal(room));
        }
        let version = if requests.is_empty() { 0 } else { self.service.replica.version() };
        let may_skip = version >= UNLOGGED_READS_VERSION;
        parcel.0.reserve(requests.len());
        parcel.1.reserve(requests.len());
        for mut request in requests {
            if let Request::Write(_, operation) = &mut request
                && operation.since() > version
            {
                self.send(std::mem::take(&mut parcel))?;
                Box::pin(self.refuse_if_too_new(operation)).await;
            }
            let weight = request.weight();
            let room = match self.window.try_take(weight) {
                Some(room) => room,
                None => {
                    self.send(std::mem::take(&mut parcel))?;
                    Box::pin(self.window.clone().take(weight)).await
                }
            };
            let mut numbers = self.numbers.lock();
            let (number, operation, read) = match request {
                Request::Write(number, operation) => (number, operation, None),
                Request::LinearizableRead(number, read)
                    if may_skip && !read.needs_barrier() && numbers.take_for_read(number) =>
                {
                    let read = UnloggedRead { number, read, round: 0, _room: room };
                    parcel.1.push(Pending::Unlogged(read.into()));
                    continue;
                }
                Request::LinearizableRead(number, read) => {
                    (number, Operation::Barrier, Some(read.into()))
                }
                Request::LocalRead(read) => {
                    parcel.1.push(Pending::LocalRead(read));
                    continue;
                }
            };
            if let Some(skipped) = numbers.take_for_write(number).filter(|_| may_skip) {
                let (first, last) = skipped.into_inner();
                parcel.0.push(Command::Skip { session, epoch, first, last });
            }
            parcel.0.push(Command::Request { session, epoch, number, acknowledged, operation });
            parcel.1.push(Pending::Logged(number, read, room));
        }
        self.send(parcel)
    }

    /// The refusal is logged, so that the request gets it again if it is repeated after the upgrade.
    async fn refuse_if_too_new(&self, operation: &mut Operation) {
        // Only once, since the session's renewals wait meanwhile.
        let has_waited = self.has_waited_for_version.swap(true, Relaxed);
        let patience = if has_waited { Duration::ZERO } else { self.attachment.timeout / 10 };
        if let Err(refusal) =
            self.service.consensus.require_version(operation.since(), patience).await
        {
            let steps = vec![Step::Refuse { acl: None, parent: None, refusal }];
            *operation = Operation::Transact { guard: None, steps };
        }
    }

    pub(super) fn send(&self, (commands, pending): Parcel) -> Option<()> {
        self.service.replica.expect(self.id, pending)?;
        if commands.is_empty() { Some(()) } else { self.route.send(commands).ok() }
    }
}

/// The way out. Dropping it ends the connection, and leaves the session as it is.
pub(crate) struct Notices {
    id: ConnectionId,
    replica: Arc<Replica>,
    route: Route,
    pub(super) inbox: Inbox,
    _place: Option<Occupancy>,
}

impl Notices {
    /// It is cancel safe.
    pub async fn next(&mut self) -> Result<Notice, Closed> {
        tokio::select! {
            biased;
            next = self.inbox.next() => next,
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
        self.replica.connections.fetch_sub(1, Relaxed);
    }
}
