//! The Raft log and the vote.
//!
//! Reads are served from its [`contents`], and never from sled. Each change is also a [`Record`],
//! which one thread appends to the [`journal`] in the order made. Opening the log replays those records.

mod contents;
mod journal;
pub(super) mod panics;
mod segment;
mod spill;
mod writer;

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use self::contents::{Contents, Piece};
use self::spill::Spiller;
use self::writer::{Jobs, Journal};
use super::records::{Entry, LogId, RaftEntry, RaftLogId, RaftVote, Vote};
use super::{Types, settings, snapshot};
use crate::Error;
use crate::error::At;
use crate::host::{blocking, discard};
use crate::lifecycle::Lifecycle;

pub(super) use self::journal::create;
#[cfg(test)]
pub(super) use self::segment::cut_off_a_write;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Record {
    /// Opens each segment, so that the segments before it can be deleted.
    Checkpoint {
        vote: Option<Vote>,
        purged: Option<LogId>,
    },
    Entry(Entry),
    Vote(Vote),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries up to and including this one.
    Purge(LogId),
}

/// Entries that could not be spilled stay in memory for this long before the next try.
const SPILL_RETRY: Duration = Duration::from_secs(10);

enum Job {
    Write(Vec<Record>, IOFlushed<Types>),
    Close(oneshot::Sender<()>),
}

/// The jobs that arrived during one fsync, and share the next.
#[derive(Default)]
struct Round {
    records: Vec<Record>,
    waiting: Vec<IOFlushed<Types>>,
    closer: Option<oneshot::Sender<()>>,
}

impl FromIterator<Job> for Round {
    fn from_iter<I: IntoIterator<Item = Job>>(jobs: I) -> Self {
        let mut round = Self::default();
        for job in jobs {
            match job {
                Job::Write(records, durable) => {
                    round.records.extend(records);
                    round.waiting.push(durable);
                }
                Job::Close(done) => round.closer = Some(done),
            }
        }
        round
    }
}

#[derive(Clone)]
pub(super) struct LogStore {
    contents: Arc<Mutex<Contents>>,
    spill_due: Arc<Notify>,
    /// Unbounded, because openraft awaits an append inline. The leader has one entry in flight, and
    /// sends a follower no more than its pipeline holds.
    jobs: Jobs,
    /// How long each round of writes took to become durable, in seconds.
    pub sync_times: Histogram,
}

impl LogStore {
    /// Opens the log of `folder`, whose snapshot reaches the entry `covered`.
    pub fn open(
        folder: &Path,
        covered: Option<RaftLogId>,
        lifecycle: Lifecycle,
    ) -> Result<Self, Error> {
        let (mut contents, mut spiller) = (Contents::default(), Some(Spiller::new(folder)));
        let journal = Journal::open(folder, |record| {
            contents.apply(record);
            while let Some((oldest, to)) =
                spiller.as_mut().and_then(|to| Some((contents.oldest()?, to)))
            {
                match to.write(&oldest) {
                    Ok(run) => contents.replace_oldest(run),
                    Err(_) => spiller = None,
                }
            }
        })?;
        if let Some(index) = contents.first_gap() {
            return Err(Error::damaged(journal.path(), format!("entry {index} is missing")));
        }
        if let Some(purged) = contents.purged.index().filter(|index| Some(*index) > covered.index())
        {
            let problem = format!("it is missing or old, and the log starts after entry {purged}");
            return Err(Error::damaged(&folder.join(snapshot::FILE), problem));
        }
        let sync_times = Histogram::new(exponential_buckets(0.000_125, 2.0, 15));
        let jobs = writer::start(journal, sync_times.clone(), lifecycle).at(folder)?;
        let last_index = contents.last().index();
        let store = Self {
            contents: Arc::new(Mutex::new(contents)),
            spill_due: Arc::default(),
            jobs,
            sync_times,
        };
        // A crash can come between installing a snapshot and its purge. openraft closes that gap
        // only if the log ends in no higher term than the snapshot, which a stale entry can.
        if let Some(covered) = covered.filter(|id| Some(id.index) > last_index) {
            store.write(vec![Record::Purge(covered.into())], IOFlushed::noop()).at(folder)?;
        }
        Ok(store)
    }

    /// Moves older entries out of memory whenever they take too much of it.
    pub async fn keep_spilling(self, folder: Box<Path>) {
        let spiller = Arc::new(Mutex::new(Spiller::new(&folder)));
        loop {
            let Some(oldest) = self.contents.lock().oldest() else {
                self.spill_due.notified().await;
                continue;
            };
            let spiller = spiller.clone();
            match blocking(move || spiller.lock().write(&oldest)).await {
                Ok(run) => self.contents.lock().replace_oldest(run),
                Err(cause) => {
                    tracing::warn!("the log stays in memory, for want of a scratch file: {cause}");
                    tokio::time::sleep(SPILL_RETRY).await;
                }
            }
        }
    }

    pub fn last_index(&self) -> u64 {
        self.contents.lock().last().index().unwrap_or(0)
    }

    #[cfg(test)]
    pub fn spilled_entries(&self) -> usize {
        let contents = self.contents.lock();
        let in_memory = contents.pieces(..).filter(|it| matches!(it, Piece::InMemory(_))).count();
        contents.weights().count() - in_memory
    }

    /// Counting back from entry `last`, the first that does not fit into `count` and `bytes`.
    pub fn purge_point(&self, last: u64, count: usize, bytes: u64) -> Option<u64> {
        let (contents, mut total) = (self.contents.lock(), 0);
        let backwards = contents.weights().rev().skip_while(|(index, _)| *index > last);
        backwards.enumerate().find_map(|(kept, (index, weight))| {
            total += weight as u64;
            (kept == count || total > bytes).then_some(index)
        })
    }

    /// Waits for the writes so far, and closes the files.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        _ = self.jobs.send(Job::Close(done));
        _ = closed.await;
    }

    /// Makes the records readable now, and completes `durable` when they are on disk.
    fn write(&self, records: Vec<Record>, durable: IOFlushed<Types>) -> io::Result<()> {
        let mut contents = self.contents.lock();
        let dropped: Vec<_> = records.iter().flat_map(|it| contents.apply(it.clone())).collect();
        if !dropped.is_empty() {
            discard(dropped);
        }
        if contents.is_too_large() {
            self.spill_due.notify_one();
        }
        self.jobs.send(Job::Write(records, durable)).map_err(|_| stopped())
    }

    async fn write_durably(&self, record: Record) -> io::Result<()> {
        let (done, durable) = Types::oneshot();
        self.write(vec![record], IOFlushed::signal(done))?;
        durable.await.map_err(|_| stopped())?
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log's writer has stopped")
}

async fn read(pieces: Vec<Piece>) -> io::Result<Vec<RaftEntry>> {
    let mut entries = Vec::with_capacity(pieces.len());
    for piece in pieces {
        match piece {
            Piece::InMemory(entry) => entries.push(entry),
            Piece::Spilled(run) => entries.extend(blocking(move || run.read()).await?),
        }
    }
    Ok(entries)
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let pieces = self.contents.lock().pieces(range).collect();
        read(pieces).await
    }

    /// openraft calls this for the entries to apply, and for nothing else.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<RaftEntry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let mut entries = Vec::new();
        for piece in self.contents.lock().pieces(range) {
            match piece {
                Piece::InMemory(entry) => entries.push(entry),
                Piece::Spilled(run) => entries.extend(run.stand_ins()),
            }
        }
        stream::iter(entries.into_iter().map(Ok))
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry>> {
        // Replication would skip the purged entries, or ask for them for ever.
        debug_assert!(start >= self.contents.lock().purged.next_index(), "{start} is purged");
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        for piece in self.contents.lock().pieces(start..end) {
            bytes += piece.weight();
            if bytes > settings::APPEND_BYTES && !pieces.is_empty() {
                break;
            }
            pieces.push(piece);
        }
        read(pieces).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.contents.lock().vote)
    }
}

/// The commit index is not saved. A restarted member learns it from the leader, and shows a client
/// nothing from before that client's own `Open` or `Resume` in the log.
impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: contents.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        self.write_durably(Record::Vote((*vote).into())).await
    }

    async fn append<I>(&mut self, entries: I, durable: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        let mut last = self.contents.lock().last().index();
        let mut records = Vec::new();
        for entry in entries {
            // A gap would be applied as if nothing were missing. Stopping the node is better.
            let index = entry.log_id.index;
            if let Some(last) = last.replace(index).filter(|last| index.saturating_sub(1) > *last) {
                return Err(io::Error::other(format!("entry {index} cannot follow entry {last}")));
            }
            records.push(Record::Entry((&entry).into()));
        }
        self.write(records, durable)
    }

    /// Durable on return, so that no snapshot reaches the disk beside entries that contradict it.
    async fn truncate_after(&mut self, last: Option<RaftLogId>) -> io::Result<()> {
        self.write_durably(Record::Truncate(last.next_index())).await
    }

    /// Does not wait for the disk: a lost purge leaves the log longer, or is redone on opening.
    async fn purge(&mut self, last: RaftLogId) -> io::Result<()> {
        self.write(vec![Record::Purge(last.into())], IOFlushed::noop())
    }
}
