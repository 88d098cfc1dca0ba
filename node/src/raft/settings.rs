//! Timing and sizes of replication, and the openraft defaults that must not be kept.

use std::sync::Arc;
use std::time::Duration;

pub(super) const HEARTBEAT: Duration = Duration::from_millis(80);

/// Heartbeats are what an idle cluster costs. At this pace one that is late can bring an election,
/// so it is kept for when nothing has been logged for [`IDLE_AFTER`].
pub(super) const IDLE_HEARTBEAT: Duration = Duration::from_millis(250);

/// Keep-alives are logged, so by then any session has a timeout that far outlasts an election.
pub(super) const IDLE_AFTER: Duration = Duration::from_millis(2500);

/// openraft logs a heartbeat as late after this long. It still counts the answer.
const LATE_HEARTBEAT_MS: u64 = 150;

/// Nothing counts as silent before this. [`Pace`](super::pace::Pace) raises it for slow members.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(1);

/// A stream to a peer is given up when it has made no progress for this long. openraft's own
/// deadlines are shorter than a slow fsync.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(5);

/// How long a follower may take to check, store and load a snapshot that it has received.
pub(super) const INSTALL_LIMIT: Duration = Duration::from_secs(300);

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Entries sent in one message. A single larger entry goes alone.
pub(super) const APPEND_BYTES: usize = 1 << 20;

/// Messages sent to a follower ahead of its answers.
pub(super) const PIPELINE_DEPTH: usize = 32;

pub(super) const SNAPSHOT_CHUNK_BYTES: usize = 256 << 10;

/// Above the largest entry: a nearly full batch with its renewals, and then the largest request.
pub(super) const MAX_PEER_FRAME_BYTES: usize = 32 << 20;

/// openraft's timeouts are fixed, so they are set to the longest, and `elections` acts sooner.
pub(super) fn raft(longest_election_timeout: Duration) -> Arc<openraft::Config> {
    let longest_ms = longest_election_timeout.as_millis() as u64;
    let config = openraft::Config {
        cluster_name: "quorlock".into(),
        // `heartbeats` sets their pace.
        enable_heartbeat: false,
        heartbeat_interval: LATE_HEARTBEAT_MS,
        election_timeout_min: longest_ms / 2,
        election_timeout_max: longest_ms,
        // A restarted leader would campaign with no pre-vote, and could split its successor's vote.
        enable_leader_restore: Some(false),
        // A member that was cut off must not unseat a working leader on its return.
        enable_pre_vote: Some(true),
        // Its policy counts entries, whose sizes differ a millionfold. `compaction` counts bytes.
        snapshot_policy: openraft::SnapshotPolicy::Never,
        // Only `compaction` purges, since this too counts entries.
        max_in_snapshot_log_to_keep: u64::MAX,
        backoff: Some("20ms 40ms ...150ms".into()),
        ..Default::default()
    };
    Arc::new(config.validate().expect("they are valid for any timeout that a node accepts"))
}
