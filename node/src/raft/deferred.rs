//! Log entries that are read only when the first of them is applied. openraft fetches all that it is
//! going to apply at once, which after a restart is the whole log.

use std::io;
use std::sync::{Arc, OnceLock};

use openraft::EntryPayload;

use super::records::{Payload, RaftEntry};
use crate::host::blocking;

#[derive(Clone)]
pub(crate) struct Deferred(Arc<(Box<Read>, OnceLock<Vec<RaftEntry>>)>);

type Read = dyn Fn() -> io::Result<Vec<RaftEntry>> + Send + Sync;

impl Deferred {
    /// `read` blocks, and gives consecutive entries.
    pub(super) fn new(read: Box<Read>) -> Self {
        Self(Arc::new((read, OnceLock::new())))
    }
}

impl PartialEq for Deferred {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The entry itself, if `entry` only stands for it.
pub(super) async fn fetch(entry: RaftEntry) -> io::Result<RaftEntry> {
    let EntryPayload::Normal(Payload::Deferred(Deferred(run))) = &entry.payload else {
        return Ok(entry);
    };
    if run.1.get().is_none() {
        let reader = run.clone();
        _ = run.1.set(blocking(move || reader.0()).await?);
    }
    let found = run.1.get().into_iter().flatten().find(|it| it.log_id == entry.log_id);
    found
        .cloned()
        .ok_or_else(|| io::Error::other(format!("entry {} is not in its run", entry.log_id)))
}
