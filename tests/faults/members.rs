//! `members`

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, ensure};
use quorlock_client::{Admin, Code, Error, Options};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use crate::ledger::{Ledger, Tally, Values};
use crate::rig::{Block, Cluster, Lan, Site, until};

/// Replace members while the cluster is partitioned, and check that no acknowledged write is lost
#[derive(clap::Args)]
pub struct Args {
    /// How many members to replace. Each addition and each removal meets a partition
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u64).range(1..=50))]
    rounds: u64,
}

pub async fn run(Args { rounds }: Args, site: &Site, rng: &mut StdRng) -> anyhow::Result<()> {
    let lan = Lan::build(3 + rounds).await?;
    let mut cluster = Cluster::new(site, "node", 3 + rounds);
    cluster.snapshot_after("64KiB");
    cluster.founders = 3;
    let (mut members, mut total) = (vec![1, 2, 3], Tally::default());
    cluster.start(&members)?;
    let admin =
        &Admin::new(cluster.endpoints(), Options::new().connect_timeout(Duration::from_secs(60)))?;
    for newcomer in 4..=3 + rounds {
        let leaver = *members.choose(rng).context("no member")?;
        cluster.leader().await?;
        let (mut ledger, tally) = (Ledger::open(&cluster.endpoints()).await?, Cell::default());
        let replace = async {
            cluster.start(&[newcomer])?;
            members.push(newcomer);
            let add = async || admin.add_member(newcomer, Cluster::peer_address(newcomer)).await;
            amid_a_partition(add, admin, &members, &lan, rng).await?;
            amid_a_partition(
                async || admin.remove_member(leaver).await,
                admin,
                &members,
                &lan,
                rng,
            )
            .await?;
            members.retain(|id| *id != leaver);
            let exit = until("the removed node to exit", async || cluster.exit(leaver)).await?;
            ensure!(exit.last_words().contains("was removed"), "{}", exit.output);
            Ok(())
        };
        ledger.write_during(Values::Small, &tally, replace).await?;
        for id in &members {
            ledger.check(&cluster.endpoint(*id)).await.with_context(|| format!("node {id}"))?;
        }
        ledger.close().await?;
        let listed = admin.status().await?.members;
        ensure!(
            listed
                .iter()
                .map(|it| (it.id, it.is_learner))
                .eq(members.iter().map(|id| (*id, false))),
            "{listed:?}"
        );
        let advertised = until("the newcomer's address", async || {
            Ok(admin.status().await?.members.pop().and_then(|last| last.client_address))
        });
        let advertised = advertised.await?;
        ensure!(advertised == cluster.endpoint(newcomer), "it advertises {advertised}");
        println!("node {newcomer} replaced node {leaver}");
        total += tally.get();
    }
    ensure!(total.small > 100 * rounds, "only {total} were acknowledged");
    println!("{} changes amid partitions kept {total}", 2 * rounds);
    cluster.finish().await
}

/// Cuts the leader off, perhaps with one other node, within moments of asking for the change.
async fn amid_a_partition(
    change: impl AsyncFn() -> Result<(), Error>,
    admin: &Admin,
    members: &[u64],
    lan: &Lan,
    rng: &mut StdRng,
) -> anyhow::Result<()> {
    let leader = admin.status().await?.leader.context("no leader")?;
    let cut_off = [leader, *members.choose(rng).context("no member")?];
    let others: Vec<_> = members.iter().copied().filter(|id| !cut_off.contains(id)).collect();
    let [cut_after, asked_after, length] =
        [0..150, 0..100, 1200..2500].map(|ms| Duration::from_millis(rng.random_range(ms)));
    let partition = async {
        sleep(cut_after).await;
        lan.block(&Block::between(&cut_off, &others)).await?;
        sleep(length).await;
        ensure!(lan.heal().await? > 0, "no packet was dropped");
        Ok(())
    };
    let persist = async {
        sleep(asked_after).await;
        until("the change", async || match change().await {
            Err(refusal) if refusal.code() == Some(Code::MembersDown) => Ok(None),
            outcome => Ok(Some(outcome?)),
        })
        .await
    };
    tokio::try_join!(partition, persist).map(drop)
}
