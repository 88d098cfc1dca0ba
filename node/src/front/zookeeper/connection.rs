//! A connection after its handshake: requests in, and replies and events out while its channel allows.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use quorlock_core::{Login, Operation, Outcome};
use quorlock_proto::Code;
use quorlock_proto::host::now;

use super::Front;
use super::inbound::{self, Ask};
use super::jute::{self, Malformed, Parsed};
use super::outbound::{self, Asked, Form};
use super::request::{Body, Request, opcode};
use super::sasl::{Exchange, Step};
use super::socket::Socket;
use super::traffic::ConnectionTraffic;
use crate::budgets::Charge;
use crate::service::{Answer, Closed, LastingChannel, Notice, credentials};

/// Unanswered requests. Further ones wait in the input.
const MAX_ASKED: usize = 1024;

/// Unanswered reads behind a write, each of which can find a megabyte.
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

const READ_BYTES: usize = 4096;

/// A larger frame is not decoded for a client that has shown no credential. Java's client restores
/// its watches in frames of half this size.
const MAX_STRANGERS_FRAME_BYTES: usize = 256 << 10;

/// That of an xid and an opcode.
const HEADER_BYTES: usize = 8;

/// One large frame must not keep its memory for the life of the connection.
fn shrink(buffer: &mut BytesMut) {
    if buffer.is_empty() && buffer.try_reclaim(4 * READ_BYTES) {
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
    front: &'a Front,
    /// Until it has shown a credential that the cluster knows.
    is_stranger: bool,
    sasl: Exchange,
    channel: LastingChannel,
    stage: Stage,
    input: BytesMut,
    output: BytesMut,
    /// For both, and for the requests that have been taken from the input.
    memory: Charge,
    /// With when each was taken.
    asked: VecDeque<(Asked, Duration)>,
    reads: usize,
    /// The socket took nothing at the last attempt.
    was_full: bool,
    has_explained: bool,
}

impl<'a> ZooKeeperConnection<'a> {
    /// `output` has the reply to the handshake.
    pub fn new(
        socket: &'a mut Socket,
        traffic: &'a ConnectionTraffic,
        channel: LastingChannel,
        (front, is_stranger): (&'a Front, bool),
        [input, output]: [BytesMut; 2],
        memory: Charge,
    ) -> Self {
        Self {
            socket,
            traffic,
            front,
            is_stranger,
            sasl: Exchange::default(),
            channel,
            stage: Stage::Open,
            input,
            output,
            memory,
            asked: VecDeque::new(),
            reads: 0,
            was_full: false,
            has_explained: false,
        }
    }

    /// Returns when the socket is to be closed.
    pub async fn run(mut self) -> Option<()> {
        loop {
            for _ in 0..MAX_READS {
                self.exchange()?;
                if !self.can_take() {
                    break;
                }
            }
            let may_send = self.write()?;
            let has_output = !self.output.is_empty();
            match self.stage {
                Stage::Closed if !may_send => return None,
                Stage::Answered | Stage::Closed if !has_output => return None,
                _ if self.asked.is_empty() && self.input.is_empty() && !has_output => {
                    self.memory.set(0)
                }
                _ => {}
            }
            let to_read = self.stage == Stage::Open && !self.is_input_full();
            if self.stage == Stage::Open && !to_read && !has_output {
                // Its pings wait behind requests that this node is slow to take.
                self.channel.heard();
            }
            if self.can_take() {
                tokio::task::yield_now().await;
            } else {
                tokio::task::coop::consume_budget().await;
                tokio::select! {
                    biased;
                    next = self.channel.next(has_output) => next.map_or(Some(()), |it| self.take(it))?,
                    () = self.socket.ready(to_read, may_send && has_output) => {}
                }
            }
            self.read()?;
        }
    }

    /// The socket is not read then.
    fn is_input_full(&self) -> bool {
        self.input.len() >= 2 * self.front.settings.frame_bytes
    }

    fn read(&mut self) -> Option<()> {
        if self.stage > Stage::Open || self.is_input_full() {
            return Some(());
        }
        shrink(&mut self.input);
        self.input.reserve(READ_BYTES);
        match self.socket.try_read(&mut self.input) {
            Ok(1..) => self.channel.heard(),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            _ => return None,
        }
        self.memory.raise_to(self.input.len());
        Some(())
    }

    /// Says whether it may write.
    fn write(&mut self) -> Option<bool> {
        while self.channel.may_send() {
            if self.output.is_empty() {
                shrink(&mut self.output);
                return Some(true);
            }
            if let Err(cause) = self.socket.try_write(&mut self.output) {
                self.was_full = true;
                return (cause.kind() == ErrorKind::WouldBlock).then_some(true);
            }
            // Some clients send no ping while a request is open. One that makes room is alive.
            if std::mem::take(&mut self.was_full) {
                self.channel.heard();
            }
        }
        Some(false)
    }

    fn has_room(&self) -> bool {
        self.stage == Stage::Open
            && self.asked.len() < MAX_ASKED
            && self.reads < MAX_READS
            && self.output.len() < OUTPUT_FILL_BYTES
    }

    fn can_take(&self) -> bool {
        self.has_room()
            && !self.channel.is_backed_up()
            && jute::frame_length(&self.input, self.front.settings.frame_bytes) != Ok(None)
    }

    /// Passes requests on to the service, and takes the notices that are ready.
    fn exchange(&mut self) -> Option<()> {
        let (taken_at, was_clear, asked_before) =
            (now(), !self.channel.is_backed_up(), self.asked.len());
        while was_clear
            && self.has_room()
            && let Some(frame) =
                jute::take_frame(&mut self.input, self.front.settings.frame_bytes).transpose()
        {
            match frame.and_then(|frame| self.parse(frame)) {
                Ok(request) => self.enqueue(request, taken_at),
                Err(Malformed) if self.asked.is_empty() => self.stage = Stage::Answered,
                Err(Malformed) => self.stage = Stage::Closing,
            }
            // A read is answered at once then, and its size says whether there is room for the next.
            if !self.channel.awaits_log() {
                break;
            }
        }
        if self.asked.len() > asked_before {
            self.traffic.received(self.asked.len() - asked_before);
        }
        loop {
            self.channel.submit(!self.output.is_empty());
            let mut has_news = false;
            while let Some(notice) = self.channel.ready() {
                self.take(notice)?;
                has_news = true;
            }
            // A reply may have let a request go on.
            if !(has_news && self.channel.is_backed_up()) {
                return Some(());
            }
        }
    }

    /// With whether it is refused unread.
    fn parse(&self, frame: Bytes) -> Parsed<(Request, bool)> {
        let is_refused = self.is_stranger && frame.len() > MAX_STRANGERS_FRAME_BYTES;
        let frame = if is_refused { frame.slice(..HEADER_BYTES) } else { frame };
        Ok((Request::parse(frame)?, is_refused))
    }

    fn enqueue(&mut self, (request, is_refused): (Request, bool), taken_at: Duration) {
        let Request { xid, opcode, .. } = request;
        let translated = match &request.body {
            _ if is_refused => inbound::answer(Form::Failed(outbound::error::NOT_PERMITTED)),
            // A refusal would end the client for good, and a new cluster gains that version within moments.
            Ok(Body::Sasl(_))
                if self.front.settings.passwords.is_some() && !self.front.service.has_names() =>
            {
                tracing::warn!(client = %self.traffic.peer, "SASL needs cluster version 2; upgrade every member");
                self.stage = if self.asked.is_empty() { Stage::Answered } else { Stage::Closing };
                return;
            }
            Ok(Body::Sasl(token)) => self.log_in(token),
            _ => inbound::request(request),
        };
        let (ask, form) = self.screen(translated);
        if opcode == opcode::CLOSE_SESSION || matches!(form, Form::Fatal(_)) {
            self.stage = Stage::Closing;
        }
        self.asked.push_back((Asked { xid, opcode, form }, taken_at));
        match ask {
            Ask::Write(operation) => self.channel.write(operation),
            Ask::Read(read) => {
                self.reads += read_share(opcode);
                self.channel.read(read);
            }
        }
    }

    /// With TLS, a name that is also a user's logs in as that user.
    fn log_in(&mut self, token: &[u8]) -> (Ask, Form) {
        match self.sasl.step(token, self.front.settings.passwords.as_ref()) {
            Ok(Step { token, user: None }) => inbound::answer(Form::Echo(token)),
            Ok(Step { token, user: Some(user) }) => {
                let (principal, login) =
                    (credentials::named("sasl", &user), Login::Certificate(user));
                (Ask::Write(Operation::Authenticate(principal, login)), Form::Echo(token))
            }
            Err(problem) => {
                tracing::warn!(client = %self.traffic.peer, "refused a SASL login: {problem}");
                inbound::answer(Form::Fatal(outbound::error::AUTH_FAILED))
            }
        }
    }

    /// The core would refuse a stranger's writes too, but only once they were in the log.
    fn screen(&mut self, (mut ask, form): (Ask, Form)) -> (Ask, Form) {
        let service = &self.front.service;
        match &mut ask {
            Ask::Write(Operation::Authenticate(principal, login)) => {
                self.is_stranger &= service.admit(|| Ok(login.clone())).is_err();
                service.for_the_log(principal.clone()).into_iter().for_each(|it| *principal = it);
            }
            Ask::Write(Operation::Transact { .. }) if self.is_stranger => {
                return inbound::answer(Form::Failed(outbound::error::NOT_PERMITTED));
            }
            _ => {}
        }
        (ask, form)
    }

    fn take(&mut self, notice: Result<Notice, Closed>) -> Option<()> {
        match notice {
            Ok(Notice::Reply { answer: Answer::Outcome(outcome), zxid, .. }) => {
                self.explain(&outcome);
                self.answer()?.written(&mut self.output, zxid, &outcome);
            }
            Ok(Notice::Reply { answer: Answer::Found(found), zxid, .. }) => {
                let asked = self.answer()?;
                self.reads -= read_share(asked.opcode);
                asked.found(&mut self.output, zxid, &found);
            }
            Ok(Notice::Event(event)) if self.stage < Stage::Answered => {
                self.traffic.sent(None);
                outbound::event(&mut self.output, &event);
            }
            Ok(_) => {}
            // Any other request has an unknown outcome, which only a closed socket can say.
            Err(closed) => {
                let was_asked = |(asked, _): &(Asked, _)| asked.opcode == opcode::CLOSE_SESSION;
                if let Closed::Ended(_, Some(zxid)) = closed
                    && self.asked.front().is_some_and(was_asked)
                {
                    self.answer()?.written(&mut self.output, zxid, &Outcome::Done);
                }
                self.stage = Stage::Closed;
            }
        }
        self.memory.raise_to(self.input.len() + self.output.len());
        Some(())
    }

    /// The request that the next answer is for.
    fn answer(&mut self) -> Option<Asked> {
        let (asked, taken_at) = self.asked.pop_front()?;
        self.traffic.sent(Some(now() - taken_at));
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
