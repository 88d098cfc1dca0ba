//! Arbitrary bytes, from the wire through the core and back.

use bytes::{BufMut, BytesMut};
use proptest::prelude::*;

use super::inbound::{self, Ask};
use super::jute::{self, DEFAULT_FRAME_BYTES, Malformed, Put, put_frame};
use super::outbound::Asked;
use super::request::opcode::*;
use super::request::{Handshake, Request};
use crate::arbitrary::{bytes_like, config, outcomes};

fn create(out: &mut BytesMut, path: &str, flags: i32) {
    out.put_text(path);
    out.put_buffer(None);
    out.put_list(&[("world", "anyone"), ("ip", "::1/64")], |out, (scheme, id)| {
        out.put_i32(31);
        out.put_text(scheme);
        out.put_text(id);
    });
    out.put_i32(flags);
}

fn sample() -> Vec<u8> {
    let mut out = BytesMut::new();
    let mut request = |opcode, body: fn(&mut BytesMut)| {
        put_frame(&mut out, |out| {
            out.put_i32(1);
            out.put_i32(opcode);
            body(out);
        });
    };
    request(CREATE_CONTAINER, |out| create(out, "/a", 4));
    request(MULTI, |out| {
        out.put_slice(&[0, 0, 0, 15, 0, 255, 255, 255, 255]);
        create(out, "/a/", 3);
        out.put_slice(&[0, 0, 0, 2, 0, 255, 255, 255, 255]);
        out.put_text("/a/0000000000");
        out.put_i32(0);
        out.put_slice(&[255, 255, 255, 255, 1, 255, 255, 255, 255]);
    });
    request(SET_WATCHES, |out| {
        out.put_i64(0);
        (0..3).for_each(|_| out.put_list(&["/a"], |out, path| out.put_text(path)));
    });
    request(REMOVE_WATCHES, |out| {
        out.put_text("/a");
        out.put_i32(5);
    });
    out.into()
}

#[test]
fn a_claimed_length_allocates_nothing() {
    let mut input = BytesMut::from(&(DEFAULT_FRAME_BYTES as u32).to_be_bytes()[..]);
    assert_eq!(
        (jute::take_frame(&mut input, DEFAULT_FRAME_BYTES), input.capacity()),
        (Ok(None), 4)
    );
    for length in [DEFAULT_FRAME_BYTES as i32 + 1, i32::MAX, -1] {
        assert_eq!(jute::frame_length(&length.to_be_bytes(), DEFAULT_FRAME_BYTES), Err(Malformed));
        let fields = || jute::Fields(length.max(5).to_be_bytes().to_vec().into());
        assert_eq!((fields().text(), fields().list(|_| Ok(()))), (Err(Malformed), Err(Malformed)));
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_write_gets_one_whole_reply(bytes in bytes_like(vec![sample()])) {
        let (mut input, mut writes) = (BytesMut::from(&bytes[..]), Vec::new());
        while let Ok(Some(frame)) = jute::take_frame(&mut input, DEFAULT_FRAME_BYTES) {
            _ = Handshake::parse(frame.clone()).map(|it| inbound::hello(&it, "host".into(), &crate::Config::DEFAULT_ZOOKEEPER_SESSION_TIMEOUTS));
            let Ok(request @ Request { xid, opcode, .. }) = Request::parse(frame) else { break };
            if let (Ask::Write(operation), form) = inbound::request(request) {
                writes.push((Asked { xid, opcode, form }, operation));
            }
        }
        let (asked, operations): (Vec<_>, Vec<_>) = writes.into_iter().unzip();
        for (asked, outcome) in asked.iter().zip(outcomes(operations)) {
            let mut output = BytesMut::new();
            asked.written(&mut output, <_>::default(), &outcome);
            let reply = jute::take_frame(&mut output, usize::MAX).unwrap().unwrap();
            prop_assert!(output.is_empty() && reply.starts_with(&asked.xid.to_be_bytes()));
        }
    }
}
