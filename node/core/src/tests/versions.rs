//! The log alone decides which rules and limits hold.

use quorlock_proto::Code;

use super::*;

fn claims(bench: &mut Bench, count: usize) -> Outcome {
    let session = bench.open("host");
    let claim = |at| Claim { path: path(&format!("{session}-{at}")), mode: Mode::Exclusive };
    let acquire = Acquire { claims: (0..count).map(claim).collect(), ..Acquire::default() };
    bench.outcome(session, Operation::Acquire(acquire))
}

#[test]
fn a_logged_limit_holds_in_place_of_the_builds_own() {
    let mut bench = Bench::default();
    bench.apply(Command::Upgrade(2));
    for most in [2, 2 * quorlock_proto::limits::MAX_CLAIMS] {
        bench.apply(Command::SetLimits(vec![(Limit::Claims, most as u64)]));
        assert!(matches!(claims(&mut bench, most), Outcome::Acquisition(..)));
        let Outcome::Refused(refusal) = claims(&mut bench, most + 1) else { panic!("it passed") };
        assert_eq!(refusal.code(), Code::LimitExceeded);
        assert!(refusal.message().contains(&format!("up to {most} names")), "{refusal}");
    }
}

#[test]
fn a_command_has_no_effect_before_its_version_and_the_version_never_falls() {
    let mut bench = Bench::default();
    bench.apply(Command::SetLimits(vec![(Limit::Claims, 1)]));
    assert_eq!(bench.state, State::default());
    bench.apply(Command::Upgrade(2));
    bench.apply(Command::Upgrade(1));
    assert_eq!(bench.state.version(), 2);
}

/// What a release has accepted stays accepted.
#[test]
fn no_limit_of_this_build_is_stricter_than_in_the_first_release() {
    let (first, now) = (Limits::default(), Limits::of_this_build());
    for &limit in Limit::ALL {
        match limit {
            Limit::ShortestSessionMs => assert!(now[limit] <= first[limit]),
            _ => assert!(now[limit] >= first[limit], "{limit:?}"),
        }
    }
}
