//! Which of ZooKeeper's files to read, and whether one is missing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;

use super::tree::Tree;
use super::{log, snapshot};
use crate::output::note;

/// By the zxid in their names. The folder may be `version-2`, or the one above.
fn files(folder: &Path, kind: &str) -> anyhow::Result<BTreeMap<u64, PathBuf>> {
    let inner = folder.join("version-2");
    let folder = if inner.is_dir() { &inner } else { folder };
    let mut found = BTreeMap::new();
    let unreadable = || format!("cannot read {}", folder.display());
    for entry in fs::read_dir(folder).with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let Some(rest) = name.strip_prefix(kind).and_then(|it| it.strip_prefix('.')) else {
            continue;
        };
        let (number, packing) = rest.split_once('.').unwrap_or((rest, ""));
        if let Ok(zxid) = u64::from_str_radix(number, 16)
            && ["", "gz", "snappy"].contains(&packing)
        {
            found.insert(zxid, entry.path());
        }
    }
    Ok(found)
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", file.display());
    note(format_args!(
        "reading {} ({})",
        file.display(),
        ByteSize(file.metadata().with_context(unreadable)?.len())
    ));
    fs::read(file).with_context(unreadable)
}

/// The upper half of a zxid is the leader's epoch, and each epoch counts from 1.
fn follows(last: u64, next: u64) -> bool {
    next <= last.saturating_add(1) || next >> 32 > last >> 32 && next as u32 <= 1
}

/// The newest whole one, with its zxid.
fn load_snapshot(snapshots: &BTreeMap<u64, PathBuf>) -> anyhow::Result<Option<(Tree, u64)>> {
    for (zxid, file) in snapshots.iter().rev() {
        let damaged =
            || format!("{} is damaged; move it away to start from an older one", file.display());
        let content =
            snapshot::unpack(&file.to_string_lossy(), read(file)?).with_context(damaged)?;
        match snapshot::read(content.into()).with_context(damaged)? {
            Some(tree) => return Ok(Some((tree, *zxid))),
            None => {
                note(format_args!("{} was never finished, so an older one is used", file.display()))
            }
        }
    }
    Ok(None)
}

/// The tree as ZooKeeper would load it, and the zxid of its last transaction.
pub fn load(data: &Path, logs_folder: &Path) -> anyhow::Result<(Tree, u64)> {
    let (snapshots, logs) = (files(data, "snapshot")?, files(logs_folder, "log")?);
    let Some((mut tree, start)) = load_snapshot(&snapshots)? else {
        bail!(
            "{} has no whole snapshot; give the dataDir of ZooKeeper 3.5 or later",
            data.display()
        );
    };
    ensure!(
        !logs.is_empty(),
        "{} has no transaction log, and a snapshot alone can be inconsistent; give --zookeeper-log-dir",
        logs_folder.display()
    );
    let missing = |last: u64| {
        format!(
            "the log with the transaction after {last:#x} is missing from {}",
            logs_folder.display()
        )
    };
    let first = logs.range(..=start.saturating_add(1)).next_back().map_or(0, |(zxid, _)| *zxid);
    if first == 0 && start as u32 != 0 {
        note(format_args!(
            "no log goes back to the snapshot at {start:#x}. That is right only if this server got the snapshot from its leader"
        ));
    }
    // The snapshot was taken during writes, and has some of those up to here.
    let (mut last, settled) = (start, tree.latest_zxid());
    let mut last_of_an_epoch = None;
    for (named, file) in logs.range(first..) {
        ensure!(
            follows(last, *named),
            "{}, or the one before {} is cut short",
            missing(last),
            file.display()
        );
        let damaged = || format!("{} is damaged", file.display());
        for transaction in log::read(read(file)?.into()) {
            let transaction = transaction.with_context(damaged)?;
            if transaction.at.zxid > start {
                let zxid = transaction.at.zxid;
                ensure!(
                    follows(last, zxid),
                    "{} lacks the transactions between {last:#x} and {zxid:#x}",
                    file.display()
                );
                if zxid >> 32 > last >> 32 {
                    last_of_an_epoch = Some(last);
                }
                last = last.max(zxid);
                tree.apply(transaction).with_context(damaged)?;
                // The zxids cannot show that the end of an epoch is missing, but a count of children may.
                if let Some(end) =
                    last_of_an_epoch.filter(|_| zxid > settled && tree.last_skip == Some(zxid))
                {
                    bail!("{}, or that of an earlier epoch is", missing(end));
                }
            }
        }
    }
    // An unfinished snapshot shows how far the server had come, too.
    let named = snapshots.keys().copied().filter(|zxid| *zxid as u32 != 0).max().unwrap_or(0);
    ensure!(tree.latest_zxid().max(named) <= last, "{}", missing(last));
    Ok((tree, last))
}

#[cfg(test)]
mod tests {
    use bytes::{BufMut, BytesMut};
    use quorlock_proto::jute::Put;

    use super::*;

    fn opening(magic: &[u8]) -> BytesMut {
        [magic, &2i32.to_be_bytes(), &[0; 8]].concat().as_slice().into()
    }

    /// Loads an empty tree with these logs. Each has creations below the root, by their zxid and their count.
    fn load_logs(logs: &[&[(u64, i32)]]) -> anyhow::Result<u64> {
        let folder = tempfile::tempdir()?;
        let mut snapshot = opening(b"ZKSN");
        // No sessions, no lists, and then the root's path, value, list and stat.
        snapshot.put_bytes(0, 16);
        snapshot.put_i64(-1);
        snapshot.put_bytes(0, 60);
        snapshot.put_text("/");
        snapshot.put_u64(adler2::adler32_slice(&snapshot).into());
        snapshot.put_text("/");
        fs::write(folder.path().join("snapshot.0"), snapshot)?;
        for creations in logs {
            let mut log = opening(b"ZKLG");
            for (zxid, count) in *creations {
                let mut create = BytesMut::zeroed(12);
                create.put_u64(*zxid);
                create.put_u64(0);
                create.put_i32(1);
                create.put_text(&format!("/{count}"));
                create.put_bytes(0, 9);
                create.put_i32(*count);
                log.put_u64(adler2::adler32_slice(&create).into());
                log.put_buffer(Some(&create));
                log.put_u8(b'B');
            }
            fs::write(folder.path().join(format!("log.{:x}", creations[0].0)), log)?;
        }
        Ok(load(folder.path(), folder.path())?.1)
    }

    #[test]
    fn a_gap_is_named_inside_a_log_and_before_a_new_epoch() {
        let (first, third) = ((0x1_0000_0001, 1), 0x3_0000_0001);
        assert_eq!(load_logs(&[&[first], &[(third, 2)]]).unwrap(), third);
        let problem = |logs: &[&[(u64, i32)]]| load_logs(logs).unwrap_err().to_string();
        assert!(problem(&[&[first], &[(third, 7)]]).contains("after 0x100000001 is missing"));
        assert!(
            problem(&[&[first, (0x1_0000_0009, 2)]])
                .contains("between 0x100000001 and 0x100000009")
        );
    }
}
