//! What the parts of the state share while one command is applied.

use std::time::Duration;

use quorlock_proto::Zxid;

use crate::backlog::Chore;
use crate::command::Timer;
use crate::effect::Effect;

pub(crate) struct Context<'a> {
    pub zxid: Zxid,
    pub time_ms: u64,
    pub effects: &'a mut Vec<Effect>,
    /// Whether the command has used up its zxid.
    pub changed: bool,
    /// How much more it may do of what could also wait. The unit is one entry, grant or node.
    pub work_left: usize,
    /// What it leaves for later entries.
    pub chores: Vec<Chore>,
}

impl Context<'_> {
    #[inline(always)]
    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn time_since(&self, start_ms: u64) -> Duration {
        Duration::from_millis(self.time_ms.saturating_sub(start_ms))
    }

    pub fn start_timer(&mut self, (timer, after_ms): (Timer, u64)) {
        self.emit(Effect::StartTimer(timer, Duration::from_millis(after_ms)));
    }

    pub fn stop_timer(&mut self, timer: Timer) {
        self.emit(Effect::StopTimer(timer));
    }

    /// Counts `work`, and says whether any was left before. So each slice gets something done.
    pub fn spend(&mut self, work: usize) -> bool {
        let was_left = self.work_left > 0;
        self.work_left = self.work_left.saturating_sub(work);
        was_left
    }
}

/// What is left of `length_ms`. A clock that has gone back never makes it longer than it was.
pub(crate) fn time_left(start_ms: u64, length_ms: u64, now_ms: u64) -> u64 {
    length_ms.saturating_sub(now_ms.saturating_sub(start_ms))
}
