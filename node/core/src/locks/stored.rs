//! Acquisitions as they are stored. The order of the fields is a file format.

use quorlock_proto::{Path, Token};
use serde::{Deserialize, Serialize};

use super::{Acquisition, Entry, Extras, Locks, Options, Origin, Place};
use crate::command::{AcquisitionId, Mode, Pass};
use crate::effect::Phase;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredAcquisition {
    pub id: AcquisitionId,
    pub phase: Phase,
    pub token: Token,
    pub asked_ms: u64,
    pub since_ms: u64,
    pub pass: Option<Pass>,
    pub options: Options,
    /// In the order of its claims.
    pub entries: Vec<StoredEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredEntry {
    pub lock: Path,
    pub number: u64,
    pub mode: Mode,
    /// Its slots, if any. None while it waits.
    pub admitted: Option<Vec<u32>>,
}

impl Locks {
    pub fn store(&self, id: AcquisitionId, acquisition: &Acquisition) -> StoredAcquisition {
        let entry = |&Place { ref lock, number }| {
            let queue = self.queues.of(lock);
            let mode = queue.get(number).expect("a place in use has an entry").mode();
            let admitted = queue.is_admitted(number).then(|| queue.slots(number).into());
            StoredEntry { lock: lock.clone(), number, mode, admitted }
        };
        let Acquisition { phase, token, asked_ms, since_ms, pass, .. } = *acquisition;
        let (options, entries) = (acquisition.options().clone(), acquisition.places().map(entry));
        let entries = entries.collect();
        StoredAcquisition { id, phase, token, asked_ms, since_ms, pass, options, entries }
    }

    /// None if no state can have had it.
    pub fn put_back(&mut self, stored: StoredAcquisition) -> Option<()> {
        let StoredAcquisition { id, phase, token, asked_ms, since_ms, pass, options, entries } =
            stored;
        let owner = self.owners.get_mut(&id.session)?;
        let blocked = entries.iter().filter(|it| it.admitted.is_none()).count() as u32;
        let takes_permits = entries.first()?.mode.size() > 0;
        let mut places = Vec::with_capacity(entries.len());
        for StoredEntry { lock, number, mode, admitted } in entries {
            let is_twice = places.iter().any(|earlier: &Place| earlier.lock == lock);
            let entry = Entry { number, origin: Origin::Native(id, mode) };
            self.queues.put_back(&lock, entry, admitted).filter(|()| !is_twice)?;
            owner.units += mode.units();
            places.push(Place { lock, number });
        }
        let first_place = places.remove(0);
        let extras = Extras { options, other_places: places[..].into() }.boxed();
        let acquisition = Acquisition {
            phase,
            token,
            asked_ms,
            since_ms,
            pass,
            blocked,
            takes_permits,
            first_place,
            extras,
        };
        self.footprint += acquisition.footprint(&owner.identity.host);
        let may_hold = phase == Phase::Waiting || blocked == 0;
        (may_hold && owner.acquisitions.add(&id.number, acquisition)).then_some(())
    }
}
