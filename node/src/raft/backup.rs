//! Backups, and new clusters from them.

use std::io::Write;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{LogIdOptionExt, RaftLogReader};
use quorlock_core::{Command, State};
use quorlock_proto::{DEFAULT_PEER_PORT, address};
use serde::{Deserialize, Serialize};

use super::folder::{Folder, Identity, Roster};
use super::records::{self, LogId, RaftMembership, RaftMeta, Seat};
use super::snapshot::Snapshots;
use super::{Consensus, Storage, Types, blocking, files, log};
use crate::error::At;
use crate::host::{random, unix_ms};
use crate::{Config, Error};

const MAGIC: &[u8] = b"quorlock backup\n";

const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// Between the hosts that take and restore a backup.
const CLOCK_TOLERANCE_MS: u64 = 60_000;

/// A cluster's whole state at one moment, sessions' secrets included. Its methods block, unless they
/// are async.
pub struct Backup(Content);

#[derive(Serialize, Deserialize)]
struct Content {
    cluster: u128,
    taken_ms: u64,
    last: Option<LogId>,
    peer_addresses: Vec<String>,
    state: State,
}

/// The first node of a restored cluster. Others then join it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Restore {
    id: u64,
    data_dir: PathBuf,
    peer_address: String,
    no_holder_is_left: bool,
    ignores_old_addresses: bool,
}

impl Restore {
    /// Node `id`, in the empty or missing folder `data_dir`.
    pub fn new(id: u64, data_dir: impl Into<PathBuf>) -> Self {
        let (data_dir, peer_address) = (data_dir.into(), Config::DEFAULT_PEER_LISTEN.into());
        Self { id, data_dir, peer_address, no_holder_is_left: false, ignores_old_addresses: false }
    }

    /// Where the other members will reach it.
    pub fn peer_address(self, address: impl Into<String>) -> Self {
        Self { peer_address: address.into(), ..self }
    }

    /// States that no client of the old cluster still holds a lock. Otherwise none is admitted for
    /// the longest session timeout, which is ten minutes.
    pub fn no_holder_is_left(self, no_holder_is_left: bool) -> Self {
        Self { no_holder_is_left, ..self }
    }

    /// Goes ahead although something answers at the old members' addresses. That is for a drill,
    /// whose clients are not those of the old cluster.
    pub fn ignore_old_addresses(self, ignores_old_addresses: bool) -> Self {
        Self { ignores_old_addresses, ..self }
    }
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
    pub fn zxid(&self) -> u64 {
        self.0.state.zxid().get()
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

    /// Makes the folder of a new one-node cluster, and returns that cluster's identity.
    ///
    /// It has the backup's znodes and users, and no session. Its tokens start above any that the old
    /// cluster can have issued, provided that this host's clock is right. The old cluster must have
    /// stopped for good.
    pub fn restore(self, restore: Restore) -> Result<String, Error> {
        let Content { mut state, peer_addresses, taken_ms, cluster: old_cluster, .. } = self.0;
        let Restore { id, data_dir, .. } = &restore;
        let seat = Seat {
            address: address::parse(&restore.peer_address, DEFAULT_PEER_PORT)?,
            folder: random(),
        };
        let occupied = || Error::WrongFolder {
            folder: data_dir.clone(),
            problem: "has a node's data; move that away, or restore into an empty folder".into(),
        };
        if Folder::exists(data_dir)? {
            return Err(occupied());
        }
        let mut old = peer_addresses.iter().filter(|_| !restore.ignores_old_addresses);
        if let Some(address) = old.find(|address| answers(address)) {
            return Err(Error::Backup(format!(
                "something answers at {address}, where a member of the old cluster was. Two clusters \
                 would grant the same locks, so stop every old node first"
            )));
        }
        let now_ms = unix_ms();
        if now_ms + CLOCK_TOLERANCE_MS < taken_ms {
            let problem =
                "this host's clock is behind the backup, and new tokens rest on it; set it first";
            return Err(Error::Backup(problem.into()));
        }
        state
            .restore(now_ms, !restore.no_holder_is_left)
            .map_err(|it| Error::Backup(it.to_string()))?;
        state.apply(Command::Members([*id].into()), now_ms, &mut Vec::new());

        // The snapshot stands for the log's first entry, so whoever joins is sent it.
        let first = Some(LogId { term: 0, index: 0 }.into());
        // Clients know it for their cluster's successor by the half that it keeps.
        let cluster = old_cluster >> 64 << 64 | u128::from(random::<u64>());
        let roster = Some(Roster { cluster, folders: [].into() });
        let identity = Identity { node: *id, folder: seat.folder, founders: None, roster };
        let alone = RaftMembership::new(
            vec![[*id].into()],
            std::collections::BTreeMap::from([(*id, seat)]),
        );
        let last_membership = StoredMembershipOf::<Types>::new(first, alone.at(data_dir)?);
        let folder = Folder::open_or_create(data_dir, |path| {
            log::create(path)?;
            Snapshots::open(path)?
                .save(&RaftMeta { last_log_id: first, last_membership }, &state)?;
            Ok(identity.clone())
        })?;
        folder.unlock();
        if folder.identity() == identity { Ok(format!("{cluster:032x}")) } else { Err(occupied()) }
    }
}

fn answers(address: &str) -> bool {
    let mut resolved = address.to_socket_addrs().into_iter().flatten();
    resolved.any(|address| TcpStream::connect_timeout(&address, PROBE_PATIENCE).is_ok())
}

impl std::fmt::Debug for Backup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backup").field("cluster", &self.cluster()).finish_non_exhaustive()
    }
}
