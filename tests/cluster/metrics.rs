//! The HTTP port, as Prometheus and a load balancer use it. `tests/page` has the browser.

use quorlock_client::Create;
use zookeeper_client::{Acls, CreateMode};

use crate::harness::*;

#[tokio::test]
async fn the_metrics_count_both_protocols_and_gain_no_series_from_locks() {
    let mut cluster = Cluster::start().await;
    let (client, leader) = (cluster.client(LONG).await, cluster.leader().await.unwrap());
    let before = cluster.scrape(leader).await;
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
    let longest_wait = async || cluster.scrape(leader).await["longest_wait_seconds"];
    let goal = longest_wait().await + 0.25;
    until("both have waited", async || longest_wait().await > goal).await;
    let now = cluster.scrape(leader).await;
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
    let now = cluster.scrape(leader).await;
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
