//! Requests, from the caller to the reply. One gets its number when it is first sent, and is sent
//! again under that number on each new connection until it is answered.

use std::collections::VecDeque;

use quorlock_proto::limits::{FRAME_FILL_BYTES, MAX_UNACKNOWLEDGED};
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::{self, Empty};

use super::{Key, Outage, Waiter};
use crate::clock::Moment;
use crate::{Error, Loss};

/// No new request is sent while the unanswered ones are this large, because a keep-alive has to
/// wait behind them.
const WINDOW_BYTES: usize = 2 << 20;

/// Nor while this many reads are unanswered, because its confirmation waits behind their replies.
const WINDOW_READS: usize = 64;

/// After this many connections in a row have broken with no reply, a request is taken for the cause.
const BREAKS_BEFORE_BLAME: u32 = 8;

/// No proxy refuses a request that is smaller.
const SUSPECT_BYTES: usize = 8 << 10;

pub(super) struct Call {
    pub operation: Operation,
    /// The acquisition that it makes, or that it needs.
    pub key: Option<Key>,
    pub waiter: Option<Waiter<Outcome>>,
    pub since: Moment,
}

impl Call {
    /// One that the session makes for itself.
    pub fn own(operation: Operation, now: Moment) -> Self {
        Self { operation, key: None, waiter: None, since: now }
    }

    pub fn finish(&mut self, result: Result<Outcome, Error>) {
        if let Some(waiter) = self.waiter.take() {
            _ = waiter.send(result);
        }
    }

    fn is_write(&self) -> bool {
        use Operation::{ChangeUser, Downgrade, Evict, Extend, Transaction};
        matches!(
            self.operation,
            Transaction(_) | Downgrade(_) | Extend(_) | Evict(_) | ChangeUser(_)
        )
    }

    fn is_read(&self) -> bool {
        use Operation::{Get, ListChildren, ListDeadlocks, ListHolders, ListSessions, Who};
        matches!(
            self.operation,
            Get(_) | ListChildren(_) | ListHolders(_) | Who(_) | ListSessions(_) | ListDeadlocks(_)
        )
    }

    /// Whether nobody would miss it if it were never sent.
    fn is_unwanted(&self) -> bool {
        (self.is_write() || self.is_read()) && self.waiter.as_ref().is_none_or(Waiter::is_closed)
    }
}

struct Numbered {
    call: Call,
    bytes: usize,
    is_read: bool,
    sent_at: Moment,
}

#[derive(Default)]
pub(super) struct Requests {
    unnumbered: VecDeque<Call>,
    /// Unanswered, with the numbers after `acknowledged`. A connection's replies come in order.
    numbered: VecDeque<Numbered>,
    acknowledged: u64,
    /// How many of `numbered` the present connection has carried.
    transmitted: usize,
    bytes: usize,
    reads: usize,
    /// The number of the latest write.
    last_write: u64,
    /// Connections that have broken with a request on them, since the last reply.
    breaks: u32,
}

impl Requests {
    pub fn push(&mut self, call: Call) {
        self.unnumbered.push_back(call);
    }

    pub fn is_empty(&self) -> bool {
        self.unnumbered.is_empty() && self.numbered.is_empty() && self.bytes == 0
    }

    pub fn has_written(&self) -> bool {
        self.last_write > 0
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// When the oldest unanswered request went out on this connection.
    pub fn asked_at(&self) -> Option<Moment> {
        self.numbered.front().filter(|_| self.transmitted > 0).map(|oldest| oldest.sent_at)
    }

    /// A new connection has carried nothing yet.
    pub fn rewind(&mut self) {
        self.transmitted = 0;
    }

    /// The requests for one frame. `admit` sees each call before it gets its number.
    pub fn transmit(
        &mut self,
        now: Moment,
        mut admit: impl FnMut(u64, &mut Call) -> bool,
    ) -> Vec<wire::Request> {
        let (mut frame, mut frame_bytes) = (Vec::new(), 0);
        while frame_bytes < FRAME_FILL_BYTES {
            let number = self.acknowledged + 1 + self.transmitted as u64;
            if let Some(next) = self.numbered.get_mut(self.transmitted) {
                next.sent_at = now;
                frame_bytes += next.bytes;
                frame.push(wire::Request { number, operation: Some(next.call.operation.clone()) });
                self.transmitted += 1;
                continue;
            }
            let has_room = (self.numbered.len() as u64) < MAX_UNACKNOWLEDGED
                && self.bytes < WINDOW_BYTES
                && self.reads < WINDOW_READS;
            let Some(mut call) = self.unnumbered.pop_front_if(|_| has_room) else { break };
            if !call.is_unwanted() && admit(number, &mut call) {
                if call.is_write() {
                    self.last_write = number;
                }
                // The next holder must not start while a write of this one can still take effect.
                if let Operation::Release(release) = &mut call.operation {
                    release.hands_off = self.last_write <= self.acknowledged;
                }
                let (bytes, is_read) = (call.operation.encoded_len(), call.is_read());
                self.bytes += bytes;
                self.reads += usize::from(is_read);
                self.numbered.push_back(Numbered { call, bytes, is_read, sent_at: now });
            }
        }
        frame
    }

    pub fn answered(&mut self, number: u64) -> Option<Call> {
        let is_next = self.transmitted > 0 && number == self.acknowledged + 1;
        let Numbered { call, bytes, is_read, .. } = self.numbered.pop_front_if(|_| is_next)?;
        (self.acknowledged, self.breaks) = (number, 0);
        self.transmitted -= 1;
        self.bytes -= bytes;
        self.reads -= usize::from(is_read);
        Some(call)
    }

    /// Counts a broken connection. After too many, it fails the largest request, or else the oldest
    /// read, whose reply may be large. An acquire is returned for the caller to fail.
    pub fn blame_for_break(&mut self, cause: &str) -> Option<(Key, Error)> {
        self.breaks += u32::from(self.transmitted > 0);
        if self.breaks < BREAKS_BEFORE_BLAME {
            return None;
        }
        self.breaks = 0;
        let largest = self.numbered.iter().map(|it| it.bytes).max()?.max(SUSPECT_BYTES);
        let index = self.numbered.iter().position(|it| it.bytes == largest);
        let index = index.or_else(|| self.numbered.iter().position(|it| it.call.is_read()))?;
        let Numbered { call, bytes, .. } = &mut self.numbered[index];
        let problem = format!(
            "the connection broke each time that this request of {bytes} bytes was sent ({cause}); \
             a proxy on the way may limit the size of requests or replies"
        );
        let error = if call.is_write() {
            Error::OutcomeUnknown(problem)
        } else {
            Error::Unavailable(problem)
        };
        self.bytes -= std::mem::take(bytes);
        // If it has not taken effect by the next connection, it never will.
        match std::mem::replace(&mut call.operation, Operation::Barrier(Empty {})) {
            Operation::Acquire(_) => return Some((call.key?, error)),
            _ => call.finish(Err(error)),
        }
        None
    }

    /// Fails the callers that have waited since `cutoff`, and returns the acquires that have.
    pub fn give_up(&mut self, cutoff: Moment, outage: Outage) -> Vec<Key> {
        let (mut acquires, cause) = (Vec::new(), outage.cause);
        let sent = self.numbered.iter_mut().map(|each| (&mut each.call, true));
        let calls = sent.chain(self.unnumbered.iter_mut().map(|call| (call, false)));
        for (call, sent) in calls.filter(|(call, _)| call.since <= cutoff) {
            match call.operation {
                Operation::Acquire(_) => acquires.extend(call.key),
                _ if call.waiter.is_none() => {}
                // It stays, and is sent when there is a connection again.
                Operation::Release(_) => call.finish(Err(Error::OutcomeUnknown(cause.into()))),
                _ if sent && call.is_write() => {
                    call.finish(Err(Error::OutcomeUnknown(cause.into())));
                    // If it has not taken effect by the next connection, it never will.
                    call.operation = Operation::Barrier(Empty {});
                }
                _ => call.finish(Err(outage.error())),
            }
        }
        // Callers that try again all through a long outage must not pile up here.
        self.unnumbered.retain(|call| match call.operation {
            Operation::Acquire(_) => call.since > cutoff,
            _ => !call.is_unwanted(),
        });
        acquires
    }

    /// The session has ended. Keeps the calls that can safely go to the next one.
    pub fn start_over(&mut self) {
        let Self { numbered, unnumbered, .. } = std::mem::take(self);
        let sent = numbered.into_iter().map(|each| (each.call, true));
        for (mut call, sent) in sent.chain(unnumbered.into_iter().map(|call| (call, false))) {
            match call.operation {
                Operation::Release(_) => call.finish(Ok(Outcome::Done(Empty {}))),
                Operation::Downgrade(_) | Operation::Extend(_) => {
                    call.finish(Err(Error::Lost(Loss::SessionEnded)))
                }
                Operation::Transaction(_) | Operation::Evict(_) | Operation::ChangeUser(_)
                    if sent =>
                {
                    call.finish(Err(Error::OutcomeUnknown(
                        "the session ended before the reply".into(),
                    )));
                }
                Operation::Watch(ref mut watch) => {
                    watch.after = None;
                    self.push(call);
                }
                Operation::Barrier(_) | Operation::Close(_) => {}
                _ => self.push(call),
            }
        }
    }
}
