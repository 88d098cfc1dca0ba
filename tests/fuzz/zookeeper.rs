//! Whatever a ZooKeeper client sends, and however it is split up, parsing ends without a panic.
//!
//! The parser is private to the node, so its two files are built here by themselves.

#![no_main]

#[expect(dead_code, reason = "replies are not fuzzed")]
#[path = "../../proto/src/jute.rs"]
mod jute;
#[expect(dead_code, reason = "nothing reads the parsed fields")]
#[path = "../../node/src/front/zookeeper/request.rs"]
mod request;

use bytes::{Bytes, BytesMut};

/// The frames of a stream that arrives in pieces of this size, and whether a bad length ended it.
fn frames(stream: &[u8], piece: usize) -> (Vec<Bytes>, bool) {
    let (mut input, mut frames) = (BytesMut::new(), Vec::new());
    for bytes in stream.chunks(piece) {
        input.extend_from_slice(bytes);
        while let Some(frame) = jute::take_frame(&mut input, jute::DEFAULT_FRAME_BYTES).transpose()
        {
            let Ok(frame) = frame else { return (frames, true) };
            frames.push(frame);
        }
    }
    (frames, false)
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let whole = frames(stream, usize::MAX);
    assert_eq!(whole, frames(stream, 7));
    // The stream itself is tried as a frame too, which spares the fuzzer guessing its length.
    for frame in whole.0.into_iter().chain([Bytes::copy_from_slice(stream)]) {
        _ = request::Handshake::parse(frame.clone());
        _ = request::Request::parse(frame);
    }
});
