//! Nodes that crash, freeze, stop or fall behind.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use quorlock_client::{Client, Create, Error, Event, Guard, Lock, Scope};
use rustix::process::Signal;
use tokio::task::JoinHandle;

use crate::harness::*;

/// A holder and five waiters, each with a session of its own.
struct Queue {
    holder: Guard,
    waiters: Vec<JoinHandle<Result<Guard, Error>>>,
}

fn wait_for(client: Client, name: &'static str) -> JoinHandle<Result<Guard, Error>> {
    tokio::spawn(async move { client.lock(name).await })
}

impl Queue {
    async fn form(cluster: &Cluster) -> Self {
        let holder = cluster.client(LONG).await.lock("x").await.unwrap();
        let mut waiters = Vec::new();
        for count in 2..=6 {
            waiters.push(wait_for(cluster.client(LONG).await, "x"));
            cluster.until_entries(count).await;
        }
        Self { holder, waiters }
    }

    async fn check_intact(mut self, cluster: &Cluster) {
        match cluster.client(LONG).await.try_lock("x").await {
            Err(Error::Busy(holder)) => assert_eq!(holder.token, self.holder.token()),
            other => panic!("{other:?}"),
        }
        while !self.waiters.is_empty() {
            assert!(!self.waiters.iter().any(JoinHandle::is_finished));
            let token = self.holder.token();
            soon(self.holder.release()).await.unwrap();
            self.holder = finished(self.waiters.remove(0)).await.unwrap();
            assert!(self.holder.token() > token);
        }
    }
}

#[tokio::test]
async fn a_queue_survives_the_death_of_each_leader_in_turn() {
    let mut cluster = Cluster::start().await;
    let queue = Queue::form(&cluster).await;
    for _ in 0..2 {
        let dead = cluster.kill_leader().await;
        let successor = cluster.leader().await.unwrap();
        let log = std::fs::read_to_string(cluster.log_file(successor)).unwrap();
        assert!(log.contains(&format!("node {dead} has closed its port")), "{log}");
        cluster.start(dead).unwrap();
        cluster.leader().await.unwrap();
    }
    cluster.kill_leader().await;
    queue.check_intact(&cluster).await;
}

#[tokio::test]
async fn a_queue_survives_the_death_of_all_nodes() {
    for snapshot_after in ["1GiB", "1B"] {
        let mut cluster = Cluster::start_with(&["--snapshot-after", snapshot_after]).await;
        let queue = Queue::form(&cluster).await;
        cluster.crash_and_restart().await;
        assert_eq!(cluster.status(1).await.snapshot_index > 0, snapshot_after == "1B");
        queue.check_intact(&cluster).await;
    }
}

#[tokio::test]
async fn a_client_leaves_a_frozen_leader_in_time_and_the_thawed_leader_expires_nobody() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await.unwrap();
    let client = cluster.client(2 * T).await;
    let guard = client.lock("x").await.unwrap();
    let (mut on_follower, _) = Raw::open(&cluster.address(leader % 3 + 1)).await;
    signal(cluster.pid(leader), Signal::STOP);
    assert_eq!(on_follower.next().await.unwrap_err().code(), tonic::Code::Unavailable);
    guard.while_held(tokio::time::sleep(2 * T + Duration::from_secs(1))).await.unwrap();
    signal(cluster.pid(leader), Signal::CONT);

    assert_ne!(cluster.leader().await.unwrap(), leader);
    let holders = connect(cluster.address(leader), LONG).await.holders("x").await.unwrap();
    assert!(holders[0].token == guard.token() && guard.is_held());
}

#[tokio::test]
async fn a_minority_grants_nothing_renews_nothing_and_says_that_it_has_no_quorum() {
    for survivor_leads in [true, false] {
        let mut cluster = Cluster::start().await;
        let survivor =
            if survivor_leads { cluster.leader().await.unwrap() } else { cluster.follower().await };
        let client = cluster.client(T).await;
        let guard = client.lock("held").await.unwrap();
        let others = [survivor % 3 + 1, (survivor + 1) % 3 + 1];
        others.into_iter().for_each(|id| cluster.kill(id));

        let command = ["lock", "--connect-timeout", "3s", "free", "--", "true"];
        let (outcome, ran) = tokio::join!(soon(client.lock("free")), cluster.run(&command));
        assert!(
            matches!(&outcome, Err(Error::Unavailable(why)) if why.contains("no quorum")),
            "{outcome:?}"
        );
        ran.failed(69, "no quorum");
        assert!(!guard.is_held());
        let status = cluster.run(&["status", "--json"]).await;
        assert!(status.out.contains(r#""leader":null,"members""#), "{status:?}");
        status.failed(69, "no quorum");

        cluster.start(others[0]).unwrap();
        cluster.leader().await.unwrap();
        drop(soon(client.lock("free")).await.unwrap());
        cluster.until_empty().await;
    }
}

/// The leader puts off a purge of entries that it is sending, and takes further snapshots meanwhile.
#[tokio::test]
async fn a_frozen_follower_only_delays_the_leaders_purge() {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let (leader, follower) = (cluster.leader().await.unwrap(), cluster.follower().await);
    let client = connect(cluster.address(leader), LONG).await;
    client.create(Create::new("n")).await.unwrap();
    let had = cluster.status(follower).await.applied_index;
    signal(cluster.pid(follower), Signal::STOP);
    // Well past the number of entries that a purge spares.
    for _ in 0..400 {
        client.set("n", "value", None).await.unwrap();
    }
    let purged = async || cluster.status(leader).await.purged_index > had + 300;
    until("a purge", purged).await;
    signal(cluster.pid(follower), Signal::CONT);
    let thawed = connect(cluster.address(follower), LONG).await;
    assert_eq!(thawed.get("n").await.unwrap().stat.version, 400);
}

#[tokio::test]
async fn a_follower_that_was_down_across_a_purge_catches_up_by_snapshot_and_ends_its_clients_waits()
{
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let follower = cluster.follower().await;
    let (stuck, other) =
        (connect(cluster.address(follower), LONG).await, cluster.client(LONG).await);
    let (early, late) = (other.lock("early").await.unwrap(), other.lock("late").await.unwrap());
    let (granted_meanwhile, granted_later) =
        (wait_for(stuck.clone(), "early"), wait_for(stuck.clone(), "late"));
    let mut watch = stuck.watch("big", Scope::Subtree).await.unwrap();
    cluster.until_entries(4).await;
    stuck.exists("early").await.unwrap();
    let had = cluster.status(follower).await.applied_index;

    cluster.kill(follower);
    early.release().await.unwrap();
    let leader = cluster.leader().await.unwrap();
    let purged = async || cluster.status(leader).await.purged_index > had + 10;
    until("a purge", async || other.try_lock("filler").await.is_ok() && purged().await).await;
    // Larger than any one message may be.
    let value = |number| vec![number; 1 << 20];
    for number in 0..10 {
        other
            .create(Create::new(format!("big/{number}")).value(value(number)).with_parents())
            .await
            .unwrap();
    }
    let size = || std::fs::metadata(cluster.data_dir(leader).join("snapshot")).unwrap().len();
    until("a large snapshot", async || size() > 4 << 20).await;
    cluster.start(follower).unwrap();

    assert!(finished(granted_meanwhile).await.unwrap().is_held());
    assert_eq!(cluster.status(follower).await.counters.snapshots_received, 1);
    assert_eq!(soon(watch.next()).await, Some(Event::Gap));
    assert_eq!(stuck.get("big/1").await.unwrap().value, value(1));
    assert!(!granted_later.is_finished());
    late.release().await.unwrap();
    assert!(finished(granted_later).await.unwrap().is_held());

    cluster.kill(follower);
    cluster.start(follower).unwrap();
    assert_eq!(soon(stuck.get("big/9")).await.unwrap().value, value(9));
}

#[tokio::test]
async fn a_leader_that_is_asked_to_stop_hands_over_first() {
    let mut cluster = Cluster::start().await;
    let queue = Queue::form(&cluster).await;
    let leader = cluster.leader().await.unwrap();
    signal(cluster.pid(leader), Signal::TERM);
    let mut process = cluster.member(leader).process.take().unwrap();
    let _stdin = process.stdin.take();
    assert!(process.wait().unwrap().success());
    let log = std::fs::read_to_string(cluster.log_file(leader)).unwrap();
    assert!(log.contains("handed over to node"), "{log}");
    queue.check_intact(&cluster).await;
}

#[tokio::test]
async fn holds_and_times_to_live_end_under_a_new_leader() {
    let mut cluster = Cluster::start().await;
    let (a, b) = (cluster.client(2 * T).await, cluster.client(LONG).await);
    drop(a.acquire(Lock::exclusive("least").at_least(T)).await.unwrap());
    let _hung = a.acquire(Lock::exclusive("most").at_most(T)).await.unwrap();
    a.create(Create::new("ttl").ttl(T)).await.unwrap();
    let mut both = pin!(b.acquire(Lock::all(["least", "most"])));
    assert!((&mut both).now_or_never().is_none());
    cluster.kill_leader().await;
    drop(soon(both).await.unwrap());
    cluster.until_empty().await;
}
