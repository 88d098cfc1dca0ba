//! Each example, run as its reader would run it.

use std::path::Path;

use tokio::process::Command;

use crate::harness::*;

fn command(example: &str) -> Command {
    let program = Path::new(PROGRAM).with_file_name("examples").join(example);
    assert!(program.exists(), "run `cargo build --examples` first; a plain `cargo test` does so");
    Command::new(program)
}

async fn prints(example: &str, lines: &[&str]) {
    let cluster = Cluster::start().await;
    let out =
        run(command(example).env("QUORLOCK_ENDPOINTS", cluster.endpoints())).await.succeeded();
    assert!(lines.iter().all(|line| out.contains(line)), "{out}");
}

#[tokio::test]
async fn overselling() {
    let lines = [
        "read a stock of 100 and froze",
        "held = false, and its late write was refused",
        "100 orders, 0 left",
    ];
    prints("overselling", &lines).await;
}

#[tokio::test]
async fn duplicate_order() {
    prints("duplicate_order", &["6 clicks: 1 order, 5 refused."]).await;
}

#[tokio::test]
async fn pay_or_cancel() {
    prints("pay_or_cancel", &["50 of 50 orders settled, 0 both ways."]).await;
}

#[tokio::test]
async fn segmented_stock() {
    let lines = [
        "segments 10, buyers 20: 200 sold, 0 left",
        "segments 10, buyers 1: 200 sold, 0 left",
        "times as fast",
    ];
    prints("segmented_stock", &lines).await;
}

#[tokio::test]
async fn optimistic_update() {
    prints("optimistic_update", &["100 updates made a count of 100"]).await;
}

#[tokio::test]
async fn work_queue() {
    prints("work_queue", &["claimed job-0000000000", "30 of 30 jobs done."]).await;
}

#[tokio::test]
async fn embedded_service() {
    let out = run(&mut command("embedded_service")).await.succeeded();
    assert!(out.ends_with("3 copies sold 150 tickets, and the ledger says 150.\n"), "{out}");
}

#[tokio::test]
#[ignore = "needs python3 with grpcio and grpcio-tools; .ci/run installs them"]
async fn python_takes_a_lock_from_the_proto_alone() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let before = client.lock("x").await.unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/python/lock.py");
    // Three seconds is longer than its session lasts without renewals.
    let mut python =
        Running::start(Command::new("python3").args([script, &cluster.address(1), "x", "3"]));
    cluster.until_entries(2).await;
    before.release().await.unwrap();

    let line = python.line().await;
    let holder = client.holders("x").await.unwrap().remove(0);
    assert_eq!(
        (line, holder.label),
        (format!("holding x with token {}", holder.token), "lock.py".into())
    );
    assert_eq!(python.wait().await.succeeded(), "released\n");
    assert!(client.try_lock("x").await.is_ok());
}
