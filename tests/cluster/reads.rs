//! Linearizable reads, which stay out of the log.

use std::time::Duration;

use futures_util::future::try_join_all;
use quorlock_client::Create;
use quorlock_core::LATEST_VERSION;
use quorlock_proto::wire::Get;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::server_message::Kind;

use crate::harness::*;

/// So that no keep-alive is logged during a test.
const SILENT: Duration = Duration::from_secs(600);

async fn upgraded_cluster() -> Cluster {
    let cluster = Cluster::start().await;
    for id in 1..=3 {
        until("it rises", async || cluster.status(id).await.cluster_version == LATEST_VERSION)
            .await;
    }
    cluster
}

#[tokio::test]
async fn reads_add_nothing_to_the_log_on_any_node_and_writes_can_follow_them() {
    let mut cluster = upgraded_cluster().await;
    let leader = cluster.leader().await.unwrap();
    let clients = [leader, leader % 3 + 1].map(|id| connect(cluster.address(id), SILENT));
    let clients = futures_util::future::join_all(clients).await;
    clients[0].create(Create::new("x").value("1")).await.unwrap();
    // A comparison of the replicas may come in between, but only once after the last write.
    until("a hundred reads on each node log nothing", async || {
        let before = cluster.status(leader).await.applied_index;
        for client in clients.iter().cycle().take(200) {
            assert_eq!(client.get("x").await.unwrap().value, "1");
        }
        cluster.status(leader).await.applied_index == before
    })
    .await;

    clients[0].set("x", "2", None).await.unwrap();
    assert_eq!(clients[1].get("x").await.unwrap().value, "2");
    // The log has never heard of that client's reads, and now it has a new connection.
    let session = clients[1].session_id();
    cluster.kill_leader().await;
    clients[1].set("x", "3", Some(1)).await.unwrap();
    assert_eq!(clients[1].session_id(), session);
}

#[tokio::test]
async fn each_read_sees_the_writes_that_were_sent_before_it_and_no_later_one() {
    let cluster = upgraded_cluster().await;
    for id in 1..=3 {
        let (client, name) = (connect(cluster.address(id), LONG).await, id.to_string());
        client.create(Create::new(&name)).await.unwrap();
        let call = async |number: u64| match number % 3 {
            0 => client.set(&name, "", None).await.map(|it| it.version),
            _ => client.get(&name).await.map(|it| it.stat.version),
        };
        let versions = try_join_all((0..30).map(call)).await.unwrap();
        assert_eq!(versions, Vec::from_iter((0..30).map(|number| number / 3 + 1)));
    }
}

#[tokio::test]
async fn a_client_that_acknowledges_nothing_goes_on_after_a_read_and_a_resume() {
    let mut cluster = upgraded_cluster().await;
    let leader = cluster.leader().await.unwrap();
    let (mut first, welcome) = Raw::open(&cluster.address(leader)).await;
    first.call(1, Operation::Get(Get { path: "/".into(), stat_only: true })).await;
    let mut second = Raw::resume(&cluster.address(leader), &welcome, 1).await;
    assert!(matches!(second.next().await, Ok(Kind::Welcome(_))));
    second.call(2, Raw::acquire("x")).await;
    cluster.until_entries(1).await;
}
