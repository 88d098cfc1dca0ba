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

/// A follower campaigns after the leader's lease, which is the maximum, plus one such timeout.
/// A restart counts as a message from the leader.
const ELECTION_TIMEOUT_MS: [u64; 2] = [200, 350];
pub(super) const LEASE: Duration = Duration::from_millis(ELECTION_TIMEOUT_MS[1]);

/// Between the campaigns of followers that know their leader to be dead. It is time enough for a
/// pre-vote, and for the vote request that follows it to arrive.
pub(super) const CAMPAIGN_TURN: Duration = Duration::from_millis(25);

/// A leader that has not heard from a quorum for this long, or a follower that has not heard from
/// its leader, sends its clients away.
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

pub(super) fn raft() -> Arc<openraft::Config> {
    let config = openraft::Config {
        cluster_name: "quorlock".into(),
        // `heartbeats` sets their pace.
        enable_heartbeat: false,
        heartbeat_interval: LATE_HEARTBEAT_MS,
        election_timeout_min: ELECTION_TIMEOUT_MS[0],
        election_timeout_max: ELECTION_TIMEOUT_MS[1],
        // A restarted leader would campaign with no pre-vote, and could split its successor's vote.
        enable_leader_restore: Some(false),
        // A member that was cut off must not unseat a working leader on its return.
        enable_pre_vote: Some(true),
        // A leader that reaches only a minority must go quiet, or it holds up their election.
        quorum_loss_probe_interval: Some(2 * ELECTION_TIMEOUT_MS[1]),
        // Its policy counts entries, whose sizes differ a millionfold. `compaction` counts bytes.
        snapshot_policy: openraft::SnapshotPolicy::Never,
        // Only `compaction` purges, since this too counts entries.
        max_in_snapshot_log_to_keep: u64::MAX,
        backoff: Some("20ms 40ms ...150ms".into()),
        ..Default::default()
    };
    Arc::new(config.validate().expect("the settings are constants, and are tested"))
}
