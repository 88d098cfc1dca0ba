//! A place on the way down a path, which costs no new path.

use quorlock_proto::Path;

use super::name::Wanted;
use crate::change::NodePath;

/// The node at the first `length` bytes of `path`. The root has none.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    path: &'a Path,
    length: usize,
}

impl<'a> Position<'a> {
    pub fn at(path: &'a Path) -> Self {
        Self { path, length: if path.is_root() { 0 } else { path.as_str().len() } }
    }

    pub fn root(self) -> Self {
        Self { length: 0, ..self }
    }

    /// The root is its own parent.
    pub fn parent(self) -> Self {
        let before = &self.path.as_str().as_bytes()[..self.length];
        Self { length: before.iter().rposition(|byte| *byte == b'/').unwrap_or(0), ..self }
    }

    /// The name and the position of the next node towards `goal`, unless this is it.
    #[inline(always)]
    pub(super) fn step_towards(self, goal: Self) -> Option<(Wanted<'a>, Self)> {
        let name =
            Wanted::first_in(self.path.as_str().as_bytes().get(self.length + 1..goal.length)?);
        Some((name, Self { length: self.length + 1 + name.len(), ..self }))
    }

    /// The same, with the name as text.
    pub fn next_towards(self, goal: Self) -> Option<(&'a str, Self)> {
        let (_, next) = self.step_towards(goal)?;
        Some((&next.text()[self.length + 1..], next))
    }

    pub fn length(self) -> usize {
        self.length
    }

    pub fn text(self) -> &'a str {
        &self.path.as_str()[..self.length.max(1)]
    }

    pub fn to_path(self) -> Path {
        match self.text() {
            whole if whole.len() == self.path.as_str().len() => self.path.clone(),
            start => Path::well_formed(start).expect("a path's ancestors are paths"),
        }
    }

    pub(super) fn node_path(self, entry: Option<u64>) -> NodePath {
        NodePath::new(self.path, self.length, entry)
    }
}
