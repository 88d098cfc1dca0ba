//! Making a backup's state safe to serve from.
//!
//! The old cluster went on after the backup. It issued tokens that this state has not, and may have
//! holders of which this state knows nothing.

use quorlock_proto::{Code, Refusal, Zxid};

use super::{ending, work_off_backlog};
use crate::backlog::End;
use crate::context::Context;
use crate::limits::Limit;
use crate::state::State;

/// The floor for zxids rises by this much in a millisecond, which is far more changes than any
/// cluster makes. It stays within 63 bits for 4,000 years.
const ZXIDS_PER_MS: u64 = 1 << 16;

/// Ends every session, and moves the zxid past any that was issued before the Unix time `now_ms`.
/// If `holders_may_remain`, locks are refused until none can.
///
/// A minimum hold that was running goes on, since its job did run. A waiter leaves nothing.
pub fn restore(state: &mut State, now_ms: u64, holders_may_remain: bool) -> Result<(), Refusal> {
    let floor = Zxid::new(now_ms.saturating_mul(ZXIDS_PER_MS));
    if floor <= state.zxid || floor.get() > i64::MAX as u64 / 2 {
        let message = "this host's clock is wrong, and new tokens rest on it; set it first";
        return Err(Refusal::new(Code::InvalidArgument, message));
    }
    let cx = &mut Context {
        zxid: floor,
        time_ms: now_ms,
        effects: &mut Vec::new(),
        changed: true,
        work_left: usize::MAX,
        chores: Vec::new(),
    };
    // All first, or the end of a holder would grant the waiter behind it.
    let sessions: Vec<_> = state.sessions.iter().map(|(id, _)| id).collect();
    sessions.iter().for_each(|id| state.znodes.locks.note_end_of(*id));
    delete_plain_waiters(state, cx);
    for session in sessions {
        ending::end_session(state, session, End::Expired, cx);
        cx.effects.clear();
    }
    work_off_backlog(state, usize::MAX, cx);
    state.zxid = floor;
    state.directory = Default::default();
    // The old cluster may have gone on to this build's limit after the backup.
    let longest = Limit::LongestSessionMs;
    let wait_ms = state.rules.limits[longest].max(longest.in_this_build());
    state.rules.quarantine_ms = u64::from(holders_may_remain) * wait_ms;
    Ok(())
}

/// One that outlived its session would come to the head, and take that for a grant.
fn delete_plain_waiters(State { znodes, .. }: &mut State, cx: &mut Context) {
    let waiters = znodes.locks.queues.iter().flat_map(|(_, queue)| {
        let holders = queue.leading_readers().count().max(1);
        queue.starting_at(0).skip(holders).filter_map(|it| Some(it.as_plain()?.path.clone()))
    });
    for path in waiters.collect::<Vec<_>>().into_iter().rev() {
        if znodes.tree.get(&path).is_some_and(|node| node.child_count() == 0) {
            znodes.delete(&path, true, cx);
        }
    }
}
