//! The HTTP port, as Prometheus and a load balancer use it. `tests/page` has the browser.

use std::collections::BTreeMap;

use quorlock_client::Create;
use zookeeper_client::{Acls, CreateMode};

use crate::harness::*;

async fn scrape(cluster: &Cluster, id: u64) -> BTreeMap<String, f64> {
    let response = cluster.get(id, "/metrics").await;
    let samples =
        response.lines().filter_map(|line| line.strip_prefix("quorlock_")?.rsplit_once(' '));
    samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

#[tokio::test]
async fn the_metrics_count_both_protocols_and_gain_no_series_from_locks() {
    let mut cluster = Cluster::start().await;
    let (client, leader) = (cluster.client(LONG).await, cluster.leader().await.unwrap());
    let before = scrape(&cluster, leader).await;
    client.create(Create::new("x")).await.unwrap();
    let guard = client.lock("x").await.unwrap();
    let zk = zookeeper_client::Client::connect(&cluster.zookeeper_hosts()).await.unwrap();
    let (name, plain) = (
        format!("/x/{:032}__lock__", 0),
        CreateMode::EphemeralSequential.with_acls(Acls::anyone_all()),
    );
    let (_, number) = zk.create(&name, b"", &plain).await.unwrap();
    let waiter = tokio::spawn(async move { client.lock("x").await });
    cluster.until_entries(3).await;
    // Counted from now, so that the later waiter has waited too.
    let longest_wait = async || scrape(&cluster, leader).await["longest_wait_seconds"];
    let goal = longest_wait().await + 0.25;
    until("both have waited", async || longest_wait().await > goal).await;
    let now = scrape(&cluster, leader).await;
    for (name, value) in [
        ("is_leader", 1),
        ("sessions", 2),
        ("locks", 1),
        ("longest_queue", 2),
        (r#"queues{waiters_at_least="1"}"#, 1),
        (r#"queues{waiters_at_least="10"}"#, 0),
        ("grants_total", 1),
    ] {
        assert_eq!(now[name], f64::from(value), "{name}");
    }

    guard.release().await.unwrap();
    zk.delete(&format!("{name}{number}"), None).await.unwrap();
    let _guard = finished(waiter).await.unwrap();
    let now = scrape(&cluster, leader).await;
    for (name, value) in [
        ("grants_total", 3),
        ("wait_seconds_count", 3),
        ("hold_seconds_count", 2),
        ("wakeups_sent_total", 1),
    ] {
        assert_eq!(now[name], f64::from(value), "{name}");
    }
    assert!(now["wait_seconds_sum"] > 0.4 && now["hold_seconds_sum"] > 0.2, "{now:?}");
    assert!(
        now["fsync_seconds_count"] > before["fsync_seconds_count"] && now.keys().eq(before.keys())
    );
}

#[tokio::test]
async fn a_node_without_a_quorum_is_healthy_but_not_ready() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await.unwrap();
    let [first, second] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    cluster.kill(first);
    let up = format!(r#"raft_member_up{{member="{first}"}}"#);
    until("it is missed", async || scrape(&cluster, leader).await[&up] == 0.0).await;
    assert!(cluster.get(leader, "/readyz").await.contains(" 200 "));

    cluster.kill(second);
    until("it is not ready", async || cluster.get(leader, "/readyz").await.contains(" 503 ")).await;
    assert!(cluster.get(leader, "/healthz").await.contains(" 200 "));
    assert_eq!(scrape(&cluster, leader).await["has_quorum"], 0.0);
}
