//! Appends on their way to a follower, which answers them in order.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendResult};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::link::{self, Link, within};
use super::messages::Append;
use super::thrift::Thrift;
use super::wire::Frame;
use crate::raft::Types;
use crate::raft::records::RaftLogId;
use crate::raft::settings::PIPELINE_DEPTH;

/// Entries of this size take so long to apply that it would hold up the answer to the next.
const LARGE_BYTES: usize = 64 << 10;

/// A follower without clients hears of commits this often at most, and applies them in one go.
const COMMIT_NEWS_PERIOD: Duration = Duration::from_millis(5);

type Request = AppendEntriesRequest<Types>;

/// openraft never gives up on an answer, so every wait for one has a deadline here.
pub(super) struct Pipeline<'a, S, A = Streaming<Frame>> {
    /// It outlives the pipeline, so that the next can replace a connection that brings no answers.
    unanswered_since: &'a mut Option<Instant>,
    opened: Instant,
    answer_limit: Duration,
    requests: S,
    /// None once the requests have ended.
    outgoing: Option<mpsc::UnboundedSender<Frame>>,
    answers: A,
    in_flight: usize,
    follower_has_clients: bool,
    last_was_large: bool,
    /// A request that only tells of a commit. A follower without clients can learn of that from the
    /// next entry or heartbeat, which halves the messages.
    held_back: Option<Request>,
    /// The latest commit that it has been told of, and when.
    told: Option<(Option<RaftLogId>, Instant)>,
    thrift: Thrift,
    /// Until then no request is taken, and openraft gathers entries for the next.
    rest_until: Option<Instant>,
}

impl<'a, S: Stream<Item = Request> + Unpin> Pipeline<'a, S> {
    pub async fn open(
        link: &mut Link,
        unanswered_since: &'a mut Option<Instant>,
        answer_limit: Duration,
        first: Request,
        requests: S,
    ) -> Result<Self, Status> {
        if unanswered_since.get_or_insert_with(Instant::now).elapsed()
            >= link.pace().silence_limit()
        {
            link.reset();
            *unanswered_since = Some(Instant::now());
        }
        let (outgoing, frames) = mpsc::unbounded_channel();
        _ = outgoing.send(Frame::of(&Append::from(first)));
        // A heartbeat comes alone, and ending its stream now spares a round trip.
        let outgoing = Some(outgoing).filter(|_| requests.size_hint().1 != Some(0));
        let (mut client, call) = link.prepare(UnboundedReceiverStream::new(frames))?;
        let asked = Instant::now();
        let answers = within(answer_limit, client.append(call)).await?.into_inner();
        link.note_answer(Some(asked));
        Ok(Self::after_first(unanswered_since, answer_limit, requests, outgoing, answers))
    }
}

impl<'a, S, A> Pipeline<'a, S, A>
where
    S: Stream<Item = Request> + Unpin,
    A: Stream<Item = Result<Frame, Status>> + Unpin,
{
    fn after_first(
        unanswered_since: &'a mut Option<Instant>,
        answer_limit: Duration,
        requests: S,
        outgoing: Option<mpsc::UnboundedSender<Frame>>,
        answers: A,
    ) -> Self {
        Self {
            answers,
            unanswered_since,
            opened: Instant::now(),
            answer_limit,
            requests,
            outgoing,
            in_flight: 1,
            follower_has_clients: true,
            last_was_large: false,
            held_back: None,
            told: None,
            thrift: Thrift::default(),
            rest_until: None,
        }
    }

    /// The next answer, or `None` when every request has had one.
    pub async fn next(&mut self) -> Result<Option<AppendResult<Types>>, Status> {
        loop {
            // The follower's end of the stream is not awaited, since a dead connection never brings it.
            if self.in_flight == 0 && self.outgoing.is_none() {
                return Ok(None);
            }
            let is_urgent = self.follower_has_clients || self.last_was_large;
            if let Some(request) = self.held_back.take_if(|_| is_urgent) {
                self.send(request);
            }
            let rest_until = self.rest_until;
            let may_send =
                self.outgoing.is_some() && self.in_flight < PIPELINE_DEPTH && rest_until.is_none();
            let give_up =
                self.unanswered_since.map(|since| since.max(self.opened) + self.answer_limit);
            tokio::select! {
                biased;
                answer = self.answers.next() => return self.take(answer.ok_or_else(link::ended)??).map(Some),
                request = self.requests.next(), if may_send => match request {
                    Some(request) if request.entries.is_empty() => self.hold_back(request),
                    Some(request) => self.send(request),
                    None => self.outgoing = None,
                },
                Some(()) = async { sleep_until(rest_until?).await; Some(()) } => self.rest_until = None,
                Some(()) = async { sleep_until(give_up?).await; Some(()) } => {
                    return Err(link::silent(self.answer_limit));
                }
            }
        }
    }

    fn hold_back(&mut self, request: Request) {
        if !self.follower_has_clients {
            self.rest_until = self.thrift.note_commit(request.leader_commit.index());
        }
        self.held_back = Some(request);
    }

    fn send(&mut self, mut request: Request) {
        let Some(outgoing) = &self.outgoing else { return };
        let last = request.entries.last().filter(|_| !self.follower_has_clients);
        let may_wait = last.is_some();
        if let Some(last) = last {
            self.rest_until =
                self.thrift.note_entries(last.log_id.index, request.leader_commit.index());
        }
        match self.told {
            Some((commit, at)) if may_wait && at.elapsed() < COMMIT_NEWS_PERIOD => {
                request.leader_commit = commit;
            }
            _ => self.told = Some((request.leader_commit, Instant::now())),
        }
        let frame = Frame::of(&Append::from(request));
        self.last_was_large = frame.body.len() > LARGE_BYTES;
        // If the connection has failed, the answers say so.
        _ = outgoing.send(frame);
        self.held_back = None;
        self.in_flight += 1;
        self.unanswered_since.get_or_insert_with(Instant::now);
    }

    fn take(&mut self, answer: Frame) -> Result<AppendResult<Types>, Status> {
        let (result, has_clients) = answer.read_append()?;
        self.follower_has_clients = has_clients;
        self.in_flight = self.in_flight.saturating_sub(1);
        *self.unanswered_since = (self.in_flight > 0).then(Instant::now);
        self.rest_until.take_if(|_| has_clients);
        if let Ok(matching) = &result {
            self.thrift.note_answer(matching.index());
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use tonic::Code;

    use super::*;
    use crate::raft::records::{Content, Entry, LogId, RaftVote};
    use crate::raft::settings::{SILENCE_LIMIT, STALL_LIMIT};

    fn request(previous: u64, committed: u64, entries: u64) -> Request {
        let id = |index| LogId { term: 1, index };
        let blank = |index| Entry { id: id(index), content: Content::Blank }.into();
        Request {
            vote: RaftVote::new_committed(1, 1),
            prev_log_id: Some(id(previous).into()),
            entries: (previous + 1..=previous + entries).map(blank).collect(),
            leader_commit: Some(id(committed).into()),
        }
    }

    /// What follows when the first request is answered, and the connection then goes dead.
    async fn after_one_answer(requests: impl Stream<Item = Request> + Unpin) -> Result<(), Code> {
        let reply = Frame::of_append(Ok(None), false, false);
        let answers = stream::iter([Ok(reply)]).chain(stream::pending());
        let (mut since, (outgoing, _frames)) = (Some(Instant::now()), mpsc::unbounded_channel());
        let mut pipeline =
            Pipeline::after_first(&mut since, STALL_LIMIT, requests, Some(outgoing), answers);
        assert!(pipeline.next().await.unwrap().is_some());
        match tokio::time::timeout(2 * STALL_LIMIT, pipeline.next()).await {
            Ok(ended) => ended.map(|answer| assert!(answer.is_none())).map_err(|it| it.code()),
            Err(_) => Err(Code::Unknown),
        }
    }

    const STILL_OPEN: Result<(), Code> = Err(Code::Unknown);

    #[tokio::test(start_paused = true)]
    async fn a_stream_on_a_dead_connection_ends_whether_or_not_an_answer_is_due() {
        assert_eq!(after_one_answer(stream::empty()).await, Ok(()));
        let one_more = stream::iter([request(5, 5, 1)]);
        assert_eq!(after_one_answer(one_more).await, Err(Code::DeadlineExceeded));
    }

    #[tokio::test(start_paused = true)]
    async fn a_heartbeat_has_its_own_limit_however_long_earlier_ones_have_failed() {
        let mut since = Some(Instant::now());
        tokio::time::sleep(SILENCE_LIMIT / 2).await;
        let (sent, requests, answers) = (Instant::now(), stream::empty(), stream::pending());
        let mut pipeline =
            Pipeline::after_first(&mut since, SILENCE_LIMIT, requests, None, answers);
        assert_eq!(pipeline.next().await.unwrap_err().code(), Code::DeadlineExceeded);
        assert_eq!(sent.elapsed(), SILENCE_LIMIT);
    }

    #[tokio::test(start_paused = true)]
    async fn news_of_a_commit_is_not_sent_to_a_follower_without_clients() {
        let commits = stream::iter(vec![request(5, 5, 0); 50]).chain(stream::pending());
        assert_eq!(after_one_answer(commits).await, STILL_OPEN);
    }
}
