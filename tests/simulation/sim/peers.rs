//! Nodes that look after their membership, and an operator who does nothing but lose their folders and run
//! `init`, at any time and on any node.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use quorlock_client::{Admin, Create, Founded, Options};
use quorlock_core::LATEST_VERSION;
use tokio::time::sleep;

use super::network::{Harm, Hosts, Trouble};
use super::scenario::{CLIENT_PORT, Cluster, PATIENCE};

fn admin(cluster: &Cluster, nodes: Range<usize>) -> Admin {
    let options = Options::new().connect_timeout(PATIENCE).discovery(false);
    Admin::new(cluster.addresses(nodes, CLIENT_PORT), options).unwrap()
}

/// Says whether it was answered.
async fn init(cluster: &Cluster, node: usize, patience: Duration) -> bool {
    let world = &cluster.world;
    match admin(cluster, node..node + 1).timeout(patience).init().await {
        Ok(Founded { cluster: told, is_new, .. }) => {
            world.note(
                if is_new { "clusters founded by init" } else { "inits that changed nothing" },
                node,
            );
            let mut first = cluster.founded.lock();
            let (first, was_new) = first.get_or_insert((told.clone(), false));
            if *first != told || is_new && std::mem::replace(was_new, true) {
                world.violate(format_args!("one holder: node {node} is in a second cluster"));
            }
            true
        }
        Err(failure) if failure.code().is_some() => {
            world.violate(format_args!("init was refused: {failure}"));
            false
        }
        Err(_) => false,
    }
}

async fn cut_off(cluster: &Cluster, node: usize, length: Duration) {
    split_off(cluster, 1 << node, length).await;
}

async fn split_off(cluster: &Cluster, some: Hosts, length: Duration) {
    let others = ((1 << cluster.nodes) - 1) & !some;
    let cuts =
        [(some, others), (others, some)].map(|(from, to)| Trouble { from, to, harm: Harm::Cut });
    cluster.world.network.suffer(&cuts, length).await;
}

/// Several operators at once, while the founders crash.
pub async fn found(cluster: Arc<Cluster>) {
    let (world, cluster) = (&cluster.world, &cluster);
    sleep(world.millis(0..200)).await;
    let operator = |_| async move {
        let node = world.roll(0..3);
        sleep(world.millis(0..world.pick(&[2, 100]))).await;
        while !init(cluster, node, world.millis(0..500)).await {}
    };
    let crash = |_| async move {
        sleep(world.millis(0..80)).await;
        cluster.crash(world.roll(0..3), world.millis(0..300)).await;
    };
    tokio::join!(
        join_all((0..world.roll(1..4)).map(operator)),
        join_all((0..world.roll(0..3)).map(crash))
    );
}

/// Waits until each node votes under the id that it has now, and that has committed.
async fn until_all_vote(cluster: &Cluster) {
    let all = admin(cluster, 0..cluster.nodes).timeout(Duration::from_secs(1));
    for node in 0..cluster.nodes {
        let votes = || async {
            let own = quorlock_client::status(cluster.addresses(node..node + 1, CLIENT_PORT)).await;
            let own = own.ok()?.pop()?.1.ok()?;
            let known = own.members.into_iter().find(|it| it.id == own.id && !it.is_learner)?;
            // For a member, this changes nothing, and answers only when no change is under way.
            all.add_member(known.id, known.peer_address).await.ok()
        };
        while votes().await.is_none() {
            sleep(Duration::from_millis(50)).await;
        }
    }
    match all.status().await {
        Ok(status) if status.leader != Some(status.id) || status.members.len() == cluster.nodes => {
        }
        other => cluster.world.violate(format_args!("a former member is left: {other:?}")),
    }
}

/// It takes about `length`, and longer if the faults hold it up. A majority always keeps its data.
pub async fn lose_folders(cluster: Arc<Cluster>, length: Duration) {
    let world = &cluster.world;
    for _ in 0..world.roll(1..4) {
        sleep(length.mul_f64(world.roll(0.0..0.3))).await;
        until_all_vote(&cluster).await;
        let node =
            if world.chance(0.4) { world.network.leader() } else { world.roll(0..cluster.nodes) };
        world.note("folders lost", node);
        if world.chance(0.3) {
            // A newcomer that is wiped again before it votes.
            cluster.wipe(node, world.millis(0..300)).await;
            sleep(world.millis(0..2000)).await;
        }
        let alone = world.millis(0..world.pick(&[1, 3000]));
        let careless = async {
            cluster.wipe(node, world.millis(0..300)).await;
            init(&cluster, node, alone).await;
        };
        tokio::join!(cut_off(&cluster, node, alone), careless);
    }
    until_all_vote(&cluster).await;
}

/// Of three members, one lacks a write, one that has it is down, and the last loses its folder. The first and the
/// last must not make a majority. Random faults seldom line up so.
pub async fn tempt_an_empty_folder(cluster: Arc<Cluster>) {
    let world = &cluster.world;
    let behind = world.roll(0..3);
    let [down, wiped] = [1, 2].map(|step| (behind + step) % 3);
    let writer = cluster.connect_to(down..down + 1, Duration::from_secs(60)).await;
    tokio::join!(cut_off(&cluster, behind, Duration::from_secs(3)), async {
        sleep(Duration::from_millis(1500)).await;
        _ = writer.create(Create::new("before-the-loss")).await;
        world.note("folders lost with no majority left", wiped);
        tokio::join!(
            cluster.crash(down, Duration::from_secs(6)),
            cluster.wipe(wiped, Duration::ZERO)
        );
    });
    until_all_vote(&cluster).await;
}

/// Of five members, only a newcomer gets the entry that adds it, and the next leader overwrites that entry.
pub async fn lose_an_addition(cluster: Arc<Cluster>) {
    let world = &cluster.world;
    let newcomer = (world.network.leader() + 1) % cluster.nodes;
    cluster.wipe(newcomer, Duration::ZERO).await;
    // A file begins with its format. The leader has it raised just before it logs the addition.
    let identity = cluster.folder.path().join(format!("{newcomer}/identity"));
    while !std::fs::read(&identity).is_ok_and(|it| it.starts_with(&LATEST_VERSION.to_le_bytes())) {
        sleep(Duration::from_millis(1)).await;
    }
    world.note("additions cut off", newcomer);
    split_off(&cluster, 1 << newcomer | 1 << world.network.leader(), Duration::from_secs(5)).await;
    until_all_vote(&cluster).await;
}
