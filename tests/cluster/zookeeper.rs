//! The ZooKeeper front end, as far as it can be tested with Rust alone. `tests/zookeeper` has the
//! other clients.

use std::time::{Duration, Instant};

use quorlock_client::{Client, Code, Create, Event, Options, Scope, Transaction};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use zookeeper_client::{Acls, CreateMode, EventType, LockPrefix, SessionState};

use crate::harness::*;

const EXISTS: i32 = 3;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const GET_CHILDREN: i32 = 8;

#[tokio::test]
async fn the_rust_client_creates_watches_reconnects_and_deletes() {
    let mut cluster = Cluster::start().await;
    let (zk, native) = (zookeeper(&cluster.zookeeper_hosts()).await, cluster.client(LONG).await);
    let ephemeral = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    let (created, _) = zk.create("/mine", b"one", &ephemeral).await.unwrap();
    assert_eq!(created.ephemeral_owner, zk.session_id().0);
    let (.., watch) = zk.get_and_watch_data("/mine").await.unwrap();

    let mut states = zk.state_watcher();
    (1..=3).for_each(|id| cluster.kill(id));
    assert_eq!(soon(states.changed()).await, SessionState::Disconnected);
    cluster.start_all().await.unwrap();
    soon(native.set("mine", "two", Some(0))).await.unwrap();
    assert_eq!(soon(watch.changed()).await.event_type, EventType::NodeDataChanged);

    let (value, stat, watch) = zk.get_and_watch_data("/mine").await.unwrap();
    assert_eq!((&value[..], stat.version, stat.czxid), (&b"two"[..], 1, created.czxid));
    zk.delete("/mine", Some(1)).await.unwrap();
    assert_eq!(soon(watch.changed()).await.event_type, EventType::NodeDeleted);
    cluster.until_empty().await;
}

#[tokio::test]
async fn a_connection_outlasts_changes_of_leader_and_each_write_takes_effect_once() {
    let mut cluster = Cluster::start().await;
    let mut raw = RawZooKeeper::open(&cluster.zookeeper_address(1), LONG).await;
    let (admin, is_over) = (cluster.admin(), std::cell::Cell::new(false));
    let write = async {
        for first in (0..).step_by(20).take_while(|_| !is_over.get()) {
            for version in first..first + 20 {
                raw.set_root(version).await;
            }
            for version in first..first + 20 {
                assert_eq!(raw.next().await, Some((version, 0)));
            }
        }
    };
    let disturb = async {
        for to in [2, 1, 3, 1, 2] {
            admin.transfer_leader(Some(to)).await.unwrap();
        }
        let term = cluster.status(1).await.term;
        signal(cluster.pid(2), Signal::STOP);
        until("an election", async || cluster.status(1).await.term > term).await;
        signal(cluster.pid(2), Signal::CONT);
        cluster.leader().await.unwrap();
        admin.transfer_leader(Some(3)).await.unwrap();
        cluster.kill(3);
        cluster.leader().await.unwrap();
        is_over.set(true);
    };
    tokio::join!(write, disturb);
}

#[tokio::test]
async fn a_lock_in_curators_style_and_a_native_one_take_turns() {
    let cluster = Cluster::start().await;
    let (zk, native) = (zookeeper(&cluster.zookeeper_hosts()).await, cluster.client(LONG).await);
    let first = native.lock("jobs").await.unwrap();
    let second = tokio::spawn(async move {
        let prefix = LockPrefix::new_curator("/jobs", "lock-").unwrap();
        zk.lock(prefix, b"", Acls::anyone_all()).await.unwrap().into_owned()
    });
    cluster.until_entries(2).await;
    let third = tokio::spawn(async move { native.lock("jobs").await.unwrap() });
    cluster.until_entries(3).await;

    assert!(!second.is_finished());
    first.release().await.unwrap();
    let second = finished(second).await;
    assert_eq!((cluster.counters().await.waiters, third.is_finished()), (1, false));
    drop(second);
    finished(third).await.release().await.unwrap();
    cluster.until_empty().await;
}

#[tokio::test]
async fn a_busy_reader_on_a_follower_that_is_cut_off_hears_nothing_after_a_third_of_its_timeout() {
    let timeout = Duration::from_secs(2);
    let mut cluster = Cluster::start().await;
    let follower = cluster.follower().await;
    let mut reader = RawZooKeeper::open(&cluster.zookeeper_address(follower), timeout).await;
    let mut read = async || {
        reader.read(GET_DATA, "/", false).await.ok()?;
        reader.next().await
    };
    assert_eq!(read().await, Some((GET_DATA, 0)));

    for other in (1..=3).filter(|id| *id != follower) {
        signal(cluster.pid(other), Signal::STOP);
    }
    let cut = Instant::now();
    let mut sent = cut.elapsed();
    while read().await.is_some() {
        assert!(sent < timeout / 3, "a read from {sent:?} after the cut was answered");
        sent = cut.elapsed();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn nor_does_a_slow_reader_go_on_hearing_a_backlog_from_the_nodes_kernel() {
    let mut cluster = Cluster::start().await;
    let follower = cluster.follower().await;
    let big = Create::new("big").value(vec![7; 900_000]);
    connect(cluster.address(follower), LONG).await.create(big).await.unwrap();
    let mut reader = RawZooKeeper::open(&cluster.zookeeper_address(follower), T).await;
    for _ in 0..16 {
        reader.read(GET_DATA, "/big", false).await.unwrap();
    }
    soon(reader.0.peek(&mut [0])).await.unwrap();

    (1..=3).filter(|id| *id != follower).for_each(|id| signal(cluster.pid(id), Signal::STOP));
    until("no quorum", async || cluster.status(follower).await.leader.is_none()).await;
    assert_eq!(reader.next().await, None, "the reader's own buffer holds less than one reply");
}

#[tokio::test]
async fn an_event_does_not_wait_for_the_next_ping() {
    let timeout = Duration::from_secs(9);
    let cluster = Cluster::start().await;
    let native = connect(cluster.address(1), LONG).await;
    let mut watcher = RawZooKeeper::open(&cluster.zookeeper_address(1), timeout).await;
    watcher.read(EXISTS, "/news", true).await.unwrap();
    assert_eq!(watcher.next().await, Some((EXISTS, -101)));

    sleep(timeout / 3).await;
    native.create(Create::new("news")).await.unwrap();
    assert_eq!(watcher.next().await, Some((RawZooKeeper::EVENT, 0)));
}

#[tokio::test]
async fn a_long_listing_keeps_its_place_among_the_replies_and_its_watch_misses_nothing() {
    let cluster = Cluster::start().await;
    let native = connect(cluster.address(1), LONG).await;
    let nodes = (0..1000).map(|at| Create::new(at.to_string()));
    native.commit(nodes.fold(Transaction::new(), Transaction::create)).await.unwrap();
    let mut raw = RawZooKeeper::open(&cluster.zookeeper_address(1), LONG).await;
    raw.set_root(0).await;
    raw.read(GET_CHILDREN, "/", true).await.unwrap();
    raw.read(EXISTS, "/", false).await.unwrap();
    for xid in [0, GET_CHILDREN, EXISTS] {
        assert_eq!(raw.next().await, Some((xid, 0)));
    }
    native.delete("0", None).await.unwrap();
    assert_eq!(raw.next().await, Some((RawZooKeeper::EVENT, 0)));
}

#[tokio::test]
async fn a_slow_reader_that_sends_no_ping_gets_all_of_many_long_listings() {
    let timeout = Duration::from_secs(9);
    let cluster = Cluster::start().await;
    let native = connect(cluster.address(1), LONG).await;
    // Few at a time, since a long entry can cost an unoptimised leader its place.
    for first in (0..600).step_by(20) {
        let names = (first..first + 20).map(|number| format!("long/{number:04000}"));
        let nodes = names.map(|name| Create::new(name).with_parents());
        native.commit(nodes.fold(Transaction::new(), Transaction::create)).await.unwrap();
    }
    let mut reader = RawZooKeeper::open(&cluster.zookeeper_address(1), timeout).await;
    for _ in 0..64 {
        reader.read(GET_CHILDREN, "/long", false).await.unwrap();
    }
    sleep(timeout / 3).await;
    for _ in 0..64 {
        assert_eq!(reader.next().await, Some((GET_CHILDREN, 0)));
    }
}

#[tokio::test]
async fn a_backlog_of_large_writes_and_reads_is_answered_in_order() {
    let cluster = Cluster::start().await;
    let mut raw = RawZooKeeper::open(&cluster.zookeeper_address(1), LONG).await;
    let value = vec![7; 600_000];
    for version in 0..10 {
        let header = [SET_DATA, SET_DATA, 1].map(i32::to_be_bytes).concat();
        let [length, version] = [value.len() as i32, version].map(i32::to_be_bytes);
        raw.send_frame(&[&header, &b"/"[..], &length, &value, &version].concat()).await.unwrap();
        raw.read(EXISTS, "/missing", false).await.unwrap();
    }
    for _ in 0..10 {
        assert_eq!([raw.next().await, raw.next().await], [(SET_DATA, 0), (EXISTS, -101)].map(Some));
    }
}

#[tokio::test]
async fn a_bad_frame_closes_its_own_connection_only() {
    let cluster = Cluster::start().await;
    let address = cluster.zookeeper_address(1);
    let mut bystander = RawZooKeeper::open(&address, LONG).await;
    let bytes = |ints: &[i32]| ints.iter().flat_map(|int| int.to_be_bytes()).collect::<Vec<_>>();
    for (sent, reply) in [
        (&[1 << 20][..], None),
        (&[-1], None),
        (&[4, 7], None),
        (&[12, 7, GET_DATA, i32::MAX], Some((7, -5))),
        (&[8, 7, 999], Some((7, -6))),
        (&[12, 7, 102, 0], Some((7, -115))),
    ] {
        let mut raw = RawZooKeeper::open(&address, LONG).await;
        raw.0.write_all(&bytes(sent)).await.unwrap();
        assert_eq!((raw.next().await, raw.next().await), (reply, None), "{sent:?}");
    }
    assert_eq!(ask(&address, "GET / HTTP/1.1\r\n").await, "");
    bystander.read(GET_DATA, "/", false).await.unwrap();
    assert_eq!(bystander.next().await, Some((GET_DATA, 0)));
}

#[tokio::test]
async fn the_four_letter_words_tell_how_a_node_is() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await.unwrap();
    let address = cluster.zookeeper_address(leader);
    let mut client = RawZooKeeper::open(&address, LONG).await;
    client.read(EXISTS, "/", true).await.unwrap();
    client.next().await.unwrap();
    let listed = format!(" /{}[1](queued=0,recved=1,sent=1)\n", client.0.local_addr().unwrap());
    for (word, expected) in [
        ("srvr\n", "Zxid: 0x1\nMode: leader\nNode count: 4\n"),
        ("stat", &listed),
        ("mntr", "zk_znode_count\t4\nzk_watch_count\t1\n"),
        ("envi", "Environment:\nzookeeper.version=3.9."),
        ("conf", &format!("maxSessionTimeout=600000\nserverId={leader}\n")),
        ("dump", "Global Sessions(1):"),
        ("crst", "crst is not executed"),
    ] {
        let answer = ask(&address, word).await;
        assert!(answer.contains(expected), "{word}: {answer}");
    }
    assert_eq!(ask(&address, "isro").await, "rw");

    (1..=3).filter(|id| *id != leader).for_each(|id| cluster.kill(id));
    assert_eq!(client.next().await, None);
    until("it stops serving", async || ask(&address, "isro").await == "null").await;
    assert!(ask(&address, "srvr").await.contains("not currently serving"));
    assert_eq!(ask(&address, "ruok").await, "imok");
}

#[tokio::test]
async fn an_access_list_binds_native_clients_too() {
    let cluster = Cluster::start().await;
    let (zk, outsider) = (zookeeper(&cluster.zookeeper_hosts()).await, cluster.client(LONG).await);
    let mut watch = outsider.watch("/", Scope::Subtree).await.unwrap();
    zk.auth("digest", b"ann:secret").await.unwrap();
    let private = CreateMode::Persistent.with_acls(Acls::creator_all());
    zk.create("/vault", b"gold", &private).await.unwrap();

    let refusals = [
        outsider.get("vault").await.err(),
        outsider.children("vault").await.err(),
        outsider.holders("vault").await.err(),
        outsider.set("vault", "lead", None).await.err(),
        outsider.lock("vault/door").await.err(),
    ];
    assert_eq!(refusals.map(|error| error?.code()), [Some(Code::PermissionDenied); 5]);
    outsider.create(Create::new("open")).await.unwrap();
    assert!(matches!(soon(watch.next()).await, Some(Event::Change(it)) if it.path == "/open"));

    let options = Options::new().digest("ann:secret").connect_timeout(LONG);
    assert_eq!(format!("{options:?}"), format!("{:?}", Options::new().connect_timeout(LONG)));
    let insider = Client::connect_with(cluster.endpoints(), options).await.unwrap();
    insider.lock("vault/door").await.unwrap().release().await.unwrap();
    let get = run(cluster.command(&["get", "vault"]).env("QUORLOCK_DIGEST", "ann:secret")).await;
    assert_eq!(get.succeeded(), "gold");
}
