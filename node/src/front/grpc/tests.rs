//! Arbitrary bytes, from the wire through the core.

use proptest::prelude::*;
use prost::Message;
use quorlock_proto::wire::client_frame::Hello;
use quorlock_proto::wire::request::Operation::*;
use quorlock_proto::wire::step::Action;
use quorlock_proto::wire::{self, ClientFrame};

use super::inbound;
use crate::arbitrary::{bytes_like, config, outcomes};
use crate::service::Request;

fn samples() -> Vec<Vec<u8>> {
    let step = |path: &str, action| wire::Step { path: path.into(), action: Some(action) };
    let lifetime = Some(wire::create::Lifetime::TtlMs(5));
    let create = wire::Create { value: "v".into(), sequential: true, parents: true, lifetime };
    let steps = vec![
        step("a/b/", Action::Create(create)),
        step("a", Action::Set(wire::Set { value: "w".into(), version: Some(0) })),
        step("a/b/0000000000", Action::Delete(wire::Expect::default())),
    ];
    let acquire = |mode| {
        let claims = vec![wire::Claim { path: "a/c".into(), mode }];
        Acquire(wire::Acquire { claims, at_least_ms: 1, at_most_ms: Some(2), ..<_>::default() })
    };
    let operations = [
        acquire(None),
        Transaction(wire::Transaction { steps, guard: Some(1) }),
        Downgrade(wire::Downgrade { acquisition: 1 }),
        Release(wire::Release { acquisition: 1, cancel: true, hands_off: false }),
        acquire(Some(wire::claim::Mode::Permits(wire::Permits { take: 2, of: 3 }))),
        Watch(wire::Watch { id: 1, path: "a".into(), scope: 2, after: Some(1) }),
    ];
    let requests = operations.map(|it| wire::Request { number: 1, operation: Some(it) }).into();
    let secret = vec![1; 16].into();
    let resume = wire::Resume {
        early_grants: vec![wire::EarlyGrant { acquisition: 1, pass: 2 }],
        session: 1,
        secret,
        epoch: 1,
        digests: vec!["a:b".into()],
        without_renewal: true,
    };
    vec![
        ClientFrame { requests, ..<_>::default() }.encode_to_vec(),
        ClientFrame { hello: Some(Hello::Resume(resume)), ..<_>::default() }.encode_to_vec(),
    ]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_frame_is_served_or_refused_without_harm(bytes in bytes_like(samples())) {
        let Ok(frame) = ClientFrame::decode(&bytes[..]) else { return Ok(()) };
        _ = inbound::hello(frame.clone());
        outcomes(frame.requests.into_iter().filter_map(|request| match inbound::request(request) {
            Request::Write(_, operation) => Some(operation),
            _ => None,
        }));
    }
}
