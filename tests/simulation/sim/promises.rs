//! The ends of ZooKeeper sessions, held against what their clients were led to believe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default)]
pub struct Promises {
    open: BTreeSet<u64>,
    promised_until: BTreeMap<u64, Duration>,
    ended_at: BTreeMap<u64, Duration>,
}

impl Promises {
    pub fn promised(&mut self, session: u64, until: Duration) -> Result<(), String> {
        let known = self.promised_until.entry(session).or_default();
        *known = until.max(*known);
        self.check(session)
    }

    /// These are open in the newest state.
    pub fn observe(&mut self, open: BTreeSet<u64>, now: Duration) -> Result<(), String> {
        for session in &std::mem::replace(&mut self.open, open) - &self.open {
            self.ended_at.insert(session, now);
            self.check(session)?;
        }
        Ok(())
    }

    pub fn has_ended(&self, session: u64) -> bool {
        self.ended_at.contains_key(&session)
    }

    fn check(&self, session: u64) -> Result<(), String> {
        match (self.ended_at.get(&session), self.promised_until.get(&session)) {
            (Some(ended), Some(promised)) if ended < promised => Err(format!(
                "one holder: ZooKeeper session {session} ended at {ended:?}, and its client could \
                 believe in it until {promised:?}"
            )),
            _ => Ok(()),
        }
    }
}
