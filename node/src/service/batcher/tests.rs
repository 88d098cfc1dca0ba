//! The batcher and the pacing, as the leader uses them together.

use std::time::Duration;

use quorlock_core::{Acquire, Claim, Command, ConnectionId, Mode, Operation, Secret};
use quorlock_proto::SessionId;

use tokio::time::Instant;

use super::*;
use crate::raft::Strains;
use crate::service::pacing::Pacing;

/// Takes requests from before this epoch for void.
struct Since(std::cell::Cell<u64>);

impl Inspector for Since {
    fn work(&self, command: &Command) -> Option<usize> {
        let is_void = matches!(command, Command::Request { epoch, .. } if *epoch < self.0.get());
        (!is_void).then_some(1)
    }

    fn hand_off(&self, _: &Command) -> Option<Command> {
        None
    }
}

fn barriers(session: u64, epoch: u64, count: u64) -> Vec<Command> {
    let (session, operation) = (SessionId::new(session), || Operation::Barrier);
    let barrier = |number| Command::Request {
        session,
        epoch,
        number,
        acknowledged: 0,
        operation: operation(),
    };
    (0..count).map(barrier).collect()
}

fn renewal() -> Command {
    let (session, epoch, acknowledged) = Default::default();
    Command::KeepAlive { session, epoch, ticket: 1, acknowledged }
}

async fn commit(pacing: &mut Pacing, batcher: &mut Batcher<'_, Since>) -> Vec<Command> {
    let entry = pacing.next(batcher, || Duration::ZERO).await.commands;
    if !entry.is_empty() {
        pacing.committed();
    }
    entry
}

#[tokio::test]
async fn a_quiet_session_passes_floods_and_what_a_connection_has_left_behind_is_dropped() {
    let inspector = Since(0.into());
    let (route, mut batcher) = Batcher::new(&inspector);
    let mut pacing = Pacing::new(Strains::default().followers());
    (1..=5).for_each(|session| route.send(barriers(session, 0, 10_000)).unwrap());
    route.send(barriers(6, 0, 1)).unwrap();
    commit(&mut pacing, &mut batcher).await;
    assert!(commit(&mut pacing, &mut batcher).await[..6].contains(&barriers(6, 0, 1)[0]));

    inspector.0.set(1);
    let before = batcher.overflow.bytes();
    batcher.sort(barriers(2, 1, 1));
    assert!(batcher.overflow.bytes() < before);
    assert_eq!(commit(&mut pacing, &mut batcher).await, barriers(2, 1, 1));
    assert_eq!(batcher.overflow.bytes(), 0);
}

#[test]
fn a_short_request_that_makes_much_work_is_heavy() {
    let weigh = |name: &str, mode| {
        let claims = vec![Claim { path: name.parse().unwrap(), mode }];
        weight_of(&Operation::Acquire(Acquire { claims, ..Acquire::default() }))
    };
    assert!(weigh("x", Mode::Permits { take: 1, of: 65_536 }) < 2 * NODE_WEIGHT);
    assert!(weigh("x", Mode::Permits { take: 65_536, of: 65_536 }) > ENTRY_WEIGHT);
    assert!(weigh(&"/x".repeat(64), Mode::Exclusive) > 64 * NODE_WEIGHT);
}

#[tokio::test]
async fn a_renewal_and_a_resume_pass_a_flood_whose_order_is_kept() {
    let (session, renewal) = (SessionId::default(), renewal());
    let resume = Command::Resume {
        connection: ConnectionId(1),
        session,
        secret: Secret([0; 16]),
        epoch: None,
        renews: true,
        login: quorlock_core::Login::Unchecked,
        principals: vec![],
        early_grants: vec![],
    };
    let (flood, inspector) = (barriers(0, 0, 10_000), Since(0.into()));
    let (route, mut batcher) = Batcher::new(&inspector);
    let mut pacing = Pacing::new(Strains::default().followers());
    route.send(flood.clone()).unwrap();
    route.send(vec![renewal.clone(), resume.clone()]).unwrap();

    assert_eq!(commit(&mut pacing, &mut batcher).await, [renewal.clone(), resume.clone()]);
    // Nor do renewals keep the flood out.
    route.send(vec![resume.clone(), renewal.clone()]).unwrap();
    let mut logged = commit(&mut pacing, &mut batcher).await;
    assert!(logged.drain(..2).eq([renewal, resume]));
    assert!((1..flood.len() / 2).contains(&logged.len()));
    for _ in 0..3 {
        logged.extend(commit(&mut pacing, &mut batcher).await);
    }
    assert_eq!(logged, flood);
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_strains_gets_a_limited_rest_from_a_flood_and_none_from_a_trickle() {
    let (inspector, strains) = (Since(0.into()), Strains::default());
    let (route, mut batcher) = Batcher::new(&inspector);
    let (mut pacing, counted) = (Pacing::new(strains.followers()), strains.count_follower());
    let started = Instant::now();
    for _ in 0..10 {
        route.send(barriers(1, 0, 1)).unwrap();
        assert_eq!(commit(&mut pacing, &mut batcher).await.len(), 1);
    }
    route.send(barriers(1, 0, 20_000)).unwrap();
    assert!(commit(&mut pacing, &mut batcher).await.len() > 1);
    assert_eq!(started.elapsed(), Duration::ZERO);

    route.send(vec![renewal()]).unwrap();
    assert_eq!(commit(&mut pacing, &mut batcher).await, [renewal()]);
    assert_eq!(started.elapsed(), Duration::from_millis(100));
    while commit(&mut pacing, &mut batcher).await.is_empty() {}
    assert_eq!(started.elapsed(), Duration::from_millis(400));

    let ease = async {
        tokio::time::sleep(Duration::from_millis(30)).await;
        drop(counted);
    };
    assert!(tokio::join!(commit(&mut pacing, &mut batcher), ease).0.len() > 1);
    assert_eq!(started.elapsed(), Duration::from_millis(430));
}
