//! Taking a lock from its holder, without letting a second one in.

use quorlock_proto::{Path, SessionId, Token};

use crate::bars::Cause;
use crate::queues::Entry;
use crate::state::Context;
use crate::{
    Access, AcquisitionId, Effect, Incident, IncidentKind, Outcome, Permission, Phase, Reason,
    State, Timer,
};

impl State {
    /// Tells the holder to stop. The lock moves when it lets go, or when its guard must have
    /// lapsed: every renewal from here on reaches it after this news.
    fn revoke(&mut self, id: AcquisitionId, cx: &mut Context) {
        let granted = self.acquisitions.get_mut(&id).filter(|each| each.phase == Phase::Granted);
        let Some(acquisition) = granted else { return };
        acquisition.phase = Phase::Revoked;
        cx.start_timer(Timer::Revocation(id), acquisition.session_timeout_ms);
        self.tell_owner(id, cx);
    }

    pub(crate) fn end_maximum_hold(&mut self, id: AcquisitionId, cx: &mut Context) {
        let Ok(held) = self.require_held(id) else { return };
        let why = format!("its maximum hold of {} ms ran out", held.at_most_ms.unwrap_or(0));
        let incident =
            Incident::new(IncidentKind::MaximumHold, self.party(id.session), "revoked".into(), why);
        self.record(self.concerning(self.queues.get(held.places[0]), incident), cx);
        self.revoke(id, cx);
    }

    /// The token makes sure that it cannot hit a later holder.
    pub(crate) fn evict(
        &mut self,
        by: SessionId,
        lock: &Path,
        token: Token,
        reason: String,
        cx: &mut Context,
    ) -> Result<Outcome, Reason> {
        self.rights(by).require(lock.as_str(), Access::Admin)?;
        let entry = self.find_holder(by, lock, token)?;
        let (owner, session) = (entry.owner, self.session_of(entry));
        let session = session.ok_or_else(|| Reason::PersistentHolder(entry.path.clone()))?;
        if owner.is_none() {
            self.check_may_end(by, session)?;
        }
        let incident =
            Incident::new(IncidentKind::Eviction, self.party(by), "evicted".into(), reason);
        self.record(self.concerning(entry, incident), cx);
        match owner {
            Some(id) => {
                self.revoke(id, cx);
                cx.emit(Effect::StopTimer(Timer::MinimumHold(id)));
                self.end_minimum_hold(id, cx);
            }
            // Its recipe has no notice for this, and heeds only the loss of its connection.
            None => self.bar(session, Cause::Eviction, by, cx),
        }
        Ok(Outcome::Done)
    }

    /// The end of a session frees all that it has, under any path.
    fn check_may_end(&self, by: SessionId, session: SessionId) -> Result<(), Reason> {
        let entries = self.places_of(session).map(|place| &self.queues.get(place).path);
        let mut nodes = entries.chain(self.reader(session).ephemerals());
        let taken = nodes.try_for_each(|path| self.check_may_take(by, session, path));
        taken.map_err(|_| Reason::EvictionTooWide())
    }

    /// Any plain entry counts, since its own recipe decides whether it holds.
    fn find_holder(&self, by: SessionId, lock: &Path, token: Token) -> Result<&Entry, Reason> {
        let not_held = || Reason::NoSuchHolder(lock.clone(), token.get());
        self.tree.get(lock).ok_or_else(not_held)?;
        self.tree.access(lock, self.principals(by), Permission::Read)?;
        let node = self.tree.access(lock, self.principals(by), Permission::Delete)?;
        let mut holders =
            self.queues.of(node.id).filter(|it| it.owner.is_none() || self.is_granted(it));
        let has_token = |entry: &&Entry| {
            self.tree.get(&entry.path).is_some_and(|it| it.created_zxid.get() == token.get())
        };
        holders.find(has_token).ok_or_else(not_held)
    }
}
