//! Whatever ZooKeeper's files hold, reading them ends without a panic.
//!
//! The reader is private to the program, so its files are built here by themselves.

#![no_main]

#[expect(dead_code, reason = "no frame is read or written")]
#[path = "../../proto/src/jute.rs"]
mod jute;
#[path = "../../cli/import/log.rs"]
mod log;
#[path = "../../cli/import/snapshot.rs"]
mod snapshot;
#[expect(dead_code, reason = "nothing reads the nodes")]
#[path = "../../cli/import/tree.rs"]
mod tree;

use bytes::BufMut;
use jute::Put;

/// It puts right checksums around the input, which the fuzzer could not guess.
fn sealed(snapshot: &[u8], transactions: &[u8]) -> [Vec<u8>; 2] {
    let opening = |magic: &[u8]| [magic, &2i32.to_be_bytes(), &[0; 8]].concat();
    let mut first = bytes::BytesMut::from(&[&opening(b"ZKSN"), snapshot].concat()[..]);
    first.put_text("/");
    first.put_u64(adler2::adler32_slice(&first).into());
    first.put_text("/");
    let mut second = bytes::BytesMut::from(&opening(b"ZKLG")[..]);
    for payload in transactions.split(|byte| *byte == b'|') {
        second.put_u64(adler2::adler32_slice(payload).into());
        second.put_buffer(Some(payload));
        second.put_u8(b'B');
    }
    [first.into(), second.into()]
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for name in ["snapshot.0.gz", "snapshot.0.snappy"] {
        _ = snapshot::unpack(name, input.into());
    }
    let (before, after) = input.split_at(input.iter().position(|it| *it == b'^').unwrap_or(0));
    for [first, second] in [[input.to_vec(), input.to_vec()], sealed(before, after)] {
        let mut tree = snapshot::read(first.into()).ok().flatten().unwrap_or_default();
        for transaction in log::read(second.into()).flatten() {
            _ = tree.apply(transaction);
        }
        _ = tree.finish();
    }
});
