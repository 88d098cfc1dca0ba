//! Taking, writing and reading backups.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, RaftLogReader};
use quorlock_core::State;
use quorlock_proto::Zxid;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::records::{self, LogId};
use super::{Consensus, Storage, blocking, files};
use crate::Error;
use crate::host::unix_ms;

const MAGIC: &[u8] = b"quorlock backup\n";

/// A cluster's whole state at one moment, sessions' secrets included. Its methods block, unless they
/// are async.
pub struct Backup(pub(super) Content);

#[derive(Serialize, Deserialize)]
pub(super) struct Content {
    pub cluster: u128,
    pub taken_ms: u64,
    last: Option<LogId>,
    pub peer_addresses: Vec<String>,
    pub state: State,
}

impl Consensus {
    /// The bytes of a backup of what this node has applied.
    pub async fn backup(&self) -> Vec<u8> {
        let backup = Backup(Content {
            cluster: self.folder.identity().cluster().unwrap_or_default(),
            taken_ms: unix_ms(),
            last: self.raft.metrics().borrow_watched().last_applied.map(Into::into),
            peer_addresses: self.seats().into_values().map(|seat| seat.address).collect(),
            state: self.machine.state(),
        });
        blocking(move || backup.to_bytes()).await
    }
}

impl Backup {
    /// Reads and checks a file.
    pub fn read(file: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file.as_ref();
        let unreadable = |cause| Error::Backup(format!("cannot read {}: {cause}", file.display()));
        Self::decode(&std::fs::read(file).map_err(unreadable)?, file)
    }

    /// Checks what a cluster has sent.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode(bytes, Path::new("what the cluster sent"))
    }

    fn decode(bytes: &[u8], file: &Path) -> Result<Self, Error> {
        let bad = |problem: &str| Error::Backup(format!("{} {problem}", file.display()));
        let sealed = bytes.strip_prefix(MAGIC).ok_or_else(|| bad("is not a quorlock backup"))?;
        files::unseal(sealed, file).map(Self).map_err(|fault| match fault {
            Error::Damaged { problem, .. } => {
                bad(&format!("is damaged: {problem}; use another backup"))
            }
            other => other,
        })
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
                batch
                    .commands
                    .into_iter()
                    .for_each(|it| state.apply(it, batch.time_ms, &mut vec![]));
            }
            if let openraft::EntryPayload::Membership(new) = entry.payload {
                membership = new;
            }
            meta.last_log_id = Some(entry.log_id);
        }
        let (cluster, last) = cluster.zip(meta.last_log_id).ok_or(empty)?;
        let peer_addresses = membership.nodes().map(|(_, seat)| seat.address.clone()).collect();
        Ok(Self(Content {
            cluster,
            taken_ms: unix_ms(),
            last: Some(last.into()),
            peer_addresses,
            state,
        }))
    }

    fn to_bytes(&self) -> Vec<u8> {
        [MAGIC, &files::seal(&self.0)].concat()
    }

    /// Makes or replaces `file`, whole or not at all, and readable by its owner only.
    pub fn write(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let file = file.as_ref();
        let written = std::path::absolute(file).and_then(|file| {
            let folder = file.parent().unwrap_or(&file);
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&self.to_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(&file)?;
            std::fs::File::open(folder)?.sync_all()
        });
        written.map_err(|cause| Error::Backup(format!("cannot write {}: {cause}", file.display())))
    }

    /// The identity of the cluster that it is of.
    pub fn cluster(&self) -> String {
        format!("{:032x}", self.0.cluster)
    }

    /// When it was taken.
    pub fn taken(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.taken_ms)
    }

    /// The term and index of its last log entry. Of two backups of a cluster, the greater is newer.
    pub fn last_entry(&self) -> (u64, u64) {
        self.0.last.map_or((0, 0), |last| (last.term, last.index))
    }

    /// The zxid of its last change. No token in it is higher.
    pub fn zxid(&self) -> Zxid {
        self.0.state.zxid()
    }

    /// How many znodes it has, lock entries and ephemeral ones included.
    pub fn znodes(&self) -> u64 {
        self.0.state.counters().znodes
    }

    /// How many sessions were open.
    pub fn sessions(&self) -> u64 {
        self.0.state.counters().sessions
    }

    /// Where the members were.
    pub fn peer_addresses(&self) -> &[String] {
        &self.0.peer_addresses
    }
}

impl std::fmt::Debug for Backup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backup").field("cluster", &self.cluster()).finish_non_exhaustive()
    }
}
