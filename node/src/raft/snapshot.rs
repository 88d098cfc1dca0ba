//! The snapshot file: the whole state as of one log entry.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use quorlock_core::State;
use tempfile::NamedTempFile;

use super::records::{Coverage, RaftLogId, RaftMeta};
use super::{files, state_file};
use crate::Error;
use crate::error::At;

pub(super) const FILE: &str = "snapshot";

/// How the name starts of a snapshot that is on its way from the leader.
const INCOMING_FILE: &str = "snapshot.arriving.";

/// A snapshot file.
#[derive(Debug)]
pub(super) enum Image {
    /// Being open, it stays readable when a newer snapshot takes its name.
    Stored(File, PathBuf),
    /// From the leader, with the state that was read from it.
    Received(NamedTempFile, Box<State>),
}

/// A snapshot on its way from the leader. Dropping it deletes its file.
pub(super) struct IncomingSnapshot(NamedTempFile);

impl IncomingSnapshot {
    pub fn append(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.0.write_all(chunk).at(self.0.path())
    }

    /// Checks the whole file by loading it.
    pub fn finish(mut self) -> Result<(RaftMeta, Image), Error> {
        self.0.as_file().sync_all().and_then(|()| self.0.rewind()).at(self.0.path())?;
        let (meta, state) = load(self.0.as_file(), self.0.path())?;
        Ok((meta, Image::Received(self.0, state.into())))
    }
}

pub(super) fn load(source: &File, path: &Path) -> Result<(RaftMeta, State), Error> {
    let (coverage, state) = state_file::read::<Coverage>(source, path)?;
    Ok((coverage.into(), state))
}

/// The cluster version that a member must support to read `file`.
pub(super) fn format_of(mut file: &File, path: &Path) -> Result<u32, Error> {
    let mut format = [0; 4];
    file.read_exact(&mut format).and_then(|()| file.rewind()).at(path)?;
    Ok(u32::from_le_bytes(format))
}

/// The one snapshot that a member keeps. Every method but the getters blocks.
pub(super) struct Snapshots {
    folder: PathBuf,
    path: PathBuf,
    /// Held while the file is written, so that a build and an install take turns. False once closed.
    writable: Mutex<bool>,
    /// Held only for a moment, because the task that applies entries takes it.
    current: Mutex<Option<RaftMeta>>,
    /// The state in the file when it was opened, until the state machine takes it.
    loaded: Mutex<Option<State>>,
    size: AtomicU64,
    pub received: AtomicU64,
}

impl Snapshots {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let file = files::open(&path)?;
        let (meta, state) = file.as_ref().map(|file| load(file, &path)).transpose()?.unzip();
        let size = file.map_or(Ok(0), |file| file.metadata().map(|it| it.len())).at(&path)?;
        for entry in fs::read_dir(folder).at(folder)? {
            let entry = entry.at(folder)?;
            if entry.file_name().to_string_lossy().starts_with(INCOMING_FILE) {
                fs::remove_file(entry.path()).at(&entry.path())?;
            }
        }
        // A process that was killed may have renamed it without syncing the name.
        files::sync(folder)?;
        Ok(Self {
            folder: folder.into(),
            path,
            writable: Mutex::new(true),
            current: Mutex::new(meta),
            loaded: Mutex::new(state),
            size: AtomicU64::new(size),
            received: AtomicU64::new(0),
        })
    }

    pub fn take_loaded(&self) -> Option<(RaftMeta, State)> {
        self.current.lock().clone().zip(self.loaded.lock().take())
    }

    pub fn last_entry(&self) -> Option<RaftLogId> {
        self.current.lock().as_ref()?.last_log_id
    }

    pub fn last_index(&self) -> Option<u64> {
        self.last_entry().map(|id| id.index)
    }

    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Relaxed)
    }

    /// The file may be newer than the metadata while it is being replaced. That does no harm,
    /// because a follower takes the metadata from the file.
    pub fn current(&self) -> Result<Option<(RaftMeta, Image)>, Error> {
        let Some(meta) = self.current.lock().clone() else { return Ok(None) };
        let file = File::open(&self.path).at(&self.path)?;
        Ok(Some((meta, Image::Stored(file, self.path.clone()))))
    }

    pub fn save(&self, meta: &RaftMeta, state: &State) -> Result<(), Error> {
        let started = Instant::now();
        let chunks = state_file::chunks(&Coverage::from(meta), state);
        self.store(meta, || files::replace_with(&self.path, chunks))?;
        tracing::info!(bytes = self.size(), "wrote a snapshot in {:.0?}", started.elapsed());
        Ok(())
    }

    pub fn begin_incoming(&self) -> Result<IncomingSnapshot, Error> {
        NamedTempFile::with_prefix_in(INCOMING_FILE, &self.folder)
            .map(IncomingSnapshot)
            .at(&self.folder)
    }

    /// Stores another member's snapshot, and returns the state in it.
    pub fn install(&self, meta: &RaftMeta, image: Image) -> Result<State, Error> {
        let state = match image {
            Image::Received(draft, state) => {
                self.store(meta, || files::put_in_place(draft, &self.path).at(&self.path))?;
                *state
            }
            // That with which a cluster is founded.
            Image::Stored(file, path) => {
                let (_, state) = load(&file, &path)?;
                self.save(meta, &state)?;
                state
            }
        };
        self.received.fetch_add(1, Ordering::Relaxed);
        Ok(state)
    }

    fn store(
        &self,
        meta: &RaftMeta,
        replace: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let writable = self.writable.lock();
        if !*writable {
            return Err(Error::Raft("the node has stopped".into()));
        }
        // A slow build must not replace a newer snapshot that was installed meanwhile.
        if meta.last_log_id.map(|id| id.index) >= self.last_index() {
            replace()?;
            *self.current.lock() = Some(meta.clone());
            self.size.store(fs::metadata(&self.path).at(&self.path)?.len(), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Waits for a write under way, and refuses later ones.
    pub fn close(&self) {
        *self.writable.lock() = false;
    }
}
