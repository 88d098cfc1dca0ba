//! The znode API, from the async client and the blocking one.

use std::time::Duration;

use futures_util::future::try_join_all;
use quorlock_client::{
    ChangeKind, Code, Create, Error, Event, Lock, Options, Scope, Transaction, Watch, blocking,
};

use crate::harness::*;

fn describe(event: Option<Event>) -> String {
    match event.unwrap() {
        Event::Change(change) => format!("{:?} {}", change.kind, change.path),
        other => format!("{other:?}"),
    }
}

async fn expect(watch: &mut Watch, events: &[&str]) {
    for event in events {
        assert_eq!(describe(soon(watch.next()).await), *event);
    }
}

#[tokio::test]
async fn nodes_of_every_lifetime_come_and_go_as_they_should() {
    let cluster = Cluster::start().await;
    let (a, b) = (cluster.client(LONG).await, cluster.client(LONG).await);
    a.create(Create::new("app/kept").value("one").with_parents()).await.unwrap();
    a.create(Create::new("app/box").container()).await.unwrap();
    let mine = a.create(Create::new("app/box/").ephemeral().sequential()).await.unwrap();
    assert_eq!((mine.path.as_str(), mine.stat.owner), ("/app/box/0000000000", a.session_id()));
    a.create(Create::new("app/brief-").sequential().ttl(Duration::from_millis(200))).await.unwrap();

    assert_eq!(b.set("app/kept", "two", Some(0)).await.unwrap().version, 1);
    assert_eq!(
        b.set("app/kept", "three", Some(0)).await.unwrap_err().code(),
        Some(Code::BadVersion)
    );
    assert_eq!(b.delete("app/kept", Some(0)).await.unwrap_err().code(), Some(Code::BadVersion));
    assert_eq!(b.delete("app", None).await.unwrap_err().code(), Some(Code::NotEmpty));
    let node = b.get("app/kept").await.unwrap();
    assert_eq!((&node.value[..], node.stat.value_length), (&b"two"[..], 3));
    assert!(
        node.stat.modified_zxid > node.stat.created_zxid
            && node.stat.created.elapsed().unwrap() < LONG
    );

    drop(a);
    until("only the persistent one is left", async || b.children("app").await.unwrap() == ["kept"])
        .await;
    b.delete("app/kept", Some(1)).await.unwrap();
    assert_eq!(b.exists("app/kept").await.unwrap(), None);
    assert_eq!(b.get("app/kept").await.unwrap_err().code(), Some(Code::NoNode));
}

#[tokio::test]
async fn children_come_in_pages_and_without_their_neighbours() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let names: Vec<_> = (0..2500).map(|number| format!("{number:04}")).collect();
    let neighbours = ["a/0000/below", "a-/x", "a0/x", "b/x"].map(String::from);
    let paths = names.iter().map(|name| format!("a/{name}")).chain(neighbours);
    let paths: Vec<_> = paths.collect();
    for some in paths.chunks(500) {
        let steps = some
            .iter()
            .fold(Transaction::new(), |all, path| all.create(Create::new(path).with_parents()));
        client.commit(steps).await.unwrap();
    }
    assert_eq!(client.children("a").await.unwrap(), names);
    for (after, expected, more) in [("0007", &names[8..11], true), ("2496", &names[2497..], false)]
    {
        let page = client.children_page("a", after, 3).await.unwrap();
        assert_eq!((&page.names[..], page.more), (expected, more));
    }
}

#[tokio::test]
async fn a_read_on_any_node_sees_the_last_acknowledged_write() {
    let cluster = Cluster::start().await;
    let mut clients = Vec::new();
    for id in 1..=3 {
        clients.push(connect(cluster.address(id), LONG).await);
    }
    clients[0].create(Create::new("x")).await.unwrap();
    for round in 0..100 {
        clients[round % 3].set("x", round.to_string(), None).await.unwrap();
        for node in try_join_all(clients.iter().map(|client| client.get("x"))).await.unwrap() {
            assert_eq!(node.value, round.to_string());
        }
    }
}

#[tokio::test]
async fn a_transaction_is_all_or_nothing_and_a_guarded_one_needs_its_lock() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (client, other) = (connect(&proxy.address, T).await, cluster.client(LONG).await);
    client.create(Create::new("stock").value("9")).await.unwrap();
    let sale = |version| {
        Transaction::new().create(Create::new("order-").sequential()).set("stock", "8", version)
    };

    let Err(Error::Refused(refusal)) = client.commit(sale(Some(5))).await else { panic!() };
    assert_eq!((refusal.code(), refusal.step()), (Code::BadVersion, Some(1)));
    assert_eq!(client.children("/").await.unwrap(), ["stock", "zookeeper"]);
    let guard = client.lock("stock").await.unwrap();
    let steps = guard.commit(sale(Some(0))).await.unwrap();
    assert_eq!(steps[0].stat.created_zxid, steps[1].stat.modified_zxid);

    // Sent under a valid guard, and delivered after the lock has moved.
    proxy.set(Flow::Nothing);
    let take_over = async {
        let next = other.lock("stock").await.unwrap();
        proxy.set(Flow::Both);
        next
    };
    let (late, _next) = soon(async { tokio::join!(guard.commit(sale(None)), take_over) }).await;
    assert!(matches!(late, Err(Error::OutcomeUnknown(_))), "{late:?}");
    assert!(matches!(guard.commit(sale(None)).await, Err(Error::Lost(_))));
    assert_eq!(soon(client.get("stock")).await.unwrap().stat.version, 1);
}

#[tokio::test]
async fn each_scope_sees_its_changes_in_commit_order() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let watches = try_join_all(
        [Scope::Data, Scope::Children, Scope::Subtree].map(|scope| client.watch("a", scope)),
    );
    let [mut data, mut children, mut subtree] = watches.await.unwrap().try_into().unwrap();
    let steps = Transaction::new()
        .create(Create::new("ab"))
        .create(Create::new("a/b/c").with_parents())
        .set("a", "1", None)
        .set("a/b", "2", None);
    client.commit(steps).await.unwrap();
    client
        .commit(Transaction::new().set("a", "undone", None).delete("missing", None))
        .await
        .unwrap_err();
    for path in ["a/b/c", "a/b", "a", "ab"] {
        client.delete(path, None).await.unwrap();
    }

    expect(&mut data, &["Created /a", "Set /a", "Deleted /a"]).await;
    expect(&mut children, &["Created /a", "Created /a/b", "Deleted /a/b", "Deleted /a"]).await;
    expect(&mut subtree, &["Created /a", "Created /a/b", "Created /a/b/c", "Set /a", "Set /a/b"])
        .await;
    expect(&mut subtree, &["Deleted /a/b/c", "Deleted /a/b", "Deleted /a"]).await;
    drop((data, children, subtree));
    client.exists("a").await.unwrap();
    for id in 1..=3 {
        assert_eq!(cluster.status(id).await.counters.watches, 0);
    }
}

#[tokio::test]
async fn a_watch_resumes_on_another_node_with_nothing_missed_or_repeated() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (reader, writer) = (connect(&proxy.address, LONG).await, cluster.client(LONG).await);
    let mut watch = reader.watch("log", Scope::Children).await.unwrap();
    writer.create(Create::new("log")).await.unwrap();
    expect(&mut watch, &["Created /log"]).await;
    for number in 0..30 {
        match number {
            10 => proxy.set(Flow::Nothing),
            15 => proxy.retarget({
                let dead = cluster.kill_leader().await;
                cluster.address(dead % 3 + 1)
            }),
            20 => proxy.set(Flow::Both),
            _ => {}
        }
        soon(writer.create(Create::new("log/").sequential())).await.unwrap();
    }
    writer.create(Create::new("log/end")).await.unwrap();
    for number in 0..30 {
        expect(&mut watch, &[&format!("Created /log/{number:010}")]).await;
    }
    expect(&mut watch, &["Created /log/end"]).await;
}

#[tokio::test]
async fn a_watch_that_missed_too_much_or_lost_its_session_says_so_and_goes_on() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let writer = cluster.client(LONG).await;
    writer.create(Create::new("x")).await.unwrap();
    writer.create(Create::new("noise")).await.unwrap();
    for (timeout, thousands_of_changes) in [(LONG, 17), (T, 0)] {
        let reader = connect(&proxy.address, timeout).await;
        let mut watch = reader.watch("x", Scope::Data).await.unwrap();
        reader.create(Create::new("reader").ephemeral()).await.unwrap();
        proxy.set(Flow::Nothing);
        proxy.reset();
        writer.set("x", "missed", None).await.unwrap();
        for _ in 0..thousands_of_changes {
            writer
                .commit((0..1000).fold(Transaction::new(), |all, _| all.set("noise", "", None)))
                .await
                .unwrap();
        }
        until("expiry", async || {
            timeout == LONG || writer.exists("reader").await.unwrap().is_none()
        })
        .await;
        proxy.set(Flow::Both);

        expect(&mut watch, &["Gap"]).await;
        let zxid = writer.set("x", "seen", None).await.unwrap().modified_zxid;
        assert!(
            matches!(soon(watch.next()).await, Some(Event::Change(c)) if (c.kind, c.zxid) == (ChangeKind::Set, zxid))
        );
        reader.close().await.unwrap();
        assert_eq!(watch.next().await, None);
    }
}

#[tokio::test]
async fn the_blocking_client_keeps_its_lock_while_its_caller_works_and_frees_it_on_the_way_out() {
    let cluster = Cluster::start().await;
    let endpoints = cluster.endpoints();
    let program = move || {
        let client = blocking::Client::connect_with(endpoints, Options::new().session_timeout(T))?;
        let mut watch = client.watch("data", Scope::Data)?;
        let guard = client.lock("x")?;
        assert_eq!(watch.next_within(Duration::from_millis(10))?, None);
        std::thread::sleep(T + T / 4);
        assert_eq!(guard.wait_lost(Duration::ZERO), None);
        assert!(matches!(client.try_lock("x"), Err(Error::Busy(_))));
        guard.commit(Transaction::new().create(Create::new("data").ephemeral()))?;
        assert_eq!(describe(watch.next()), "Created /data");
        let guard = guard.downgrade()?;
        assert!(client.owner().acquire(Lock::shared("x"))?.token() > guard.token());
        let election = client.election("boss");
        let _leadership = election.campaign("me")?;
        assert_eq!(election.observe()?.next().flatten().unwrap().value, "me");
        Ok::<_, Error>(())
    };
    finished(tokio::task::spawn_blocking(program)).await.unwrap();
    let counters = cluster.counters().await;
    assert_eq!((counters.sessions, counters.znodes), (0, 0));
}
