//! What a command will cost, so that a leader puts few heavy ones into one entry, and a member
//! applies a very heavy one away from its network thread. No outcome depends on these guesses.

use crate::command::{AcquisitionId, Claim, Command, Create, Name, Operation, Step, Timer};
use crate::state::State;

/// This many permits take about as long to hand out and get back as one node.
const PERMITS_PER_NODE: usize = 8;

/// A change of users copies them all, and an eviction may look at all that a session owns.
const ADMINISTRATION: usize = 2048;

/// A welcome lists this many acquisitions in the time that one node takes.
const LISTED_PER_NODE: usize = 8;

/// A command with more work than this can take several milliseconds.
const HEAVY: usize = 1024;

impl Operation {
    /// The nodes that it may make or touch, as far as the request itself shows.
    pub fn work(&self) -> usize {
        let of_step = |step: &Step| match step {
            Step::Create(Create { parents: true, name: Name::Exact(path), .. }) => path.depth(),
            Step::Create(Create { parents: true, name: Name::Sequential(prefix), .. }) => {
                prefix.parent().depth() + 1
            }
            _ => 1,
        };
        let of_claim = |claim: &Claim| claim.path.depth() + claim.mode.units() / PERMITS_PER_NODE;
        match self {
            Self::Transact { steps, .. } => steps.iter().map(of_step).sum::<usize>().max(1),
            Self::Acquire(acquire) => acquire.claims.iter().map(of_claim).sum::<usize>().max(1),
            Self::Evict { .. } | Self::ChangeUser { .. } => ADMINISTRATION,
            _ => 1,
        }
    }
}

/// Roughly the nodes that `command` makes or touches in `state`.
pub fn work_of(state: &State, command: &Command) -> usize {
    let owned_by = |session| 1 + state.znodes.owned_by(session);
    match *command {
        Command::Request { session, operation: Operation::Close, .. }
        | Command::Fire(Timer::Session(session) | Timer::Dismissal(session)) => owned_by(session),
        Command::Resume { session, .. } => owned_by(session).div_ceil(LISTED_PER_NODE),
        Command::Request {
            session,
            operation:
                Operation::Release { acquisition: number, .. }
                | Operation::Downgrade { acquisition: number },
            ..
        }
        | Command::Fire(
            Timer::MinimumHold(AcquisitionId { session, number })
            | Timer::Revocation(AcquisitionId { session, number }),
        ) => {
            let acquisition = state.znodes.locks.get(AcquisitionId { session, number });
            acquisition.map_or(1, |it| it.places().count())
        }
        Command::Request { ref operation, .. } => operation.work(),
        _ => 1,
    }
}

/// Whether `command` may be one of those that take long and cannot be cut into slices.
pub fn is_heavy(state: &State, command: &Command) -> bool {
    // The commonest are never heavy, and need not be looked up.
    !matches!(
        command,
        Command::Request { operation: Operation::Release { .. }, .. } | Command::Resume { .. }
    ) && work_of(state, command) > HEAVY
}
