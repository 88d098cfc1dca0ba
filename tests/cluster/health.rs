//! What a node says of itself, to a load balancer and in its log.

use quorlock_client::{Create, Readiness, Transaction};
use rustix::process::Signal;

use crate::harness::*;

#[tokio::test]
async fn a_node_without_a_quorum_is_healthy_but_not_ready() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await.unwrap();
    let [first, second] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    cluster.kill(first);
    let up = format!(r#"raft_member_up{{member="{first}"}}"#);
    until("it is missed", async || cluster.scrape(leader).await[&up] == 0.0).await;
    assert!(cluster.get(leader, "/readyz").await.contains(" 200 "));

    cluster.kill(second);
    until("it is not ready", async || cluster.get(leader, "/readyz").await.contains(" 503 ")).await;
    assert!(cluster.get(leader, "/healthz").await.contains(" 200 "));
    assert_eq!(cluster.scrape(leader).await["has_quorum"], 0.0);
    assert_eq!(cluster.scrape(leader).await[r#"readiness{state="no_quorum"}"#], 1.0);
}

#[tokio::test]
async fn a_node_that_catches_up_is_not_ready_until_it_has() {
    let mut cluster = Cluster::start().await;
    let (follower, client) = (cluster.follower().await, cluster.client(LONG).await);
    cluster.kill(follower);
    for first in (0..40_000).step_by(1000) {
        let nodes = (first..first + 1000).map(|at| Create::new(at.to_string()));
        client.commit(nodes.fold(Transaction::new(), Transaction::create)).await.unwrap();
    }
    cluster.start(follower).unwrap();
    until("it is ready", async || {
        let answer = quorlock_client::status(cluster.address(follower)).await.unwrap().remove(0).1;
        let ready = answer.ok().filter(|status| status.readiness == Readiness::Ready);
        ready.inspect(|status| assert_eq!(status.counters.znodes, 40_000)).is_some()
    })
    .await;
}

#[tokio::test]
async fn only_the_http_port_answers_a_health_check() {
    let cluster = Cluster::start().await;
    for address in [cluster.address(1), cluster.peer_address(1)] {
        let answer = ask(&address, "GET /readyz HTTP/1.0\r\n\r\n").await;
        assert!(answer.contains(" 404 ") && answer.contains("--http-listen"), "{answer}");
    }
    assert_eq!(ask(&cluster.zookeeper_address(1), "GET /readyz HTTP/1.0\r\n\r\n").await, "");
}

#[tokio::test]
async fn a_node_serves_on_after_a_hang_up_and_logs_why_it_stops() {
    let mut cluster = Cluster::start().await;
    signal(cluster.pid(1), Signal::HUP);
    connect(cluster.address(1), LONG).await.lock("x").await.unwrap().release().await.unwrap();
    signal(cluster.pid(1), Signal::TERM);
    assert!(cluster.exited(1).await.contains("the node stops, because it has received SIGTERM"));
}

#[tokio::test]
async fn a_mistyped_level_and_settings_out_of_range_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, status, words) in [
        ("--log=inof", 2, "\"inof\" is no level"),
        ("--log=warning,sled=off", 2, "\"warning\" is no level"),
        ("--log=sled=of", 2, "level"),
        ("--min-election-timeout=100ms", 1, "from 550ms to 60s"),
        ("--max-client-memory=1MB", 1, "below 32 MiB"),
    ] {
        let mut command =
            program(&["serve", "--listen=127.0.0.1:0", "--peer-listen=127.0.0.1:0", flag]);
        run(command.current_dir(&folder)).await.failed(status, words);
    }
}

#[tokio::test]
async fn a_leader_is_not_replaced_within_the_operators_floor() {
    let mut cluster = Cluster::start_with(&["--min-election-timeout", "5s"]).await;
    let leader = cluster.leader().await.unwrap();
    let term = cluster.status(leader).await.term;
    signal(cluster.pid(leader), Signal::STOP);
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    signal(cluster.pid(leader), Signal::CONT);
    cluster.client(LONG).await.lock("x").await.unwrap().release().await.unwrap();
    assert_eq!(cluster.status(leader).await.term, term);
}
