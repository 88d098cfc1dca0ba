//! The batch that this leader has just encoded, kept so that it need not decode it again.

use parking_lot::Mutex;
use quorlock_core::{Command, Operation};

use super::records::{Batch, Payload};

#[derive(Default)]
pub(super) struct Proposal(Mutex<Option<(Payload, Batch)>>);

impl Proposal {
    pub fn encode(&self, batch: Batch) -> Payload {
        let payload = Payload::of(&batch);
        if !batch.commands.iter().any(may_share_a_buffer) {
            *self.0.lock() = Some((payload.clone(), batch));
        }
        payload
    }

    /// The batch in `payload`, if that is the one.
    pub fn take(&self, payload: &Payload) -> Option<Batch> {
        self.0.lock().take_if(|(own, _)| own == payload).map(|(_, batch)| batch)
    }
}

/// A value is a slice of the frame that brought it, all of which the state would keep alive.
/// Decoding makes a copy.
fn may_share_a_buffer(command: &Command) -> bool {
    match command {
        Command::Request { operation: Operation::Acquire(acquire), .. } => {
            !acquire.value.is_empty()
        }
        Command::Request { operation: Operation::Release { .. }, .. }
        | Command::KeepAlive { .. }
        | Command::HandOff(..)
        | Command::Skip { .. } => false,
        _ => true,
    }
}
