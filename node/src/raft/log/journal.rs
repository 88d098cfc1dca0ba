//! Numbered records in a row of append-only [segments](super::segment).
//!
//! One sled database that is appended to and purged keeps growing, and moves old data about as it
//! cleans up. So a purge deletes whole segments, and nothing in a segment is ever overwritten.
//!
//! sled drops a damaged tail without a word. The file `log-extent` notices that: it names the first
//! segment, and the last record that was synced.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Record;
use super::segment::Segment;
use crate::Error;
use crate::error::At;
use crate::raft::files;
use crate::raft::records::{LogId, Vote};

const EXTENT: &str = "log-extent";

/// Big-endian numbers, so that the file keeps one size and is overwritten within one sector.
#[derive(Serialize, Deserialize)]
struct Extent {
    first: [u8; 8],
    last: [u8; 8],
}

fn extent(first: u64, last: u64) -> Vec<u8> {
    files::seal(&Extent { first: first.to_be_bytes(), last: last.to_be_bytes() })
}

/// Gives a new data folder an empty log.
pub(in crate::raft) fn create(folder: &Path) -> Result<(), Error> {
    files::replace(&folder.join(EXTENT), &extent(1, 0))
}

/// A segment on the disk.
struct Span {
    first_record: u64,
    highest_entry: Option<u64>,
}

pub(super) struct Journal {
    directory: PathBuf,
    extent_path: PathBuf,
    extent: File,
    spans: VecDeque<Span>,
    /// The last segment. It is missing only while the journal is being opened.
    active: Option<Segment>,
    next_record: u64,
    vote: Option<Vote>,
    purged: Option<LogId>,
}

impl Journal {
    /// Gives every stored record to `replay`, in order.
    pub fn open(folder: &Path, mut replay: impl FnMut(Record)) -> Result<Self, Error> {
        let extent_path = folder.join(EXTENT);
        let stored = files::read(&extent_path)?;
        let stored = stored.ok_or_else(|| Error::damaged(&extent_path, "it is missing"))?;
        let Extent { first, last } = files::unseal(&stored, &extent_path)?;
        let (first, synced) = (u64::from_be_bytes(first), u64::from_be_bytes(last));
        let directory = folder.join("log");
        fs::create_dir_all(&directory).at(&directory)?;
        files::sync_name(&directory)?;
        let mut journal = Self {
            extent: File::options().write(true).open(&extent_path).at(&extent_path)?,
            extent_path,
            directory,
            spans: VecDeque::new(),
            active: None,
            next_record: first,
            vote: None,
            purged: None,
        };

        // A segment outside the extent was being deleted, or was being made and holds no news.
        let (kept, leftovers): (Vec<_>, Vec<_>) =
            journal.list()?.into_iter().partition(|start| (first..=synced).contains(start));
        for start in kept {
            if start != journal.next_record {
                break;
            }
            let (segment, records) = Segment::open(&journal.segment_path(start), start)?;
            journal.spans.push_back(Span { first_record: start, highest_entry: None });
            journal.active = Some(segment);
            for record in records {
                journal.count(&record);
                replay(record);
            }
        }
        if journal.next_record <= synced {
            let start = journal.spans.back().map_or(first, |span| span.first_record);
            let problem =
                format!("it ends at record {}, but {synced} was synced", journal.next_record - 1);
            return Err(Error::damaged(&journal.segment_path(start), problem));
        }

        leftovers.into_iter().try_for_each(|start| journal.delete(start))?;
        match &journal.active {
            Some(segment) => segment.resume_at(journal.next_record)?,
            None => journal.start_segment()?,
        }
        journal.save_extent(true)?;
        Ok(journal)
    }

    pub fn path(&self) -> &Path {
        &self.directory
    }

    /// Returns when the records will survive a power cut.
    pub fn append(&mut self, records: &[Record]) -> Result<(), Error> {
        let segment = self.active.as_ref().expect("an open journal has a segment");
        segment.append(self.next_record, records)?;
        records.iter().for_each(|record| self.count(record));
        // An extent that lags only misses damage to the newest entries. A lost vote must be noticed.
        self.save_extent(records.iter().any(|record| matches!(record, Record::Vote(_))))
    }

    /// Starts a new segment if one is due, and deletes those that hold only purged entries.
    pub fn rotate_segments(&mut self) -> Result<(), Error> {
        if self.active.as_ref().map_or(Ok(true), Segment::is_full)? {
            self.start_segment()?;
        }
        let purged = self.purged.map(|id| id.index);
        let closed = self.spans.iter().take(self.spans.len() - 1);
        let spent = closed.take_while(|span| span.highest_entry <= purged).count();
        if spent > 0 {
            let spans: Vec<_> = self.spans.drain(..spent).collect();
            self.save_extent(true)?;
            spans.into_iter().try_for_each(|span| self.delete(span.first_record))?;
        }
        Ok(())
    }

    fn start_segment(&mut self) -> Result<(), Error> {
        let start = self.next_record;
        self.active = Some(Segment::create(&self.segment_path(start))?);
        self.spans.push_back(Span { first_record: start, highest_entry: None });
        self.append(&[Record::Checkpoint { vote: self.vote, purged: self.purged }])?;
        // Opening deletes a segment beyond the extent, so nothing more may go in before this.
        self.save_extent(true)
    }

    fn count(&mut self, record: &Record) {
        self.next_record += 1;
        match record {
            Record::Checkpoint { vote, purged } => (self.vote, self.purged) = (*vote, *purged),
            Record::Vote(vote) => self.vote = Some(*vote),
            Record::Purge(last) => self.purged = Some(*last),
            Record::Truncate(_) => {}
            Record::Entry(entry) => {
                let span = self.spans.back_mut().expect("a record is in a segment");
                span.highest_entry = span.highest_entry.max(Some(entry.id.index));
            }
        }
    }

    fn save_extent(&self, sync: bool) -> Result<(), Error> {
        let bytes = extent(self.spans[0].first_record, self.next_record - 1);
        self.extent.write_all_at(&bytes, 0).at(&self.extent_path)?;
        if sync { self.extent.sync_data().at(&self.extent_path) } else { Ok(()) }
    }

    /// The first record number of each segment on the disk, in order.
    fn list(&self) -> Result<Vec<u64>, Error> {
        let mut starts = Vec::new();
        for entry in fs::read_dir(&self.directory).at(&self.directory)? {
            let name = entry.at(&self.directory)?.file_name();
            starts.extend(name.to_str().and_then(|name| name.parse::<u64>().ok()));
        }
        starts.sort_unstable();
        Ok(starts)
    }

    fn segment_path(&self, first_record: u64) -> PathBuf {
        self.directory.join(format!("{first_record:020}"))
    }

    fn delete(&self, first_record: u64) -> Result<(), Error> {
        let path = self.segment_path(first_record);
        fs::remove_dir_all(&path).at(&path)?;
        files::sync(&self.directory)
    }
}
