//! Decides which commands share a log entry.

use std::collections::VecDeque;
use std::time::Duration;

use quorlock_core::Command;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::raft::Route;
use crate::{codec, host};

/// Frames waiting for the next entry. When they are this many, connections are not read.
const BACKLOG: usize = 1024;

/// An entry this large takes no further frame.
const ENTRY_FILL_BYTES: usize = 1 << 20;

/// Clients answer one entry within moments of each other, and one that just misses the next waits a
/// whole commit. So an entry smaller than the last few waits for more, until none has come for this
/// long. That is below the resolution of timers, and is spent polling the sockets.
const LULL: Duration = Duration::from_micros(200);

/// Nor does it wait longer than this in all, which is about what a commit takes.
const LINGER: Duration = Duration::from_millis(1);

/// How many entries "the last few" are. A lone client, whose entries are all alike, never lingers.
const MEMORY: usize = 8;

pub(super) struct Batcher {
    backlog: mpsc::Receiver<Vec<Command>>,
    recent_sizes: VecDeque<usize>,
}

impl Batcher {
    /// The route closes when the batcher is dropped.
    pub fn new() -> (Route, Self) {
        let (route, backlog) = mpsc::channel(BACKLOG);
        (route, Self { backlog, recent_sizes: [0; MEMORY].into() })
    }

    /// Takes the commands that are waiting. If there are none, waits for some, up to `limit`.
    pub async fn gather(&mut self, limit: Duration) -> Vec<Command> {
        let first = tokio::time::timeout(limit, self.backlog.recv()).await;
        let mut commands = first.ok().flatten().unwrap_or_default();
        let mut bytes = codec::encoded_size(&commands);
        let usual = self.recent_sizes.iter().copied().max().unwrap_or(0);
        let (started, mut lull_since) = (Instant::now(), None);
        while bytes < ENTRY_FILL_BYTES {
            if let Ok(more) = self.backlog.try_recv() {
                bytes += codec::encoded_size(&more);
                commands.extend(more);
                lull_since = None;
            } else if commands.len() < usual
                && lull_since.get_or_insert_with(Instant::now).elapsed() < LULL
                && started.elapsed() < LINGER
            {
                host::poll_sockets().await;
            } else {
                break;
            }
        }
        self.recent_sizes.pop_front();
        self.recent_sizes.push_back(commands.len());
        commands
    }
}
