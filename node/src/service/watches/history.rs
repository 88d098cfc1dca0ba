//! The latest changes, for watches that resume.

use std::collections::VecDeque;

use quorlock_core::Change;

/// A watch that has missed more is told of a gap.
const LENGTH: usize = 16_384;

/// Fewer are kept if their paths and access lists, which may be those of deleted nodes, take more.
const BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct History {
    changes: VecDeque<Change>,
    bytes: usize,
}

impl History {
    /// Changes must come with no gap.
    pub fn push(&mut self, change: Change) {
        while (self.changes.len() == LENGTH || self.bytes > BYTES)
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.weight();
        }
        self.bytes += change.weight();
        self.changes.push_back(change);
    }

    /// The changes between two cursors, unless some are forgotten.
    pub fn between(&self, after: u64, now: u64) -> Option<impl Iterator<Item = &Change>> {
        let missed = usize::try_from(now.checked_sub(after)?).ok()?;
        Some(self.changes.range(self.changes.len().checked_sub(missed)?..))
    }
}

#[cfg(test)]
mod tests {
    use quorlock_core::{Acl, ChangeKind, NodePath};
    use quorlock_proto::{Path, Zxid};

    use super::*;

    fn history_of(count: u64, path: &Path) -> History {
        let mut history = History::default();
        for cursor in 1..=count {
            let (node, zxid) = (NodePath::from(path), Zxid::new(cursor));
            let (kind, acl, parent_acl) = (ChangeKind::Set, Acl::default(), Acl::default());
            history.push(Change { kind, node, zxid, cursor, acl, parent_acl });
        }
        history
    }

    #[test]
    fn it_gives_back_exactly_what_it_still_has() {
        let (now, oldest) = (3 * LENGTH as u64, 2 * LENGTH as u64);
        let history = history_of(now, &Path::root());
        let cursors = |after| Some(history.between(after, now)?.map(|it| it.cursor).collect());
        assert_eq!(cursors(oldest), Some(Vec::from_iter(oldest + 1..=now)));
        assert_eq!([now, oldest - 1, now + 1].map(cursors), [Some(vec![]), None, None]);
    }

    #[test]
    fn it_keeps_fewer_changes_of_long_paths() {
        let history = history_of(LENGTH as u64, &Path::parse(&"x".repeat(4095)).unwrap());
        assert_eq!(history.changes.len(), BYTES / 4096 + 1);
    }
}
