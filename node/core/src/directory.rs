//! Where clients find the members, and which ids can never be used again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::state::Context;
use crate::{Effect, State};

/// The members, as of the last applied entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directory {
    /// Each with its address for clients, once it has told that.
    pub members: BTreeMap<u64, Option<String>>,
    /// A new node under one of these ids would replay entries in which it votes, and could win an
    /// election among members that are long out of date.
    pub retired: BTreeSet<u64>,
}

impl State {
    /// The members.
    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    pub(crate) fn set_members(&mut self, ids: &BTreeSet<u64>, cx: &mut Context) {
        let Directory { members, retired } = Arc::make_mut(&mut self.directory);
        retired.extend(members.extract_if(.., |id, _| !ids.contains(id)).map(|(id, _)| id));
        ids.iter().for_each(|id| _ = members.entry(*id).or_default());
        cx.emit(Effect::Directory);
    }

    pub(crate) fn advertise(&mut self, member: u64, address: String, cx: &mut Context) {
        let address = Some(address);
        if self.directory.members.get(&member).is_some_and(|known| *known != address) {
            Arc::make_mut(&mut self.directory).members.insert(member, address);
            cx.emit(Effect::Directory);
        }
    }
}
