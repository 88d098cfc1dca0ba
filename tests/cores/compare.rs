//! Gives both cores the same random commands, and compares all that a client or a leader can see.

use quorlock_core::{self as present, Command, LATEST_VERSION};
use quorlock_proto::SessionId;
use released_core as released;

use crate::convert;
use crate::random_commands::RandomCommands;

const COMMANDS: usize = 3000;

/// All reads are compared after this many.
const COMMANDS_PER_LOOK: usize = 10;

/// The debug text of a value, with the present names for its types and fields, and without new fields.
macro_rules! text {
    ($value:expr) => {
        [("Standing", "AcquisitionStatus"), ("standing:", "status:"), ("Survey", "LockListing")]
            .into_iter()
            .chain([("Barred", "Blocked"), ("is_barred", "is_blocked")])
            .chain([(", revocation: None", ""), (", revocation: Some(Eviction)", "")])
            .chain([(", revocation: Some(MaximumHold)", "")])
            .fold(format!("{:?}", $value), |text, (old, new)| text.replace(old, new))
    };
}

/// In order, what clients are told. Then sorted, what only the leader's timers and the metrics take.
macro_rules! heard {
    ($core:ident, $effects:expr, $path_of:expr) => {{
        use $core::{Change, Effect::*};
        let (mut told, mut others) = (Vec::new(), Vec::new());
        for effect in &$effects {
            match effect {
                Change(it @ Change { kind, zxid, cursor, acl, parent_acl, .. }) => {
                    told.push(text!((kind, $path_of(it), zxid, cursor, acl, parent_acl)));
                }
                StartTimer(..) | StopTimer(_) | Waited(_) | Held(_) => others.push(text!(effect)),
                _ => told.push(text!(effect)),
            }
        }
        others.sort();
        [told, others].concat()
    }};
}

/// Every read of every one of `$paths`.
macro_rules! seen {
    ($proto:ident, $reader:expr, $locks:ident, $name_of:expr, $paths:expr) => {{
        let (reader, root) = ($reader, $proto::Path::root());
        let viewer = reader.viewer();
        let mut seen = vec![text!(viewer.sessions(<_>::default()))];
        seen.push(text!(reader.ephemerals().collect::<Vec<_>>()));
        for text in $paths {
            let path = $proto::Path::well_formed(text).unwrap();
            let parent = path.parent().unwrap_or(root.clone());
            seen.push(text!((text, reader.get(&path), reader.stat(&path), reader.acl(&path))));
            let names = |all: Vec<_>| all.iter().map($name_of).collect::<Vec<String>>();
            let children = reader.children(&path).map(|(all, stat)| (names(all), stat));
            let page = reader.page(&parent, path.name(), 2).map(|it| (names(it.children), it.more));
            seen.push(text!((children, page, reader.descendants(&path), reader.holders(&path))));
            let mut from = None;
            loop {
                let page = viewer.$locks(&path, from.as_ref(), 7);
                seen.push(text!(page));
                from = page.ok().and_then(|page| page.next);
                if from.is_none() {
                    break;
                }
            }
        }
        seen
    }};
}

#[track_caller]
fn assert_alike(ours: Vec<String>, theirs: Vec<String>, context: &dyn std::fmt::Debug) -> usize {
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{context:?}"));
    assert_eq!(ours.len(), theirs.len(), "{context:?}");
    ours.len()
}

pub fn run(seeds: u64) {
    let compared: usize = (0..seeds).map(run_seed).sum();
    println!("{seeds} seeds of {COMMANDS} commands: {compared} effects and reads are alike");
}

fn run_seed(seed: u64) -> usize {
    // These meet the data quota, which later versions count in another way.
    let version = if seed % 5 == 1 || seed.is_multiple_of(3) { 1 } else { LATEST_VERSION };
    let mut random = RandomCommands::new(seed, <_>::default(), vec![Command::Upgrade(version)]);
    let (mut old, mut compared) = (released::State::default(), 0);
    let (mut paths, mut sessions) =
        (std::collections::BTreeSet::from(["/".to_owned()]), Vec::new());
    for step in 0..COMMANDS {
        let before = random.state.clone();
        let (command, time_ms, effects) = random.next().unwrap();
        if command.since() > 1 || matches!(command, Command::Upgrade(_)) {
            continue;
        }
        let context = (seed, step, &command);
        let inherited = step % 2 == 0;
        let heirs = (
            present::heir(&before, &command, |_| inherited),
            old.heir(&convert(&command), |_| inherited),
        );
        assert_eq!(text!(heirs.0), text!(heirs.1), "{context:?}");

        let mut old_effects = Vec::new();
        old.apply(convert(&command), time_ms, &mut old_effects);
        let mut ours = heard!(present, effects, |it: &Change| it.node.text().into_owned());
        let mut theirs = heard!(released, old_effects, |it: &Change| it.path.to_string());
        if version > 1 {
            // It lets a session give up its own node without a grant, and the two states then part.
            let lacks_grant = |path| {
                theirs.iter().any(|it| it.contains(&format!("has no write access to {path};")))
            };
            if own_deletions(&before, &command).into_iter().any(lacks_grant) {
                break;
            }
            // It adds a warning, and stops that timer at an eviction, where version 1 did at the release.
            let is_common = |it: &String| {
                !it.starts_with("RivalRecipes") && !it.starts_with("StopTimer(MaximumHold")
            };
            ours.retain(is_common);
            theirs.retain(is_common);
        }
        compared += assert_alike(ours, theirs, &context);

        for effect in &effects {
            match effect {
                present::Effect::Change(it) => _ = paths.insert(it.node.text().into_owned()),
                present::Effect::Attached(_, it) => sessions.push(it.session),
                _ => {}
            }
        }
        if step % COMMANDS_PER_LOOK == 0 {
            let recent = sessions.iter().rev().nth(step / COMMANDS_PER_LOOK % 8);
            let session = recent.copied().unwrap_or_default();
            compared += compare_reads((&random.state, &old), session, &paths, &context);
            paths.retain(|path| old.peek(&convert(path)).is_some());
        }
    }
    compared
}

fn own_deletions<'a>(
    state: &present::State,
    command: &'a Command,
) -> Vec<&'a quorlock_proto::Path> {
    let Command::Request { session, operation: present::Operation::Transact { steps, .. }, .. } =
        command
    else {
        return Vec::new();
    };
    let owner = |path| present::Reader::new(state, *session).peek(path)?.owner;
    let own = steps.iter().filter_map(|step| match step {
        present::Step::Delete { path, .. } if owner(path) == Some(*session) => Some(path),
        _ => None,
    });
    own.collect()
}

/// The first release showed only one of those who hold by recipes that ignore each other.
fn locks_with_rival_holders(reader: present::Reader) -> Vec<String> {
    let viewer = reader.viewer();
    let has_rivals = |lock: &&quorlock_proto::Path| {
        let [holders, _] = viewer.queue(lock, [0..usize::MAX, 0..0]).unwrap();
        holders.total > 1 && holders.items.iter().any(|it| it.mode == present::Mode::Exclusive)
    };
    let all = viewer.longest_queues(|_| true, 0..usize::MAX).items;
    all.into_iter()
        .filter(has_rivals)
        .map(|lock| format!("holder: Holder {{ lock: {lock:?}"))
        .collect()
}

fn without_states_in(lock: &str, text: &str) -> String {
    let each = text.split("Contender { ").map(|entry| match entry.split_once("phase: ") {
        Some((start, rest)) if start.starts_with(lock) => {
            [start, &rest[rest.find("session: ").unwrap()..]].concat()
        }
        _ => entry.into(),
    });
    each.collect::<Vec<_>>().join("Contender { ")
}

fn compare_reads(
    (new, old): (&present::State, &released::State),
    session: SessionId,
    paths: &std::collections::BTreeSet<String>,
    context: &dyn std::fmt::Debug,
) -> usize {
    let reader = present::Reader::new(new, session);
    let mut ours =
        seen!(quorlock_proto, reader, locks, |it: &present::NodeName| it.as_str().into(), paths);
    let mut theirs = seen!(
        released_proto,
        old.reader(convert(&session)),
        survey,
        |it: &released_proto::Path| it.name().into(),
        paths
    );
    for lock in locks_with_rival_holders(reader) {
        ours.iter_mut().chain(&mut theirs).for_each(|text| *text = without_states_in(&lock, text));
    }
    // Locks that one command made may come in either order.
    let longest = reader.viewer().longest_queues(|_| true, 0..usize::MAX).items;
    let crowds =
        old.reader(convert(&session)).viewer().crowds(&released_proto::Path::root(), usize::MAX).0;
    let mut names: [Vec<_>; 2] = [
        longest.iter().map(|it| it.as_str()).collect(),
        crowds.iter().map(|it| it.head.holder.lock.as_str()).collect(),
    ];
    names.iter_mut().for_each(|each| each.sort());
    // The first release's page listed nothing if the root could not be read, although `who` did.
    if reader.get(&quorlock_proto::Path::root()).is_ok() {
        ours.push(text!(names[0]));
        theirs.push(text!(names[1]));
    }
    let mut counters = new.counters();
    if new.version() > 1 {
        counters.data_bytes = old.counters().data_bytes;
    }
    let mut waits: [Vec<_>; 2] = [present::waits(new).collect(), old.waits().collect()];
    waits.iter_mut().for_each(|each| each.sort());
    ours.push(text!((reader.acquisitions(), counters, new.zxid(), new.cursor(), &waits[0])));
    theirs.push(text!((
        old.standings(convert(&session)),
        old.counters(),
        old.zxid(),
        old.cursor(),
        &waits[1]
    )));

    // What a new leader would fire, in order, if nothing else happened.
    let (mut new_leader, mut old_leader) =
        (present::Deadlines::default(), released::Deadlines::default());
    new_leader.restart(new, <_>::default(), 100_000);
    old_leader.restart(old, <_>::default(), 100_000);
    let end = std::time::Duration::MAX;
    ours.push(text!((new_leader.next_due(new), new_leader.next_entry(new, vec![], end))));
    theirs.push(text!((old_leader.next_due(), old_leader.next_entry(old, vec![], end))));
    assert_alike(ours, theirs, context)
}
