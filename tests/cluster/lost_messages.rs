//! Requests and replies that are lost, repeated or cancelled.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorlock_client::{Create, Error};
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::{Phase, Release, server_message};

use crate::harness::*;

#[tokio::test]
async fn an_old_sessions_entry_is_never_taken_for_the_new_ones() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (a, b) = (connect(&proxy.address, T).await, cluster.client(LONG).await);
    let first_session = a.session_id();
    proxy.set(Flow::RequestsOnly);
    let acquiring = tokio::spawn({
        let a = a.clone();
        async move { a.lock("x").await }
    });
    cluster.until_entries(1).await;
    proxy.set(Flow::Nothing);
    let other = soon(b.lock("x")).await.unwrap();
    proxy.reset();
    proxy.set(Flow::Both);

    // It is sent again in the new session, unless the outage was long enough to fail it.
    let acquiring = tokio::spawn({
        let a = a.clone();
        async move {
            match acquiring.await.unwrap() {
                Err(Error::Unavailable(_)) => a.lock("x").await,
                outcome => outcome,
            }
        }
    });
    cluster.until_entries(2).await;
    assert!(!acquiring.is_finished() && a.session_id() != first_session);
    let token = other.token();
    other.release().await.unwrap();
    assert!(finished(acquiring).await.unwrap().token() > token);
}

#[tokio::test]
async fn a_release_that_arrives_again_changes_nothing() {
    let cluster = Cluster::start().await;
    let (mut a, welcome) = Raw::open(&cluster.address(1)).await;
    let release = Operation::Release(Release { acquisition: 1, cancel: false, hands_off: false });
    a.call(1, Raw::acquire("x")).await;
    a.call(2, release.clone()).await;
    let Outcome::Acquisition(second) = a.call(3, Raw::acquire("x")).await else { panic!() };
    assert_eq!(second.phase(), Phase::Granted);

    assert!(matches!(a.call(2, release.clone()).await, Outcome::Done(_)));
    let mut resumed = Raw::resume(&cluster.address(2), &welcome, 1).await;
    let Ok(server_message::Kind::Welcome(again)) = resumed.next().await else { panic!() };
    assert_eq!(again.acquisitions, std::slice::from_ref(&second));
    assert!(a.next().await.unwrap_err().message().contains("newer connection"));
    assert!(matches!(resumed.call(2, release.clone()).await, Outcome::Done(_)));
    assert!(matches!(resumed.call(4, release).await, Outcome::Done(_)), "even under a new number");
    let Outcome::Acquisition(first) = resumed.call(1, Raw::acquire("x")).await else { panic!() };
    assert_eq!(first.phase(), Phase::Gone);

    let holders = cluster.client(LONG).await.holders("x").await.unwrap();
    assert_eq!(holders[0].token.get(), second.token);
}

#[tokio::test]
async fn an_unanswered_acquire_keeps_its_one_entry_and_its_place_through_a_failover() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (a, others) = (connect(&proxy.address, LONG).await, cluster.client(LONG).await);
    let holder = others.lock("x").await.unwrap();
    proxy.set(Flow::RequestsOnly);
    let (mut second, mut write) =
        (pin!(a.lock("x")), pin!(a.create(Create::new("job-").sequential())));
    assert!((&mut second).now_or_never().is_none() && (&mut write).now_or_never().is_none());
    until("both have committed", async || others.children("/").await.unwrap().len() == 3).await;
    let mut third = pin!(others.lock("x"));
    assert!((&mut third).now_or_never().is_none());
    cluster.until_entries(3).await;

    let dead = cluster.kill_leader().await;
    proxy.retarget(cluster.address(dead % 3 + 1));
    proxy.set(Flow::Both);
    let created = soon(write).await.unwrap();
    assert_eq!(a.children("/").await.unwrap(), [&created.path[1..], "x", "zookeeper"]);
    assert_eq!(a.children("x").await.unwrap().len(), 3);
    holder.release().await.unwrap();
    let token = soon(second).await.unwrap().token();
    assert!(soon(third).await.unwrap().token() > token);
}

#[tokio::test]
async fn an_acquire_of_any_kind_that_is_cancelled_at_any_stage_leaves_nothing() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Stage {
        BeforeSending,
        InFlight,
        Unanswered,
        InTheQueue,
        GrantOnItsWay,
        GrantArrived,
        QueuedThenDisconnected,
        Disconnected,
    }
    use Stage::*;

    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (client, other) = (connect(&proxy.address, LONG).await, cluster.client(LONG).await);
    let session = client.session_id();
    // Requests are answered in order, so after this the client has heard all that came before.
    let catch_up = async || soon(client.exists("anything")).await.unwrap();
    let stages = [
        BeforeSending,
        InFlight,
        Unanswered,
        InTheQueue,
        GrantOnItsWay,
        GrantArrived,
        QueuedThenDisconnected,
        Disconnected,
    ];
    for stage in stages {
        let mut held = Kind::hold_all(&other).await;
        proxy.set(match stage {
            InFlight | Disconnected => Flow::Nothing,
            Unanswered => Flow::RequestsOnly,
            _ => Flow::Both,
        });
        if stage == Disconnected {
            proxy.reset();
            cluster.counters().await;
        }
        let mut acquires =
            Box::pin(join_all(Kind::ALL.map(|kind| kind.take(client.clone(), false))));
        assert!((&mut acquires).now_or_never().is_none());
        match stage {
            BeforeSending => {}
            // One round trip, in which the client's task runs.
            InFlight | Disconnected => _ = cluster.counters().await,
            Unanswered => cluster.until_entries(2 * Kind::ENTRIES).await,
            _ => _ = catch_up().await,
        }
        match stage {
            GrantOnItsWay => proxy.set(Flow::RequestsOnly),
            QueuedThenDisconnected => {
                proxy.set(Flow::Nothing);
                proxy.reset();
                cluster.counters().await;
            }
            _ => {}
        }
        if matches!(stage, GrantOnItsWay | GrantArrived) {
            held.clear();
            cluster.until_entries(Kind::ENTRIES).await;
        }
        if stage == GrantArrived {
            catch_up().await;
        }

        drop(acquires);
        proxy.set(Flow::Both);
        catch_up().await;
        let left = cluster.counters().await.entries as usize;
        assert_eq!(left, if held.is_empty() { 0 } else { Kind::ENTRIES }, "{stage:?}");
        drop(held);
        cluster.until_empty().await;
        assert_eq!(client.session_id(), session, "{stage:?}");
    }
}
