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
