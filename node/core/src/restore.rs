//! Making a backup's state safe to serve from.
//!
//! The old cluster went on after the backup. It issued tokens that this state has not, and may have
//! holders of which this state knows nothing.

use quorlock_proto::{Code, Refusal, Zxid};

use crate::reasons::Millis;
use crate::state::Context;
use crate::{Limit, Reason, State, Timer};

/// The floor for zxids rises by this much in a millisecond, which is far more changes than any
/// cluster makes. It stays within 63 bits for 4,000 years.
const ZXIDS_PER_MS: u64 = 1 << 16;

/// The wait is logged in steps, so that a new leader starts only one of them again.
const STEP_MS: u64 = 5000;

impl State {
    /// Ends every session, and moves the zxid past any that was issued before the Unix time
    /// `now_ms`. If `holders_may_remain`, locks are refused until none can.
    pub fn restore(&mut self, now_ms: u64, holders_may_remain: bool) -> Result<(), Refusal> {
        let floor = Zxid::new(now_ms.saturating_mul(ZXIDS_PER_MS));
        if floor <= self.zxid || floor.get() > i64::MAX as u64 / 2 {
            let message = "this host's clock is wrong, and new tokens rest on it; set it first";
            return Err(Refusal::new(Code::InvalidArgument, message));
        }
        let cx = &mut Context { zxid: floor, time_ms: now_ms, effects: &mut vec![], changed: true };
        // A waiter that outlived its session would come to the head, and take that for a grant.
        for path in self.queues.plain_waiters().cloned().collect::<Vec<_>>().into_iter().rev() {
            if self.tree.get(&path).is_some_and(|node| node.children == 0) {
                self.delete_and_sweep(&path, cx);
            }
        }
        for session in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.end_session(session, "ended with its cluster", cx);
            cx.effects.clear();
        }
        self.zxid = floor;
        self.directory = Default::default();
        // The old cluster may have gone on to this build's limit after the backup.
        let longest = Limit::LongestSessionMs;
        let wait_ms = self.limits[longest].max(longest.in_this_build());
        self.quarantine_ms = u64::from(holders_may_remain) * wait_ms;
        Ok(())
    }

    pub(crate) fn check_not_quarantined(&self) -> Result<(), Reason> {
        match self.quarantine_ms {
            0 => Ok(()),
            left_ms => Err(Reason::Quarantined(Millis(left_ms))),
        }
    }

    pub(crate) fn quarantine_timer(&self) -> Option<(Timer, u64)> {
        (self.quarantine_ms > 0).then_some((Timer::Quarantine(self.quarantine_ms), STEP_MS))
    }

    /// A step that is logged twice counts once.
    pub(crate) fn end_quarantine_step(&mut self, left_ms: u64, cx: &mut Context) {
        if self.quarantine_ms == left_ms {
            self.quarantine_ms = left_ms.saturating_sub(STEP_MS);
            self.quarantine_timer().into_iter().for_each(|(next, ms)| cx.start_timer(next, ms));
        }
    }
}
