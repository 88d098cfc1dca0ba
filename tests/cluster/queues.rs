//! Order, wake-ups and tidiness, with many tasks and many names.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use quorlock_client::{Create, Error};

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_tasks_on_one_client_count_to_a_thousand() {
    let cluster = Cluster::start().await;
    let (client, count) = (cluster.client(LONG).await, Arc::new(AtomicUsize::new(0)));
    let tasks = (0..1000).map(|_| {
        let (client, count) = (client.clone(), count.clone());
        tokio::spawn(async move {
            let guard = client.lock("count").await.unwrap();
            let read = count.load(SeqCst);
            tokio::task::yield_now().await;
            count.store(read + 1, SeqCst);
            guard.release().await.unwrap();
        })
    });
    soon(futures_util::future::try_join_all(tasks)).await.unwrap();
    assert_eq!(count.load(SeqCst), 1000);
}

#[tokio::test]
async fn a_thousand_waiters_are_granted_in_arrival_order_with_one_wakeup_for_each_release() {
    let cluster = Cluster::start().await;
    let mut clients = Vec::new();
    for id in (1..=3).cycle().take(30) {
        clients.push(connect(cluster.address(id), LONG).await);
    }
    let mut holder = clients[0].lock("x").await.unwrap();
    let mut waiters = Vec::new();
    for client in clients.iter().cycle().take(1000) {
        let mut waiter = Box::pin(client.lock("x"));
        assert!((&mut waiter).now_or_never().is_none());
        // It has arrived once a later request of its session is answered.
        client.exists("x").await.unwrap();
        waiters.push(waiter);
    }

    let sent = async || {
        let each = futures_util::future::join_all((1..=3).map(|id| cluster.status(id))).await;
        each.iter().map(|node| node.counters.wakeups_sent).sum::<u64>()
    };
    for (released, waiter) in (1..).zip(waiters) {
        let token = holder.token();
        holder.release().await.unwrap();
        holder = soon(waiter).await.unwrap();
        assert!(holder.token() > token);
        if released < 5 || released % 100 == 0 {
            assert_eq!(sent().await, released);
        }
    }
    let counters = cluster.counters().await;
    assert_eq!((counters.releases, counters.wakeups, counters.waiters), (1000, 1000, 0));
}

#[tokio::test]
async fn acquires_that_time_out_leave_no_waiter() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let holder = client.lock("x").await.unwrap();
    let (first_term, outage) = (cluster.status(1).await.term, std::cell::OnceCell::new());
    let attempts = stream::iter(0..scaled(100_000, 5000)).for_each_concurrent(500, async |_| {
        match client.lock_timeout("x", Duration::from_millis(30)).await {
            Err(Error::TimedOut(_)) => {}
            // An unoptimised leader can take an election timeout to apply one full entry.
            Err(Error::Unavailable(cause)) => _ = outage.set(cause),
            other => panic!("{other:?}"),
        }
    });
    attempts.await;
    assert!(outage.get().is_none() || cluster.status(1).await.term > first_term, "{outage:?}");

    let stat = client.exists("x").await.unwrap().unwrap();
    assert!(stat.children == 1 && stat.children_version > 1000, "{stat:?}");
    let counters = cluster.counters().await;
    assert_eq!((counters.entries, counters.waiters, counters.wakeups), (1, 0, 0));
    holder.release().await.unwrap();
    cluster.until_empty().await;
}

fn disk_bytes(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

#[cfg(target_os = "linux")]
fn memory_bytes(pid: u32) -> u64 {
    procfs::process::Process::new(pid as i32).unwrap().status().unwrap().rssanon.unwrap() * 1024
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn many_names_leave_nothing_behind_and_the_first_gets_a_higher_token() {
    /// The log's last entries can lie in a full segment and the start of the next.
    const DISK_SLACK: u64 = 6 << 20;
    const MEMORY_SLACK: u64 = 20 << 20;
    let mut cluster = Cluster::start_with(&["--snapshot-after", "16KiB"]).await;
    let baseline = (disk_bytes(&cluster.data_dir(1)), memory_bytes(cluster.pid(1)));
    let client = cluster.client(LONG).await;
    // Long, so that the scaled count still writes several times the slack below.
    let name = |number| format!("names/{number:0500}");
    let first = client.lock(name(0)).await.unwrap().token();
    let cycle = async |number| client.lock(name(number)).await.unwrap().release().await.unwrap();
    stream::iter(1..scaled(1_000_000, 30_000)).for_each_concurrent(500, cycle).await;
    // A node's last snapshot may be from the thick of it. Failed writes bring on the next.
    until("snapshots of the empty tree, and purges", async || {
        client.set("missing", vec![0; 8000], None).await.unwrap_err();
        (1..=3).map(|id| cluster.data_dir(id)).all(|folder| {
            disk_bytes(&folder.join("snapshot")) < 1000 && disk_bytes(&folder) < DISK_SLACK
        })
    })
    .await;

    cluster.crash_and_restart().await;
    assert!(soon(client.lock(name(0))).await.unwrap().token() > first);
    cluster.until_empty().await;
    for id in 1..=3 {
        let now = (disk_bytes(&cluster.data_dir(id)), memory_bytes(cluster.pid(id)));
        println!("node {id}: disk and memory {now:?}, at first {baseline:?}");
        assert!(now.0 < baseline.0 + DISK_SLACK && now.1 < baseline.1 + MEMORY_SLACK);
        assert!(disk_bytes(&cluster.data_dir(id).join("snapshot")) < 1000);
    }
}

#[tokio::test]
async fn a_few_large_writes_do_not_stay_in_the_log() {
    let cluster = Cluster::start_with(&["--snapshot-after", "1MiB"]).await;
    let client = cluster.client(LONG).await;
    client.create(Create::new("large")).await.unwrap();
    for _ in 0..40 {
        client.set("large", vec![7; 1_000_000], None).await.unwrap();
    }
    let is_purged = |id| disk_bytes(&cluster.data_dir(id)) < 16 << 20;
    until("a purge on every node", async || (1..=3).all(is_purged)).await;
}
