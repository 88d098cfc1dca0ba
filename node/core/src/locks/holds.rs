//! Minimum and maximum holds, and the revocation that ends a hold early.

use super::{Locks, Options, check_timer};
use crate::command::{AcquisitionId, Timer};
use crate::context::Context;
use crate::effect::{Effect, Phase, Revocation};
use crate::limits::Limits;
use crate::reasons::Reason;
use crate::version::REVOCATION_CAUSE_VERSION;

impl Locks {
    /// Returns its phase, if it exists.
    fn change_options(
        &mut self,
        id: AcquisitionId,
        change: impl FnOnce(&mut Options),
    ) -> Option<Phase> {
        let owner = self.owners.get_mut(&id.session)?;
        let acquisition = owner.acquisitions.get_mut(&id.number)?;
        self.footprint -= acquisition.options().footprint(&owner.identity.host);
        acquisition.change_options(change);
        self.footprint += acquisition.options().footprint(&owner.identity.host);
        Some(acquisition.phase)
    }

    /// Says whether the acquisition stayed only for that, and so is to be released.
    #[must_use]
    pub fn end_minimum_hold(&mut self, id: AcquisitionId) -> bool {
        self.change_options(id, |options| options.at_least_ms = 0) == Some(Phase::Gone)
    }

    /// It never shortens a hold, so one without a maximum stays without.
    pub fn extend(
        &mut self,
        id: AcquisitionId,
        length_ms: u64,
        limits: &Limits,
        cx: &mut Context,
    ) -> Result<(), Reason> {
        check_timer(length_ms, limits, Reason::BadMaximumHold)?;
        let held = self.require_held(id)?;
        let wanted_ms = cx.time_ms.saturating_sub(held.since_ms).saturating_add(length_ms);
        if held.options().at_most_ms.is_some_and(|now_ms| now_ms < wanted_ms) {
            self.change_options(id, |options| options.at_most_ms = Some(wanted_ms));
            cx.start_timer((Timer::MaximumHold(id), length_ms));
        }
        Ok(())
    }

    /// Tells the holder to stop. The lock moves when it lets go, or when its guard must have
    /// lapsed: every renewal from here on reaches it after this news.
    pub fn revoke(&mut self, id: AcquisitionId, cause: Revocation, version: u32, cx: &mut Context) {
        let Ok(held) = self.require_held(id) else { return };
        if cause == Revocation::Eviction
            && version >= REVOCATION_CAUSE_VERSION
            && held.options().at_most_ms.is_some()
        {
            self.change_options(id, |options| options.at_most_ms = None);
            cx.stop_timer(Timer::MaximumHold(id));
        }
        let owner = self.owners.get_mut(&id.session).expect("it is held");
        owner.acquisitions.get_mut(&id.number).expect("it is held").phase = Phase::Revoked;
        cx.start_timer((Timer::Revocation(id), owner.timeout_ms));
        let status = self.status(id.number, self.acquisition(id), version);
        cx.emit(Effect::Update { session: id.session, status });
    }
}
