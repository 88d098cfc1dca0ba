//! A new cluster from a backup.

use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use openraft::type_config::alias::StoredMembershipOf;
use quorlock_core::{Command, LogEntry};
use quorlock_proto::{DEFAULT_PEER_PORT, address};

use super::backup::{Backup, Head};
use super::folder::{Folder, Identity, JoinedCluster};
use super::records::{LogId, MemberAddress, RaftMembership, RaftMeta};
use super::snapshot::Snapshots;
use super::{Types, log};
use crate::error::At;
use crate::host::{random, unix_ms};
use crate::{Config, Error};

const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// Between the hosts that take and restore a backup.
const CLOCK_TOLERANCE_MS: u64 = 60_000;

/// The first node of a restored cluster. Others then join it.
///
/// ```no_run
/// use quorlock_node::{Backup, Restore};
///
/// let backup = Backup::read("quorlock.backup")?;
/// backup.restore(Restore::new(1, "/var/lib/quorlock").peer_address("10.0.0.1"))?;
/// # Ok::<(), quorlock_node::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Restore {
    id: u64,
    data_dir: PathBuf,
    peer_address: String,
    no_holder_left: bool,
    ignores_old_addresses: bool,
}

impl Restore {
    /// Node `id`, in the empty or missing folder `data_dir`.
    pub fn new(id: u64, data_dir: impl Into<PathBuf>) -> Self {
        let (data_dir, peer_address) = (data_dir.into(), Config::DEFAULT_PEER_LISTEN.into());
        Self { id, data_dir, peer_address, no_holder_left: false, ignores_old_addresses: false }
    }

    /// Where the other members will reach it.
    pub fn peer_address(self, address: impl Into<String>) -> Self {
        Self { peer_address: address.into(), ..self }
    }

    /// States that no client of the old cluster still holds a lock. Otherwise none is admitted for
    /// the longest session timeout, which is ten minutes.
    pub fn no_holder_left(self, no_holder_left: bool) -> Self {
        Self { no_holder_left, ..self }
    }

    /// Goes ahead although something answers at the old members' addresses. That is for a drill,
    /// whose clients are not those of the old cluster.
    pub fn ignore_old_addresses(self, ignores_old_addresses: bool) -> Self {
        Self { ignores_old_addresses, ..self }
    }
}

impl Backup {
    /// Makes the folder of a new one-node cluster, and returns that cluster's identity.
    ///
    /// It has the backup's znodes and users, and no session. Its tokens start above any that the old
    /// cluster can have issued, provided that this host's clock is right. The old cluster must have
    /// stopped for good.
    pub fn restore(self, restore: Restore) -> Result<String, Error> {
        let Self { head, mut state } = self;
        let Head { peer_addresses, taken_ms, cluster: old_cluster, .. } = head;
        let Restore { id, data_dir, .. } = &restore;
        let address = MemberAddress {
            host_port: address::parse(&restore.peer_address, DEFAULT_PEER_PORT)?,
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
        quorlock_core::restore(&mut state, now_ms, !restore.no_holder_left)
            .map_err(|it| Error::Backup(it.to_string()))?;
        LogEntry::new(now_ms).apply(&mut state, Command::Members([*id].into()));

        // The snapshot stands for the log's first entry, so whoever joins is sent it.
        let first = Some(LogId { term: 0, index: 0 }.into());
        // Clients know it for their cluster's successor by the half that it keeps.
        let cluster = old_cluster >> 64 << 64 | u128::from(random::<u64>());
        let joined = Some(JoinedCluster { cluster, folders: [].into() });
        let identity = Identity { node: *id, folder: address.folder, founders: None, joined };
        let alone = RaftMembership::new(
            vec![[*id].into()],
            std::collections::BTreeMap::from([(*id, address)]),
        );
        let last_membership = StoredMembershipOf::<Types>::new(first, alone.at(data_dir)?);
        let folder = Folder::open_or_create(data_dir, |path| {
            log::create(path)?;
            Snapshots::open(path)?
                .save(&RaftMeta { last_log_id: first, last_membership }, &state)?;
            Ok(identity.clone())
        })?;
        let is_ours = folder.identity() == identity;
        let marked = if is_ours { folder.mark(state.version()) } else { Err(occupied()) };
        folder.unlock();
        marked.map(|()| format!("{cluster:032x}"))
    }
}

fn answers(address: &str) -> bool {
    let mut resolved = address.to_socket_addrs().into_iter().flatten();
    resolved.any(|address| TcpStream::connect_timeout(&address, PROBE_PATIENCE).is_ok())
}
