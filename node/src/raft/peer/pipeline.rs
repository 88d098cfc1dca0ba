//! Appends on their way to a follower, which answers them in order.

use futures_util::{Stream, StreamExt};
use openraft::raft::{AppendEntriesRequest, StreamAppendResult};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::link::{self, Link, within};
use super::messages::{Append, Receipt};
use super::wire::Frame;
use crate::raft::Types;
use crate::raft::settings::{PIPELINE_DEPTH, SILENCE_LIMIT, STALL_LIMIT};

/// Entries of this size take so long to apply that it would hold up the answer to the next.
const LARGE_BYTES: usize = 4 << 10;

type Request = AppendEntriesRequest<Types>;

/// openraft's stream of requests holds a lock of its own while it waits. It is polled here and not
/// given to the transport, so that it is dropped as soon as openraft drops the answers.
pub(super) struct Pipeline<'a, S> {
    /// openraft drops a slow heartbeat without telling us, so this outlives the pipeline.
    unanswered_since: &'a mut Option<Instant>,
    requests: S,
    /// None once the requests have ended.
    outgoing: Option<mpsc::UnboundedSender<Frame>>,
    answers: Streaming<Frame>,
    in_flight: usize,
    follower_has_clients: bool,
    last_was_large: bool,
    /// A request that only tells of a commit. A follower without clients can learn of that from the
    /// next entry or heartbeat, which halves the messages.
    held_back: Option<Request>,
}

impl<'a, S: Stream<Item = Request> + Unpin> Pipeline<'a, S> {
    pub async fn open(
        link: &mut Link,
        unanswered_since: &'a mut Option<Instant>,
        first: Request,
        requests: S,
    ) -> Result<Self, Status> {
        if unanswered_since.get_or_insert_with(Instant::now).elapsed() > SILENCE_LIMIT {
            link.reset();
            *unanswered_since = Some(Instant::now());
        }
        let (outgoing, frames) = mpsc::unbounded_channel();
        _ = outgoing.send(Frame::of(&Append::from(first)));
        // A heartbeat comes alone, and ending its stream now spares a round trip.
        let outgoing = Some(outgoing).filter(|_| requests.size_hint().1 != Some(0));
        let (mut client, call) = link.prepare(UnboundedReceiverStream::new(frames))?;
        Ok(Self {
            answers: within(STALL_LIMIT, client.append(call)).await?.into_inner(),
            unanswered_since,
            requests,
            outgoing,
            in_flight: 1,
            follower_has_clients: true,
            last_was_large: false,
            held_back: None,
        })
    }

    /// The next answer, or `None` when every request has had one.
    pub async fn next(&mut self) -> Result<Option<StreamAppendResult<Types>>, Status> {
        loop {
            let is_urgent = self.follower_has_clients || self.last_was_large;
            if let Some(request) = self.held_back.take_if(|_| is_urgent) {
                self.send(request);
            }
            let may_send = self.outgoing.is_some() && self.in_flight < PIPELINE_DEPTH;
            let give_up = self.unanswered_since.map(|since| since + STALL_LIMIT);
            tokio::select! {
                biased;
                answer = self.answers.message() => return self.take(answer?),
                request = self.requests.next(), if may_send => match request {
                    Some(request) if request.entries.is_empty() => self.held_back = Some(request),
                    Some(request) => self.send(request),
                    None => self.outgoing = None,
                },
                Some(()) = async { sleep_until(give_up?).await; Some(()) } => {
                    return Err(link::silent(STALL_LIMIT));
                }
            }
        }
    }

    fn send(&mut self, request: Request) {
        let Some(outgoing) = &self.outgoing else { return };
        let frame = Frame::of(&Append::from(request));
        self.last_was_large = frame.body.len() > LARGE_BYTES;
        // If the connection has failed, the answers say so.
        _ = outgoing.send(frame);
        self.held_back = None;
        self.in_flight += 1;
        self.unanswered_since.get_or_insert_with(Instant::now);
    }

    fn take(&mut self, answer: Option<Frame>) -> Result<Option<StreamAppendResult<Types>>, Status> {
        match answer {
            None if self.in_flight == 0 && self.outgoing.is_none() => Ok(None),
            None => Err(link::ended()),
            Some(frame) => {
                let Receipt { appended, has_clients } = frame.read()?;
                self.follower_has_clients = has_clients;
                self.in_flight = self.in_flight.saturating_sub(1);
                *self.unanswered_since = (self.in_flight > 0).then(Instant::now);
                Ok(Some(appended.into()))
            }
        }
    }
}
