//! Logs that a release applied, with what it answered and its snapshots along the way. Every later
//! build must answer alike, and come to the same states.

mod check;
mod random_commands;
mod recorder;

use quorlock_core::{AcquisitionStatus, Effect, LogEntry, Outcome, State};
use quorlock_proto::Refusal;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::raft::Batch;

/// A run of entries, between two snapshots.
#[derive(Serialize, Deserialize)]
struct Stretch {
    entries: Vec<(Batch, Heard)>,
    snapshot_after: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Recording {
    first_snapshot: Vec<u8>,
    stretches: Vec<Stretch>,
}

/// Checksums of what clients can hear of one entry, apart from the wording of refusals.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Heard {
    answers: u32,
    changes: u32,
}

fn apply(state: &mut State, batch: &Batch) -> Vec<Effect> {
    LogEntry::new(batch.time_ms).apply_all(state, batch.commands.iter().cloned())
}

impl Heard {
    fn of(effects: &[Effect]) -> Self {
        let answers: Vec<_> = effects.iter().filter_map(answer).collect();
        let changes = effects.iter().filter_map(|effect| match effect {
            Effect::Change(it) => Some((it.kind as u8, it.node.text(), it.zxid, it.cursor)),
            _ => None,
        });
        Self {
            answers: crc32fast::hash(&codec::encode(&answers)),
            changes: crc32fast::hash(&codec::encode(&changes.collect::<Vec<_>>())),
        }
    }
}

fn answer(effect: &Effect) -> Option<Vec<u8>> {
    use codec::encode;
    let cause = |refusal: &Refusal| (refusal.code() as i32, refusal.step());
    let place = |it: &AcquisitionStatus| (it.number, it.phase, it.token, it.slots.clone());
    Some(match effect {
        Effect::Attached(connection, it) => {
            encode(&("attached", connection, it.session, it.timeout, it.epoch, it.applied))
        }
        Effect::Rejected { connection, refusal } => {
            encode(&("rejected", connection, cause(refusal)))
        }
        Effect::Alive { session, ticket } => encode(&("alive", session, ticket)),
        Effect::Reply { session, number, outcome } => {
            let outcome = match outcome {
                Outcome::Done => encode("done"),
                Outcome::Refused(refusal) => encode(&("refused", cause(refusal))),
                Outcome::Acquisition(it, holder) => encode(&("standing", place(it), holder)),
                Outcome::Busy(holder) => encode(&("busy", holder)),
                Outcome::Committed(steps) => encode(&("committed", steps)),
            };
            encode(&("reply", session, number, outcome))
        }
        Effect::Update { session, status } => encode(&("update", session, place(status))),
        Effect::Misnumbered { session, .. } => encode(&("misnumbered", session)),
        Effect::ReadsDue(session) => encode(&("reads due", session)),
        Effect::Blocked(session) => encode(&("barred", session)),
        Effect::Ended { session, refusal } => encode(&("ended", session, cause(refusal))),
        _ => return None,
    })
}
