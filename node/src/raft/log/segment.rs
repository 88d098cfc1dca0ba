//! One sled database, made durable.
//!
//! sled 0.34 is not durable by itself. On Linux its `flush` calls `sync_file_range` and never
//! fsync, and a large page goes to a file under `blobs/` that nothing syncs. So each write ends
//! with an fsync of sled's `db` file, and records are cut into pieces too small to make a blob.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Record, panics};
use crate::Error;
use crate::error::At;
use crate::raft::files;

/// sled splits a page past 16 values, and makes a blob of one past 128 KiB.
const PIECE_BYTES: usize = 4000;

/// As sled writes, it moves older pages, and it reuses their space once it has written a further
/// 512 KiB. An fsync must come in between, or a power cut could take records synced long before.
const PIECES_PER_SYNC: u32 = 8;

/// Bounds sled's memory, and how much purged data stays on the disk.
const FULL_BYTES: u64 = 4 << 20;

/// A look at the file's length makes Linux stamp the next write finely, and so sync the inode too.
const PIECES_PER_MEASURE: u32 = 32;

/// The kernel can cache one write as one unit, and would then write all of it at each change.
const PAD_BYTES: usize = 4096;

pub(super) struct Segment {
    path: PathBuf,
    db: sled::Db,
    file: File,
    /// The system reports a lost write once to each handle, so a later fsync proves nothing.
    has_failed_to_sync: Cell<bool>,
    unmeasured_pieces: Cell<u32>,
}

impl Drop for Segment {
    fn drop(&mut self) {
        // Closing sled panics if its last fsync fails, so on a failing disk it is left open.
        if self.has_failed_to_sync.get() || self.file.sync_all().is_err() {
            std::mem::forget(self.db.clone());
        }
    }
}

/// The record's number, the piece's number, and how many pieces the record has.
fn key(record: u64, piece: u32, pieces: u32) -> [u8; 16] {
    (u128::from(record) << 64 | u128::from(piece) << 32 | u128::from(pieces)).to_be_bytes()
}

impl Segment {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let segment = Self::connect(path)?;
        segment.sync()?;
        segment.pad()?;
        segment.forbid_blobs()?;
        // sled syncs neither its settings nor any directory.
        files::sync(&path.join("conf"))?;
        files::sync(path)?;
        files::sync_name(path)?;
        Ok(segment)
    }

    /// Opens a segment, and reads its whole records from number `first` on.
    pub fn open(path: &Path, first: u64) -> Result<(Self, Vec<Record>), Error> {
        let file = path.join("db");
        if !file.try_exists().at(&file)? {
            return Err(Error::damaged(&file, "it is missing"));
        }
        wait_until_closed(&file)?;
        // Opening makes sled write a summary of the file, which must not describe unsynced bytes.
        files::sync(&file)?;
        remove_unfinished_summaries(path).at(path)?;
        let opened = panics::catch(|| {
            let segment = Self::connect(path)?;
            segment.read(first).map(|records| (segment, records))
        });
        opened.unwrap_or_else(|cause| {
            Err(Error::damaged(path, format!("sled cannot read it ({cause})")))
        })
    }

    fn connect(path: &Path) -> Result<Self, Error> {
        let config = sled::Config::new()
            .path(path)
            // It is read only when it is opened.
            .cache_capacity(1 << 20)
            // The background flusher would rewrite synced pages without syncing them in order.
            .flush_every_ms(None)
            .mode(sled::Mode::HighThroughput);
        let db = config.open().map_err(|cause| fault(path, cause))?;
        let file = File::options().write(true).open(path.join("db")).at(path)?;
        let (has_failed_to_sync, unmeasured_pieces) = Default::default();
        Ok(Self { path: path.into(), db, file, has_failed_to_sync, unmeasured_pieces })
    }

    fn read(&self, first: u64) -> Result<Vec<Record>, Error> {
        let (mut records, mut sealed, mut piece) = (Vec::new(), Vec::new(), 0);
        for item in self.db.iter() {
            let (found, value) = item.map_err(|cause| fault(&self.path, cause))?;
            let pieces = found.last_chunk().copied().map_or(0, u32::from_be_bytes);
            if found != key(first + records.len() as u64, piece, pieces) {
                // A write was cut off. The journal knows whether it had been acknowledged.
                break;
            }
            sealed.extend_from_slice(&value);
            piece += 1;
            if piece == pieces {
                records.push(files::unseal(&sealed, &self.path)?);
                sealed.clear();
                piece = 0;
            }
        }
        Ok(records)
    }

    /// Removes the remains of a write that was cut off, and syncs what a killed process had not.
    pub fn resume_at(&self, record: u64) -> Result<(), Error> {
        for found in self.db.range(key(record, 0, 0)..).keys() {
            found.and_then(|found| self.db.remove(found)).at(&self.path)?;
        }
        self.forbid_blobs()?;
        files::sync(&self.path)?;
        self.sync()?;
        self.pad()
    }

    /// Fills the file with zeros, which is how sled marks free space. An fsync is then about twice
    /// as quick, since the file does not grow. sled must have nothing left to write.
    fn pad(&self) -> Result<(), Error> {
        let length = self.length()?;
        let zeros = [0; PAD_BYTES];
        for at in (length..FULL_BYTES).step_by(PAD_BYTES) {
            let count = PAD_BYTES.min((FULL_BYTES - at) as usize);
            self.file.write_all_at(&zeros[..count], at).at(&self.path)?;
        }
        self.sync()
    }

    pub fn append(&self, first: u64, records: &[Record]) -> Result<(), Error> {
        let mut unsynced = 0;
        for (number, record) in (first..).zip(records) {
            let sealed = files::seal(record);
            let pieces = sealed.len().div_ceil(PIECE_BYTES) as u32;
            for (piece, value) in (0..).zip(sealed.chunks(PIECE_BYTES)) {
                if unsynced == PIECES_PER_SYNC {
                    self.sync()?;
                    unsynced = 0;
                }
                self.db.insert(key(number, piece, pieces), value).at(&self.path)?;
                unsynced += 1;
            }
            self.unmeasured_pieces.update(|count| count + pieces);
        }
        self.sync()
    }

    fn sync(&self) -> Result<(), Error> {
        self.db.flush().at(&self.path)?;
        self.file.sync_data().inspect_err(|_| self.has_failed_to_sync.set(true)).at(&self.path)
    }

    /// Should sled try to write a blob after all, that now fails. It makes the folder again on opening.
    fn forbid_blobs(&self) -> Result<(), Error> {
        let blobs = self.path.join("blobs");
        fs::remove_dir(&blobs).at(&blobs)
    }

    pub fn is_full(&self) -> Result<bool, Error> {
        if self.unmeasured_pieces.get() < PIECES_PER_MEASURE {
            return Ok(false);
        }
        self.unmeasured_pieces.set(0);
        Ok(self.length()? > FULL_BYTES)
    }

    fn length(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().at(&self.path)?.len())
    }
}

/// sled takes a summary that a crash cut short for its newest, and then refuses to open.
fn remove_unfinished_summaries(segment: &Path) -> io::Result<()> {
    for entry in fs::read_dir(segment)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

fn fault(path: &Path, cause: sled::Error) -> Error {
    match cause {
        sled::Error::Io(cause) => Error::Storage { file: path.into(), cause: cause.to_string() },
        other => Error::damaged(path, other),
    }
}

/// sled's own threads keep its file locked for a moment after a database in this process is dropped.
fn wait_until_closed(file: &Path) -> Result<(), Error> {
    let give_up = Instant::now() + Duration::from_secs(10);
    let handle = File::open(file).at(file)?;
    loop {
        match handle.try_lock() {
            Err(fs::TryLockError::WouldBlock) if Instant::now() < give_up => {
                std::thread::sleep(Duration::from_millis(5));
            }
            locked => return locked.at(file).and_then(|()| handle.unlock().at(file)),
        }
    }
}

/// Leaves the first of a record's three pieces at the end of a segment that starts at record 1.
#[cfg(test)]
pub(in crate::raft) fn cut_off_a_write(path: &Path) {
    let (segment, records) = Segment::open(path, 1).unwrap();
    segment.db.insert(key(records.len() as u64 + 1, 0, 3), "a first piece").unwrap();
    segment.sync().unwrap();
}
