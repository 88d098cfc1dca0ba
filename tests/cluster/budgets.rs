//! What all the clients of a node may use together. `tests/faults` has the same at full size.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::try_join_all;
use quorlock_client::{Client, Code, Create, Error, Transaction};
use quorlock_proto::wire;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::server_message::Kind;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

const GET_DATA: i32 = 4;
const GET_CHILDREN: i32 = 8;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn leaked_connections_leave_descriptors_for_the_log_the_members_and_new_clients() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    const FILES: u64 = 160;
    let mut cluster = Cluster::start_with(&["--snapshot-after", "16KiB"]).await;
    let leader = cluster.leader().await.unwrap();
    let (address, pid) = (cluster.address(leader), Pid::from_raw(cluster.pid(leader) as i32));
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(FILES), maximum: Some(FILES) }).unwrap();
    let client = connect(&address, LONG).await;

    let mut leaked = Vec::new();
    for port in [&address, &cluster.peer_address(leader), &cluster.zookeeper_address(leader)] {
        leaked.extend(try_join_all((0..FILES).map(|_| TcpStream::connect(port))).await.unwrap());
    }
    let mut clients = Vec::new();
    let refusal = loop {
        match Client::connect_with(&address, patient(LONG).discovery(false)).await {
            Ok(client) => clients.push(client),
            refusal => break refusal,
        }
    };
    refused(refusal, Code::LimitExceeded, "its limit of 160 open files");
    assert!(clients.len() > 40, "idle connections gave way to only {} clients", clients.len());

    let (follower, before) = (leader % 3 + 1, cluster.status(leader % 3 + 1).await);
    cluster.kill(follower);
    cluster.start(follower).unwrap();
    for number in 0..20 {
        client.create(Create::new(number.to_string()).value(vec![7; 100_000])).await.unwrap();
    }
    drop(clients);
    assert_eq!(cluster.leader().await.unwrap(), leader);
    until("a snapshot", async || {
        cluster.status(leader).await.snapshot_index > before.applied_index
    })
    .await;
}

#[tokio::test]
async fn of_clients_that_do_not_read_the_heaviest_are_closed_and_told_why() {
    let cluster = Cluster::start_with(&["--max-client-memory", "32MiB"]).await;
    let bystander = connect(cluster.address(1), LONG).await;
    bystander.create(Create::new("v").value(vec![7; 1_000_000])).await.unwrap();
    let mut modest = RawZooKeeper::open(&cluster.zookeeper_address(1), LONG).await;
    let mut deaf = Vec::new();
    for version in 0..20 {
        let mut raw = RawZooKeeper::open(&cluster.zookeeper_address(1), LONG).await;
        // Behind a write, all are taken before the first is answered.
        raw.set_root(version).await;
        for _ in 0..100 {
            _ = raw.read(GET_DATA, "/v", false).await;
        }
        deaf.push(raw);
    }
    let (mut greedy, _) = Raw::open(&cluster.address(1)).await;
    let get = Some(Operation::Get(wire::Get { path: "v".into(), stat_only: false }));
    greedy.send_all(
        (1..=200).map(|number| wire::Request { number, operation: get.clone() }).collect(),
    );
    while greedy.next().await.is_ok() {}

    let metrics = cluster.scrape(1).await;
    assert!(metrics["client_memory_bytes"] <= f64::from(16 << 20));
    assert!(metrics[r#"connections_shed_total{budget="memory"}"#] >= 1.0);
    assert!(std::fs::read_to_string(cluster.log_file(1)).unwrap().contains("--max-client-memory"));
    drop(deaf);
    // One that reads can ask for far more than the budget at once.
    for _ in 0..100 {
        modest.read(GET_DATA, "/v", false).await.unwrap();
    }
    for _ in 0..100 {
        assert_eq!(modest.next().await, Some((GET_DATA, 0)));
    }
    bystander.try_lock("x").await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn writes_of_clients_that_do_not_read_keep_no_room_when_a_change_of_leader_loses_them() {
    let mut cluster = Cluster::start().await;
    let (follower, large) = (cluster.follower().await, || vec![7; 1_000_000]);
    let client = connect(cluster.address(follower), LONG).await;
    client.create(Create::new("v").value(large())).await.unwrap();
    let mut deaf = Vec::new();
    for _ in 0..8 {
        let (raw, _) = Raw::open_for(&cluster.address(follower), 10 * LONG).await;
        let get = Some(Operation::Get(wire::Get { path: "v".into(), stat_only: false }));
        raw.send_all(
            (1..=20).map(|number| wire::Request { number, operation: get.clone() }).collect(),
        );
        deaf.push(raw);
    }
    // More than five of them are then stuck, and four such writes fill the node's window.
    until("replies pile up", async || {
        cluster.scrape(follower).await["client_memory_bytes"] > 110e6
    })
    .await;
    cluster.kill_leader().await;
    soon(client.lock("x")).await.unwrap().release().await.unwrap();

    let action = Some(wire::step::Action::Set(wire::Set { value: large().into(), version: None }));
    let steps = vec![wire::Step { path: "v".into(), action }];
    let write = Some(Operation::Transaction(wire::Transaction { steps, guard: None }));
    deaf.iter().for_each(|raw| raw.send(21, write.clone()));
    for _ in 0..5 {
        soon(client.set("v", large(), None)).await.unwrap();
    }
}

fn watch(id: u64, path: String) -> wire::Request {
    let operation = Some(Operation::Watch(wire::Watch { id, path, ..<_>::default() }));
    wire::Request { number: id, operation }
}

#[tokio::test]
async fn past_the_budget_for_watches_only_those_who_have_many_are_refused() {
    let cluster = Cluster::start_with(&["--max-client-memory", "32MiB"]).await;
    let (mut greedy, _) = Raw::open(&cluster.address(1)).await;
    greedy.send_all((1..=900).map(|id| watch(id, format!("{id:04000}"))).collect());
    let mut accepted = 0;
    let refusal = loop {
        match greedy.next().await.unwrap() {
            Kind::Reply(wire::Reply { outcome: Some(Outcome::Refusal(why)), .. }) => break why,
            _ => accepted += 1,
        }
        let id = 900 + accepted;
        greedy.send_frame(wire::ClientFrame {
            requests: vec![watch(id, format!("{id:04000}"))],
            acknowledged: accepted,
            ..<_>::default()
        });
    };
    assert!(refusal.message.contains("--max-client-memory") && (3000..4096).contains(&accepted));
    let modest = connect(cluster.address(1), LONG).await;
    let _watch = modest.watch("w", quorlock_client::Scope::Data).await.unwrap();
    drop(greedy);
    until("its watches go", async || cluster.scrape(1).await["client_memory_bytes"] < 1e5).await;
}

#[tokio::test]
async fn huge_listings_and_wide_watches_bring_no_election_and_lose_no_event() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await.unwrap();
    let (client, term) =
        (connect(cluster.address(leader), LONG).await, cluster.status(leader).await.term);
    for first in (0..scaled(500_000, 40_000)).step_by(5000) {
        let nodes = (first..first + 5000).map(|at| Create::new(format!("p/{at}")).with_parents());
        client.commit(nodes.fold(Transaction::new(), Transaction::create)).await.unwrap();
    }
    let listings = (0..scaled(50, 10)).map(async |_| {
        let mut raw = RawZooKeeper::open(&cluster.zookeeper_address(leader), LONG).await;
        raw.read(GET_CHILDREN, "/p", false).await.unwrap();
        assert_eq!(raw.next().await, Some((GET_CHILDREN, 0)));
    });
    futures_util::future::join_all(listings).await;

    let (watches, sets) = (scaled(10_000, 2000) as u64, scaled(500, 50));
    let (mut watcher, _) = Raw::open_for(&cluster.address(leader), 10 * LONG).await;
    for first in (1..=watches).step_by(1000) {
        let requests = (first..first + 1000).map(|id| watch(id, "p".into())).collect();
        watcher.send_frame(wire::ClientFrame {
            requests,
            acknowledged: first - 1,
            ..<_>::default()
        });
        for _ in 0..1000 {
            watcher.next().await.unwrap();
        }
    }
    let listen = async {
        for _ in 0..watches * sets as u64 {
            assert!(matches!(watcher.next().await, Ok(Kind::Change(_))));
        }
    };
    tokio::join!(listen, try_join_all((0..sets).map(|_| client.set("p", "", None)))).1.unwrap();
    assert_eq!(cluster.status(leader).await.term, term);
}

#[tokio::test]
async fn a_log_that_nobody_reads_loses_lines_and_stops_nothing() {
    let (folder, ports) = (tempfile::tempdir().unwrap(), [(); 3].map(|()| Port::free().unwrap()));
    let [clients, peers, http] = ports.each_ref().map(|port| port.address.to_string());
    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut filler = pipe.try_clone().unwrap();
    std::thread::spawn(move || while filler.write_all(&[b'\n'; 4096]).is_ok() {});
    let mut command = program(&["serve", "--listen", &clients, "--peer-listen", &peers]);
    command.args(["--http-listen", &http, "--log", "debug"]).current_dir(&folder);
    let mut node = command.stdout(Stdio::null()).stderr(pipe).kill_on_drop(true).spawn().unwrap();

    let client = connect(&clients, LONG).await;
    Raw::open_for(&clients, Duration::from_secs(1)).await.0.call(1, Raw::acquire("x")).await;
    until("lines are dropped", async || {
        soon(client.lock("x")).await.unwrap().release().await.unwrap();
        let metrics = ask(&http, "GET /metrics HTTP/1.0\r\n\r\n").await;
        metrics
            .lines()
            .any(|it| it.starts_with("quorlock_log_lines_dropped_total") && !it.ends_with(" 0"))
    })
    .await;
    signal(node.id().unwrap(), Signal::TERM);
    assert!(soon(node.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_request_that_a_proxy_refuses_fails_with_the_cause_and_the_session_goes_on() {
    let cluster = Cluster::start().await;
    let (proxy, node) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), cluster.address(1));
    let address = proxy.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = proxy.accept().await {
            let mut node = TcpStream::connect(&node).await.unwrap();
            tokio::spawn(async move {
                let ((from_client, mut to_client), (from_node, mut to_node)) =
                    (client.split(), node.split());
                let (mut requests, mut replies) =
                    (from_client.take(500_000), from_node.take(500_000));
                tokio::select! {
                    _ = tokio::io::copy(&mut requests, &mut to_node) => {}
                    _ = tokio::io::copy(&mut replies, &mut to_client) => {}
                }
                _ = to_client.shutdown().await;
            });
        }
    });
    let large = || vec![7; 1_000_000];
    connect(cluster.address(1), LONG).await.create(Create::new("v").value(large())).await.unwrap();
    let client = connect(address, LONG).await;
    let guard = client.lock("x").await.unwrap();
    let written = soon(client.set("v", large(), None)).await;
    assert!(
        matches!(&written, Err(Error::OutcomeUnknown(why)) if why.contains("a proxy")),
        "{written:?}"
    );
    let read = soon(client.get("v")).await.map(drop);
    assert!(matches!(&read, Err(Error::Unavailable(why)) if why.contains("a proxy")), "{read:?}");
    assert_eq!(client.exists("v").await.unwrap().unwrap().version, 0);
    assert!(guard.is_held());
}
