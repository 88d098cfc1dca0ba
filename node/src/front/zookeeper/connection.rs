//! A connection after its handshake: requests in, and replies and events out while [`SendDeadline`] allows.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;

use bytes::BytesMut;
use quorlock_core::{Operation, Outcome};
use quorlock_proto::host::now;
use quorlock_proto::limits::MAX_UNREAD_BYTES;
use quorlock_proto::{Code, Zxid};
use tokio::time::{Instant, sleep};

use super::inbound::{self, Ask};
use super::jute::{self, MAX_FRAME_BYTES, Malformed};
use super::outbound::{self, Asked, Form};
use super::request::{Request, opcode};
use super::send_deadline::SendDeadline;
use super::socket::Socket;
use super::traffic::ConnectionTraffic;
use crate::service::{self, Answer, Closed, Notice, Notices, Service, SessionChannel, Submitter};

/// Unanswered requests. Further ones wait in the input.
const MAX_ASKED: usize = 1024;

/// Unanswered reads, each of which can find a megabyte.
const MAX_READS: usize = 64;

/// How many of those a read counts as. A listing or a catch-up can find far more, so three go
/// at a time.
fn read_share(opcode: i32) -> usize {
    use opcode::*;
    match opcode {
        GET_CHILDREN | GET_CHILDREN_2 | GET_EPHEMERALS | MULTI_READ | SET_WATCHES
        | SET_WATCHES_2 => MAX_READS.div_ceil(3),
        _ => 1,
    }
}

/// No further request is taken while this much waits to be written.
const OUTPUT_FILL_BYTES: usize = 1 << 20;

/// Nor is the socket read while this much waits to be taken.
const INPUT_FILL_BYTES: usize = 2 * MAX_FRAME_BYTES;

const READ_BYTES: usize = 4096;

/// These clients never send a request again, so no answer needs to be kept.
const ALL_ACKNOWLEDGED: u64 = u64::MAX;

/// One large frame must not keep its memory for the life of the connection.
fn shrink(buffer: &mut BytesMut) {
    if buffer.is_empty() && buffer.try_reclaim(64 * READ_BYTES) {
        *buffer = BytesMut::new();
    }
}

#[derive(PartialEq, PartialOrd)]
enum Stage {
    Open,
    /// Its last request has been taken.
    Closing,
    /// Its last reply is in the output.
    Answered,
    /// The service has ended it, so no renewal will come.
    Closed,
}

pub(super) struct ZooKeeperConnection<'a> {
    socket: &'a mut Socket,
    traffic: &'a ConnectionTraffic,
    /// Until it has shown a credential that this service knows.
    stranger_to: Option<&'a Service>,
    submitter: Submitter,
    notices: Notices,
    send_deadline: SendDeadline,
    stage: Stage,
    input: BytesMut,
    output: BytesMut,
    /// With when each was taken.
    asked: VecDeque<(Asked, Duration)>,
    /// Taken, and waiting for room in the service.
    queued: VecDeque<service::Request>,
    reads: usize,
    /// The output has a reply, and not only events.
    owes_reply: bool,
    last_number: u64,
    zxid: Zxid,
    has_explained: bool,
}

impl<'a> ZooKeeperConnection<'a> {
    /// `output` has the reply to the handshake, which arrived at `arrived`.
    pub fn new(
        socket: &'a mut Socket,
        traffic: &'a ConnectionTraffic,
        session: SessionChannel,
        stranger_to: Option<&'a Service>,
        [input, output]: [BytesMut; 2],
        arrived: Duration,
    ) -> Self {
        let SessionChannel { welcome, submitter, notices } = session;
        Self {
            socket,
            traffic,
            stranger_to,
            submitter,
            notices,
            send_deadline: SendDeadline::new(welcome.attachment.timeout, arrived),
            stage: Stage::Open,
            input,
            output,
            asked: VecDeque::new(),
            queued: VecDeque::new(),
            reads: 0,
            owes_reply: true,
            last_number: welcome.attachment.applied,
            zxid: welcome.zxid,
            has_explained: false,
        }
    }

    /// Returns when the socket is to be closed.
    pub async fn run(mut self) -> Option<()> {
        let (mut alarm, mut alarm_at) = (pin!(sleep(Duration::ZERO)), None);
        loop {
            self.submit().await;
            while self.stage < Stage::Closed
                && let Some(notice) = self.notices.ready()
            {
                self.take(notice)?;
            }
            let may_send = self.write()?;
            let is_over = match self.stage {
                Stage::Closed => self.output.is_empty() || !may_send,
                Stage::Answered => self.output.is_empty(),
                _ => false,
            };
            if is_over || self.stage < Stage::Closed && self.send_deadline.is_overdue(now()) {
                return None;
            }
            if self.can_submit() {
                tokio::task::yield_now().await;
                self.read()?;
                continue;
            }

            let due = match self.stage {
                Stage::Closed => Some(self.send_deadline.silent_from()),
                _ => self.send_deadline.next_step(),
            };
            if let Some(due) = due.filter(|_| due != alarm_at) {
                alarm.as_mut().reset(Instant::now() + due.saturating_sub(now()));
            }
            alarm_at = due;
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                notice = self.notices.next(), if self.stage < Stage::Closed => self.take(notice)?,
                _ = self.socket.tcp.readable(), if self.stage == Stage::Open && self.input.len() < INPUT_FILL_BYTES => {}
                _ = self.socket.tcp.writable(), if may_send && !self.output.is_empty() => {}
                _ = self.socket.tcp.writable(), if !may_send && self.is_stuck() => self.send_deadline.heard(now()),
                () = &mut alarm, if due.is_some() => alarm_at = None,
            }
            self.read()?;
        }
    }

    fn read(&mut self) -> Option<()> {
        if self.stage > Stage::Open || self.input.len() >= INPUT_FILL_BYTES {
            return Some(());
        }
        shrink(&mut self.input);
        self.input.reserve(READ_BYTES);
        match self.socket.try_read(&mut self.input) {
            Ok(1..) => self.send_deadline.heard(now()),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            _ => return None,
        }
        Some(())
    }

    /// Says whether it may write.
    fn write(&mut self) -> Option<bool> {
        while now() < self.send_deadline.silent_from() {
            if self.output.is_empty() {
                shrink(&mut self.output);
                self.owes_reply = false;
                return Some(true);
            }
            if let Err(cause) = self.socket.try_write(&mut self.output) {
                return (cause.kind() == ErrorKind::WouldBlock).then_some(true);
            }
        }
        Some(false)
    }

    fn may_take(&self) -> bool {
        self.stage == Stage::Open
            && self.asked.len() < MAX_ASKED
            && self.reads < MAX_READS
            && self.output.len() < OUTPUT_FILL_BYTES
    }

    fn can_submit(&self) -> bool {
        match self.queued.front() {
            Some(next) => self.stage < Stage::Closed && self.submitter.room_for([next]) > 0,
            None => self.may_take() && jute::frame_length(&self.input) != Ok(None),
        }
    }

    /// Whether held output would wait for a ping that cannot come: some clients send none while a
    /// request is open, and one behind a backlog is not read. Room in the socket then counts as a
    /// sign of life, which a dead client can give only until its buffers are full.
    fn is_stuck(&self) -> bool {
        !self.output.is_empty()
            && (self.owes_reply || self.input.len() >= INPUT_FILL_BYTES)
            && self.send_deadline.next_step().is_none()
    }

    /// Passes on a renewal if one is due, and the requests that there is room for. It never waits,
    /// so a backlog of writes holds up neither replies nor renewals.
    async fn submit(&mut self) {
        if self.stage == Stage::Closed {
            return;
        }
        let (taken_at, was_clear) = (now(), self.queued.is_empty());
        let renewal = self.send_deadline.start_renewal(taken_at).then_some(1);
        while was_clear
            && self.may_take()
            && let Some(frame) = jute::take_frame(&mut self.input).transpose()
        {
            match frame.and_then(Request::parse) {
                Ok(request) => self.enqueue(request, taken_at),
                Err(Malformed) if self.asked.is_empty() => self.stage = Stage::Answered,
                Err(Malformed) => self.stage = Stage::Closing,
            }
        }
        let requests: Vec<_> = self.queued.drain(..self.submitter.room_for(&self.queued)).collect();
        if renewal.is_some() || !requests.is_empty() {
            self.traffic.received(requests.len());
            // If the connection has been closed, its notices say so.
            _ = self.submitter.submit(renewal, ALL_ACKNOWLEDGED, requests).await;
        }
    }

    fn enqueue(&mut self, request: Request, taken_at: Duration) {
        let Request { xid, opcode, .. } = request;
        let (ask, form) = self.screen(inbound::request(request));
        if opcode == opcode::CLOSE_SESSION || matches!(form, Form::Fatal(_)) {
            self.stage = Stage::Closing;
        }
        self.asked.push_back((Asked { xid, opcode, form }, taken_at));
        self.queued.push_back(match ask {
            Ask::Write(operation) => {
                self.last_number += 1;
                service::Request::Write(self.last_number, operation)
            }
            Ask::Read(read) => {
                self.reads += read_share(opcode);
                service::Request::LocalRead(read)
            }
        });
    }

    /// The core would refuse a stranger's writes too, but only once they were in the log.
    fn screen(&mut self, request: (Ask, Form)) -> (Ask, Form) {
        match (self.stranger_to, &request.0) {
            (Some(service), Ask::Write(Operation::Authenticate(_, login))) => {
                self.stranger_to.take_if(|_| service.admit(|| Ok(login.clone())).is_ok());
            }
            (Some(_), Ask::Write(Operation::Transact { .. })) => {
                return inbound::answer(Form::Failed(outbound::error::NOT_PERMITTED));
            }
            _ => {}
        }
        request
    }

    fn take(&mut self, notice: Result<Notice, Closed>) -> Option<()> {
        match notice {
            Ok(Notice::Alive { .. }) => self.send_deadline.renewed(),
            _ if self.output.len() > MAX_UNREAD_BYTES => return None,
            Ok(Notice::Reply { answer: Answer::Outcome(outcome), zxid, .. }) => {
                self.explain(&outcome);
                self.answer(zxid)?.written(&mut self.output, zxid, &outcome);
            }
            Ok(Notice::Reply { answer: Answer::Found(found), zxid, .. }) => {
                let asked = self.answer(zxid)?;
                self.reads -= read_share(asked.opcode);
                asked.found(&mut self.output, zxid, &found);
            }
            Ok(Notice::Event(event)) if self.stage < Stage::Answered => {
                self.traffic.sent(None);
                self.zxid = self.zxid.max(event.position.unwrap_or_default().0);
                outbound::event(&mut self.output, &event);
            }
            Ok(_) => {}
            // Any other request has an unknown outcome, which only a closed socket can say.
            Err(closed) => {
                let was_asked = |(asked, _): &(Asked, _)| asked.opcode == opcode::CLOSE_SESSION;
                if let Closed::Ended(_, Some(zxid)) = closed
                    && self.asked.front().is_some_and(was_asked)
                {
                    self.answer(zxid)?.written(&mut self.output, zxid, &Outcome::Done);
                }
                self.stage = Stage::Closed;
            }
        }
        Some(())
    }

    /// The request that the next answer is for.
    fn answer(&mut self, zxid: Zxid) -> Option<Asked> {
        let (asked, taken_at) = self.asked.pop_front()?;
        self.traffic.sent(Some(now() - taken_at));
        (self.zxid, self.owes_reply) = (zxid, true);
        if self.stage == Stage::Closing && self.asked.is_empty() {
            self.stage = Stage::Answered;
        }
        Some(asked)
    }

    /// The client gets a bare code, so the log has the first refusal that ZooKeeper would not make.
    fn explain(&mut self, outcome: &Outcome) {
        if let Outcome::Refused(refusal) = outcome
            && matches!(
                refusal.code(),
                Code::WrongKind
                    | Code::LockEntry
                    | Code::LimitExceeded
                    | Code::Recovering
                    | Code::Unauthenticated
            )
            && !std::mem::replace(&mut self.has_explained, true)
        {
            tracing::warn!(client = %self.traffic.peer, "refused a ZooKeeper request: {refusal}");
        }
    }
}
