//! The snapshot file: the whole state as of one log entry.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use quorlock_core::State;

use super::files;
use super::records::{Coverage, RaftLogId, RaftMeta};
use crate::Error;
use crate::error::At;

pub(super) const FILE: &str = "snapshot";

/// The bytes of a snapshot file.
#[derive(Debug)]
pub(super) enum Image {
    /// Being open, it stays readable when a newer snapshot takes its name.
    Stored(File, PathBuf),
    /// From the leader, and already checked by decoding it.
    Received(Vec<u8>, Box<State>),
}

impl Image {
    pub fn receive(bytes: Vec<u8>) -> Result<(RaftMeta, Self), Error> {
        let (meta, state) = decode(&bytes, Path::new("the snapshot from the leader"))?;
        Ok((meta, Self::Received(bytes, state.into())))
    }

    /// The checked bytes, and the state in them if that is at hand.
    pub fn read(self) -> Result<(Vec<u8>, Option<State>), Error> {
        match self {
            Self::Received(bytes, state) => Ok((bytes, Some(*state))),
            Self::Stored(mut file, path) => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes).at(&path)?;
                files::check(&bytes, &path)?;
                Ok((bytes, None))
            }
        }
    }
}

fn decode(bytes: &[u8], file: &Path) -> Result<(RaftMeta, State), Error> {
    let (coverage, state): (Coverage, State) = files::unseal(bytes, file)?;
    Ok((coverage.into(), state))
}

/// The one snapshot that a member keeps. Every method but the getters blocks.
pub(super) struct Snapshots {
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
        let bytes = files::read(&path)?;
        let (meta, state) = bytes.as_ref().map(|bytes| decode(bytes, &path)).transpose()?.unzip();
        // A process that was killed may have renamed it without syncing the name.
        files::sync(folder)?;
        Ok(Self {
            path,
            writable: Mutex::new(true),
            current: Mutex::new(meta),
            loaded: Mutex::new(state),
            size: AtomicU64::new(bytes.map_or(0, |bytes| bytes.len() as u64)),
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
        self.store(meta, &files::seal(&(Coverage::from(meta), state)))?;
        tracing::info!(bytes = self.size(), "wrote a snapshot in {:.0?}", started.elapsed());
        Ok(())
    }

    /// Stores another member's snapshot, and returns the state in it.
    pub fn install(&self, meta: &RaftMeta, image: Image) -> Result<State, Error> {
        let (bytes, state) = image.read()?;
        let state = state.map_or_else(|| decode(&bytes, &self.path).map(|(_, state)| state), Ok)?;
        self.store(meta, &bytes)?;
        self.received.fetch_add(1, Ordering::Relaxed);
        Ok(state)
    }

    fn store(&self, meta: &RaftMeta, bytes: &[u8]) -> Result<(), Error> {
        let writable = self.writable.lock();
        if !*writable {
            return Err(Error::Raft("the node has stopped".into()));
        }
        // A slow build must not replace a newer snapshot that was installed meanwhile.
        if meta.last_log_id.map(|id| id.index) >= self.last_index() {
            files::replace(&self.path, bytes)?;
            *self.current.lock() = Some(meta.clone());
            self.size.store(bytes.len() as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Waits for a write under way, and refuses later ones.
    pub fn close(&self) {
        *self.writable.lock() = false;
    }
}
