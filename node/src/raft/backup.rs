//! Taking, writing and reading backups.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures_util::{Stream, stream};
use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, RaftLogReader};
use quorlock_core::{LogEntry, State};
use quorlock_proto::Zxid;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::folder::Folder;
use super::records::{self, LogId};
use super::{Consensus, Storage, blocking, state_file};
use crate::Error;
use crate::host::unix_ms;

const MAGIC: &[u8] = b"quorlock backup\n";

const SENT: &str = "what the cluster sent";

/// A caller that stops reading keeps a copy of the state alive, so it is given up.
const READER_PATIENCE: Duration = Duration::from_secs(60);

/// A cluster's whole state at one moment, sessions' secrets included. Its methods block, unless they
/// are async.
pub struct Backup {
    pub(super) head: Head,
    pub(super) state: State,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub cluster: u128,
    pub taken_ms: u64,
    last: Option<LogId>,
    pub peer_addresses: Vec<String>,
}

/// The rest of a backup will not come.
pub(crate) struct CutOff;

impl Consensus {
    /// The bytes of a backup of what this node has applied. They are made as they are taken.
    pub fn backup(&self) -> impl Stream<Item = Result<Vec<u8>, CutOff>> + use<> {
        let head = Head {
            cluster: self.folder.identity().cluster().unwrap_or_default(),
            taken_ms: unix_ms(),
            last: self.raft.metrics().borrow_watched().last_applied.map(Into::into),
            peer_addresses: self
                .member_addresses()
                .into_values()
                .map(|address| address.host_port)
                .collect(),
        };
        let backup = Backup { head, state: self.machine.state() };
        let (sender, chunks) = mpsc::channel(1);
        self.lifecycle.spawn(async move {
            for chunk in backup.chunks().map(Some).chain([None]) {
                if sender.send_timeout(chunk, READER_PATIENCE).await.is_err() {
                    return;
                }
                crate::host::poll_sockets().await;
            }
        });
        stream::try_unfold(chunks, async |mut chunks| {
            Ok(chunks.recv().await.ok_or(CutOff)?.map(|chunk| (chunk, chunks)))
        })
    }
}

fn unreadable(file: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Backup(format!("cannot read {}: {cause}", file.display()))
}

fn unwritable(file: &Path, cause: io::Error) -> Error {
    Error::Backup(format!("cannot write {}: {cause}", file.display()))
}

/// A backup file that is being written. It takes its name whole or not at all, and only its owner
/// can read it.
#[derive(Debug)]
pub struct BackupDraft {
    draft: tempfile::NamedTempFile,
    file: PathBuf,
}

impl BackupDraft {
    /// Begins what is to make or replace `file`.
    pub fn new(file: impl AsRef<Path>) -> Result<Self, Error> {
        let begun = std::path::absolute(&file).and_then(|file| {
            let draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
            Ok(Self { draft, file })
        });
        begun.map_err(|cause| unwritable(file.as_ref(), cause))
    }

    /// Where to write what a cluster sends.
    pub fn path(&self) -> &Path {
        self.draft.path()
    }

    /// Checks what was written, and gives it its name. It stays in the format that the cluster sent,
    /// so that cluster's own release can restore it.
    pub fn finish(self) -> Result<Backup, Error> {
        let backup = Backup::decode(self.draft.as_file(), Path::new(SENT))?;
        self.keep().map(|()| backup)
    }

    fn keep(self) -> Result<(), Error> {
        let Self { draft, file } = self;
        super::put_in_place(draft, &file).map_err(|cause| unwritable(&file, cause))
    }
}

impl Backup {
    /// Reads and checks a file.
    pub fn read(file: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file.as_ref();
        let failed = |cause| unreadable(file, cause);
        let mut source = File::open(file).map_err(failed)?;
        if !source.metadata().map_err(failed)?.is_file() {
            // It is read twice, and a pipe can be read only once.
            let mut copy = tempfile::tempfile().map_err(failed)?;
            io::copy(&mut source, &mut copy).and_then(|_| copy.rewind()).map_err(failed)?;
            source = copy;
        }
        Self::decode(source, file)
    }

    /// Checks what a cluster has sent.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode(Cursor::new(bytes), Path::new(SENT))
    }

    /// That of a cluster which has never run.
    #[doc(hidden)]
    pub fn of_state(state: State) -> Self {
        let head = Head {
            cluster: crate::host::random(),
            taken_ms: unix_ms(),
            last: None,
            peer_addresses: Vec::new(),
        };
        Self { head, state }
    }

    /// Checks what an operator has sent to a node.
    pub(crate) fn received(mut file: File) -> Result<Self, Error> {
        let name = Path::new("what the node was sent");
        file.rewind().map_err(|cause| unreadable(name, cause))?;
        Self::decode(file, name)
    }

    fn decode(mut source: impl Read + Seek, file: &Path) -> Result<Self, Error> {
        let bad = |problem: &str| Error::Backup(format!("{} {problem}", file.display()));
        let mut magic = Vec::new();
        let read = source.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic);
        read.map_err(|cause| unreadable(file, cause))?;
        if magic != MAGIC {
            return Err(bad("is not a quorlock backup"));
        }
        match state_file::read(source, file) {
            Ok((head, state)) => Ok(Self { head, state }),
            Err(Error::Damaged { problem, .. }) => {
                Err(bad(&format!("is damaged: {problem}; use another backup")))
            }
            Err(Error::Storage { cause, .. }) => Err(unreadable(file, cause)),
            Err(other) => Err(other),
        }
    }

    /// Takes all that a stopped node has, committed or not. That is the way back when a majority is
    /// lost for good.
    pub async fn from_data_dir(data_dir: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = data_dir.into();
        let empty =
            Error::WrongFolder { folder: path.clone(), problem: "has no cluster's data".into() };
        let missing = empty.clone();
        let opening = blocking(move || match Folder::exists(&path)? {
            true => Storage::open(Folder::open_or_create(&path, |_| Err(missing))?, <_>::default()),
            false => Err(missing),
        });
        let mut storage = opening.await?;
        let (mut meta, mut state) = storage.snapshots.take_loaded().unwrap_or_default();
        let entries = storage.log.try_get_log_entries(meta.last_log_id.next_index()..).await;
        let cluster = storage.folder.identity().cluster();
        storage.close().await;
        let mut membership = meta.last_membership.membership().clone();
        for entry in entries.map_err(|cause| Error::Raft(cause.to_string()))? {
            if let Some(batch) = records::batch_of(&entry)? {
                LogEntry::new(batch.time_ms).apply_all(&mut state, batch.commands);
            }
            if let openraft::EntryPayload::Membership(new) = entry.payload {
                membership = new;
            }
            meta.last_log_id = Some(entry.log_id);
        }
        let (cluster, last) = cluster.zip(meta.last_log_id).ok_or(empty)?;
        let peer_addresses =
            membership.nodes().map(|(_, address)| address.host_port.clone()).collect();
        let head = Head { cluster, taken_ms: unix_ms(), last: Some(last.into()), peer_addresses };
        Ok(Self { head, state })
    }

    fn chunks(&self) -> impl Iterator<Item = Vec<u8>> {
        std::iter::once(MAGIC.to_vec()).chain(state_file::chunks(&self.head, &self.state))
    }

    /// Makes or replaces `file`, whole or not at all, and readable by its owner only.
    pub fn write(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let mut new = BackupDraft::new(&file)?;
        let written = self.chunks().try_for_each(|chunk| new.draft.write_all(&chunk));
        written.map_err(|cause| unwritable(file.as_ref(), cause))?;
        new.keep()
    }

    /// The identity of the cluster that it is of.
    pub fn cluster(&self) -> String {
        format!("{:032x}", self.head.cluster)
    }

    /// When it was taken.
    pub fn taken(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.head.taken_ms)
    }

    /// The term and index of its last log entry. Of two backups of a cluster, the greater is newer.
    pub fn last_entry(&self) -> (u64, u64) {
        self.head.last.map_or((0, 0), |last| (last.term, last.index))
    }

    /// The zxid of its last change. No token in it is higher.
    pub fn zxid(&self) -> Zxid {
        self.state.zxid()
    }

    /// How many znodes it has, lock entries and ephemeral ones included.
    pub fn znodes(&self) -> u64 {
        self.state.counters().znodes
    }

    /// How many sessions were open.
    pub fn sessions(&self) -> u64 {
        self.state.counters().sessions
    }

    /// The cluster version that it was taken at.
    pub fn cluster_version(&self) -> u32 {
        self.state.version()
    }

    /// Where the members were.
    pub fn peer_addresses(&self) -> &[String] {
        &self.head.peer_addresses
    }
}

impl std::fmt::Debug for Backup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backup").field("cluster", &self.cluster()).finish_non_exhaustive()
    }
}
