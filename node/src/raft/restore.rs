//! A new cluster from a backup.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use openraft::type_config::alias::StoredMembershipOf;
use quorlock_core::{Command, LogEntry, State};
use quorlock_proto::{DEFAULT_PEER_PORT, address};

use super::backup::{Backup, Head};
use super::folder::{Folder, Identity, JoinedCluster};
use super::records::{LogId, MemberAddress, RaftMembership, RaftMeta};
use super::snapshot::Snapshots;
use super::{Types, log};
use crate::host::{random, unix_ms};
use crate::{Config, Error, codec};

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
    precautions: Precautions,
}

/// Which of them the operator has waived.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Precautions {
    pub no_holder_left: bool,
    pub ignores_old_addresses: bool,
}

impl Restore {
    /// Node `id`, in the empty or missing folder `data_dir`.
    pub fn new(id: u64, data_dir: impl Into<PathBuf>) -> Self {
        let (data_dir, peer_address) = (data_dir.into(), Config::DEFAULT_PEER_LISTEN.into());
        Self { id, data_dir, peer_address, precautions: Precautions::default() }
    }

    /// Where the other members will reach it.
    pub fn peer_address(self, address: impl Into<String>) -> Self {
        Self { peer_address: address.into(), ..self }
    }

    /// States that no client of the old cluster still holds a lock. Otherwise none is admitted for
    /// the longest session timeout, which is ten minutes.
    pub fn no_holder_left(mut self, no_holder_left: bool) -> Self {
        self.precautions.no_holder_left = no_holder_left;
        self
    }

    /// Goes ahead although something answers at the old members' addresses. That is for a drill,
    /// whose clients are not those of the old cluster.
    pub fn ignore_old_addresses(mut self, ignores_old_addresses: bool) -> Self {
        self.precautions.ignores_old_addresses = ignores_old_addresses;
        self
    }
}

impl Backup {
    /// Makes the folder of a new one-node cluster, and returns that cluster's identity.
    ///
    /// It has the backup's znodes and users, and no session. Its tokens start above any that the old
    /// cluster can have issued, provided that this host's clock is right. The old cluster must have
    /// stopped for good.
    pub fn restore(self, restore: Restore) -> Result<String, Error> {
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
        let (cluster, mut state) = self.revive(restore.precautions)?;
        let joined = Some(JoinedCluster { cluster, folders: [].into() });
        let identity = Identity { node: *id, folder: address.folder, founders: None, joined };
        let meta = first_entry(&mut state, [(*id, address)].into());
        let folder = Folder::open_or_create(data_dir, |path| {
            log::create(path)?;
            Snapshots::open(path)?.save(&meta, &state)?;
            Ok(identity.clone())
        })?;
        let is_ours = folder.identity() == identity;
        let marked = if is_ours { folder.mark(state.version()) } else { Err(occupied()) };
        folder.unlock();
        marked.map(|()| format!("{cluster:032x}"))
    }

    /// Whether the cluster of this identity began with this backup.
    pub fn was_restored_as(&self, cluster: &str) -> bool {
        u128::from_str_radix(cluster, 16).is_ok_and(|it| it >> 32 << 32 == self.head.successor())
    }

    /// The identity and the state of a cluster that goes on from it.
    pub(super) fn revive(self, precautions: Precautions) -> Result<(u128, State), Error> {
        let cluster = self.head.successor() | u128::from(random::<u32>());
        let Self { head: Head { peer_addresses, taken_ms, .. }, mut state } = self;
        let mut old = peer_addresses.iter().filter(|_| !precautions.ignores_old_addresses);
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
        quorlock_core::restore(&mut state, now_ms, !precautions.no_holder_left)
            .map_err(|it| Error::Backup(it.to_string()))?;
        Ok((cluster, state))
    }
}

impl Head {
    /// The identity of a restored cluster, but for its last quarter. Clients know it for their cluster's successor
    /// by the half that it keeps, and the third quarter tells the backup.
    fn successor(&self) -> u128 {
        let backup = crc32fast::hash(&codec::encode(&(self.cluster, self.taken_ms)));
        self.cluster >> 64 << 64 | u128::from(backup) << 32
    }
}

/// Gives `state` its members. A snapshot of it then stands for the log's first entry, so all others are sent it.
pub(super) fn first_entry(state: &mut State, members: BTreeMap<u64, MemberAddress>) -> RaftMeta {
    let ids: BTreeSet<_> = members.keys().copied().collect();
    LogEntry::new(unix_ms()).apply(state, Command::Members(ids.clone()));
    let first = Some(LogId { term: 0, index: 0 }.into());
    let voters = RaftMembership::new(vec![ids], members).expect("each voter has an address");
    RaftMeta {
        last_log_id: first,
        last_membership: StoredMembershipOf::<Types>::new(first, voters),
    }
}

fn answers(address: &str) -> bool {
    let mut resolved = address.to_socket_addrs().into_iter().flatten();
    resolved.any(|address| TcpStream::connect_timeout(&address, PROBE_PATIENCE).is_ok())
}
