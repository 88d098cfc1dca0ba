//! Past a limit there is a quick refusal, and a client that takes too much harms no other.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use quorlock_client::limits::{
    MAX_OWNED_PER_SESSION, MAX_UNREAD_BYTES, MAX_VALUE_BYTES, MAX_WATCHES, NODE_OVERHEAD_BYTES,
};
use quorlock_client::{Client, Code, Create, Options, Transaction};
use quorlock_proto::wire::client_frame::Hello;
use quorlock_proto::wire::quorlock_client::QuorlockClient;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::server_message::Kind as Message;
use quorlock_proto::wire::{self, ClientFrame};

use crate::harness::*;

/// For a session that must survive while the nodes work hard, and would notice a long stall.
const BYSTANDER: Duration = Duration::from_secs(4);

#[tokio::test]
async fn past_the_session_quota_a_newcomer_is_refused_until_one_closes() {
    let mut cluster = Cluster::start_with(&["--max-sessions", "2"]).await;
    let (first, second) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let patient = Options::new().connect_timeout(Duration::MAX);
    let third = soon(Client::connect_with(cluster.endpoints(), patient)).await;
    refused(third, Code::LimitExceeded, "raise --max-sessions");

    cluster.kill_leader().await;
    soon(first.lock("x")).await.unwrap().release().await.unwrap();
    second.exists("x").await.unwrap();
    second.close().await.unwrap();
    cluster.client(LONG).await.try_lock("x").await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn past_the_data_quota_only_growth_is_refused() {
    let cluster = Cluster::start_with(&["--max-data", "100KiB"]).await;
    until("version 2", async || cluster.status(1).await.cluster_version >= 2).await;
    let client = cluster.client(BYSTANDER).await;
    let guard = client.lock("x").await.unwrap();
    let room = (100 << 10)
        - cluster.counters().await.data_bytes as usize
        - NODE_OVERHEAD_BYTES
        - "v".len();
    let value = |size| Create::new("v").value(vec![0; size]);
    refused(client.create(value(room + 1)).await, Code::LimitExceeded, "raise --max-data");
    client.create(value(room)).await.unwrap();
    refused(client.set("v", vec![0; room + 1], None).await, Code::LimitExceeded, "delete some");
    refused(client.lock("y").await, Code::LimitExceeded, "delete some");

    tokio::time::sleep(BYSTANDER).await;
    guard.commit(Transaction::new().set("v", vec![1; room], None)).await.unwrap();
    guard.release().await.unwrap();
    client.delete("v", None).await.unwrap();
    assert_eq!(cluster.counters().await.data_bytes, 0);
}

#[tokio::test]
async fn past_the_watch_limit_only_that_watch_is_refused() {
    let cluster = Cluster::start().await;
    let (mut raw, _) = Raw::open_for(&cluster.address(1), 10 * LONG).await;
    let watch = |id| Operation::Watch(wire::Watch { id, path: "w".into(), ..<_>::default() });
    let most = MAX_WATCHES as u64;
    for first in (1..=most).step_by(1024) {
        let ids = first..first + 1024;
        let requests = ids.map(|number| wire::Request { number, operation: Some(watch(number)) });
        raw.send_frame(ClientFrame {
            requests: requests.collect(),
            acknowledged: first - 1,
            ..<_>::default()
        });
        for _ in 0..1024 {
            raw.next().await.unwrap();
        }
    }
    let outcome = raw.call(most + 1, watch(0)).await;
    assert!(matches!(outcome, Outcome::Refusal(why) if why.message.contains("watch a subtree")));
    raw.call(most + 2, Operation::Unwatch(wire::Unwatch { id: 1 })).await;
    assert!(matches!(raw.call(most + 3, watch(0)).await, Outcome::Watching(_)));
}

#[tokio::test]
async fn a_session_with_too_many_ephemerals_is_refused_and_expires_cleanly() {
    let mut cluster = Cluster::start().await;
    let (wanted, proxy) = (scaled(100_000, 5000), cluster.proxy().await);
    let (greedy, bystander) =
        (connect(&proxy.address, BYSTANDER).await, cluster.client(LONG).await);
    let guard = bystander.lock("x").await.unwrap();
    for first in (0..wanted).step_by(1000) {
        let each = (first..first + 1000).map(|at| Create::new(format!("e{at}")).ephemeral());
        let created = greedy.commit(each.fold(Transaction::new(), Transaction::create)).await;
        match first + 1000 > MAX_OWNED_PER_SESSION {
            true => refused(created, Code::LimitExceeded, "use more clients"),
            false => assert_eq!(created.unwrap().len(), 1000),
        }
    }
    drop(proxy);
    until("it expires", async || cluster.counters().await.sessions == 1).await;

    cluster.crash_and_restart().await;
    assert_eq!(soon(bystander.children("/")).await.unwrap(), ["x", "zookeeper"]);
    assert!(guard.is_held());
}

#[tokio::test]
async fn sessions_that_die_together_harm_no_live_one() {
    let (count, timeout) = (scaled(10_000, 500), Duration::from_secs(scaled(30, 10) as u64));
    let mut cluster = Cluster::start().await;
    let address = &cluster.address(1);
    let mut timed_from = Instant::now();
    for _ in 0..count / 100 {
        let doomed = stream::iter(0..100).for_each_concurrent(None, async |_| {
            Raw::open_for(address, timeout).await.0.call(1, Raw::acquire("crowded")).await;
        });
        doomed.await;
        // On a slow machine, the first would expire before the last had opened.
        if timed_from.elapsed() > timeout / 2 {
            cluster.crash_and_restart().await;
            timed_from = Instant::now();
        }
    }
    // A new leader starts all their timeouts at one moment.
    cluster.kill_leader().await;
    let leader = cluster.leader().await.unwrap();
    let (live, before) = (cluster.client(BYSTANDER).await, cluster.status(leader).await);
    assert_eq!(before.counters.entries, count as u64);

    let guard = live.lock("x").await.unwrap();
    soon(live.lock("crowded")).await.unwrap().release().await.unwrap();
    assert!(guard.is_held());
    assert_eq!(cluster.counters().await.sessions, 1);
}

#[tokio::test]
async fn a_client_that_stops_reading_is_closed_and_can_resume() {
    let cluster = Cluster::start().await;
    let bystander = connect(cluster.address(1), LONG).await;
    bystander.create(Create::new("v").value(vec![0; MAX_VALUE_BYTES])).await.unwrap();
    let (mut deaf, welcome) = Raw::open(&cluster.address(1)).await;
    deaf.call(1, Operation::Watch(wire::Watch { path: "w".into(), ..<_>::default() })).await;
    let get = Some(Operation::Get(wire::Get { path: "v".into(), stat_only: false }));
    deaf.send_all(
        (2..2000).map(|number| wire::Request { number, operation: get.clone() }).collect(),
    );
    until("it is closed", async || cluster.status(1).await.counters.watches == 0).await;
    bystander.try_lock("x").await.unwrap().release().await.unwrap();

    let mut kept = 0;
    while deaf.next().await.is_ok() {
        kept += MAX_VALUE_BYTES;
    }
    assert!(kept < MAX_UNREAD_BYTES + MAX_UNREAD_BYTES / 4, "{kept}");
    let resumed = Raw::resume(&cluster.address(1), &welcome, 1).await.next().await;
    assert!(matches!(resumed, Ok(Message::Welcome(_))));
}

/// Sends heavy requests as fast as the node takes them, until the connection ends.
async fn flood(address: &str) {
    let hello = Some(Hello::Open(wire::Open { timeout_ms: 600_000, ..<_>::default() }));
    // With empty values, an entry has so many steps that an unoptimised node takes a second over it.
    let set = wire::Set { value: vec![7; 2000].into(), ..<_>::default() };
    let action = Some(wire::step::Action::Set(set));
    let steps = vec![wire::Step { path: "flooded".into(), action }; 100];
    let operation = Some(Operation::Transaction(wire::Transaction { steps, guard: None }));
    let frames = (1..).map(move |number| ClientFrame {
        requests: vec![wire::Request { number, operation: operation.clone() }],
        acknowledged: number,
        ..<_>::default()
    });
    let frames = std::iter::once(ClientFrame { hello, ..<_>::default() }).chain(frames);
    let channel = tonic::transport::Endpoint::from_shared(format!("http://{address}")).unwrap();
    let replies = QuorlockClient::new(channel.connect_lazy()).session(stream::iter(frames)).await;
    replies.unwrap().into_inner().count().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_flood_takes_bounded_memory_and_expires_nobody() {
    let cluster = Cluster::start().await;
    let bystander = cluster.client(BYSTANDER).await;
    bystander.create(Create::new("flooded")).await.unwrap();
    let guard = bystander.lock("x").await.unwrap();
    // On a thread of their own, or they would starve the bystander before any node could.
    let floods = [1, 2, 3, 1, 2, 3].map(|id| cluster.address(id)).map(async |address| {
        // An election closes every connection.
        loop {
            flood(&address).await;
        }
    });
    let (_flooding, stopped) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        floods.into_iter().for_each(|flood| _ = runtime.spawn(flood));
        _ = runtime.block_on(stopped);
    });

    let started = Instant::now();
    until("a long and heavy flood", async || {
        soon(bystander.lock("y")).await.unwrap().release().await.unwrap();
        let writes = bystander.get("flooded").await.unwrap().stat.version;
        writes > 10_000 && started.elapsed() > 2 * BYSTANDER
    })
    .await;
    assert!(guard.is_held());
    for id in 1..=3 {
        let node = procfs::process::Process::new(cluster.pid(id).cast_signed()).unwrap();
        let peak_kib = node.status().unwrap().vmhwm.unwrap();
        assert!(peak_kib < 400 << 10, "node {id} took {peak_kib} KiB");
    }
}
