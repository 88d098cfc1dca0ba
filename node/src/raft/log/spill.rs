//! Keeps the older entries of a long log out of memory.
//!
//! The log grows as large as the state before a snapshot is due. Its older part is read only for a
//! member that is far behind, so it is copied to scratch files. They have no name and are never
//! synced: the journal stays the only record, and they are made again at each start.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::raft::deferred::Deferred;
use crate::raft::files;
use crate::raft::records::{self, Entry, Payload, RaftEntry, RaftLogId};

/// A file goes with its last run, so this is how much purged data can stay on the disk.
const FILE_BYTES: u64 = 64 << 20;

/// Consecutive entries of one term, in a scratch file. A purge or a truncation only narrows it.
#[derive(Clone)]
pub(super) struct Run {
    pub first: u64,
    pub last: RaftLogId,
    /// That of an average entry.
    pub weight: usize,
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl Run {
    /// One for each of its entries, which [`fetch`](crate::raft::deferred::fetch) turns into that entry.
    pub fn stand_ins(self) -> impl Iterator<Item = RaftEntry> {
        let (first, last) = (self.first, self.last);
        let payload = Payload::Deferred(Deferred::new(Box::new(move || self.read())));
        (first..=last.index).map(move |index| RaftEntry {
            log_id: RaftLogId { index, ..last },
            payload: openraft::EntryPayload::Normal(payload.clone()),
        })
    }

    /// It blocks.
    pub fn read(&self) -> io::Result<Vec<RaftEntry>> {
        let mut sealed = vec![0; self.length];
        self.file.read_exact_at(&mut sealed, self.offset)?;
        let mut entries: Vec<Entry> = files::unseal(&sealed, "the log's scratch file".as_ref())?;
        entries.retain(|entry| (self.first..=self.last.index).contains(&entry.id.index));
        Ok(entries.into_iter().map(Into::into).collect())
    }
}

pub(super) struct Spiller {
    folder: PathBuf,
    /// With how much has been written to it.
    file: Option<(Arc<File>, u64)>,
}

impl Spiller {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), file: None }
    }

    /// It blocks. There must be an entry, and all must be consecutive and of one term.
    pub fn write(&mut self, entries: &[RaftEntry]) -> io::Result<Run> {
        let (file, offset) = match self.file.take().filter(|(_, length)| *length < FILE_BYTES) {
            Some(present) => present,
            None => (tempfile::tempfile_in(&self.folder)?.into(), 0),
        };
        let sealed = files::seal(&entries.iter().map(Entry::from).collect::<Vec<_>>());
        file.write_all_at(&sealed, offset)?;
        self.file = Some((file.clone(), offset + sealed.len() as u64));
        let (first, last) = (entries[0].log_id.index, entries[entries.len() - 1].log_id);
        let weight = entries.iter().map(records::weight).sum::<usize>() / entries.len();
        Ok(Run { first, last, weight, file, offset, length: sealed.len() })
    }
}
