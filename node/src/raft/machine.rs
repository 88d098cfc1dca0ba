//! Hands committed entries to the service, and takes its snapshots.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::BoxFuture;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot};
use parking_lot::Mutex;
use quorlock_core::State;

use super::audit::Auditor;
use super::compaction::Compaction;
use super::proposal::Proposal;
use super::records::{self, RaftEntry, RaftLogId, RaftMeta};
use super::snapshot::{Image, Snapshots};
use super::{Batch, Types, blocking};
use crate::Error;
use crate::lifecycle::Lifecycle;
use crate::threads::Thread;

/// The owner of the state. None of its methods may block.
pub(crate) trait Machine: Send + Sync {
    /// A round applies all the entries that were waiting.
    fn start_round(&self);
    fn end_round(&self);
    /// Applies the next committed batch. Others may see the state between two of its commands.
    fn apply(&self, batch: Batch) -> BoxFuture<'_, ()>;
    /// A copy of the present state.
    fn state(&self) -> State;
    /// Jumps to a later state, whose effects nobody here has seen.
    fn replace(&self, state: State);
}

pub(super) struct StateMachine {
    applier: Arc<Applier>,
    snapshots: Arc<Snapshots>,
    bytes_since_snapshot: u64,
    compaction: Arc<Compaction>,
    service_thread: Thread,
    lifecycle: Lifecycle,
}

impl StateMachine {
    pub fn new(
        machine: Arc<dyn Machine>,
        snapshots: Arc<Snapshots>,
        compaction: Arc<Compaction>,
        auditor: Arc<Auditor>,
        service_thread: Thread,
        lifecycle: Lifecycle,
    ) -> Self {
        let (applied, state) = snapshots.take_loaded().unwrap_or_default();
        machine.replace(state);
        let (applied, finished_index, proposal) = (applied.into(), Arc::default(), Arc::default());
        let applier = Applier {
            machine,
            auditor,
            applied,
            finished_index,
            proposal,
            lifecycle: lifecycle.clone(),
        };
        Self {
            applier: applier.into(),
            snapshots,
            bytes_since_snapshot: 0,
            compaction,
            service_thread,
            lifecycle,
        }
    }

    /// The last entry that was applied whole. openraft learns of it after clients have had their replies.
    pub fn finished_index(&self) -> Arc<AtomicU64> {
        self.applier.finished_index.clone()
    }

    pub fn proposal(&self) -> Arc<Proposal> {
        self.applier.proposal.clone()
    }
}

/// The part that runs on the service thread.
struct Applier {
    machine: Arc<dyn Machine>,
    auditor: Arc<Auditor>,
    applied: Mutex<RaftMeta>,
    finished_index: Arc<AtomicU64>,
    proposal: Arc<Proposal>,
    lifecycle: Lifecycle,
}

impl Applier {
    /// Returns their weight.
    async fn apply_all(self: Arc<Self>, entries: Vec<EntryResponder<Types>>) -> io::Result<u64> {
        let mut bytes = 0;
        self.machine.start_round();
        for (entry, responder) in entries {
            let entry = super::deferred::fetch(entry).await?;
            bytes += records::weight(&entry) as u64;
            self.applied.lock().last_log_id = Some(entry.log_id);
            let batch = self.batch_of(&entry).map_err(|fault| fatal(&self.lifecycle, fault))?;
            if let Some(batch) = batch {
                self.apply_batch(entry.log_id.index, batch).await;
            }
            self.finished_index.store(entry.log_id.index, Ordering::Relaxed);
            if let EntryPayload::Membership(new) = entry.payload {
                self.applied.lock().last_membership =
                    StoredMembershipOf::<Types>::new(Some(entry.log_id), new);
            }
            if let Some(responder) = responder {
                responder.send(());
            }
            tokio::task::coop::consume_budget().await;
        }
        self.machine.end_round();
        Ok(bytes)
    }

    fn batch_of(&self, entry: &RaftEntry) -> Result<Option<Batch>, Error> {
        match &entry.payload {
            EntryPayload::Normal(payload) if let Some(own) = self.proposal.take(payload) => {
                Ok(Some(own))
            }
            _ => records::batch_of(entry),
        }
    }

    async fn apply_batch(&self, index: u64, batch: Batch) {
        let asks_for_digest = self.auditor.observe(&batch);
        self.machine.apply(batch).await;
        if asks_for_digest {
            let voters = self.applied.lock().last_membership.voter_ids().collect();
            self.auditor.begin(index, self.machine.state(), voters);
        }
    }
}

/// Stops the node with our own error, of which openraft would keep only the text.
fn fatal(lifecycle: &Lifecycle, fault: Error) -> io::Error {
    if !lifecycle.is_stopping() {
        lifecycle.fail(fault.clone());
    }
    fault.into()
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<RaftLogId>, StoredMembershipOf<Types>)> {
        let applied = self.applier.applied.lock();
        Ok((applied.last_log_id, applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let applying = self.applier.clone().apply_all(entries.try_collect().await?);
        self.bytes_since_snapshot += self.service_thread.run(applying).await?;
        self.compaction.note_growth(self.bytes_since_snapshot);
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.bytes_since_snapshot = 0;
        Builder {
            meta: self.applier.applied.lock().clone(),
            state: self.applier.machine.state(),
            snapshots: self.snapshots.clone(),
            lifecycle: self.lifecycle.clone(),
        }
    }

    async fn install_snapshot(&mut self, meta: &RaftMeta, image: Image) -> io::Result<()> {
        let (snapshots, covered) = (self.snapshots.clone(), meta.clone());
        let origin = self.applier.auditor.origin.clone();
        let installed = blocking(move || {
            origin.note_copy(covered.last_log_id.map_or(0, |id| id.index))?;
            snapshots.install(&covered, image)
        })
        .await;
        self.applier.machine.replace(installed.map_err(|fault| fatal(&self.lifecycle, fault))?);
        *self.applier.applied.lock() = meta.clone();
        self.bytes_since_snapshot = 0;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        let current = self.snapshots.current().map_err(|fault| fatal(&self.lifecycle, fault))?;
        Ok(current.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

/// Holds a copy of the state, so that it is written out while later entries are applied.
pub(super) struct Builder {
    meta: RaftMeta,
    state: State,
    snapshots: Arc<Snapshots>,
    lifecycle: Lifecycle,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        let (snapshots, meta) = (self.snapshots.clone(), self.meta.clone());
        let state = std::mem::take(&mut self.state);
        let saved =
            blocking(move || snapshots.save(&meta, &state).and_then(|()| snapshots.current()));
        let current = saved.await.map_err(|fault| fatal(&self.lifecycle, fault))?;
        let (_, snapshot) = current.expect("a snapshot was just saved");
        Ok(Snapshot { meta: self.meta.clone(), snapshot })
    }
}
