//! What goes wrong. Faults overlap, and each ends by itself.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::network::{Harm, Hosts, Trouble};
use super::process::Process;
use super::scenario::Cluster;

#[derive(Clone, Copy)]
enum Fault {
    Isolate,
    Split,
    OneWay,
    OneLink,
    Delay,
    Loss,
    Reset,
    Freeze,
    /// It runs only now and then, as on a starved host.
    Slow,
    Crash,
    PowerCut,
    Shutdown,
    DiskStall,
    /// The leader fails between an early grant and its commit.
    Ambush,
}

use Fault::*;

const ALL: [Fault; 14] = [
    Isolate, Split, OneWay, OneLink, Delay, Loss, Reset, Freeze, Slow, Crash, PowerCut, Shutdown,
    DiskStall, Ambush,
];

/// Returns when `length` has passed and the last fault has ended.
pub async fn inflict(cluster: &Arc<Cluster>, length: Duration) {
    let world = &cluster.world;
    // A run with a few kinds of fault goes deeper into each than one with all.
    let mut kinds: Vec<_> = ALL.into_iter().filter(|_| world.chance(0.4)).collect();
    kinds.push(if cluster.is_crowded { Ambush } else { world.pick(&ALL) });
    let (end, longest_calm) = (world.now() + length, world.pick(&[300, 800, 2000]));
    let mut under_way = JoinSet::new();
    while world.now() < end {
        under_way.spawn(strike(cluster.clone(), world.pick(&kinds)));
        sleep(world.millis(0..longest_calm)).await;
    }
    under_way.join_all().await;
}

/// A client's node hears late from the others, perhaps loses its route, and is then cut off with the
/// client for longer than a session lasts. Random faults seldom line up so.
pub async fn strand(client: &Process, node: usize, loses_route: bool) {
    let (world, network) = (&client.world, &client.world.network);
    let pair: Hosts = 1 << node | 1 << client.host.id;
    let lag = [Trouble { from: !pair, to: pair, harm: Harm::Delay(world.millis(50..700)) }];
    let cut_off = async {
        sleep(world.millis(0..700)).await;
        if loses_route {
            network.reset(network.leader());
            sleep(world.millis(0..700)).await;
        }
        let cut = [Trouble { from: pair, to: !pair, harm: Harm::Cut }];
        network.suffer(&cut, Duration::from_secs(3)).await;
    };
    tokio::join!(network.suffer(&lag, Duration::from_secs(2)), cut_off);
}

async fn strike(cluster: Arc<Cluster>, fault: Fault) {
    let (world, network) = (&cluster.world, &cluster.world.network);
    let length = world.millis(0..world.pick(&[300, 2000, 3500]));
    let node = if world.chance(0.6) { network.leader() } else { world.roll(0..cluster.nodes) };
    let anyone = world.roll(0..cluster.hosts());
    let host = if world.chance(0.5) { node } else { anyone };
    let (one, some): (Hosts, Hosts) = (1 << host, world.roll(0..1 << cluster.hosts()));
    let one_way = |harm| match world.chance(0.5) {
        true => [Trouble { from: one, to: !one, harm }],
        false => [Trouble { from: !one, to: one, harm }],
    };
    let between = |a, b, harm| [Trouble { from: a, to: b, harm }, Trouble { from: b, to: a, harm }];
    let note = |kind, host| world.note(kind, format_args!("host {host} for {length:?}"));
    let suffer = async |kind, troubles: &[Trouble]| {
        world.note(kind, format_args!("{troubles:x?} for {length:?}"));
        network.suffer(troubles, length).await;
    };
    match fault {
        Isolate => suffer("fault: host cut off", &between(one, !one, Harm::Cut)).await,
        Split => suffer("fault: partition", &between(some, !some, Harm::Cut)).await,
        OneWay => suffer("fault: one-way partition", &one_way(Harm::Cut)).await,
        OneLink => suffer("fault: partial partition", &between(one, some, Harm::Cut)).await,
        Delay => suffer("fault: delay", &one_way(Harm::Delay(world.millis(5..900)))).await,
        Loss => {
            let harm = Harm::Loss(world.roll(0.02..0.5));
            suffer("fault: packet loss", &between(one, !one, harm)).await;
        }
        Reset => {
            note("fault: connections reset", host);
            network.reset(host);
        }
        Freeze => {
            note("fault: process frozen", host);
            cluster.process(host).freeze(length).await;
        }
        Slow => {
            note("fault: process slow", host);
            let (end, longest) = (world.now() + 2 * length, world.pick(&[50, 300, 900]));
            while world.now() < end {
                cluster.process(host).freeze(world.millis(1..longest)).await;
                sleep(world.millis(1..4)).await;
            }
        }
        Crash => {
            note("fault: crash", host);
            // A host that has lost power does not even refuse connections.
            let silence = if world.chance(0.5) { !one } else { 0 };
            let troubles = between(one, silence, Harm::Cut);
            tokio::join!(network.suffer(&troubles, length), cluster.crash(host, length));
        }
        PowerCut => {
            note("fault: crash of all nodes", 0);
            let down = || length.mul_f64(world.roll(0.1..1.0));
            join_all((0..cluster.nodes).map(|node| cluster.crash(node, down()))).await;
        }
        Shutdown => {
            note("fault: clean restart", node);
            cluster.shut_down(node).await;
            cluster.crash(node, length).await;
        }
        DiskStall => {
            note("fault: disk stall", node);
            cluster.process(node).host.disk.stall_until(world.now() + length);
            sleep(length).await;
        }
        Ambush => {
            if timeout(Duration::from_secs(1), network.handing_off.notified()).await.is_err() {
                return;
            }
            let (leader, nodes): (_, Hosts) = (network.leader(), (1 << cluster.nodes) - 1);
            // Its clients still reach it, so the chain of hand-offs goes on.
            let cut = between(1 << leader, nodes & !(1 << leader), Harm::Cut);
            let die = async {
                sleep(world.millis(0..world.pick(&[5, 200]))).await;
                if world.chance(0.3) {
                    let client = world.roll(cluster.nodes..cluster.hosts());
                    tokio::join!(cluster.crash(leader, length), cluster.crash(client, length));
                } else if world.chance(0.7) {
                    cluster.crash(leader, length).await;
                }
            };
            tokio::join!(suffer("fault: leader lost in a hand-off", &cut), die);
        }
    }
}
