//! What the log holds now: its newest entries in memory, and any older ones in [runs](super::spill).

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, RangeBounds};

use openraft::LogIdOptionExt;

use super::Record;
use super::spill::Run;
use crate::raft::records::{RaftEntry, RaftLogId, RaftVote, weight};

/// More than a small cluster's whole log, so that only a large one ever spills.
const IN_MEMORY_BYTES: usize = if cfg!(test) { 8 << 10 } else { 20 << 20 };

/// A run fits in one message to a follower.
const RUN_BYTES: usize = IN_MEMORY_BYTES / 20;

/// A run is read whole, and at each start openraft goes through the log 64 entries at a time.
const RUN_ENTRIES: usize = 256;

#[derive(Default)]
pub(super) struct Contents {
    /// All of them come before the `entries`.
    runs: VecDeque<Run>,
    entries: BTreeMap<u64, RaftEntry>,
    /// That of the `entries`.
    bytes: usize,
    pub vote: Option<RaftVote>,
    pub purged: Option<RaftLogId>,
}

/// Some of the log, as it was when it was asked for.
pub(super) enum Piece {
    Spilled(Run),
    InMemory(RaftEntry),
}

impl Piece {
    pub fn weight(&self) -> usize {
        match self {
            Self::Spilled(run) => run.weight * (run.last.index + 1 - run.first) as usize,
            Self::InMemory(entry) => weight(entry),
        }
    }
}

impl Contents {
    /// Returns the runs that it drops, since closing a large file takes a while.
    pub fn apply(&mut self, record: Record) -> Vec<Run> {
        match record {
            Record::Checkpoint { vote, purged } => {
                (self.vote, self.purged) = (vote.map(Into::into), purged.map(Into::into));
            }
            Record::Entry(entry) => {
                let entry = RaftEntry::from(entry);
                let dropped = self.truncate_runs(entry.log_id.index);
                self.bytes += weight(&entry);
                self.bytes -=
                    self.entries.insert(entry.log_id.index, entry).as_ref().map_or(0, weight);
                return dropped;
            }
            Record::Vote(vote) => self.vote = Some(vote.into()),
            Record::Truncate(index) => {
                self.bytes -= self.entries.split_off(&index).values().map(weight).sum::<usize>();
                return self.truncate_runs(index);
            }
            Record::Purge(last) => {
                self.purged = Some(last.into());
                self.forget_up_to(last.index);
                let spent = self.runs.partition_point(|run| run.last.index <= last.index);
                let dropped = self.runs.drain(..spent).collect();
                self.runs
                    .iter_mut()
                    .take(1)
                    .for_each(|run| run.first = run.first.max(last.index + 1));
                return dropped;
            }
        }
        Vec::new()
    }

    fn truncate_runs(&mut self, index: u64) -> Vec<Run> {
        let dropped =
            self.runs.drain(self.runs.partition_point(|run| run.first < index)..).collect();
        if let Some(run) = self.runs.back_mut() {
            run.last.index = run.last.index.min(index - 1);
        }
        dropped
    }

    fn forget_up_to(&mut self, index: u64) {
        let kept = self.entries.split_off(&(index + 1));
        self.bytes -=
            std::mem::replace(&mut self.entries, kept).values().map(weight).sum::<usize>();
    }

    pub fn last(&self) -> Option<RaftLogId> {
        let in_memory = self.entries.last_key_value().map(|(_, entry)| entry.log_id);
        in_memory.or(self.runs.back().map(|run| run.last)).or(self.purged)
    }

    /// The index and the weight of each entry.
    pub fn weights(&self) -> impl DoubleEndedIterator<Item = (u64, usize)> {
        let spilled = self
            .runs
            .iter()
            .flat_map(|run| (run.first..=run.last.index).map(|at| (at, run.weight)));
        spilled.chain(self.entries.iter().map(|(index, entry)| (*index, weight(entry))))
    }

    pub fn first_gap(&self) -> Option<u64> {
        let mut expected = (self.purged.next_index()..).zip(self.weights());
        expected.find(|(index, (found, _))| index != found).map(|gap| gap.0)
    }

    pub fn pieces(&self, range: impl RangeBounds<u64>) -> impl Iterator<Item = Piece> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        let runs = self.runs.range(self.runs.partition_point(|run| run.last.index < start)..);
        let spilled =
            runs.take_while(move |run| run.first.max(start) < end).cloned().map(move |mut run| {
                (run.first, run.last.index) = (run.first.max(start), run.last.index.min(end - 1));
                Piece::Spilled(run)
            });
        let in_memory = self.entries.range(start..end.max(start));
        spilled.chain(in_memory.map(|(_, entry)| Piece::InMemory(entry.clone())))
    }

    pub fn is_too_large(&self) -> bool {
        self.bytes > IN_MEMORY_BYTES
    }

    /// The entries for the next run, if one is due.
    pub fn oldest(&self) -> Option<Vec<RaftEntry>> {
        let first = self.entries.first_key_value().filter(|_| self.is_too_large())?.1.log_id;
        let mut bytes = 0;
        let fitting = (first.index..).zip(self.entries.values()).take_while(|(index, entry)| {
            bytes += weight(entry);
            entry.log_id == RaftLogId { index: *index, ..first }
                && (bytes <= RUN_BYTES || *index == first.index)
        });
        Some(fitting.take(RUN_ENTRIES).map(|(_, entry)| entry.clone()).collect())
    }

    /// Puts `run` in the place of the oldest entries, unless they have changed since it was made.
    /// Raft gives no two entries one id, so with the last one all before it are the same.
    pub fn replace_oldest(&mut self, run: Run) {
        if self.entries.first_key_value().is_some_and(|(first, _)| *first == run.first)
            && self.entries.get(&run.last.index).is_some_and(|entry| entry.log_id == run.last)
        {
            self.forget_up_to(run.last.index);
            self.runs.push_back(run);
        }
    }
}
