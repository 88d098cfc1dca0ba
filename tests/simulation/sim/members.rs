//! An operator who adds two members and removes two, in any order and whatever the faults.

use std::sync::Arc;
use std::time::Duration;

use quorlock_client::{Admin, Code};
use tokio::time::sleep;

use super::network::address;
use super::scenario::{Cluster, PEER_PORT};
use super::versions;

/// It takes about `length`, and longer if the faults hold it up.
pub async fn change(cluster: Arc<Cluster>, admin: Admin, length: Duration) {
    let world = &cluster.world;
    let (mut members, mut newcomers) = (vec![0, 1, 2], vec![4, 3]);
    for _ in 0..4 {
        sleep(length.mul_f64(world.roll(0.0..0.3))).await;
        let is_addition = members.len() == 2 || world.chance(0.5);
        let (kind, id, at) = match newcomers.pop_if(|_| is_addition) {
            Some(id) => ("members added", id, Some(address(id, PEER_PORT))),
            None => ("members removed", members.swap_remove(world.roll(0..members.len())), None),
        };
        // One who gives up after a single step leaves the rest to the cluster for a while.
        let admin = admin.clone().timeout(world.millis(0..world.pick(&[1, 5000])));
        while let Err(failure) = match at {
            Some(at) => admin.add_member(id as u64, at.to_string()).await,
            None => admin.remove_member(id as u64).await,
        } {
            if failure.to_string().contains("too old for cluster version") {
                world.note("newcomers refused as too old", id);
                tokio::spawn(versions::upgrade(cluster.clone(), id));
            } else if failure.code().is_some_and(|code| code != Code::MembersDown) {
                return world.violate(format_args!("a change of node {id} was refused: {failure}"));
            }
            sleep(world.millis(0..300)).await;
        }
        members.extend(at.map(|_| id));
        world.note(kind, id);
    }
}
