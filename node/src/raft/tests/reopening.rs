//! What was acknowledged is there after reopening, or the folder is refused.

use std::fs;
use std::os::unix::fs::FileExt;

use futures_util::TryStreamExt;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::{RaftLogReader, RaftSnapshotBuilder};
use quorlock_core::{Command, Operation, Step, Version};
use quorlock_proto::SessionId;

use super::*;
use crate::raft::Batch;
use crate::raft::records::{Content, Entry, LogId, Payload, RaftEntry, RaftVote};

fn entry(term: u64, index: u64, bytes: usize) -> RaftEntry {
    let value = Some(vec![index as u8 | 0x80; bytes].into());
    let steps = vec![Step::Set { path: "x".parse().unwrap(), value, version: Version::Any }];
    let operation = Operation::Transact { guard: None, steps };
    let request = Command::Request {
        session: SessionId::new(1),
        epoch: 0,
        number: 1,
        acknowledged: 0,
        operation,
    };
    let content = Content::Batch(Payload::of(&Batch { time_ms: 0, commands: vec![request] }));
    Entry { id: LogId { term, index }, content }.into()
}

async fn append(storage: &mut Storage, entries: &[RaftEntry]) {
    for entry in entries {
        storage.log.blocking_append([entry.clone()]).await.unwrap();
    }
}

async fn snapshot(storage: &mut Storage, last: &RaftEntry) {
    let mut machine = state_machine(storage);
    machine.apply(futures_util::stream::iter([Ok((last.clone(), None))])).await.unwrap();
    machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
}

async fn snapshot_and_purge(storage: &mut Storage, last: &RaftEntry) {
    snapshot(storage, last).await;
    storage.log.purge(last.log_id).await.unwrap();
}

async fn contents(folder: &Path) -> Result<(Vec<RaftEntry>, Option<RaftVote>), Error> {
    let mut storage = open(folder)?;
    let entries = storage.log.try_get_log_entries(..).await.unwrap();
    let vote = storage.log.read_vote().await.unwrap();
    storage.close().await;
    Ok((entries, vote))
}

/// A closed folder with a vote, a snapshot up to entry 2, and the entries after it.
async fn used_folder() -> (TempDir, Vec<RaftEntry>) {
    let folder = tempfile::tempdir().unwrap();
    let mut storage = open(folder.path()).unwrap();
    let entries: Vec<_> = (0..20).map(|index| entry(1, index, 500)).collect();
    append(&mut storage, &entries).await;
    snapshot_and_purge(&mut storage, &entries[2]).await;
    storage.log.save_vote(&RaftVote::new(7, 2)).await.unwrap();
    storage.close().await;
    (folder, entries[3..].to_vec())
}

#[tokio::test]
async fn entries_of_every_size_a_truncation_and_the_vote_survive() {
    let folder = tempfile::tempdir().unwrap();
    let mut storage = open(folder.path()).unwrap();
    let sizes = [0, 100, 3990, 4000, 20_000, 300_000, 1 << 20, 1 << 20, 1 << 20, 1 << 20, 10];
    let mut entries: Vec<_> = (0..).zip(sizes).map(|(index, size)| entry(1, index, size)).collect();
    append(&mut storage, &entries).await;
    assert!(segments(folder.path()).len() > 1, "the truncation must cross segments");
    storage.log.truncate_after(Some(entries[6].log_id)).await.unwrap();
    entries.truncate(7);
    entries.push(entry(2, 7, 50));
    append(&mut storage, &entries[7..]).await;
    let vote = RaftVote::new_committed(2, 3);
    storage.log.save_vote(&vote).await.unwrap();
    storage.close().await;

    for _ in 0..3 {
        assert_eq!(contents(folder.path()).await.unwrap(), (entries.clone(), Some(vote)));
    }
    for segment in segments(folder.path()) {
        assert_eq!(fs::read_dir(segment.join("blobs")).map_or(0, Iterator::count), 0);
    }
    assert!(
        !segments(folder.path()).last().unwrap().join("blobs").exists(),
        "so none can be written"
    );
}

#[tokio::test]
async fn a_long_log_reads_the_same_from_its_scratch_files_through_purges_and_truncations() {
    let folder = tempfile::tempdir().unwrap();
    let mut storage = open(folder.path()).unwrap();
    let spilling = tokio::spawn(storage.log.clone().keep_spilling(folder.path().into()));
    let sized = |index| entry(1 + index / 31, index, if index % 9 == 0 { 900 } else { 10 });
    let mut expected: Vec<_> = (0..120).map(sized).collect();
    append(&mut storage, &expected).await;
    while storage.log.spilled_entries() < 80 {
        tokio::task::yield_now().await;
    }
    for (purged, kept) in [(0, 120), (4, 75), (5, 44), (7, 43), (40, 42)] {
        let first = expected[0].log_id.index;
        storage.log.truncate_after(Some(sized(kept - 1).log_id)).await.unwrap();
        snapshot_and_purge(&mut storage, &sized(purged)).await;
        expected = expected[(purged + 1 - first) as usize..(kept - first) as usize].into();
        assert_eq!(storage.log.last_index(), kept - 1);
        for (start, length) in (0..kept).flat_map(|start| [0, 1, 2, 200].map(|it| (start, it))) {
            let range = start..start + length;
            let within = expected.iter().filter(|it| range.contains(&it.log_id.index));
            let within: Vec<_> = within.cloned().collect();
            assert_eq!(storage.log.try_get_log_entries(range.clone()).await.unwrap(), within);
            let to_apply = storage.log.entries_stream(range.clone()).await;
            let fetched: Vec<_> =
                to_apply.and_then(crate::raft::deferred::fetch).try_collect().await.unwrap();
            assert_eq!(fetched, within);
            if start > purged {
                assert_eq!(
                    storage.log.limited_get_log_entries(range.start, range.end).await.unwrap(),
                    within
                );
            }
        }
    }
    expected.extend((42..120).map(|index| entry(9, index, 300)));
    append(&mut storage, &expected[1..]).await;
    spilling.abort();
    storage.close().await;
    assert_eq!(contents(folder.path()).await.unwrap().0, expected);
}

#[tokio::test]
async fn the_tail_that_a_purge_spares_is_bounded_by_count_and_by_bytes() {
    let (folder, entries) = used_folder().await;
    let storage = open(folder.path()).unwrap();
    let each = crate::raft::records::weight(&entries[0]) as u64;
    assert_eq!(storage.log.purge_point(15, 4, u64::MAX), Some(11));
    assert_eq!(storage.log.purge_point(15, 4, 2 * each), Some(13));
    assert_eq!(storage.log.purge_point(15, 4, each - 1), Some(15));
    // The log starts at entry 3.
    assert_eq!(storage.log.purge_point(15, 13, 13 * each), None);
    storage.close().await;
}

#[tokio::test]
async fn a_purge_frees_the_disk_and_keeps_the_vote() {
    let folder = tempfile::tempdir().unwrap();
    let mut storage = open(folder.path()).unwrap();
    let vote = RaftVote::new(1, 1);
    storage.log.save_vote(&vote).await.unwrap();
    let entries: Vec<_> = (0..40).map(|index| entry(1, index, 300_000)).collect();
    append(&mut storage, &entries).await;
    let before = segments(folder.path());
    assert!(before.len() > 3);
    snapshot_and_purge(&mut storage, &entries[38]).await;
    storage.close().await;

    let after = segments(folder.path());
    assert!(after.len() <= 2 && !after.contains(&before[0]), "{after:?}");
    assert_eq!(contents(folder.path()).await.unwrap(), (entries[39..].to_vec(), Some(vote)));
}

#[tokio::test]
async fn a_crash_between_a_snapshot_and_its_purge_leaves_no_gap_behind_a_stale_entry() {
    let folder = tempfile::tempdir().unwrap();
    let mut storage = open(folder.path()).unwrap();
    append(&mut storage, &[entry(1, 0, 10), entry(3, 1, 10)]).await;
    snapshot(&mut storage, &entry(2, 10, 10)).await;
    storage.close().await;

    let (mut storage, next) = (open(folder.path()).unwrap(), [entry(4, 11, 10)]);
    append(&mut storage, &next).await;
    storage.close().await;
    assert_eq!(contents(folder.path()).await.unwrap().0, next);
}

#[tokio::test]
async fn an_entry_that_would_leave_a_gap_is_not_stored() {
    let (folder, entries) = used_folder().await;
    let mut storage = open(folder.path()).unwrap();
    storage.log.blocking_append([entry(7, 21, 10)]).await.unwrap_err();
    storage.close().await;
    assert_eq!(contents(folder.path()).await.unwrap().0, entries);
}

#[tokio::test]
async fn a_segment_that_was_being_made_is_discarded() {
    let (folder, entries) = used_folder().await;
    let unfinished = folder.path().join("log/00000000000000099999");
    fs::create_dir(&unfinished).unwrap();
    fs::write(unfinished.join("conf"), "half a fi").unwrap();
    assert_eq!(contents(folder.path()).await.unwrap().0, entries);
    assert!(!unfinished.exists());
}

#[tokio::test]
async fn a_crash_while_opening_does_no_harm() {
    let (folder, entries) = used_folder().await;
    fs::write(segments(folder.path())[0].join("snap.00000000FFFFFFFF.generating"), "").unwrap();
    assert_eq!(contents(folder.path()).await.unwrap().0, entries);
}

#[tokio::test]
async fn a_record_that_was_being_written_is_discarded() {
    let (folder, mut entries) = used_folder().await;
    let db = segments(folder.path()).pop().unwrap();
    crate::raft::log::cut_off_a_write(&db);

    let mut storage = open(folder.path()).unwrap();
    entries.push(entry(7, 20, 10));
    append(&mut storage, &entries[entries.len() - 1..]).await;
    storage.close().await;
    assert_eq!(contents(folder.path()).await.unwrap().0, entries);
}

#[tokio::test]
async fn damage_is_refused_by_name_and_never_rolls_back() {
    fn flip(file: &Path, at: u64) {
        let byte = fs::read(file).unwrap()[at as usize];
        fs::File::options().write(true).open(file).unwrap().write_all_at(&[!byte], at).unwrap();
    }
    fn shorten(file: &Path, length: u64) {
        fs::File::options().write(true).open(file).unwrap().set_len(length).unwrap();
    }
    fn last_written(file: &Path) -> u64 {
        fs::read(file).unwrap().iter().rposition(|byte| *byte != 0).unwrap() as u64
    }
    const SEGMENT: &str = "log/00000000000000000001";
    type Damage = fn(&Path);
    let cases: [(&str, Damage); 12] = [
        (SEGMENT, |segment| flip(&segment.join("db"), 5000)),
        (SEGMENT, |segment| flip(&segment.join("db"), last_written(&segment.join("db")))),
        (SEGMENT, |segment| shorten(&segment.join("db"), 5000)),
        (SEGMENT, |segment| fs::remove_file(segment.join("db")).unwrap()),
        (SEGMENT, |segment| fs::remove_dir_all(segment).unwrap()),
        ("snapshot", |file| flip(file, 10)),
        ("snapshot", |file| shorten(file, 10)),
        ("snapshot", |file| fs::remove_file(file).unwrap()),
        ("log-extent", |file| flip(file, 10)),
        ("log-extent", |file| fs::remove_file(file).unwrap()),
        ("identity", |file| flip(file, 10)),
        ("identity", |file| fs::remove_file(file).unwrap()),
    ];
    for (case, (name, damage)) in cases.into_iter().enumerate() {
        let (folder, _) = used_folder().await;
        let file = folder.path().join(name);
        damage(&file);
        for attempt in 0..2 {
            match contents(folder.path()).await {
                Err(Error::Damaged { file: named, .. }) if named.starts_with(&file) => {}
                other => panic!("case {case}, attempt {attempt}: {other:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_later_format_is_refused_untouched() {
    let (folder, _) = used_folder().await;
    let file = folder.path().join("identity");
    let mut later = b"\x63\0\0\0\x059.1.0*".to_vec();
    later.extend(crc32fast::hash(&later).to_le_bytes());
    fs::write(&file, &later).unwrap();
    let Err(refusal @ Error::NewerFormat { found: 99, .. }) = open(folder.path()) else {
        panic!("it is not refused for its format");
    };
    assert!(refusal.to_string().ends_with("install quorlock 9.1.0 or later"), "{refusal}");
    assert_eq!(fs::read(&file).unwrap(), later);
}
