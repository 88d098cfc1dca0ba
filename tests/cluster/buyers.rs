//! Native lock load for the upgrade tests, which build it against each release's client library.
//!
//! Each sale sets `count` to the buyer's token. For each line of input, and at its end, this prints
//! how many sales there have been. Any failed call or lost lock ends it with an error.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use quorlock_client::{Client, Options};

async fn connect() -> Result<Client> {
    let patience = Duration::from_secs(60);
    let options = Options::new().session_timeout(patience).connect_timeout(patience);
    Ok(Client::connect_with(std::env::var("QUORLOCK_ENDPOINTS")?, options).await?)
}

async fn buy(sales: &AtomicU64, stop: &AtomicBool) -> Result<()> {
    let client = connect().await?;
    while !stop.load(Relaxed) {
        let guard = client.lock("stock").await?;
        let (token, count) = (guard.token().get(), client.get("count").await?);
        let last: u64 = str::from_utf8(&count.value)?.parse()?;
        ensure!(last < token, "token {token} came after {last}");
        client.set("count", token.to_string(), Some(count.stat.version)).await?;
        ensure!(guard.is_held(), "the lock with token {token} was lost");
        sales.fetch_add(1, Relaxed);
        guard.release().await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = connect().await?;
    let held_throughout = client.lock("held").await?;
    let (sales, stop) = <(Arc<AtomicU64>, Arc<AtomicBool>)>::default();
    let (counted, ended) = (sales.clone(), stop.clone());
    std::thread::spawn(move || {
        std::io::stdin().lines().for_each(|_| println!("{}", counted.load(Relaxed)));
        ended.store(true, Relaxed);
    });
    futures_util::future::try_join_all((0..4).map(|_| buy(&sales, &stop))).await?;
    let holders = client.holders("held").await?;
    let is_listed = holders.iter().map(|it| it.token).eq([held_throughout.token()]);
    ensure!(is_listed && held_throughout.is_held(), "the lock that was held throughout is lost");
    println!("{}", sales.load(Relaxed));
    Ok(())
}
