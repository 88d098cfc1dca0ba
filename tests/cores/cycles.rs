//! Uncontended lock cycles, each on a name that was never used before. The names come in no order.

/// Cycles in a run.
const MOST: u64 = 40_000;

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
        // Every run makes as many, so that this drops out of the difference of two.
        let name =
            |order: u64| format!("orders/{}", order.wrapping_mul(2_654_435_761) % 100_000_007);
        let requests: Vec<_> = (0..$held + MOST)
            .map(|order| {
                vec![Claim {
                    path: $proto::Path::parse(&name(order)).unwrap(),
                    mode: Mode::Exclusive,
                }]
            })
            .collect();
        let mut requests = std::mem::ManuallyDrop::new(requests.into_iter());
        for (order, claims) in (0..$held + $cycles).zip(&mut *requests) {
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
