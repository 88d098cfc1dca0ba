//! A client that goes on reading from a node while that is cut off, and another that writes elsewhere.
//! A leader is replaced a moment before it gives up, and random reads seldom fall into that moment.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quorlock_client::Client;
use tokio::time::sleep;

use super::network::{Harm, Hosts, Trouble};
use super::scenario::Cluster;
use super::workload;

const NAME: &str = "fresh";

/// Both clients are on `host`.
pub async fn tempt(cluster: &Cluster, host: usize) {
    let (world, network) = (&cluster.world, &cluster.world.network);
    let node = if world.chance(0.6) { network.leader() } else { world.roll(0..cluster.nodes) };
    let connect = |node| cluster.connect_to(node..node + 1, Duration::from_secs(30));
    let (reader, writer): (Client, Client) =
        (connect(node).await, connect((node + 1) % cluster.nodes).await);
    workload::ensure(&writer, NAME).await;
    let written = AtomicU64::new(0);
    let write = async {
        loop {
            if let Ok(stat) = writer.set(NAME, "", None).await {
                written.store(stat.version, Relaxed);
            }
            sleep(world.millis(0..100)).await;
        }
    };
    let read = async {
        loop {
            let least = written.load(Relaxed);
            if let Ok(found) = reader.get(NAME).await
                && found.stat.version < least
            {
                world.violate(format_args!(
                    "a read found version {} after {least}",
                    found.stat.version
                ));
            }
            sleep(world.millis(0..30)).await;
        }
    };
    let (one, with_host): (Hosts, Hosts) = (1 << node, 1 << node | 1 << host);
    let cut_off = async {
        // Its entries then come late, while the leader's other answers get through.
        let loss = [Trouble { from: !with_host, to: one, harm: Harm::Loss(0.1) }];
        network.suffer(&loss, world.millis(300..1000)).await;
        let cut = [
            Trouble { from: one, to: !with_host, harm: Harm::Cut },
            Trouble { from: !with_host, to: one, harm: Harm::Cut },
        ];
        network.suffer(&cut, Duration::from_millis(1500)).await;
    };
    tokio::select! {
        biased;
        () = cut_off => world.note("nodes cut off under a reader", node),
        never = write => never,
        never = read => never,
    }
}
