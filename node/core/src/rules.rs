//! The logged settings that decide whether a request is admitted. Giving something up always is.

use quorlock_proto::{Code, Refusal};

use crate::command::{Quotas, Timer};
use crate::context::Context;
use crate::footprint::Footprint;
use crate::limits::Limits;
use crate::reasons::{Millis, Reason};
use crate::version::{FIRST_VERSION, NAMES_VERSION};

/// The wait after a restore is logged in steps, so that a new leader starts only one of them again.
const QUARANTINE_STEP_MS: u64 = 5000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rules {
    pub version: u32,
    pub limits: Limits,
    pub quotas: Quotas,
    /// For how long a restored cluster still admits no lock.
    pub quarantine_ms: u64,
}

impl Default for Rules {
    fn default() -> Self {
        let (limits, quotas) = Default::default();
        Self { version: FIRST_VERSION, limits, quotas, quarantine_ms: 0 }
    }
}

impl Rules {
    pub fn check_room_for_session(&self, open: usize) -> Result<(), Refusal> {
        let most = self.quotas.sessions;
        if (open as u64) < most {
            return Ok(());
        }
        let message =
            format!("the cluster has its {most} sessions; share clients, or raise --max-sessions");
        Err(Refusal::new(Code::LimitExceeded, message))
    }

    /// What takes no more room than before passes, even in a cluster that is over its quota.
    pub fn check_room_for_data(&self, used: Footprint, more: Footprint) -> Result<(), Reason> {
        let [used, more] = [used, more].map(|it| it.counted(self.version));
        let most = self.quotas.data_bytes;
        if more == 0 || used + more <= most { Ok(()) } else { Err(Reason::DataQuota(most)) }
    }

    /// What an access list is held against.
    pub fn for_lists(&self) -> (&Limits, bool) {
        (&self.limits, self.version >= NAMES_VERSION)
    }

    pub fn check_not_quarantined(&self) -> Result<(), Reason> {
        match self.quarantine_ms {
            0 => Ok(()),
            left_ms => Err(Reason::Quarantined(Millis(left_ms))),
        }
    }

    pub fn quarantine_timer(&self) -> Option<(Timer, u64)> {
        let left_ms = self.quarantine_ms;
        (left_ms > 0).then_some((Timer::Quarantine(left_ms), QUARANTINE_STEP_MS))
    }

    /// A step that is logged twice counts once.
    pub fn end_quarantine_step(&mut self, left_ms: u64, cx: &mut Context) {
        if self.quarantine_ms == left_ms {
            self.quarantine_ms = left_ms.saturating_sub(QUARANTINE_STEP_MS);
            self.quarantine_timer().into_iter().for_each(|next| cx.start_timer(next));
        }
    }
}
