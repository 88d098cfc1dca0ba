//! Leaders that keep changing, and snapshots that are cut off, damaged or missing.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use quorlock_client::Create;
use tokio::io::{self, AsyncReadExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

const VALUES: u8 = 4;
const VALUE_BYTES: usize = 1 << 20;

#[tokio::test]
async fn a_holder_that_dies_among_changing_leaders_is_gone_once_one_lasts_the_timeout() {
    let mut cluster = Cluster::start().await;
    let job = ["lock", "--session-timeout", "2s", "x", "--", "sh", "-c", "echo held; sleep 60"];
    let mut holder = Running::start(&mut cluster.command(&job));
    holder.line().await;
    let client = cluster.client(LONG).await;
    let waiter = tokio::spawn(async move { client.lock("x").await.map(|_| Instant::now()) });
    cluster.until_entries(2).await;

    holder.child.kill().await.unwrap();
    let mut elected = Instant::now();
    for _ in 0..4 {
        let dead = cluster.kill_leader().await;
        cluster.leader().await.unwrap();
        elected = Instant::now();
        cluster.start(dead).unwrap();
        tokio::time::sleep(T / 2).await;
    }
    let waited = finished(waiter).await.unwrap().saturating_duration_since(elected);
    assert!(waited < T + Duration::from_secs(1), "{waited:?}");
}

/// Kills a follower, and writes until both others have purged what it lacks and have a snapshot of
/// several values. Returns the leader and the follower.
async fn leave_a_follower_behind(cluster: &mut Cluster) -> (u64, u64) {
    let follower = cluster.follower().await;
    cluster.kill(follower);
    let client = cluster.client(LONG).await;
    for number in 0..VALUES {
        let node = Create::new(format!("big{number}")).value(vec![number; VALUE_BYTES]);
        client.create(node).await.unwrap();
    }
    let last = cluster.status(follower % 3 + 1).await.applied_index;
    // A purge spares the latest entries, and the next snapshot is due after its own size in log.
    for _ in 0..300 {
        client.exists("big0").await.unwrap();
    }
    for id in (1..=3).filter(|id| *id != follower) {
        until("a purge", async || {
            client.set("big0", vec![0; VALUE_BYTES], None).await.unwrap();
            cluster.status(id).await.purged_index > last
        })
        .await;
    }
    (cluster.leader().await.unwrap(), follower)
}

async fn check_caught_up(cluster: &Cluster, id: u64) {
    let client = connect(cluster.address(id), LONG).await;
    for number in 0..VALUES {
        let node = soon(client.get(format!("big{number}"))).await.unwrap();
        assert!(node.value == vec![number; VALUE_BYTES], "big{number}");
    }
}

/// Forwards connections, and closes each after half a snapshot until told to spare them.
#[derive(Default)]
struct Cutter {
    spare: AtomicBool,
    cuts: AtomicUsize,
}

impl Cutter {
    async fn forward(self: Arc<Self>, listener: TcpListener, target: String) {
        while let Ok((mut caller, _)) = listener.accept().await {
            let Ok(mut node) = TcpStream::connect(&target).await else { continue };
            let cutter = self.clone();
            tokio::spawn(async move {
                let half = u64::from(VALUES) * VALUE_BYTES as u64 / 2;
                let limit = if cutter.spare.load(Relaxed) { u64::MAX } else { half };
                let (from_caller, mut to_caller) = caller.split();
                let (mut from_node, mut to_node) = node.split();
                let mut from_caller = from_caller.take(limit);
                tokio::select! {
                    _ = io::copy(&mut from_caller, &mut to_node) => {}
                    _ = io::copy(&mut from_node, &mut to_caller) => {}
                }
                cutter.cuts.fetch_add((from_caller.limit() == 0).into(), Relaxed);
            });
        }
    }

    async fn until_another_cut(&self) {
        let before = self.cuts.load(Relaxed);
        until("a transfer is cut off", async || self.cuts.load(Relaxed) > before).await;
    }
}

#[tokio::test]
async fn a_snapshot_transfer_that_is_cut_off_changes_nothing_and_is_made_again() {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let (leader, follower) = leave_a_follower_behind(&mut cluster).await;
    let (cutter, hidden) = (Arc::new(Cutter::default()), Port::free().unwrap());
    let listener = TcpListener::bind(cluster.member(follower).peer.address).await.unwrap();
    tokio::spawn(cutter.clone().forward(listener, hidden.address.to_string()));
    let mut serve = program(&["serve", "--id", &follower.to_string()]);
    serve.args(["--listen", &cluster.address(follower)]);
    serve.args(["--peer-listen", &hidden.address.to_string()]);
    serve.args(["--initial-cluster", &cluster.founders()]);
    serve.arg("--data-dir").arg(cluster.data_dir(follower));

    let mut receiver = Running::start(&mut serve);
    cutter.until_another_cut().await;
    cutter.until_another_cut().await;
    assert_eq!(cluster.status(follower).await.counters.snapshots_received, 0);

    // Both ends die between tries, so another member has to send its own.
    receiver.child.kill().await.unwrap();
    cluster.kill(leader);
    let _receiver = Running::start(&mut serve);
    cutter.until_another_cut().await;
    cutter.spare.store(true, Relaxed);
    check_caught_up(&cluster, follower).await;
    assert!(cluster.status(follower).await.counters.snapshots_received > 0);
}

#[tokio::test]
async fn a_leader_does_not_read_its_snapshot_for_a_follower_that_is_down() {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let (leader, follower) = leave_a_follower_behind(&mut cluster).await;
    let counts = format!("/proc/{}/io", cluster.pid(leader));
    let bytes_read = || {
        let counts = fs::read_to_string(&counts).unwrap();
        counts.lines().find_map(|it| it.strip_prefix("rchar: ")?.parse::<usize>().ok()).unwrap()
    };
    // The port takes each of the leader's tries, and answers none.
    let listener = TcpListener::bind(cluster.member(follower).peer.address).await.unwrap();
    let before = bytes_read();
    for _ in 0..20 {
        soon(listener.accept()).await.unwrap();
    }
    assert!(bytes_read() - before < VALUE_BYTES, "{}", bytes_read() - before);

    drop(listener);
    cluster.start(follower).unwrap();
    check_caught_up(&cluster, follower).await;
    assert!(bytes_read() - before > VALUE_BYTES, "the count does show a snapshot that is read");
}

fn flip_a_byte(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    bytes[VALUE_BYTES] ^= 1;
    fs::write(file, bytes).unwrap();
}

fn remove(file: &Path) {
    fs::remove_file(file).unwrap();
}

async fn check_exits_naming(cluster: &mut Cluster, file: &Path) {
    let words = cluster.any_exited().await;
    assert!(words.contains("exit status: 1") && words.contains(file.to_str().unwrap()), "{words}");
}

#[tokio::test]
async fn a_member_whose_snapshot_is_damaged_or_missing_names_it_and_the_others_go_on() {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let (leader, follower) = leave_a_follower_behind(&mut cluster).await;
    cluster.kill(leader);
    let file = cluster.data_dir(leader).join("snapshot");
    for damage in [flip_a_byte, remove] {
        damage(&file);
        cluster.start(leader).unwrap();
        check_exits_naming(&mut cluster, &file).await;
    }
    cluster.start(follower).unwrap();
    check_caught_up(&cluster, follower).await;
}

async fn a_leader_cannot_send_its_snapshot_after(damage: fn(&Path)) {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let (leader, follower) = leave_a_follower_behind(&mut cluster).await;
    // So that no snapshot under way replaces the damaged one.
    cluster.flags = vec!["--snapshot-after".into(), "1GiB".into()];
    let other = 6 - leader - follower;
    for id in [leader, other] {
        cluster.kill(id);
        cluster.start(id).unwrap();
    }
    let file = cluster.leader().await.map(|id| cluster.data_dir(id).join("snapshot")).unwrap();
    damage(&file);
    cluster.start(follower).unwrap();
    check_exits_naming(&mut cluster, &file).await;
    check_caught_up(&cluster, follower).await;
}

#[tokio::test]
async fn a_leader_whose_snapshot_has_gone_names_it_and_another_sends_its_own() {
    a_leader_cannot_send_its_snapshot_after(remove).await;
}

#[tokio::test]
async fn a_leader_whose_snapshot_has_rotted_names_it_and_another_sends_its_own() {
    a_leader_cannot_send_its_snapshot_after(flip_a_byte).await;
}
