//! `quorlock init`: one node founds the cluster of all its peers, and none can found a second.
//!
//! A node first shows that it is entering a cluster, and then asks all its peers. It goes on only if each has the
//! same peers, no cluster, and is not entering one. Of two that try at once, at least one sees the other.
//!
//! The cluster's first entry is a snapshot. It is staged in a file before the folder takes the cluster, so a
//! founder that is cut off after that finishes at its next start.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use openraft::Snapshot;
use quorlock_core::State;
use tokio::sync::oneshot;

use super::{Peering, Presence};
use crate::Error;
use crate::error::At;
use crate::host::random;
use crate::raft::Declined::{self, NotYet, Refused};
use crate::raft::folder::{Folder, JoinedCluster};
use crate::raft::records::{Coverage, MemberAddress, RaftVote};
use crate::raft::restore::{self, Precautions};
use crate::raft::snapshot::{self, Image};
use crate::raft::{Backup, Consensus, blocking, files, state_file};

const STAGED: &str = "founding";

/// So that two founders that have seen each other do not try at the same moment again.
const LONGEST_BACK_OFF: Duration = Duration::from_millis(300);

/// No member has this id among peers, so the founders see a leader that has fallen silent, and elect one.
const NOBODY: u64 = 0;

pub(crate) struct Founded {
    pub cluster: u128,
    pub is_new: bool,
    /// Of a node that has it.
    pub peer_address: String,
}

type Founders = BTreeMap<u64, MemberAddress>;

enum Census {
    Cluster(Founded),
    AllEmpty(Founders),
}

impl Consensus {
    /// The cluster of this node or of a peer. None if this node may found one.
    pub async fn existing_cluster(&self) -> Result<Option<Founded>, Declined> {
        Ok(if let Census::Cluster(it) = self.census().await? { Some(it) } else { None })
    }

    /// A file for a backup that is arriving. It has no name, so nothing is left of it.
    pub async fn scratch_file(&self) -> Result<File, Error> {
        let folder = self.folder.clone();
        blocking(move || tempfile::tempfile_in(folder.path()).at(folder.path())).await
    }

    /// Founds the cluster, unless there is one.
    pub async fn init(&self, backup: Option<(Backup, Precautions)>) -> Result<Founded, Declined> {
        // In a task of its own, since a caller that hangs up must not end its hold on `entering`.
        let (this, (tell, outcome)) = (self.clone(), oneshot::channel());
        self.lifecycle.spawn(async move { _ = tell.send(this.found(backup).await) });
        let outcome = outcome.await.unwrap_or_else(|_| Err(NotYet("the node stops".into())));
        if let Err(NotYet(_)) = outcome {
            tokio::time::sleep(LONGEST_BACK_OFF.mul_f64(random())).await;
        }
        outcome
    }

    fn own_peering(&self) -> Result<&Peering, Declined> {
        let without =
            || Refused("this node has no --peers, and its cluster forms by itself".into());
        self.peering.as_deref().ok_or_else(without)
    }

    async fn found(&self, backup: Option<(Backup, Precautions)>) -> Result<Founded, Declined> {
        let peering = self.own_peering()?;
        let _entering = peering.entering.lock().await;
        // The answers of one round are of different moments. Two that agree show one at which all were empty.
        let founders = match (self.census().await?, self.census().await?) {
            (Census::Cluster(it), _) | (_, Census::Cluster(it)) => return Ok(it),
            (Census::AllEmpty(first), Census::AllEmpty(second)) if first == second => second,
            _ => return Err(NotYet("a peer has changed its folder".into())),
        };
        let (cluster, state) = match backup {
            None => (random(), State::default()),
            Some((mut backup, precautions)) => {
                backup.head.peer_addresses = self.not_empty(&backup.head.peer_addresses).await;
                blocking(move || backup.revive(precautions))
                    .await
                    .map_err(|it| Refused(it.to_string()))?
            }
        };
        let (folder, count) = (self.folder.clone(), founders.len());
        let founded = async {
            blocking(move || stage(&folder, cluster, founders, state)).await?;
            self.install_staged().await
        };
        if let Err(fault) = founded.await {
            self.lifecycle.fail(fault.clone());
            return Err(NotYet(fault.to_string()));
        }
        tracing::info!("founded the cluster {cluster:032x}, of {count} members");
        Ok(Founded { cluster, is_new: true, peer_address: peering.own_address.clone() })
    }

    /// Leaves out the addresses at which a node waits with an empty folder.
    async fn not_empty(&self, addresses: &[String]) -> Vec<String> {
        let mut others = Vec::new();
        for address in addresses {
            if !self.dialer.presence_at(address).await.is_ok_and(|it| it.cluster().is_none()) {
                others.push(address.clone());
            }
        }
        others
    }

    async fn census(&self) -> Result<Census, Declined> {
        let existing = |cluster, peer_address| {
            Census::Cluster(Founded { cluster, is_new: false, peer_address })
        };
        if let Some(cluster) = self.folder.identity().cluster() {
            let known = self.member_addresses().remove(&self.id()).map(|it| it.host_port);
            let own = known.or_else(|| Some(self.peering.as_ref()?.own_address.clone()));
            return Ok(existing(cluster, own.unwrap_or_default()));
        }
        let peering = self.own_peering()?;
        let answers: Vec<_> =
            peering.peers.iter().zip(self.presence_of_peers(peering).await).collect();
        if let Some((address, cluster)) =
            answers.iter().find_map(|(at, it)| Some((at, it.as_ref().ok()?.cluster()?)))
        {
            return Ok(existing(cluster, address.to_string()));
        }
        let mut founders = Founders::new();
        for (address, answer) in answers {
            let presence = answer.map_err(|it| NotYet(format!("not every peer is up: {it}")))?;
            self.check_founder(peering, address, &presence)?;
            let identity = presence.introduction.identity;
            let founder = MemberAddress { host_port: address.clone(), folder: identity.folder };
            if founders.insert(identity.node, founder).is_some() {
                return Err(Refused(format!(
                    "two peers have the id {}; empty the folder at {address}",
                    identity.node
                )));
            }
        }
        // The others would not ask this node before they found a cluster.
        if founders.get(&self.id()).is_none_or(|me| me.folder != self.folder.id()) {
            let own = &peering.own_address;
            return Err(NotYet(format!(
                "its --peer-advertise {own} is not among its --peers; ask a node that is"
            )));
        }
        Ok(Census::AllEmpty(founders))
    }

    fn check_founder(
        &self,
        peering: &Peering,
        address: &str,
        presence: &Presence,
    ) -> Result<(), Declined> {
        let is_rival =
            presence.is_entering && presence.introduction.identity.folder != self.folder.id();
        match &presence.settings {
            None => Err(Refused(format!("the node at {address} has no --peers"))),
            Some((_, theirs)) if *theirs != peering.peers => Err(Refused(format!(
                "the node at {address} has other --peers: {}",
                theirs.join(",")
            ))),
            // A name server can be out of date for a while.
            Some((own, _)) if own != address => Err(NotYet(format!(
                "the node at {address} has the --peer-advertise {own}; spell each as in --peers"
            ))),
            _ if presence.is_called => Err(NotYet(format!(
                "a member of an existing cluster still calls {address}; stop every old node, also those that \
                 are not among the peers"
            ))),
            _ if is_rival => Err(NotYet(format!("the node at {address} is founding the cluster"))),
            _ => Ok(()),
        }
    }

    /// Finishes a founding that was cut off, by `init` or from an initial cluster.
    pub(in crate::raft) async fn finish_entering(&self, peering: &Peering) -> Result<(), Error> {
        let _entering = peering.entering.lock().await;
        self.initialize().await?;
        self.install_staged().await
    }

    async fn install_staged(&self) -> Result<(), Error> {
        let stopped = |cause: &dyn ToString| Error::Raft(cause.to_string());
        let path = staged(&self.folder);
        let Some(file) = files::open(&path)? else { return Ok(()) };
        let is_founder = self.folder.joined_cluster().is_some_and(|it| !it.folders.is_empty());
        let known =
            self.raft.with_raft_state(|it| it.membership_state.effective().log_id().is_some());
        let has_first_entry = known.await.map_err(|it| stopped(&it))?;
        if is_founder && !has_first_entry {
            let path = path.clone();
            let snapshot = blocking(move || {
                let (meta, _) = snapshot::load(&file, &path)?;
                Ok::<_, Error>(Snapshot {
                    meta,
                    snapshot: Image::Stored(File::open(&path).at(&path)?, path),
                })
            });
            // Nobody else has the first entry, so there has been no election.
            let vote = RaftVote::new_committed(1, NOBODY);
            self.raft
                .install_full_snapshot(vote, snapshot.await?)
                .await
                .map_err(|it| stopped(&it))?;
        }
        blocking(move || fs::remove_file(&path).at(&path)).await
    }
}

fn staged(folder: &Folder) -> PathBuf {
    folder.path().join(STAGED)
}

fn stage(
    folder: &Folder,
    cluster: u128,
    founders: Founders,
    mut state: State,
) -> Result<(), Error> {
    let folders = founders.iter().map(|(id, it)| (*id, it.folder)).collect();
    let meta = restore::first_entry(&mut state, founders);
    files::replace_with(&staged(folder), state_file::chunks(&Coverage::from(&meta), &state))?;
    folder.mark(state.version())?;
    folder.record_cluster(JoinedCluster { cluster, folders })
}
