//! The Raft log and the vote.
//!
//! Everything since the last purge is kept in memory, so a read never touches the disk. Each change
//! is also a [`Record`], which one thread appends to the [`journal`] in the order made. Opening the
//! log replays those records.

mod journal;
mod panics;
mod segment;
#[cfg_attr(simulation, path = "../../simulated/writer.rs")]
mod writer;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use self::writer::{Jobs, Journal};
use super::records::{self, Entry, LogId, RaftEntry, RaftLogId, RaftVote, Vote};
use super::{Types, settings, snapshot};
use crate::Error;
use crate::error::At;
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

#[derive(Default)]
struct Contents {
    entries: BTreeMap<u64, RaftEntry>,
    vote: Option<RaftVote>,
    purged: Option<RaftLogId>,
}

impl Contents {
    fn apply(&mut self, record: Record) {
        match record {
            Record::Checkpoint { vote, purged } => {
                (self.vote, self.purged) = (vote.map(Into::into), purged.map(Into::into));
            }
            Record::Entry(entry) => _ = self.entries.insert(entry.id.index, entry.into()),
            Record::Vote(vote) => self.vote = Some(vote.into()),
            Record::Truncate(index) => _ = self.entries.split_off(&index),
            Record::Purge(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.purged = Some(last.into());
            }
        }
    }

    fn last(&self) -> Option<RaftLogId> {
        self.entries.last_key_value().map(|(_, entry)| entry.log_id).or(self.purged)
    }

    fn first_gap(&self) -> Option<u64> {
        let expected = self.purged.next_index()..;
        expected.zip(self.entries.keys()).find(|(index, found)| index != *found).map(|gap| gap.0)
    }
}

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
        let mut contents = Contents::default();
        let journal = Journal::open(folder, |record| contents.apply(record))?;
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
        let store = Self { contents: Arc::new(Mutex::new(contents)), jobs, sync_times };
        // A crash can come between installing a snapshot and its purge. openraft closes that gap
        // only if the log ends in no higher term than the snapshot, which a stale entry can.
        if let Some(covered) = covered.filter(|id| Some(id.index) > last_index) {
            store.write(vec![Record::Purge(covered.into())], IOFlushed::noop()).at(folder)?;
        }
        Ok(store)
    }

    pub fn last_index(&self) -> u64 {
        self.contents.lock().last().index().unwrap_or(0)
    }

    /// Counting back from entry `last`, the first that does not fit into `count` and `bytes`.
    pub fn purge_point(&self, last: u64, count: usize, bytes: u64) -> Option<u64> {
        let (contents, mut total) = (self.contents.lock(), 0);
        contents.entries.range(..=last).rev().enumerate().find_map(|(kept, (index, entry))| {
            total += records::weight(entry) as u64;
            (kept == count || total > bytes).then_some(*index)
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
        records.iter().for_each(|record| contents.apply(record.clone()));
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

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        // Not `range(range)`, which panics on one that ends before it starts.
        let contents = self.contents.lock();
        let from_start =
            contents.entries.range((range.start_bound().cloned(), std::ops::Bound::Unbounded));
        Ok(from_start
            .take_while(|(index, _)| range.contains(index))
            .map(|(_, e)| e.clone())
            .collect())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry>> {
        // Replication would skip the purged entries, or ask for them for ever.
        debug_assert!(start >= self.contents.lock().purged.next_index(), "{start} is purged");
        let mut entries = self.try_get_log_entries(start..end).await?;
        let mut bytes = 0;
        let fitting = entries.iter().take_while(|entry| {
            bytes += records::weight(entry);
            bytes <= settings::APPEND_BYTES
        });
        entries.truncate(fitting.count().max(1));
        Ok(entries)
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
