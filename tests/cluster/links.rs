//! Links between members that are slow, or work in one direction.

use std::path::Path;
use std::time::Duration;

use quorlock_node::{Config, Members, Node};
use tokio::net::TcpListener;

use crate::harness::*;

/// Three nodes, each of which the others reach through its proxy.
async fn behind_proxies(folder: &Path, connecting: Duration) -> (Vec<Node>, Vec<Proxy>) {
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let peers = [bind().await, bind().await, bind().await];
    let addresses = peers.iter().map(|peer| peer.local_addr().unwrap().to_string());
    let proxies = addresses.map(|address| Proxy::slow_to_connect(address, connecting));
    let proxies = futures_util::future::join_all(proxies).await;
    let members = Members::new((1..).zip(proxies.iter().map(|proxy| &proxy.address))).unwrap();
    let mut nodes = Vec::new();
    for (id, peer) in (1..).zip(peers) {
        let config = Config::new(id, folder.join(id.to_string())).initial_cluster(members.clone());
        nodes.push(Node::start_on(config, bind().await, peer).await.unwrap());
    }
    (nodes, proxies)
}

#[tokio::test(flavor = "multi_thread")]
async fn members_elect_a_leader_although_connecting_takes_longer_than_a_vote_may() {
    let folder = tempfile::tempdir().unwrap();
    let (nodes, _proxies) = behind_proxies(folder.path(), Duration::from_millis(300)).await;
    let client = connect(nodes[0].client_address().to_string(), LONG).await;
    assert!(soon(client.lock("x")).await.unwrap().is_held());
    for node in nodes {
        soon(node.shutdown()).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_that_can_call_its_leader_but_cannot_be_called_stops_serving() {
    let folder = tempfile::tempdir().unwrap();
    let (nodes, proxies) = behind_proxies(folder.path(), Duration::ZERO).await;
    let leader_of = async |index: usize| {
        let status = quorlock_client::status(nodes[index].client_address().to_string()).await;
        status.unwrap().remove(0).1.unwrap().leader
    };
    let mut follower = 0;
    until("a follower", async || {
        follower = 1 - follower;
        leader_of(follower).await.is_some_and(|leader| leader != follower as u64 + 1)
    })
    .await;

    proxies[follower].set(Flow::Nothing);
    until("it says so", async || leader_of(follower).await.is_none()).await;
    proxies[follower].set(Flow::Both);
    connect(nodes[follower].client_address().to_string(), LONG).await.close().await.unwrap();
    for node in nodes {
        soon(node.shutdown()).await.unwrap();
    }
}
