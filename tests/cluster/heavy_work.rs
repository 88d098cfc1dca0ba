//! Work that takes several log entries, or another thread, still all gets done.

use std::time::Duration;

use futures_util::future::try_join_all;
use quorlock_client::{Create, Guard, Lock, Transaction};
use quorlock_proto::wire;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::server_message::Kind;
use zookeeper_client::{Acls, CreateMode};

use crate::harness::*;

async fn start() -> Cluster {
    let cluster = Cluster::start().await;
    until("version 2", async || cluster.status(1).await.cluster_version >= 2).await;
    cluster
}

fn deep(at: u64) -> String {
    format!("{at}{}", "/x".repeat(63))
}

/// A session with many deep locks, and the request that closes it. The client crate waits only 3 s
/// for a close, which an unoptimised node may need.
async fn large_session(address: &str) -> (Raw, wire::Request) {
    let ((mut raw, _), count) =
        (Raw::open_for(address, 10 * LONG).await, 64 * scaled(1024, 24) as u64);
    for first in (1..=count).step_by(64) {
        let acquire =
            |number| wire::Request { number, operation: Some(Raw::acquire(&deep(number))) };
        let requests = (first..first + 64).map(acquire).collect();
        raw.send_frame(wire::ClientFrame { requests, acknowledged: first - 1, ..<_>::default() });
        for _ in 0..64 {
            raw.next().await.unwrap();
        }
    }
    (raw, wire::Request { number: count + 1, operation: Some(Operation::Close(wire::Empty {})) })
}

#[tokio::test]
async fn others_are_served_while_a_large_session_ends_and_its_client_is_told_when_all_has_gone() {
    let cluster = start().await;
    let (other, (mut large, close)) =
        (cluster.client(LONG).await, large_session(&cluster.address(1)).await);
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
        large.send_all(vec![close]);
        assert!(matches!(large.next().await, Ok(Kind::Ended(_))));
        other.try_lock(deep(1)).await.unwrap().release().await.unwrap();
    };
    let (seen_midway, ()) = soon(async { tokio::join!(look, close) }).await;
    assert!(seen_midway > 2, "nothing was served in between");
    cluster.until_empty().await;
}

#[tokio::test]
async fn a_new_leader_finishes_the_end_of_a_session() {
    let mut cluster = start().await;
    let leader = cluster.leader().await.unwrap();
    let (large, close) = large_session(&cluster.address(leader)).await;
    large.send_all(vec![close]);
    until("the session ends", async || cluster.status(leader).await.counters.sessions == 0).await;
    cluster.kill(leader);
    cluster.until_empty().await;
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
