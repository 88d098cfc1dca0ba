//! The latest changes, for watches that resume.

use std::collections::VecDeque;

use quorlock_core::{Acl, Change, ChangeKind};
use quorlock_proto::{Path, Zxid};

/// A watch that has missed more is told of a gap.
const LENGTH: usize = 16_384;

/// Fewer are kept if their access lists, which may be those of deleted nodes, take more than this.
const ACL_BYTES: usize = 16 << 20;

/// Every lock cycle writes here, and a read is rare. So paths are copied end to end: keeping their
/// own allocations alive would make every new path a cache miss.
#[derive(Default)]
pub(super) struct History {
    /// With the node's and its parent's access lists, and the length of each path.
    changes: VecDeque<(ChangeKind, Zxid, [Acl; 2], usize)>,
    paths: VecDeque<u8>,
    acl_bytes: usize,
}

impl History {
    /// Changes must come with no gap.
    pub fn push(&mut self, change: &Change) {
        while (self.changes.len() == LENGTH || self.acl_bytes > ACL_BYTES)
            && let Some((.., acls, length)) = self.changes.pop_front()
        {
            self.acl_bytes -= acls.iter().map(Acl::bytes).sum::<usize>();
            self.paths.drain(..length);
        }
        let path = change.path.as_str().as_bytes();
        let acls = [change.acl.clone(), change.parent_acl.clone()];
        self.acl_bytes += acls.iter().map(Acl::bytes).sum::<usize>();
        self.changes.push_back((change.kind, change.zxid, acls, path.len()));
        self.paths.extend(path);
    }

    /// The changes between two cursors whose paths start as `top` does, unless some are forgotten.
    pub fn between(&self, after: u64, now: u64, top: &Path) -> Option<Vec<Change>> {
        let missed = usize::try_from(now.checked_sub(after)?).ok()?;
        let changes = self.changes.range(self.changes.len().checked_sub(missed)?..);
        let mut end = self.paths.len() - changes.clone().map(|(.., length)| length).sum::<usize>();
        let mut found = Vec::new();
        for (cursor, &(kind, zxid, ref acls, length)) in (after + 1..).zip(changes) {
            end += length;
            let bytes = self.paths.range(end - length..end);
            if bytes.clone().take(top.as_str().len()).eq(top.as_str().as_bytes()) {
                let text = String::from_utf8(bytes.copied().collect()).ok()?;
                let (path, [acl, parent_acl]) = (Path::well_formed(&text).ok()?, acls.clone());
                found.push(Change { kind, path, zxid, cursor, acl, parent_acl });
            }
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_back_exactly_what_it_still_has() {
        let change = |cursor: u64| Change {
            kind: ChangeKind::Set,
            path: Path::parse(&format!("{}/é{cursor}", cursor % 3)).unwrap(),
            zxid: Zxid::new(cursor / 2),
            cursor,
            acl: Acl::default(),
            parent_acl: Acl::default(),
        };
        let (mut history, now) = (History::default(), 3 * LENGTH as u64);
        (1..=now).for_each(|cursor| history.push(&change(cursor)));

        let oldest = now - LENGTH as u64;
        let expected = (oldest + 1..=now).filter(|cursor| cursor % 3 == 1).map(change).collect();
        assert_eq!(history.between(oldest, now, &Path::parse("1").unwrap()), Some(expected));
        assert_eq!(history.between(now, now, &Path::root()), Some(vec![]));
        assert_eq!(history.between(oldest - 1, now, &Path::root()), None);
        assert_eq!(history.between(now + 1, now, &Path::root()), None);
    }
}
