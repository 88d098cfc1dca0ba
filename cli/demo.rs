//! `quorlock demo`

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use indicatif::{ProgressBar, ProgressStyle};
use quorlock_client::{Client, Counters, Create};

use crate::local_cluster::LocalCluster;
use crate::output::say;
use crate::signals::Signals;

const BUYERS: u64 = 100;
const KILL_AFTER: u64 = 40;
const PAUSE: Duration = Duration::from_millis(20);
const STOCK: &str = "demo/stock";
const LOCK: &str = "demo/stock-lock";

/// Start three nodes, sell to 100 buyers with and without a lock, kill the leader, check the count
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<()> {
    crate::file_limit::raise();
    // The nodes and their folder are gone by the time that a signal takes effect.
    Signals::catch()?.or(demo()).await.unwrap_or_else(|received| received.die())
}

async fn demo() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut cluster = LocalCluster::on_free_ports(std::env::current_exe()?, folder.path())?;
    say("Starting three nodes...")?;
    let leader = cluster.start_all().await?;
    let endpoints = cluster.endpoints();
    say(format_args!("  {endpoints} are up, and node {leader} leads."))?;
    let buyers = try_join_all((0..BUYERS).map(|_| Client::connect(&endpoints))).await?;
    let shop = &buyers[0];
    shop.create(Create::new(STOCK).with_parents()).await?;
    say(format_args!(
        "\n{BUYERS} buyers, each with its own session, read a stock of {BUYERS}, pause, and write it back less one."
    ))?;

    say("\nWithout a lock:")?;
    let counted = sell(shop, buyers.iter().map(buy), async |_| Ok(())).await?;
    say(format_args!("  {BUYERS} sold, {counted} counted: {} lost updates", BUYERS - counted))?;

    say("\nWith the lock, and the leader killed part-way:")?;
    let started = Instant::now();
    let kill_leader = async |progress: &ProgressBar| {
        if progress.position() == KILL_AFTER {
            let leader = cluster.leader().await?;
            cluster.kill(leader);
            progress.suspend(|| {
                say(format_args!(
                    "  kill -9 of node {leader}, the leader, after {KILL_AFTER} sales"
                ))
            })?;
        }
        Ok(())
    };
    let counted = sell(shop, buyers.iter().map(buy_under_lock), kill_leader).await?;
    let (leader, took) = (cluster.leader().await?, started.elapsed());
    say(format_args!("  node {leader} took over; all sales took {took:.1?}"))?;
    say(format_args!("  {BUYERS} sold, {counted} counted: {} lost updates", BUYERS - counted))?;
    let Counters { releases, wakeups, .. } = counters(&endpoints, leader).await?;
    let each = wakeups as f64 / releases as f64;
    say(format_args!(
        "  {releases} releases woke {wakeups} waiters: {each:.2} wake-ups per release"
    ))?;

    ensure!(counted == BUYERS, "the count under the lock is {counted}, not {BUYERS}");
    ensure!(wakeups <= releases, "a release woke more than one waiter");
    Ok(say(format_args!("\nExactly {BUYERS} with the lock."))?)
}

/// Fills the stock, runs all purchases at once, and returns by how much the stock went down.
async fn sell(
    shop: &Client,
    purchases: impl Iterator<Item = impl Future<Output = anyhow::Result<()>>>,
    mut after_each: impl AsyncFnMut(&ProgressBar) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    shop.set(STOCK, BUYERS.to_string(), None).await?;
    let progress = ProgressBar::new(BUYERS)
        .with_style(ProgressStyle::with_template("  {bar:50} {pos}/{len}")?);
    let mut purchases: FuturesUnordered<_> = purchases.collect();
    while purchases.try_next().await?.is_some() {
        progress.inc(1);
        after_each(&progress).await?;
    }
    progress.finish_and_clear();
    Ok(BUYERS - stock(shop).await?)
}

/// The write checks no version and no token, so only the lock can keep the count right.
async fn buy(buyer: &Client) -> anyhow::Result<()> {
    let left = stock(buyer).await?.checked_sub(1).context("sold out too early")?;
    tokio::time::sleep(PAUSE).await;
    buyer.set(STOCK, left.to_string(), None).await?;
    Ok(())
}

async fn buy_under_lock(buyer: &Client) -> anyhow::Result<()> {
    let guard = buyer.lock(LOCK).await?;
    guard.while_held(buy(buyer)).await??;
    Ok(guard.release().await?)
}

async fn stock(client: &Client) -> anyhow::Result<u64> {
    Ok(str::from_utf8(&client.get(STOCK).await?.value)?.parse()?)
}

async fn counters(endpoints: &str, node: u64) -> anyhow::Result<Counters> {
    let mut answers =
        quorlock_client::status(endpoints).await?.into_iter().flat_map(|(_, answer)| answer);
    Ok(answers.find(|status| status.id == node).context("the leader does not answer")?.counters)
}
