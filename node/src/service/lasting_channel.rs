//! A session's connection that outlasts changes of leader, for a client that neither renews its
//! session nor sends a request twice. This node does both for it.
//!
//! On each new route, the unanswered writes go out again in order and under their numbers, so each
//! takes effect once. This node applies the whole log, so it sees the first reply to each.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use quorlock_core::{Attachment, Command, Operation};
use quorlock_proto::host::now;
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep};

use super::hub::Pending;
use super::routing::Routing;
use super::send_deadline::SendDeadline;
use super::session_channel::Parcel;
use super::window::Room;
use super::{Closed, Notice, Notices, Read, Request, Service, SessionChannel, Submitter};

/// The first reply is the one passed on, so the cluster need keep none.
const ALL_ACKNOWLEDGED: u64 = u64::MAX;

/// A node that has had no route for this long, or for T/3, sends the client to look for another.
const ROUTE_PATIENCE: Duration = Duration::from_secs(5);

/// It never waits, but in [`LastingChannel::next`]. So a backlog of writes holds up neither replies
/// nor renewals.
pub(crate) struct LastingChannel {
    submitter: Submitter,
    notices: Notices,
    routing: watch::Receiver<Routing>,
    route_lost_at: Option<Duration>,
    deadline: SendDeadline,
    confirmations: watch::Receiver<u64>,
    last_number: u64,
    /// They wait for room in the window.
    queued: VecDeque<Request>,
    awaited_room: Option<BoxFuture<'static, Room>>,
    room: Option<Room>,
    unanswered: VecDeque<Command>,
    alarm: Pin<Box<Sleep>>,
    alarm_at: Option<Duration>,
    is_closed: bool,
}

impl LastingChannel {
    /// The hello of `channel` `arrived` then, and was submitted afterwards.
    pub fn new(service: &Service, channel: SessionChannel, arrived: Duration) -> Self {
        let SessionChannel { submitter, notices, .. } = channel;
        let Attachment { timeout, applied, .. } = submitter.attachment;
        let confirmations = service.replica.hub().confirmations(submitter.id);
        Self {
            submitter,
            notices,
            routing: service.routing.clone(),
            route_lost_at: None,
            deadline: SendDeadline::new(timeout, arrived),
            confirmations,
            last_number: applied,
            queued: VecDeque::new(),
            awaited_room: None,
            room: None,
            unanswered: VecDeque::new(),
            alarm: Box::pin(sleep(Duration::ZERO)),
            alarm_at: None,
            is_closed: false,
        }
    }

    /// The client has shown that it is alive.
    pub fn heard(&mut self) {
        self.deadline.heard(now());
    }

    /// Ask before each write to the socket. Safety rests on it.
    pub fn may_send(&self) -> bool {
        self.deadline.may_send(now())
    }

    pub fn write(&mut self, operation: Operation) {
        self.last_number += 1;
        self.queued.push_back(Request::Write(self.last_number, operation));
    }

    pub fn read(&mut self, read: Read) {
        self.queued.push_back(Request::LocalRead(read));
    }

    /// Whether requests wait for [`LastingChannel::submit`].
    pub fn is_backed_up(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Whether a read would have to wait for a write.
    pub fn awaits_log(&self) -> bool {
        !self.unanswered.is_empty() || self.queued.iter().any(|it| matches!(it, Request::Write(..)))
    }

    /// Passes on a renewal if one is due, and the requests that there is room for. `has_output` says
    /// whether anything waits to be sent to the client.
    pub fn submit(&mut self, has_output: bool) {
        if self.is_closed {
            return;
        }
        self.follow_route();
        self.deadline.confirm(*self.confirmations.borrow_and_update());
        let mut parcel = Parcel::default();
        parcel.0.extend(self.deadline.start_renewal(now(), has_output).map(|it| self.renewal(it)));
        while self.add_next_to(&mut parcel).is_some() {}
        if !(parcel.0.is_empty() && parcel.1.is_empty()) {
            // What a closed route loses goes out on the next. Of a closed connection, its notices tell.
            _ = self.submitter.send(parcel);
        }
    }

    fn renewal(&self, ticket: u64) -> Command {
        let Attachment { session, epoch, .. } = self.submitter.attachment;
        Command::KeepAlive { session, epoch, ticket, acknowledged: ALL_ACKNOWLEDGED }
    }

    fn add_next_to(&mut self, (commands, pending): &mut Parcel) -> Option<()> {
        let next = self.queued.front().filter(|_| self.awaited_room.is_none())?;
        match next {
            // Behind a write it would run while the log is applied, and it can be long.
            Request::LocalRead(Read::RestoreTriggers { .. }) if !self.unanswered.is_empty() => {
                return None;
            }
            Request::Write(..) if self.room.is_none() => {
                let (window, weight) = (&self.submitter.window, next.weight());
                self.room = window.try_take(weight);
                if self.room.is_none() {
                    self.awaited_room = Some(Box::pin(window.clone().take(weight)));
                    return None;
                }
            }
            _ => {}
        }
        match self.queued.pop_front()? {
            Request::Write(number, operation) => {
                let (Attachment { session, epoch, .. }, acknowledged) =
                    (self.submitter.attachment, ALL_ACKNOWLEDGED);
                let command = Command::Request { session, epoch, number, acknowledged, operation };
                self.unanswered.push_back(command.clone());
                commands.push(command);
                pending.push(Pending::Logged(number, None, self.room.take()?));
            }
            Request::LocalRead(read) | Request::LinearizableRead(_, read) => {
                pending.push(Pending::LocalRead(read))
            }
        }
        Some(())
    }

    fn follow_route(&mut self) {
        if !self.submitter.route.is_closed() {
            return;
        }
        self.route_lost_at.get_or_insert_with(now);
        let routing = self.routing.borrow_and_update().clone();
        if let Routing::Open { route, .. } = routing
            && !route.is_closed()
        {
            let renewal = self.deadline.unconfirmed_ticket().map(|ticket| self.renewal(ticket));
            let again: Vec<_> =
                renewal.into_iter().chain(self.unanswered.iter().cloned()).collect();
            if !again.is_empty() {
                _ = route.send(again);
            }
            (self.submitter.route, self.route_lost_at) = (route, None);
        }
    }

    fn gives_up_at(&self) -> Option<Duration> {
        self.route_lost_at.map(|at| at + ROUTE_PATIENCE.min(self.submitter.attachment.timeout / 3))
    }

    /// The next notice, if it needs no waiting for. None follows an error.
    pub fn ready(&mut self) -> Option<Result<Notice, Closed>> {
        if self.is_closed {
            return None;
        }
        self.deadline.confirm(*self.confirmations.borrow());
        let next = self.notices.ready().or_else(|| {
            let now = now();
            let is_late =
                self.deadline.is_overdue(now) || self.gives_up_at().is_some_and(|at| now >= at);
            is_late.then(|| Err(Closed::route_lost()))
        })?;
        Some(self.note(next))
    }

    fn note(&mut self, next: Result<Notice, Closed>) -> Result<Notice, Closed> {
        match &next {
            Ok(Notice::Reply { number: Some(_), .. }) => _ = self.unanswered.pop_front(),
            Ok(_) => {}
            Err(_) => self.is_closed = true,
        }
        next
    }

    /// Waits for a notice, or with None for a reason to call [`LastingChannel::submit`] or
    /// [`LastingChannel::may_send`] again. It is cancel safe.
    pub async fn next(&mut self, has_output: bool) -> Option<Result<Notice, Closed>> {
        let due = match self.is_closed {
            true => Some(self.deadline.silent_from()),
            false => self
                .deadline
                .next_step(now(), has_output)
                .into_iter()
                .chain(self.gives_up_at())
                .min(),
        };
        if let Some(due) = due.filter(|_| due != self.alarm_at) {
            self.alarm.as_mut().reset(Instant::now() + due.saturating_sub(now()));
        }
        self.alarm_at = due;
        let (is_open, has_route) = (!self.is_closed, self.route_lost_at.is_none());
        tokio::select! {
            biased;
            next = self.notices.inbox.next(), if is_open => return Some(self.note(next)),
            Ok(()) = self.confirmations.changed(), if is_open => {}
            Some(room) = OptionFuture::from(self.awaited_room.as_mut()) => {
                (self.room, self.awaited_room) = (Some(room), None);
            }
            () = self.submitter.route.closed(), if is_open && has_route => {}
            Ok(()) = self.routing.changed(), if is_open && !has_route => {}
            () = &mut self.alarm, if due.is_some() => self.alarm_at = None,
        }
        None
    }
}
