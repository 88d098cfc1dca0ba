//! Replays each release's recordings.

use std::collections::BTreeSet;

use quorlock_core::{
    Command, Create, Effect, Limit, Limits, LogEntry, Login, Operation, State, Step, records,
};

use super::random_commands::RandomCommands;
use super::{Heard, Recording, Stretch, apply};
use crate::codec;
use crate::raft::audit::digest;
use crate::raft::tests::formats::{fixture, snapshot_of, state_in};

fn recordings_of(version: u32) -> Vec<Recording> {
    codec::decode(&std::fs::read(fixture(&format!("format-{version}/replays"))).unwrap()).unwrap()
}

/// Those of every format that has been released.
fn recordings() -> impl Iterator<Item = Recording> {
    let is_released = |version: &u32| fixture(&format!("format-{version}/replays")).exists();
    [1].into_iter().chain((2..).take_while(is_released)).flat_map(recordings_of)
}

fn replay(state: &mut State, stretch: &Stretch) {
    for (batch, heard) in &stretch.entries {
        let effects = apply(state, batch);
        assert_eq!(Heard::of(&effects), *heard, "{batch:#?} gave {effects:#?}");
    }
}

#[track_caller]
fn assert_alike(replayed: &State, stored: &State) {
    for (ours, theirs) in records(replayed).zip(records(stored)) {
        assert_eq!(ours.without_wording(), theirs.without_wording());
    }
    assert_eq!((digest(replayed), replayed.counters()), (digest(stored), stored.counters()));
}

#[test]
fn a_released_log_gives_the_same_answers_and_states_from_its_start_and_from_each_snapshot() {
    for Recording { first_snapshot, stretches } in recordings() {
        let mut unbroken = state_in(&first_snapshot).unwrap();
        let mut loaded = unbroken.clone();
        for stretch in &stretches {
            let stored = state_in(&stretch.snapshot_after).unwrap();
            for state in [&mut unbroken, &mut loaded] {
                replay(state, stretch);
                assert_alike(state, &stored);
            }
            loaded = stored;
        }
    }
}

#[test]
fn each_state_along_a_released_log_comes_back_whole_from_its_records() {
    for Recording { first_snapshot, stretches } in recordings() {
        let mut state = state_in(&first_snapshot).unwrap();
        for entries in stretches.iter().flat_map(|it| it.entries.chunks(10)) {
            entries.iter().for_each(|(batch, _)| _ = apply(&mut state, batch));
            assert_eq!(state_in(&snapshot_of(&state)).unwrap(), state);
        }
    }
}

#[test]
fn each_state_with_a_backlog_comes_back_whole_from_its_records() {
    for seed in 0..6 {
        let opening = vec![Command::Upgrade(2), Command::SetLimits(vec![(Limit::WorkPerEntry, 1)])];
        let (mut random, mut backlogs) = (RandomCommands::new(seed, State::default(), opening), 0);
        random.has_later_commands = seed % 2 == 1;
        for _ in 0..600 {
            if random.next().is_some() && random.state.has_backlog() {
                assert_eq!(state_in(&snapshot_of(&random.state)).unwrap(), random.state);
                backlogs += 1;
            }
        }
        assert!(backlogs > 0, "seed {seed}");
    }
}

/// The recordings have `sasl` for a scheme that must be refused, and version 2 knows that one.
fn keep_schemes_unknown(command: &mut Command) {
    let Command::Request { operation: Operation::Transact { steps, .. }, .. } = command else {
        return;
    };
    let lists = steps.iter_mut().filter_map(|step| match step {
        Step::Create(Create { acl, .. }) | Step::Refuse { acl, .. } => acl.as_mut(),
        Step::SetAcl { acl, .. } => Some(acl),
        _ => None,
    });
    lists
        .flatten()
        .filter(|rule| rule.scheme == "sasl")
        .for_each(|rule| rule.scheme = "mine".into());
}

#[test]
fn version_2_answers_the_commands_of_version_1_alike() {
    // The second meets its data quota, which version 2 counts in another way.
    for (_, recording) in recordings_of(1).into_iter().enumerate().filter(|(at, _)| *at != 1) {
        let Recording { first_snapshot, mut stretches } = recording;
        let batches = stretches.iter_mut().flat_map(|it| &mut it.entries);
        batches.flat_map(|(batch, _)| &mut batch.commands).for_each(keep_schemes_unknown);
        let mut state = state_in(&first_snapshot).unwrap();
        for command in [Command::Upgrade(2), Command::SetLimits(Limits::default().to_list(2))] {
            LogEntry::new(0).apply(&mut state, command);
        }
        // Version 2 lets a user take over a session from before TLS. Version 1 refused, which changed nothing.
        let mut from_before_tls = BTreeSet::new();
        for (batch, heard) in stretches.iter().flat_map(|it| &it.entries) {
            if let [Command::Resume { session, login, .. }] = &batch.commands[..]
                && from_before_tls.contains(session)
                && *login != Login::Unchecked
            {
                continue;
            }
            let effects = apply(&mut state, batch);
            assert_eq!(Heard::of(&effects), *heard, "{batch:#?} gave {effects:#?}");
            if let [Command::Open { login: Login::Unchecked, .. }] = &batch.commands[..] {
                from_before_tls.extend(effects.iter().filter_map(|effect| match effect {
                    Effect::Attached(_, it) => Some(it.session),
                    _ => None,
                }));
            }
        }
    }
}

#[test]
fn each_releases_logs_have_every_command_operation_step_and_timer() {
    assert_eq!([1, 2].map(variants_in_recordings_of), [[10, 9, 6, 8], [17, 10, 6, 8]]);
}

fn variants_in_recordings_of(version: u32) -> [usize; 4] {
    let mut seen = [(); 4].map(|()| BTreeSet::new());
    // An encoding starts with the number of its variant.
    let mut see = |kind: usize, bytes: Vec<u8>| _ = seen[kind].insert(bytes[0]);
    let stretches = recordings_of(version).into_iter().flat_map(|it| it.stretches);
    for command in stretches.flat_map(|it| it.entries).flat_map(|(batch, _)| batch.commands) {
        see(0, codec::encode(&command));
        match &command {
            Command::Request { operation, .. } => {
                see(1, codec::encode(operation));
                if let Operation::Transact { steps, .. } = operation {
                    steps.iter().for_each(|step| see(2, codec::encode(step)));
                }
            }
            Command::Fire(timer) => see(3, codec::encode(timer)),
            _ => {}
        }
    }
    seen.map(|variants| variants.len())
}
