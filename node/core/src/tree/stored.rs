//! The tree as a list, and back: each node comes with its depth and name, right before its children.

use quorlock_proto::Path;
use quorlock_proto::limits::MAX_PATH_DEPTH;

use super::ledger::Ledger;
use super::name::Wanted;
use super::{BUILT_IN, Kind, Node, NodeRef, Position, Tree, built_in_content, is_built_in};

impl Tree {
    pub fn nodes(&self) -> impl Iterator<Item = (usize, &str, NodeRef<'_>)> {
        let mut levels = vec![self.root.children.iter()];
        let below = std::iter::from_fn(move || {
            loop {
                let depth = levels.len();
                let Some((name, node)) = levels.last_mut()?.next() else {
                    levels.pop();
                    continue;
                };
                levels.push(node.get().node.children.iter());
                return Some((depth, name.as_str(), node.get()));
            }
        });
        std::iter::once((0, "", NodeRef::from(&self.root))).chain(below)
    }

    /// Counts a stored entry of a native lock, unless the lock's node cannot have given it.
    pub fn put_back_entry(&mut self, lock: &Path, number: u64) -> Option<()> {
        let mut node = &mut self.root;
        let parent = Position::at(lock).parent();
        for name in parent.text().split('/').filter(|name| !name.is_empty()) {
            node.descendants += 1;
            node = node.child_mut(name)?;
        }
        node.descendants += 1;
        let child = node.children.get_mut(&Wanted::new(lock.name()))?;
        let node = child.get_mut();
        (node.entries, node.descendants) = (node.entries + 1, node.descendants + 1);
        self.ledger.nodes += 1;
        let is_taken =
            !node.children.is_empty() && node.child(&crate::entry_names::name(number)).is_some();
        let fits = number < node.children_created && node.kind().and_then(Kind::owner).is_none();
        child.pack();
        (fits && !is_taken).then_some(())
    }
}

/// Builds a tree from the list of [`Tree::nodes`].
#[derive(Debug)]
pub(crate) struct TreeLoader {
    /// The latest node and those above it, each with its name. None of them is in its parent yet.
    open: Vec<(String, Node)>,
    /// That of the latest node, but empty for the root.
    path: String,
    built_in: usize,
    ledger: Ledger,
}

impl TreeLoader {
    pub fn new(cursor: u64) -> Self {
        let ledger = Ledger { cursor, ..Ledger::default() };
        Self { open: Vec::new(), path: String::new(), built_in: 0, ledger }
    }

    /// None if no tree can have this node next.
    pub fn push(&mut self, depth: usize, name: &str, node: Node) -> Option<()> {
        let fits = match depth {
            0 => self.open.is_empty(),
            _ => depth <= self.open.len().min(MAX_PATH_DEPTH) && Path::root().child(name).is_ok(),
        };
        fits.then(|| self.close_from(depth))??;
        if depth > 0 {
            self.path.extend(["/", name]);
        }
        let text = if depth > 0 { &self.path } else { "/" };
        if is_built_in(text) {
            let content = node.content.as_ref().filter(|it| it.kind == Kind::Persistent)?;
            self.ledger.footprint +=
                content.footprint(text) - built_in_content(text).footprint(text);
            self.built_in += 1;
        } else {
            self.ledger.count_node(text.len(), name.len());
            if let Some(content) = &node.content {
                let path = || Path::well_formed(text).expect("each name was checked");
                self.ledger.count_content(content, text, path);
            }
        }
        self.open.push((name.into(), node));
        Some(())
    }

    /// The path of the latest node, and its parent.
    pub fn latest(&self) -> Option<(Path, &Node)> {
        let [.., (_, parent), _] = &self.open[..] else { return None };
        Some((Path::well_formed(&self.path).ok()?, parent))
    }

    fn close_from(&mut self, depth: usize) -> Option<()> {
        while self.open.len() > depth {
            let ((name, node), (_, parent)) = (self.open.pop()?, self.open.last_mut()?);
            self.path.truncate(self.path.len() - 1 - name.len());
            parent.add_child(&name, node).then_some(())?;
        }
        Some(())
    }

    pub fn finish(mut self) -> Option<Tree> {
        self.close_from(1)?;
        let (_, root) = self.open.pop().filter(|_| self.built_in == BUILT_IN.len())?;
        Some(Tree { root, ledger: self.ledger })
    }
}
