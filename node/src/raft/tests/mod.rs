//! openraft's own storage suite, and what that leaves out: reopening, damage and a removed leader.

mod decoders;
mod formats;
mod removal;
mod reopening;
mod replay;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::folder::Folder;
use super::log::LogStore;
use super::machine::StateMachine;
use super::{Storage, Types};
use crate::lifecycle::Lifecycle;
use crate::service::Replica;
use crate::{Config, Error};

fn open(folder: &Path) -> Result<Storage, Error> {
    let folder =
        Folder::open(&Config::new(1, folder), ([127, 0, 0, 1], 1).into(), super::log::create)?;
    Storage::open(folder, Lifecycle::default())
}

fn state_machine(storage: &Storage) -> StateMachine {
    let replica = Arc::new(Replica::new(0));
    let never = super::Compaction::new(storage.snapshots.clone(), u64::MAX);
    let origin = super::audit::Origin::open(storage.folder.path()).unwrap();
    let auditor = Arc::new(super::audit::Auditor::new(1, 0, origin));
    let (here, lifecycle) = Default::default();
    StateMachine::new(replica, storage.snapshots.clone(), never, auditor, here, lifecycle)
}

/// Oldest first.
fn segments(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder.join("log")).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

struct Fresh;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let storage = open(folder.path()).unwrap();
        Ok((folder, storage.log.clone(), state_machine(&storage)))
    }
}

#[tokio::test]
async fn the_storage_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}
