//! Arbitrary bytes, at everything that reads a file or a log entry.

use std::path::Path;

use proptest::prelude::*;
use quorlock_core::State;

use super::formats::{commands, fixture, log, snapshot_of, state, state_in};
use crate::arbitrary::{bytes_like, config};
use crate::raft::folder::{Identity, JoinedCluster};
use crate::raft::log::Record;
use crate::raft::records::{Content, RaftEntry};
use crate::raft::{Batch, files};
use crate::{Error, Members, codec};

/// A snapshot of each format, without its checksum.
fn snapshots() -> Vec<Vec<u8>> {
    let whole = [std::fs::read(fixture("format-1/snapshot")).unwrap(), snapshot_of(&state())];
    whole.map(|bytes| bytes[..bytes.len() - 4].to_vec()).into()
}

fn identity() -> Identity {
    let joined = Some(JoinedCluster { cluster: 5, folders: [(1, 5)].into() });
    Identity { node: 1, folder: 5, founders: "1=a:1".parse().ok(), joined }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_file_opens_only_as_it_was_sealed(bytes in bytes_like(vec![files::seal(&identity())])) {
        let opened = files::unseal::<Identity>(&bytes, Path::new("identity"));
        prop_assert_eq!(opened.is_ok(), bytes == files::seal(&identity()));
    }

    #[test]
    fn what_passes_a_checksum_decodes_or_is_refused(
        bytes in bytes_like(
            log().iter().map(codec::encode).chain([codec::encode(&identity())]).collect()
        ),
    ) {
        _ = codec::decode::<Identity>(&bytes);
        if let Ok(Record::Entry(entry)) = codec::decode(&bytes) {
            if let Content::Batch(payload) = &entry.content {
                _ = payload.batch();
            }
            prop_assert_eq!(RaftEntry::from(entry.clone()).log_id.index, entry.id.index);
        }
    }

    #[test]
    fn a_snapshot_that_passes_its_checksum_loads_or_is_refused(mut bytes in bytes_like(snapshots())) {
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        match state_in(&bytes) {
            Ok(state) => _ = crate::raft::audit::digest(&state),
            Err(fault) => prop_assert!(matches!(fault, Error::Damaged { .. } | Error::NewerFormat { .. }), "{}", fault),
        }
    }

    /// A command that made the core panic would stop every member, and again at each restart.
    #[test]
    fn any_batch_that_decodes_can_be_applied(
        bytes in bytes_like(vec![codec::encode(&Batch { time_ms: 1000, commands: commands() })]),
    ) {
        let Ok(Batch { time_ms, commands }) = codec::decode(&bytes) else { return Ok(()) };
        let mut state = State::default();
        quorlock_core::LogEntry::new(time_ms).apply_all(&mut state, commands);
        prop_assert_eq!(state_in(&snapshot_of(&state)).unwrap(), state);
    }

    #[test]
    fn a_list_of_members_that_parses_prints_as_itself(
        bytes in bytes_like(vec![b"1=a:1,2=[::1]:7281, 3=b.example:3".to_vec()]),
    ) {
        if let Ok(members) = String::from_utf8_lossy(&bytes).parse::<Members>() {
            prop_assert_eq!(members.to_string().parse::<Members>().unwrap(), members);
        }
    }
}
