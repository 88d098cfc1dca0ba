//! Whether this member's state is a *copy*: it came in another member's snapshot, and no comparison
//! has confirmed it since. A copy repeats the errors of its source, so it is no second witness.

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::Error;
use crate::error::At;
use crate::raft::files;

/// Has the index of the snapshot's last entry.
const MARKER: &str = "copied";

/// Every method blocks.
pub(in crate::raft) struct Origin {
    marker: PathBuf,
    copied_at: Mutex<Option<u64>>,
}

impl Origin {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let marker = folder.join(MARKER);
        let index = files::read(&marker)?.map(|it| files::unseal(&it, &marker)).transpose()?;
        Ok(Self { marker, copied_at: Mutex::new(index) })
    }

    pub(super) fn is_copy(&self) -> bool {
        self.copied_at.lock().is_some()
    }

    /// Call it before a snapshot that reaches entry `index` is installed.
    pub fn note_copy(&self, index: u64) -> Result<(), Error> {
        let mut copied_at = self.copied_at.lock();
        *copied_at = Some(index);
        files::replace(&self.marker, &files::seal(&index))
    }

    /// The state that this member had at entry `index` was right.
    pub(super) fn confirm(&self, index: u64) -> Result<(), Error> {
        let mut copied_at = self.copied_at.lock();
        match copied_at.take_if(|at| *at < index) {
            Some(_) => fs::remove_file(&self.marker).at(&self.marker),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_stays_a_copy_across_restarts_until_a_later_comparison_confirms_it() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Origin::open(folder.path()).unwrap();
        assert!(!open().is_copy());
        open().note_copy(20).unwrap();
        open().confirm(15).unwrap();
        assert!(open().is_copy());
        open().confirm(21).unwrap();
        assert!(!open().is_copy());
    }
}
