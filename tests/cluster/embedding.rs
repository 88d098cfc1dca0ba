//! Nodes as a library, inside the test's own process.

use quorlock_node::{Config, Error, Members, Node, TestCluster};
use tokio::net::TcpListener;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_in_one_process_form_a_cluster_on_the_callers_sockets() {
    let folder = tempfile::tempdir().unwrap();
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let peers = [bind().await, bind().await, bind().await];
    let members =
        Members::new((1..).zip(peers.iter().map(|peer| peer.local_addr().unwrap()))).unwrap();
    let mut nodes = Vec::new();
    for (id, peer) in (1..).zip(peers) {
        if let [first, _] = &nodes[..] {
            let status =
                quorlock_client::status(Node::client_address(first).to_string()).await.unwrap();
            assert!(
                status[0].1.as_ref().unwrap().problem.as_ref().unwrap().contains("has not formed")
            );
        }
        let config =
            Config::new(id, folder.path().join(id.to_string())).initial_cluster(members.clone());
        nodes.push(Node::start_on(config, bind().await, peer).await.unwrap());
    }

    let endpoints: Vec<_> = nodes.iter().map(|node| node.client_address().to_string()).collect();
    let guard = connect(endpoints.join(","), LONG).await.lock("x").await.unwrap();
    nodes.remove(0).shutdown().await.unwrap();
    soon(guard.release()).await.unwrap();
    for node in nodes {
        soon(node.shutdown()).await.unwrap();
    }
}

#[tokio::test]
async fn a_shutdown_frees_the_folder_and_keeps_the_locks() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::new(1, folder.path()).listen("127.0.0.1:0").peer_listen("127.0.0.1:0");
    let mut node = Node::start(config.clone()).await.unwrap();
    assert!(matches!(Node::start(config.clone()).await, Err(Error::FolderInUse(_))));
    let proxy = Proxy::to(node.client_address().to_string()).await;
    let client = connect(&proxy.address, LONG).await;
    let guard = client.lock("x").await.unwrap();
    for _ in 0..3 {
        soon(node.shutdown()).await.unwrap();
        node = Node::start(config.clone()).await.unwrap();
        proxy.retarget(node.client_address().to_string());
        assert_eq!(soon(client.holders("x")).await.unwrap()[0].token, guard.token());
    }
    // Longer than a leader bears silence from a quorum, which here is itself.
    let (session, leader) = (client.session_id(), node.client_address().to_string());
    let (mut raw, _) = Raw::open(&leader).await;
    tokio::time::sleep(T).await;
    raw.call(1, Raw::acquire("y")).await;
    assert_eq!(client.session_id(), session);
    node.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_test_cluster_serves_until_it_loses_its_quorum() {
    let mut cluster = TestCluster::start().await.unwrap();
    let guard = connect(cluster.endpoints(), 2 * T).await.lock("x").await.unwrap();
    cluster.stop_a_node().await.unwrap();
    assert!(
        connect(cluster.endpoints(), LONG).await.try_lock("x").await.is_err() && guard.is_held()
    );
    cluster.stop_a_node().await.unwrap();
    assert_eq!(soon(guard.lost()).await, quorlock_client::Loss::Lapsed);
}
