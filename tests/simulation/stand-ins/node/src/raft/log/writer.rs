//! Stands in for `raft/log/writer.rs`, on a disk that loses unsynced writes in a crash.

use std::path::Path;

use prometheus_client::metrics::histogram::Histogram;
use quorlock_proto::host::{self, process};
use tokio::sync::mpsc;

use super::{Job, Record, Round};
use crate::Error;
use crate::lifecycle::Lifecycle;
use crate::raft::files;

pub(super) type Jobs = mpsc::UnboundedSender<Job>;

pub(super) struct Journal;

impl Journal {
    pub fn open(folder: &Path, mut replay: impl FnMut(Record)) -> Result<Self, Error> {
        for sealed in process().read_log() {
            replay(files::unseal(&sealed, folder)?);
        }
        Ok(Self)
    }

    pub fn path(&self) -> &Path {
        Path::new("log")
    }
}

pub(super) fn start(_: Journal, _: Histogram, _: Lifecycle) -> std::io::Result<Jobs> {
    let (jobs, mut queue) = mpsc::unbounded_channel();
    host::spawn(async move {
        let mut taken = Vec::new();
        while queue.recv_many(&mut taken, usize::MAX).await > 0 {
            let Round { records, waiting, closer } = taken.drain(..).collect();
            process().append_log(records.iter().map(files::seal).collect()).await;
            waiting.into_iter().for_each(|durable| durable.io_completed(Ok(())));
            if closer.is_some() {
                break;
            }
        }
    });
    Ok(jobs)
}
