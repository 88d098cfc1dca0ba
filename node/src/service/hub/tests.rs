//! What a connection hears while its session's end takes several entries.

use quorlock_core::*;
use quorlock_proto::Path;

use super::{Hub, Pending};
use crate::budgets::ConnectionBudget;
use crate::service::{Closed, Notice, Read, Scope, Watch};

#[test]
fn a_session_that_is_ending_can_neither_read_nor_watch_and_is_told_once_its_locks_have_gone() {
    let (mut state, mut hub, connection) =
        (State::default(), Hub::new(usize::MAX), ConnectionId(1));
    let mut inbox = hub.register(connection, &ConnectionBudget::unlimited(&<_>::default()));
    let apply = |state: &mut State, hub: &mut Hub, command| {
        let effects = LogEntry::new(0).apply_all(state, [command]);
        effects.into_iter().for_each(|effect| hub.deliver(effect, state));
    };
    let (secret, identity, login) = (Secret([0; 16]), <_>::default(), Login::Unchecked);
    let open =
        Command::Open { connection, secret, timeout_ms: 1000, identity, login, principals: vec![] };
    let session = quorlock_proto::SessionId::new(1);
    let request = |number, operation| Command::Request {
        session,
        epoch: 0,
        number,
        acknowledged: 0,
        operation,
    };
    let claims = vec![Claim { path: Path::parse("x").unwrap(), mode: Mode::Shared }];
    let acquire = |number| {
        request(number, Operation::Acquire(Acquire { claims: claims.clone(), ..<_>::default() }))
    };
    let opening = [Command::Upgrade(2), Command::SetLimits(vec![(Limit::WorkPerEntry, 1)]), open];
    opening.into_iter().chain((1..=3).map(acquire)).for_each(|it| apply(&mut state, &mut hub, it));
    let watch =
        Read::Watch { path: "/".into(), watch: Watch::Numbered(1, Scope::Subtree), after: None };
    hub.expect(connection, vec![Pending::LocalRead(watch)], &state);

    apply(&mut state, &mut hub, request(4, Operation::Close));
    let heard: Vec<_> = std::iter::from_fn(|| inbox.ready()).collect();
    assert!(matches!(heard.last(), Some(Ok(Notice::Event(_)))));
    hub.expect(connection, vec![Pending::LocalRead(Read::Value(Path::root()))], &state);
    while state.has_backlog() && state.counters().entries > 0 {
        assert!(inbox.ready().is_none());
        apply(&mut state, &mut hub, Command::Continue);
    }
    assert!(matches!(inbox.ready(), Some(Err(Closed::Ended(..)))));
}
