//! Opening and closing a data folder's files together.

use std::sync::Arc;

use super::folder::Folder;
use super::log::LogStore;
use super::snapshot::Snapshots;
use crate::Error;
use crate::host::blocking;
use crate::lifecycle::Lifecycle;

/// The open files of a member.
pub(crate) struct Storage {
    pub(super) folder: Arc<Folder>,
    pub(super) log: LogStore,
    pub(super) snapshots: Arc<Snapshots>,
}

impl Storage {
    pub(super) fn open(folder: Folder, lifecycle: Lifecycle) -> Result<Self, Error> {
        let folder = Arc::new(folder);
        let snapshots = Arc::new(Snapshots::open(folder.path())?);
        let log = LogStore::open(folder.path(), snapshots.last_entry(), lifecycle)?;
        Ok(Self { folder, log, snapshots })
    }

    /// Finishes the writes under way, then lets another node have the folder.
    pub async fn close(self) {
        self.log.close().await;
        blocking(move || {
            self.snapshots.close();
            self.folder.unlock();
        })
        .await;
    }
}
