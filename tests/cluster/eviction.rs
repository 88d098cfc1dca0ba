//! Taking a lock from its holder never lets two in.

use std::time::Instant;

use quorlock_client::{Code, Error, IncidentKind, Lock, Loss, Phase};
use rustix::process::Signal;
use zookeeper_client::{Acls, LockPrefix, SessionState};

use crate::harness::*;

#[tokio::test]
async fn an_evicted_holder_is_told_and_keeps_others_out_until_it_lets_go() {
    let cluster = Cluster::start().await;
    let (holder, operator) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let guard = holder.acquire(Lock::exclusive("x").at_least(LONG * 60)).await.unwrap();
    let token = guard.token();
    refused(operator.evict("x", token, "x".repeat(2000)).await, Code::LimitExceeded, "the reason");
    operator.evict("x", token, "hung").await.unwrap();
    assert_eq!(soon(guard.lost()).await, Loss::Revoked);
    assert!(matches!(operator.try_lock("x").await, Err(Error::Busy(_))));
    assert_eq!(operator.who("x").await.unwrap().locks[0].holders[0].phase, Phase::Revoked);

    drop(guard);
    let next = soon(operator.lock("x")).await.unwrap();
    refused(operator.evict("x", token, "").await, Code::NotHeld, "no holder");
    cluster.run(&["evict", "x", "--token", &token.to_string()]).await.failed(1, "no holder");
    assert!(next.is_held());
}

#[tokio::test]
async fn a_holder_that_never_hears_of_its_eviction_has_lapsed_before_the_next_holds() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (holder, operator) = (connect(&proxy.address, T).await, cluster.client(LONG).await);
    let guard = holder.lock("x").await.unwrap();
    proxy.set(Flow::Nothing);
    operator.evict("x", guard.token(), "").await.unwrap();
    cluster.kill_leader().await;
    let _next = soon(operator.lock("x")).await.unwrap();
    assert!(!guard.is_held());
    assert_eq!(operator.who("x").await.unwrap().history[0].kind, IncidentKind::Eviction);
}

#[tokio::test]
async fn a_zookeeper_holder_is_disconnected_first_and_its_lock_moves_when_its_session_expires() {
    let cluster = Cluster::start().await;
    let connector = zookeeper_client::Client::connector().with_session_timeout(2 * T);
    let zk = soon(connector.connect(&cluster.zookeeper_hosts())).await.unwrap();
    let native = cluster.client(LONG).await;
    let prefix = LockPrefix::new_curator("/jobs", "lock-").unwrap();
    native.create(quorlock_client::Create::new("jobs")).await.unwrap();
    let _lock = zk.lock(prefix, b"worker 7", Acls::anyone_all()).await.unwrap();
    let row = cluster.run(&["who"]).await.succeeded();
    assert!(row.contains("127.0.0.1  zookeeper") && row.ends_with("worker 7\n"), "{row}");

    let (mut states, heard) = (zk.state_watcher(), Instant::now());
    zk.sync("/").await.unwrap();
    let evict = Running::start(&mut cluster.command(&["evict", "jobs", "--reason", "hung"]));
    assert_eq!(soon(states.changed()).await, SessionState::Disconnected);
    let _next = soon(native.lock("jobs")).await.unwrap();
    // The node speaks only within a third of the timeout of its last renewal.
    assert!(heard.elapsed() > 2 * T * 2 / 3 && zk.state() != SessionState::SyncConnected);
    assert!(evict.wait().await.succeeded().ends_with("no longer holds it\n"));
    let history = native.who("jobs").await.unwrap().history;
    assert!(history.iter().map(|it| &it.why).eq(["hung", "it was evicted from a lock"]));
}

#[tokio::test]
async fn evict_stops_a_job_and_asks_which_holder_if_there_are_several() {
    let cluster = Cluster::start().await;
    cluster.run(&["evict", "x"]).await.failed(1, "nobody holds");
    let job = ["lock", "--shared", "x", "--", "sh", "-c", "echo $QUORLOCK_TOKEN; exec sleep 600"];
    let (mut first, mut second) =
        (Running::start(&mut cluster.command(&job)), Running::start(&mut cluster.command(&job)));
    let (token, _) = (first.line().await, second.line().await);
    cluster.run(&["evict", "x"]).await.failed(1, "has 2 holders; choose one with --token");
    let evicted = cluster.run(&["evict", "x", "--token", &token, "--json"]).await.json();
    assert!(evicted["token"] == token.parse::<u64>().unwrap() && evicted["freed"] == true);
    first.wait().await.failed(76, "evicted");
    assert!(second.child.try_wait().unwrap().is_none());
    second.stop(Signal::TERM).await;
}

#[tokio::test]
async fn evict_counts_holders_across_pages_and_leaves_out_waiters_and_locks_below() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let _below = client.lock("x/below").await.unwrap();
    cluster.run(&["evict", "x"]).await.failed(1, "nobody holds");
    let readers = (0..200).map(|_| client.acquire(Lock::shared("x")));
    let _readers = futures_util::future::try_join_all(readers).await.unwrap();
    cluster.run(&["evict", "x"]).await.failed(1, "has 200 holders");
    let has_a_waiter = async || !client.who("x").await.unwrap().locks[0].waiters.is_empty();
    let counted = async {
        until("a waiter", has_a_waiter).await;
        cluster.run(&["evict", "x"]).await.failed(1, "has 200 holders");
    };
    tokio::select! {
        outcome = client.lock("x") => panic!("the writer did not wait: {outcome:?}"),
        () = counted => {}
    }
}
