//! Makes a release's recordings.

use quorlock_core::{Command, FIRST_VERSION, LATEST_VERSION, State, restore};

use super::random_commands::RandomCommands;
use super::{Heard, Recording, Stretch};
use crate::codec;
use crate::raft::Batch;
use crate::raft::tests::formats::{commands, fixture, snapshot_of};

/// Writes `fixtures/format-N/replays`. Run it once, on the commit of the release.
#[test]
#[ignore = "it makes a fixture"]
fn record() {
    let (mut recordings, mut state) = (Vec::new(), State::default());
    for seed in 0..6 {
        // The last starts from a backup of the one before.
        match seed {
            5 => restore(&mut state, 1000, true).unwrap(),
            _ => state = State::default(),
        }
        let first_snapshot = snapshot_of(&state);
        let upgrade = (LATEST_VERSION > FIRST_VERSION).then_some(Command::Upgrade(LATEST_VERSION));
        let opening = if seed == 0 { commands() } else { vec![] }.into_iter().chain(upgrade);
        let mut random = RandomCommands::new(seed, state, opening.collect());
        random.has_later_commands = true;
        let stretches = (0..3).map(|_| stretch(&mut random)).collect();
        recordings.push(Recording { first_snapshot, stretches });
        state = random.state;
    }
    let file = fixture(&format!("format-{LATEST_VERSION}/replays"));
    std::fs::write(file, codec::encode(&recordings)).unwrap();
}

fn stretch(random: &mut RandomCommands) -> Stretch {
    let entries = random.take(500).map(|(command, time_ms, effects)| {
        (Batch { time_ms, commands: vec![command] }, Heard::of(&effects))
    });
    Stretch { entries: entries.collect(), snapshot_after: snapshot_of(&random.state) }
}
