//! Uncontended lock cycles, each on a name that was never used before.

/// Both cores have these words, so one text serves for both. `$apply` adds to `$effects`.
macro_rules! cycles {
    ($core:ident, $proto:ident, $held:expr, $cycles:expr, $apply:expr, $effects:expr) => {{
        use $core::*;
        let mut apply = |command| {
            $apply(command);
            let last = $effects.pop();
            $effects.clear();
            last
        };
        let Some(Effect::Attached(_, Attachment { session, .. })) = apply(Command::Open {
            connection: ConnectionId(0),
            secret: Secret([0; 16]),
            timeout_ms: 10_000,
            identity: <_>::default(),
            login: Login::Unchecked,
            principals: Vec::new(),
        }) else {
            panic!("no session")
        };
        let mut number = 0;
        let mut request = |operation| {
            let acknowledged = number;
            number += 1;
            match apply(Command::Request { session, epoch: 0, number, acknowledged, operation }) {
                Some(Effect::Reply {
                    outcome: Outcome::Acquisition(_, None) | Outcome::Done,
                    ..
                }) => number,
                other => panic!("{other:?}"),
            }
        };
        let orders = $proto::Path::parse("orders").unwrap();
        for order in 0..$held + $cycles {
            let path = orders.child(&(1_000_000 + order).to_string()).unwrap();
            let claims = vec![Claim { path, mode: Mode::Exclusive }];
            let acquisition = request(Operation::Acquire(Acquire { claims, ..Acquire::default() }));
            if order >= $held {
                request(Operation::Release { acquisition, cancel: false, hands_off: true });
            }
        }
    }};
}

pub fn present(held: u64, cycles: u64) {
    let (mut state, mut entry) = (quorlock_core::State::default(), quorlock_core::LogEntry::new(0));
    entry.apply(&mut state, quorlock_core::Command::Upgrade(quorlock_core::LATEST_VERSION));
    cycles!(
        quorlock_core,
        quorlock_proto,
        held,
        cycles,
        |it| entry.apply(&mut state, it),
        entry.effects
    );
}

pub fn released(held: u64, cycles: u64) {
    let (mut state, mut effects) = (released_core::State::default(), Vec::new());
    cycles!(
        released_core,
        released_proto,
        held,
        cycles,
        |it| state.apply(it, 0, &mut effects),
        effects
    );
}
