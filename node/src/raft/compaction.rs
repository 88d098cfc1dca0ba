//! When a snapshot is taken, and how much of the log outlives it.

use std::sync::Arc;

use tokio::sync::Notify;

use super::Raft;
use super::log::LogStore;
use super::records::RaftLogId;
use super::snapshot::Snapshots;

/// Keeping these spares a follower that is a moment behind from needing the whole snapshot.
const TAIL_ENTRIES: usize = 256;

pub(super) struct Compaction {
    snapshots: Arc<Snapshots>,
    least_bytes: u64,
    snapshot_due: Notify,
}

impl Compaction {
    pub fn new(snapshots: Arc<Snapshots>, least_bytes: u64) -> Arc<Self> {
        Arc::new(Self { snapshots, least_bytes, snapshot_due: Notify::new() })
    }

    /// How much log is worth a snapshot. Growing with the last one keeps the cost per command constant.
    fn snapshot_threshold(&self) -> u64 {
        self.least_bytes.max(self.snapshots.size())
    }

    pub fn note_growth(&self, bytes_since_snapshot: u64) {
        if bytes_since_snapshot >= self.snapshot_threshold() {
            self.snapshot_due.notify_one();
        }
    }

    pub async fn run(self: Arc<Self>, raft: Raft, log: LogStore) {
        let take_snapshots = async {
            loop {
                self.snapshot_due.notified().await;
                _ = raft.trigger().snapshot().await;
            }
        };
        let purge = async {
            let (mut progress, mut seen) = (raft.watch_snapshot_progress(), None);
            while let Ok(newest) = progress.wait_until(move |newest| *newest != seen).await {
                seen = newest;
                let purge_point = |last: RaftLogId| {
                    log.purge_point(last.index, TAIL_ENTRIES, self.snapshot_threshold())
                };
                if let Some(index) = newest.and_then(purge_point) {
                    _ = raft.trigger().purge_log(index).await;
                }
            }
        };
        tokio::join!(take_snapshots, purge);
    }
}
