//! Members that come, go, move and restart.

use std::time::Duration;

use quorlock_client::{Admin, Client, Code, Error};
use quorlock_node::{Config, Node};
use rustix::process::Signal;

use crate::harness::*;

async fn add_a_member(cluster: &mut Cluster) -> u64 {
    let id = cluster.start_newcomer();
    let added = cluster.run(&["member", "add", &id.to_string(), &cluster.peer_address(id)]).await;
    assert_eq!(added.succeeded(), format!("node {id} is a voting member\n"));
    id
}

async fn voters(admin: &Admin) -> Vec<u64> {
    let members = admin.status().await.unwrap().members;
    members.iter().filter(|member| !member.is_learner).map(|member| member.id).collect()
}

#[tokio::test]
async fn a_cluster_grows_to_five_shrinks_to_three_and_replaces_a_dead_member_under_load() {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "4KiB"]).await;
    let load = Load::start(&cluster.address(1)).await;
    for _ in 0..2 {
        load.goes_on().await;
        let id = add_a_member(&mut cluster).await;
        cluster.leader().await.unwrap();
        assert!(cluster.status(id).await.counters.znodes > 0);
    }
    let list = cluster.run(&["member", "list", "--json"]).await.json();
    assert_eq!(list["members"][4]["peer_address"], cluster.peer_address(5));
    assert_eq!(voters(&cluster.admin()).await, [1, 2, 3, 4, 5]);

    // The first to go leads, and is the only one that the clients were given.
    assert_eq!(
        cluster.run(&["member", "transfer-leader", "1"]).await.succeeded(),
        "node 1 leads\n"
    );
    for id in [1, 2] {
        cluster.run(&["member", "remove", &id.to_string()]).await.succeeded();
        assert!(cluster.exited(id).await.contains(&format!("node {id} was removed")));
        load.goes_on().await;
    }

    cluster.kill(3);
    cluster.run(&["member", "remove", "3"]).await.succeeded();
    add_a_member(&mut cluster).await;
    assert_eq!(voters(&cluster.admin()).await, [4, 5, 6]);
    cluster.start(3).unwrap();
    assert!(cluster.exited(3).await.contains("node 3 was removed"));
    cluster.kill_leader().await;
    load.finish().await;
}

#[tokio::test]
async fn a_change_that_is_unsafe_or_mistaken_is_refused() {
    let mut cluster = Cluster::start().await;
    let (admin, leader) = (cluster.admin(), cluster.leader().await.unwrap());
    let (dead, alive) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    let newcomer = cluster.start_newcomer();
    let address = cluster.peer_address(newcomer);
    let is_refused = |outcome, words| refused(outcome, Code::InvalidArgument, words);

    cluster.kill(dead);
    refused(admin.remove_member(alive).await, Code::MembersDown, "would have no quorum");
    refused(admin.remove_member(leader).await, Code::MembersDown, "would have no quorum");
    refused(admin.transfer_leader(Some(dead)).await, Code::MembersDown, "no answer");
    is_refused(admin.transfer_leader(Some(9)).await.map(drop), "no voting member");
    is_refused(admin.remove_member(9).await, "no member 9");
    is_refused(admin.add_member(9, &address).await, "is node 4, not 9");
    is_refused(admin.add_member(9, "a:b").await, "not an endpoint");
    let absent = ["member", "add", "9", &cluster.peer_address(dead), "--timeout", "1ms"];
    cluster.run(&absent).await.failed(69, "start node 9 with `serve --join`");
    assert_eq!(admin.status().await.unwrap().members.len(), 3);

    // A wiped member cannot come back under its id, whether or not it has been removed.
    for _ in 0..2 {
        let folder = tempfile::tempdir().unwrap();
        let mut wiped =
            program(&["serve", "--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0"]);
        wiped.args(["--id", &dead.to_string(), "--join", &cluster.peer_address(leader)]);
        run(wiped.current_dir(&folder)).await.failed(1, "under a new id");
        admin.remove_member(dead).await.unwrap();
    }
    is_refused(admin.add_member(dead, &address).await, "never used again");
    admin.remove_member(alive).await.unwrap();
    is_refused(admin.remove_member(leader).await, "last voter");
}

#[tokio::test]
async fn an_addition_is_finished_although_its_caller_and_its_leader_have_gone() {
    let mut cluster = Cluster::start().await;
    let (leader, id) = (cluster.leader().await.unwrap(), cluster.start_newcomer());
    let hasty = cluster.admin().timeout(Duration::ZERO);
    until("a learner", async || {
        let outcome = hasty.add_member(id, cluster.peer_address(id)).await;
        matches!(outcome, Err(Error::OutcomeUnknown(why)) if why.contains("catching up"))
    })
    .await;
    cluster.kill(leader);
    until("its vote", async || voters(&cluster.admin()).await == [1, 2, 3, 4]).await;
}

#[tokio::test]
async fn a_rolling_restart_under_load_loses_no_lock_and_shows_no_error() {
    let mut cluster = Cluster::start().await;
    let load = Load::start(&cluster.endpoints()).await;
    for id in [1, 2, 3, 1, 2, 3] {
        load.goes_on().await;
        signal(cluster.pid(id), Signal::TERM);
        cluster.exited(id).await;
        cluster.start(id).unwrap();
        cluster.leader().await.unwrap();
    }
    load.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_node_grows_over_ipv6_and_host_names_and_a_member_moves() {
    let folder = tempfile::tempdir().unwrap();
    let [peer, first_place, second_place, client] = [(); 4].map(|()| Port::free().unwrap());
    let on_ipv6 = |port: &Port| format!("[::1]:{}", port.address.port());
    let by_name = |port: &Port| format!("localhost:{}", port.address.port());
    let config = |id: u64| Config::new(id, folder.path().join(id.to_string())).listen("[::1]:0");
    let one = config(1).listen(on_ipv6(&client)).peer_listen(on_ipv6(&peer));
    let two = |at: &Port| config(2).peer_listen(at.address.to_string()).join(on_ipv6(&peer));

    let first = Node::start(one.clone()).await.unwrap();
    let second = Node::start(two(&first_place).advertise("localhost:1")).await.unwrap();
    let admin = Admin::new(on_ipv6(&client), patient(LONG)).unwrap();
    refused(admin.add_member(2, by_name(&first_place)).await, Code::InvalidArgument, "with --join");
    first.shutdown().await.unwrap();
    let first = Node::start(one.clone().join(by_name(&first_place))).await.unwrap();
    admin.add_member(2, by_name(&first_place)).await.unwrap();
    let advertised = async || admin.status().await.unwrap().members[1].client_address.clone();
    until("its advert", async || advertised().await == Some("localhost:1".into())).await;

    // A third keeps the quorum while the second is away.
    let third = Node::start(config(3).peer_listen("[::1]:0").join(on_ipv6(&peer))).await.unwrap();
    admin.add_member(3, third.peer_address().to_string()).await.unwrap();
    second.shutdown().await.unwrap();
    let second = Node::start(two(&second_place)).await.unwrap();
    admin.add_member(2, by_name(&second_place)).await.unwrap();
    let moved =
        Client::connect_with(second.client_address().to_string(), patient(LONG).discovery(false));
    drop(soon(moved.await.unwrap().lock("x")).await.unwrap());

    first.shutdown().await.unwrap();
    let alone = Node::start(one).await.unwrap_err().to_string();
    assert!(alone.contains("give --join"), "{alone}");
    for node in [second, third] {
        node.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_client_stays_with_its_cluster_when_another_takes_over_an_address() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client(T).await;
    client.create(quorlock_client::Create::new("home")).await.unwrap();
    cluster.kill(1);
    let mut serve = cluster.command(&["serve", "--listen", &cluster.address(1)]);
    let _rival = Running::start(serve.args(["--peer-listen", "127.0.0.1:0"]));
    let rival = connect(cluster.address(1), LONG).await;

    // Nothing answers but the rival, which leads.
    (2..=3).for_each(|id| cluster.kill(id));
    let outcome = soon(client.lock("x")).await;
    assert!(matches!(outcome, Err(quorlock_client::Error::Unavailable(_))), "{outcome:?}");
    assert_eq!(cluster.status(1).await.counters.sessions, 1, "only {rival:?}");
    (2..=3).for_each(|id| cluster.start(id).unwrap());
    until("it is back", async || client.get("home").await.is_ok()).await;
}
