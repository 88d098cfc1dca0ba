//! Three copies of one service sell tickets from a shared file. Each carries a node, so there is no
//! lock server to run.
//!
//! With no arguments it starts the copies itself: `cargo run --example embedded_service`.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorlock_client::{Client, Options};
use quorlock_node::{Config, Members, Node};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;

const SALES_EACH: u64 = 50;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [id, folder] => serve(id.parse()?, folder.into()).await,
        _ => start_copies().await,
    }
}

/// One copy. A real one would take the members from its settings, and call `Node::start`.
async fn serve(id: u64, folder: PathBuf) -> Result<()> {
    let (clients, peers) =
        (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
    println!("{id}={}", peers.local_addr()?);
    let members: Members = next_order().await?.parse()?;

    let config = Config::new(id, folder.join(id.to_string())).initial_cluster(members);
    let node = Node::start_on(config, clients, peers).await?;
    // The cluster forms once all three are up. The client then learns of the other two.
    let options = Options::new().connect_timeout(Duration::from_secs(60));
    let client = Client::connect_with(node.client_address().to_string(), options).await?;
    for _ in 0..SALES_EACH {
        let guard = client.lock("tickets").await?;
        guard.while_held(sell(&folder)).await??;
        guard.release().await?;
    }
    client.close().await?;
    println!("copy {id} sold {SALES_EACH}");

    // The others need this node for their quorum until they are done too.
    next_order().await?;
    Ok(node.shutdown().await?)
}

/// Without the lock, two copies would read the same count.
async fn sell(folder: &Path) -> Result<()> {
    let sold: u64 = std::fs::read_to_string(folder.join("ledger"))?.parse()?;
    tokio::time::sleep(Duration::from_millis(1)).await;
    Ok(std::fs::write(folder.join("ledger"), (sold + 1).to_string())?)
}

/// A line of standard input, read where it does not hold up the node.
async fn next_order() -> Result<String> {
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;
    Ok(line.transpose()?.unwrap_or_default())
}

async fn start_copies() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("ledger"), "0")?;
    let (mut copies, mut members) = (Vec::new(), String::new());
    for id in 1..=3 {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(id.to_string()).arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut copy = command.kill_on_drop(true).spawn()?;
        let mut says = BufReader::new(copy.stdout.take().context("no output")?).lines();
        members += &(says.next_line().await?.context("a copy did not start")? + ",");
        copies.push((copy, says));
    }
    for (copy, _) in &mut copies {
        copy.stdin
            .as_mut()
            .context("no input")?
            .write_all(format!("{members}\n").as_bytes())
            .await?;
    }
    for (_, says) in &mut copies {
        println!("{}", says.next_line().await?.context("a copy has failed")?);
    }
    for (copy, _) in &mut copies {
        ensure!(copy.wait().await?.success(), "a copy did not stop cleanly");
    }
    let ledger = std::fs::read_to_string(folder.path().join("ledger"))?;
    println!("3 copies sold {} tickets, and the ledger says {ledger}.", 3 * SALES_EACH);
    Ok(())
}
