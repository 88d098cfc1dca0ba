//! Where clients find the members, and which ids can never be used again.

use std::collections::{BTreeMap, BTreeSet};

/// The members, as of the last applied entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directory {
    /// Each with its address for clients, once it has told that.
    pub members: BTreeMap<u64, Option<String>>,
    /// A new node under one of these ids would replay entries in which it votes, and could win an
    /// election among members that are long out of date.
    pub retired: BTreeSet<u64>,
}

impl Directory {
    pub(crate) fn set_members(&mut self, ids: &BTreeSet<u64>) {
        let gone = self.members.extract_if(.., |id, _| !ids.contains(id));
        self.retired.extend(gone.map(|(id, _)| id));
        ids.iter().for_each(|id| _ = self.members.entry(*id).or_default());
    }

    /// Says whether that is news.
    pub(crate) fn advertise(&mut self, member: u64, address: String) -> bool {
        let known = self.members.get_mut(&member).filter(|it| it.as_ref() != Some(&address));
        known.map(|known| *known = Some(address)).is_some()
    }
}
