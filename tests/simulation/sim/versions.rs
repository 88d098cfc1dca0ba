//! An operator who installs builds, old and new, and a replica that goes its own way.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use quorlock_client::{Client, Create};
use quorlock_core::{FIRST_VERSION, LATEST_VERSION};
use tokio::time::{sleep, timeout};

use super::scenario::{Cluster, PATIENCE};
use super::workload;

/// Has a node start with a build that supports `version` from now on.
fn install(cluster: &Cluster, node: usize, version: u32) {
    cluster.process(node).host.installed_version.store(version, Relaxed);
}

/// Before the first start.
pub fn install_some_old(cluster: &Cluster) {
    let share = cluster.world.pick(&[0.3, 1.0]);
    for node in (0..cluster.nodes).filter(|_| cluster.world.chance(share)) {
        install(cluster, node, FIRST_VERSION);
    }
}

/// Restarts a node on the new build, unless it runs that.
pub async fn upgrade(cluster: Arc<Cluster>, node: usize) {
    install(&cluster, node, LATEST_VERSION);
    if cluster.process(node).highest_version < LATEST_VERSION {
        cluster.world.note("nodes upgraded", node);
        cluster.crash(node, cluster.world.millis(0..300)).await;
    }
}

/// Upgrades each node within about `length`, and goes back on some.
pub async fn roll_out(cluster: Arc<Cluster>, length: Duration) {
    let world = &cluster.world;
    let each = async |node| {
        sleep(length.mul_f64(world.roll(0.0..0.6))).await;
        upgrade(cluster.clone(), node).await;
        if world.chance(0.3) {
            sleep(length.mul_f64(world.roll(0.0..0.6))).await;
            world.note("nodes put back on the old build", node);
            install(&cluster, node, FIRST_VERSION);
            cluster.crash(node, world.millis(0..300)).await;
            sleep(length.mul_f64(world.roll(0.0..0.6))).await;
            upgrade(cluster.clone(), node).await;
        }
    };
    // A newcomer is left until the cluster refuses it, or the faults end.
    join_all((0..cluster.founders).map(each)).await;
}

/// One member's state changes with no entry. It must stop for good, and the others go on.
/// Or, if another is down or has a copy of a state, all may stop. But none that is right is condemned.
pub async fn diverge(cluster: Arc<Cluster>, client: Client) {
    let world = &cluster.world;
    let members = world.checker.lock().members();
    let (node, absent) = (world.pick(&members), world.pick(&members));
    world.note("replicas made to differ", node);
    world.checker.lock().excuse(node);
    cluster.process(node).has_strayed.store(true, Relaxed);
    let outgrow_the_log = async {
        for number in 0..10 {
            _ = client.create(Create::new(format!("filler{number}")).value(vec![0; 2000])).await;
        }
    };
    if absent != node {
        _ = cluster.had_absentee.set(());
        tokio::join!(cluster.crash(absent, world.millis(200..900)), outgrow_the_log);
    }
    workload::ensure(&client, "before").await;
    let has_stopped = timeout(PATIENCE, cluster.stopped(node)).await.is_ok();
    if world.checker.lock().excused() >= members.len() {
        return world.note("errors copied to every member", "");
    } else if !has_stopped {
        return world.violate("a replica that differs goes on");
    }
    cluster.crash(node, Duration::ZERO).await;
    cluster.expect("a replica that differed is back", cluster.stopped(node)).await;
    let write = workload::ensure(&client, "after");
    cluster.expect("the cluster stopped with the replica that differs", write).await;
}
