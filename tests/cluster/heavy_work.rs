//! Work that takes several log entries, or another thread, still all gets done.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use quorlock_client::{Client, Create, Guard, Lock, Transaction};
use zookeeper_client::{Acls, CreateMode};

use crate::harness::*;

async fn start() -> Cluster {
    let cluster = Cluster::start().await;
    until("version 2", async || cluster.status(1).await.cluster_version >= 2).await;
    cluster
}

async fn take_deep_locks(client: &Client) -> Vec<Guard> {
    let locks = (0..scaled(65_536, 1500)).map(|at| client.lock(format!("{at}{}", "/x".repeat(63))));
    stream::iter(locks).buffered(64).try_collect().await.unwrap()
}

#[tokio::test]
async fn others_are_served_while_a_large_session_ends_and_its_close_returns_when_all_has_gone() {
    let cluster = start().await;
    let (large, other) = (cluster.client(10 * LONG).await, cluster.client(LONG).await);
    let _guards = take_deep_locks(&large).await;
    let all = other.children("/").await.unwrap().len();
    let look = async {
        loop {
            match other.exists("/").await.unwrap().unwrap().children as usize {
                left if left == all => {}
                left => return left,
            }
        }
    };
    let close = async {
        large.close().await.unwrap();
        other.try_lock(format!("0{}", "/x".repeat(63))).await.unwrap().release().await.unwrap();
    };
    let (seen_midway, ()) = soon(async { tokio::join!(look, close) }).await;
    assert!(seen_midway > 2, "nothing was served in between");
    cluster.until_empty().await;
}

#[tokio::test]
async fn a_new_leader_finishes_the_end_of_a_session() {
    let mut cluster = start().await;
    let large = cluster.client(LONG).await;
    let _guards = take_deep_locks(&large).await;
    let leader = cluster.leader().await.unwrap();
    let closing = tokio::spawn(async move { large.close().await });
    until("the session ends", async || cluster.status(leader).await.counters.sessions == 0).await;
    cluster.kill(leader);
    cluster.until_empty().await;
    finished(closing).await.unwrap();
}

#[tokio::test]
async fn a_release_lets_in_more_readers_than_one_entry_can() {
    let cluster = start().await;
    let (client, readers) = (cluster.client(LONG).await, scaled(60_000, 10_000));
    let writer = client.lock("x").await.unwrap();
    let waiting = (0..readers).map(|_| {
        let client = client.clone();
        tokio::spawn(async move { client.acquire(Lock::shared("x")).await.unwrap() })
    });
    let waiting: Vec<_> = waiting.collect();
    cluster.until_entries(1 + readers).await;
    writer.release().await.unwrap();
    assert!(soon(try_join_all(waiting)).await.unwrap().iter().all(Guard::is_held));
}

#[tokio::test]
async fn no_zookeeper_client_sees_some_of_a_sessions_ephemeral_nodes_gone_and_others_not() {
    let cluster = start().await;
    let hosts = cluster.zookeeper_hosts();
    let (large, observer) = (zookeeper(&hosts).await, zookeeper(&hosts).await);
    let (mode, count) =
        (CreateMode::Ephemeral.with_acls(Acls::anyone_all()), scaled(65_000, 20_000));
    for first in (0..count).step_by(5000) {
        let mut writer = large.new_multi_writer();
        (first..first + 5000)
            .for_each(|at| writer.add_create(&format!("/{at}"), b"", &mode).unwrap());
        writer.commit().await.unwrap();
    }
    observer.sync("/").await.unwrap();
    let (_, watcher) = observer.check_and_watch_stat("/0").await.unwrap();
    drop(large);
    let root = async || observer.check_stat("/").await.unwrap().unwrap();
    until("the session ends", async || {
        let left = root().await.num_children as usize - 1;
        assert!(left == 0 || left == count, "{left} are left");
        left == 0
    })
    .await;
    assert_eq!(soon(watcher.changed()).await.zxid, root().await.pzxid);
}

#[tokio::test]
async fn a_new_leader_ends_the_time_to_live_of_more_nodes_than_it_times_at_once() {
    let mut cluster = start().await;
    let client = cluster.client(LONG).await;
    let nodes = (0..7000).map(|at| Create::new(at.to_string()).ttl(Duration::from_secs(3)));
    client.commit(nodes.fold(Transaction::new(), Transaction::create)).await.unwrap();
    cluster.kill_leader().await;
    cluster.until_empty().await;
}
