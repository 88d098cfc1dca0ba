//! Locks that pass on before the release has committed.

use std::pin::pin;

use futures_util::FutureExt;
use quorlock_client::{Create, Transaction};
use quorlock_proto::wire::Release;
use quorlock_proto::wire::request::Operation;

use crate::harness::*;

#[tokio::test]
async fn an_early_grant_outlives_its_leader_and_a_release_that_never_commits() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await.unwrap();
    let (mut first, _) = Raw::open(&cluster.address(leader)).await;
    first.call(1, Raw::acquire("x")).await;
    let (second, third) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let (mut second_turn, mut third_turn) = (pin!(second.lock("x")), pin!(third.lock("x")));
    for (client, turn) in [(&second, &mut second_turn), (&third, &mut third_turn)] {
        assert!(turn.now_or_never().is_none());
        client.exists("x").await.unwrap();
    }

    // Nothing can commit from here on. The first holder never sends its release again.
    let followers = [leader % 3 + 1, (leader + 1) % 3 + 1];
    followers.into_iter().for_each(|id| cluster.kill(id));
    let release = Release { acquisition: 1, cancel: false, hands_off: true };
    first.send(2, Some(Operation::Release(release)));
    drop(soon(second_turn).await.unwrap());
    let guard = soon(third_turn).await.unwrap();
    assert_eq!(cluster.status(leader).await.counters.early_grants_sent, 2);
    cluster.kill(leader);
    followers.into_iter().for_each(|id| cluster.start(id).unwrap());

    soon(guard.commit(Transaction::new().create(Create::new("stock")))).await.unwrap();
    let holders = third.holders("x").await.unwrap();
    assert!(holders.iter().map(|holder| holder.token).eq([guard.token()]), "{holders:?}");
    assert_eq!(cluster.counters().await.entries, 1);
}

#[tokio::test]
async fn a_lock_does_not_pass_its_holders_unanswered_write() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await.unwrap();
    let (first, second) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let guard = first.lock("x").await.unwrap();
    let mut turn = pin!(second.lock("x"));
    assert!((&mut turn).now_or_never().is_none());
    second.exists("x").await.unwrap();

    // The write and the release then go out in one frame.
    let mut write = pin!(first.create(Create::new("stock")));
    assert!((&mut write).now_or_never().is_none());
    drop(guard);
    let _guard = soon(turn).await.unwrap();
    assert_eq!(cluster.status(leader).await.counters.early_grants_sent, 0);
    write.await.unwrap();
}
