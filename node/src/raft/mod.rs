//! Replication: a durable log of command batches, agreed through openraft.
//!
//! Only this module names openraft or sled. It knows nothing of sessions or locks. Above it are
//! [`Consensus`], which appends batches, and [`Machine`], to which every member hands each
//! committed batch.

mod audit;
mod backup;
mod compaction;
mod contact;
mod deferred;
mod elections;
mod files;
mod folder;
mod formation;
mod heartbeats;
mod leadership;
mod log;
mod machine;
mod membership;
mod pace;
mod peer;
mod peering;
mod proposal;
mod read_index;
mod records;
mod restore;
mod settings;
mod snapshot;
mod state_file;
mod storage;
mod succession;
mod versions;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use openraft::async_runtime::WatchReceiver;
use openraft::impls::TokioRuntime as Runtime;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use quorlock_core::Command;
use quorlock_proto::address::ClientTls;
use tokio::sync::{Notify, mpsc, watch};
use tonic::service::Routes;

use self::audit::{Auditor, Origin};
use self::compaction::Compaction;
use self::contact::Contact;
pub use self::files::put_in_place;
use self::folder::{Folder, Identity};
use self::machine::StateMachine;
use self::pace::Pace;
use self::peer::{Dialer, Network};
use self::peering::Peering;
use self::proposal::Proposal;
use self::records::{MemberAddress, Payload};
use self::snapshot::Snapshots;
use self::storage::Storage;
use self::versions::Versions;
use crate::host::blocking;
use crate::lifecycle::Lifecycle;
use crate::threads::{Thread, Threads};
use crate::{Config, Error};

pub(crate) use self::backup::CutOff;
pub use self::backup::{Backup, BackupDraft};
pub(crate) use self::leadership::{Leadership, NotCommitted};
pub use self::log::panics::quiet_storage_panics;
pub(crate) use self::machine::Machine;
pub(crate) use self::membership::{Declined, Member};
pub(crate) use self::peer::{Intake, NoRelay, Relay, Strains};
pub(crate) use self::peering::Founded;
pub(crate) use self::records::Batch;
pub(crate) use self::restore::Precautions;
pub use self::restore::Restore;
pub(crate) use self::versions::Build;

openraft::declare_raft_types!(
    pub(crate) Types:
        AsyncRuntime = Runtime,
        D = Payload,
        R = (),
        Node = MemberAddress,
        // Textbook Raft. The default allows several leaders in one term.
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, u64>,
);

type Raft = openraft::Raft<Types, StateMachine>;

/// A way into the log of one leadership. It keeps its order, and closes when it may have lost some.
///
/// It is unbounded, so that a renewal never waits to get in. Each connection's window bounds it.
pub(crate) type Route = mpsc::UnboundedSender<Vec<Command>>;

/// What an operator may want to know of this member's replication.
#[derive(Debug)]
pub(crate) struct Progress {
    pub cluster: Option<String>,
    pub members: BTreeMap<u64, Member>,
    /// Of those members that have answered since this node started.
    pub builds: BTreeMap<u64, Build>,
    pub term: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    pub purged_index: u64,
    pub compared_index: u64,
    pub snapshots_received: u64,
    pub sync_times: Histogram,
}

/// How far this member's log has come.
pub(crate) struct Positions {
    pub last: u64,
    /// By the cluster, if a leader has told it so far.
    pub committed: Option<u64>,
    pub applied: u64,
}

/// What consensus needs from the rest of the node.
pub(crate) struct Surroundings<'a> {
    pub peer_address: SocketAddr,
    pub tls: Option<ClientTls>,
    pub machine: Arc<dyn Machine>,
    pub threads: &'a Threads,
}

/// This member's part in the cluster.
#[derive(Clone)]
pub(crate) struct Consensus {
    raft: Raft,
    folder: Arc<Folder>,
    snapshots: Arc<Snapshots>,
    machine: Arc<dyn Machine>,
    dialer: Arc<Dialer>,
    contact: Arc<Mutex<Contact>>,
    leader_is_dead: Arc<Notify>,
    leaderships: watch::Sender<Option<Leadership>>,
    proposal: Arc<Proposal>,
    service_thread: Thread,
    versions: Arc<Versions>,
    auditor: Arc<Auditor>,
    finished_index: Arc<AtomicU64>,
    would_found_alone: bool,
    /// Set on a node that runs with `--peers`.
    peering: Option<Arc<Peering>>,
    sync_times: Histogram,
    lifecycle: Lifecycle,
}

impl Consensus {
    /// Call it on the consensus thread.
    pub async fn start(
        config: &Config,
        Surroundings { peer_address, tls, machine, threads }: Surroundings<'_>,
        lifecycle: &Lifecycle,
    ) -> Result<(Self, Storage), Error> {
        let (peers, mine, tasks) = (config.peers_to_join()?, config.clone(), lifecycle.clone());
        let peering = Peering::of(config)?;
        let open = move || {
            let folder = Folder::open(&mine, peer_address, log::create)?;
            audit::check_not_diverged(folder.path())?;
            Ok::<_, Error>((Origin::open(folder.path())?, Storage::open(folder, tasks)?))
        };
        let (origin, storage) = blocking(open).await?;
        let (folder, snapshots) = (storage.folder.clone(), storage.snapshots.clone());
        let compaction = Compaction::new(snapshots.clone(), config.snapshot_after_bytes);
        let auditor = Arc::new(Auditor::new(folder.node(), storage.log.last_index(), origin));
        let state_machine = StateMachine::new(
            machine.clone(),
            snapshots.clone(),
            compaction.clone(),
            auditor.clone(),
            threads.service.clone(),
            lifecycle.clone(),
        );
        let (finished_index, proposal) = (state_machine.finished_index(), state_machine.proposal());
        let pace = Pace::new(config.min_election_timeout);
        let settings = settings::raft(pace.longest_election_timeout());
        let dialer = Dialer::new(folder.clone(), tls, pace, threads.consensus.clone());
        let network = Network::new(dialer.clone(), lifecycle.clone());
        let started =
            Raft::new(folder.node(), settings, network, storage.log.clone(), state_machine).await;
        let raft = match started {
            Ok(raft) => raft,
            Err(cause) => {
                storage.close().await;
                return Err(lifecycle.fault().unwrap_or_else(|| Error::Raft(cause.to_string())));
            }
        };

        // Its metrics may not be filled in yet.
        let term = raft.with_raft_state(|state| state.vote_ref().leader_id.term).await;
        let contact = Arc::new(Mutex::new(Contact::new(term.unwrap_or_default())));
        let consensus = Self {
            raft: raft.clone(),
            folder,
            snapshots,
            machine,
            dialer,
            contact,
            leader_is_dead: Arc::default(),
            leaderships: watch::Sender::default(),
            proposal,
            service_thread: threads.service.clone(),
            versions: Arc::default(),
            auditor,
            finished_index,
            would_found_alone: config.would_found_alone(),
            peering,
            sync_times: storage.log.sync_times.clone(),
            lifecycle: lifecycle.clone(),
        };
        if let Err(fault) = consensus.check_not_alone().await {
            consensus.stop().await;
            storage.close().await;
            return Err(fault);
        }
        lifecycle.spawn(consensus.clone().announce_leaderships());
        lifecycle.spawn(consensus.clone().campaign_while_leaderless());
        lifecycle.spawn(consensus.clone().supervise(peers));
        lifecycle.spawn(consensus.clone().send_heartbeats_while_leading());
        lifecycle.spawn(consensus.clone().watch_builds());
        lifecycle.spawn(storage.log.clone().keep_spilling(storage.folder.path().into()));
        lifecycle.spawn(compaction.run(raft, storage.log.clone()));
        Ok((consensus, storage))
    }

    /// Enters the cluster, then stops the node if it is removed or openraft stops by itself.
    async fn supervise(self, peers: Vec<String>) {
        let entered = match &self.peering {
            Some(peering) => self.finish_entering(peering).await,
            None => self.enter(&peers).await,
        };
        if let Err(fault) = entered {
            return self.lifecycle.fail(fault);
        }
        let peers = self.peering.as_ref().map_or(&peers, |it| &it.peers);
        self.lifecycle.fail(tokio::select! {
            fault = self.wait_until_excluded(peers) => fault,
            fault = self.raft_stopped() => fault,
            Some(fault) = async { Some(self.stay_enlisted(self.peering.as_ref()?).await) } => fault,
        });
    }

    async fn raft_stopped(&self) -> Error {
        let mut updates = self.raft.server_metrics();
        while updates.changed().await.is_ok() {}
        let state = self.raft.metrics().borrow_watched().running_state.clone();
        let cause = state.map_or_else(|fatal| fatal.to_string(), |()| "its task panicked".into());
        Error::Raft(cause)
    }

    pub fn id(&self) -> u64 {
        *self.raft.node_id()
    }

    /// The services for the other members. Commands that they relay go to `intake`.
    pub fn peer_routes(&self, intake: Arc<dyn Intake>) -> Routes {
        peer::routes(self.clone(), intake)
    }

    /// Why this node is in no cluster yet, if it is not.
    pub fn outside(&self) -> Option<String> {
        match self.folder.identity() {
            _ if let Some(peering) = &self.peering => {
                self.member_addresses().is_empty().then(|| peering.waits_for())
            }
            Identity { founders: Some(_), joined: None, .. } => {
                Some("the cluster has not formed; start all its initial members".into())
            }
            Identity { founders: None, .. } if self.member_addresses().is_empty() => {
                Some("this node waits for `quorlock member add`".into())
            }
            _ => None,
        }
    }

    pub fn positions(&self) -> Positions {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        Positions {
            last: metrics.last_log_index.unwrap_or(0),
            committed: metrics.cluster_committed.map(|id| id.index),
            applied: metrics.last_applied.map_or(0, |id| id.index),
        }
    }

    pub fn progress(&self) -> Progress {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let index = |id: Option<records::RaftLogId>| id.map_or(0, |id| id.index);
        let mut members = self.members();
        if let Some(founders) = self.folder.identity().founders.filter(|_| members.is_empty()) {
            let unseen =
                |peer_address| Member { peer_address, is_learner: false, lag: None, silence: None };
            members.extend(founders.0.into_iter().map(|(id, address)| (id, unseen(address))));
        }
        Progress {
            cluster: self.folder.joined_cluster().map(|joined| format!("{:032x}", joined.cluster)),
            members,
            builds: self.versions.builds.lock().clone(),
            term: metrics.current_term,
            applied_index: index(metrics.last_applied)
                .max(self.finished_index.load(Ordering::Relaxed)),
            snapshot_index: index(metrics.snapshot),
            purged_index: index(metrics.purged),
            compared_index: self.auditor.agreed_index(),
            snapshots_received: self.snapshots.received.load(Ordering::Relaxed),
            sync_times: self.sync_times.clone(),
        }
    }

    pub async fn stop(&self) {
        _ = self.raft.shutdown().await;
    }
}
