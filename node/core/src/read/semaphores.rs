//! Who holds a semaphore of a ZooKeeper client. The cluster sees only the nodes that its recipe makes.

use quorlock_proto::{Path, Token};

use super::{Contender, Viewer};
use crate::command::Mode;
use crate::incident::Holder;
use crate::locks::Entry;
use crate::locks::recipes::{KAZOO_WAITERS, is_kazoo_lease};

impl<'a> Viewer<'a> {
    /// Curator takes the mutex beside `leases`, adds its lease, and keeps the mutex until there is room.
    pub(super) fn curator_lease_waits(self, leases: &Path, lease: &Entry) -> bool {
        let znodes = &self.state.znodes;
        let mutex = leases
            .as_str()
            .strip_suffix("leases")
            .and_then(|at| Path::well_formed(&format!("{at}locks")).ok());
        let turn =
            mutex.and_then(|it| znodes.locks.queues.get(&it)).map(|it| znodes.stat_of(it.head()));
        let lease = znodes.stat_of(lease);
        turn.is_some_and(|turn| turn.owner == lease.owner && turn.created_zxid < lease.created_zxid)
    }

    /// The holders, if `path` is kazoo's semaphore.
    pub(super) fn kazoo_leases(self, path: &'a Path) -> impl Iterator<Item = Contender> {
        let (znodes, sessions) = (&self.state.znodes, &self.state.sessions);
        let mutex = Path::well_formed(&format!("{path}{KAZOO_WAITERS}")).ok();
        let is_one = mutex.is_some_and(|it| znodes.get(&it).is_some()) && self.may_see_lock(path);
        let names =
            znodes.get(path).filter(|_| is_one).map(|node| znodes.children((node, path), ""));
        let names = names.into_iter().flatten().take_while(|name| is_kazoo_lease(name.as_str()));
        names.zip(0..).filter_map(move |(name, number)| {
            let lease = Path::well_formed(&format!("{path}/{}", name.as_str())).ok()?;
            let stat = znodes.get(&lease)?.stat();
            let owner = sessions.get(stat.owner?)?;
            Some(Contender {
                holder: Holder {
                    lock: path.clone(),
                    identity: owner.identity.clone(),
                    label: self.label_in(&lease),
                    token: Token::new(stat.created_zxid.get()),
                    since_ms: stat.created_ms,
                    value: <_>::default(),
                },
                number,
                mode: Mode::Shared,
                phase: self.phase_of_plain_holder(stat.owner),
                watches: None,
                session: stat.owner,
                user: owner.ownership.user().map(Into::into),
            })
        })
    }
}
