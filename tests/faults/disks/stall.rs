//! The leader's disk stalls for longer than a session lasts, and recovers. No lock may be lost.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::try_join_all;
use quorlock_client::Readiness;
use tokio::time::{Instant, sleep, sleep_until};

use crate::rig::{Block, Cluster, Disk, Lan, Site, connect, soon, until};

const SESSION_TIMEOUT: Duration = Duration::from_secs(5);
const STALL: Duration = Duration::from_secs(6);

/// Long enough for any expiry that the old leader had decided to be committed.
const AFTERMATH: Duration = Duration::from_secs(2);

pub async fn run(site: &Site, rounds: u32, lan: &Lan) -> anyhow::Result<()> {
    let (mut cluster, disks) = Cluster::on_disks(site, "stall").await?;
    cluster.start_all().await?;
    for _ in 0..rounds {
        // A leader can commit through its followers alone, so a stall need not unseat it.
        for unseat in [false, true] {
            let outcome = hold_through_a_stall(&mut cluster, &disks, unseat.then_some(lan)).await;
            outcome.with_context(|| format!("with unseat = {unseat}"))?;
        }
    }
    stall_all(&mut cluster, &disks).await?;
    cluster.finish().await?;
    println!("stalled leaders: {}, half of them unseated meanwhile; locks lost: 0", 2 * rounds);
    Ok(())
}

/// The members still answer each other, but none may call itself ready.
async fn stall_all(cluster: &mut Cluster, disks: &[Disk]) -> anyhow::Result<()> {
    let leader = cluster.leader().await?;
    let client = connect(&cluster.endpoints(), 12 * SESSION_TIMEOUT).await?;
    let all_are = async |wanted: &[Readiness]| {
        for id in cluster.ids() {
            until(&format!("node {id} to be {wanted:?}, under node {leader}"), async || {
                Ok(cluster.status(id).await.filter(|it| wanted.contains(&it.readiness)))
            })
            .await?;
        }
        anyhow::Ok(())
    };
    let stalls = try_join_all(disks.iter().map(Disk::stall)).await?;
    tokio::select! {
        _ = client.lock("x") => bail!("a lock was answered while no disk could store it"),
        stuck = all_are(&[Readiness::CannotCommit, Readiness::NoQuorum]) => stuck?,
    }
    println!(
        "with all disks stalled, the leader says {:?}",
        cluster.status(leader).await.map(|it| it.readiness)
    );
    drop(stalls);
    all_are(&[Readiness::Ready]).await
}

async fn hold_through_a_stall(
    cluster: &mut Cluster,
    disks: &[Disk],
    unseat_through: Option<&Lan>,
) -> anyhow::Result<()> {
    let leader = cluster.leader().await?;
    let holder = connect(&cluster.endpoints(), SESSION_TIMEOUT).await?;
    let waiter = connect(&cluster.endpoints(), SESSION_TIMEOUT).await?;
    let guard = soon("a free lock", holder.lock("x")).await??;
    let mut waiting = std::pin::pin!(waiter.lock("x"));

    let trouble = async {
        let stall = disks[leader as usize - 1].stall().await?;
        let end = Instant::now() + STALL;
        if let Some(lan) = unseat_through {
            unseat(cluster, leader, lan).await?;
        }
        sleep_until(end).await;
        drop(stall);
        cluster.leader().await?;
        sleep(AFTERMATH).await;
        anyhow::Ok(())
    };
    tokio::select! {
        held = guard.while_held(trouble) => held??,
        outcome = &mut waiting => bail!("the wait behind the holder ended: {outcome:?}"),
    }

    let reader = connect(&cluster.endpoint(leader), SESSION_TIMEOUT).await?;
    let holders = soon("a read", reader.holders("x")).await??;
    let is_holder = holders.iter().map(|holder| holder.token).eq([guard.token()]);
    ensure!(is_holder, "the node that stalled shows {holders:?}");
    soon("a release", guard.release()).await??;
    Ok(soon("the waiter's grant", waiting).await??.release().await?)
}

/// Cuts the leader off until the others have a new one. It cannot store that one's term.
async fn unseat(cluster: &Cluster, leader: u64, lan: &Lan) -> anyhow::Result<()> {
    lan.block(&Block::between(&[leader], &cluster.ids())).await?;
    until("a new leader", async || {
        let status = cluster.status(leader % 3 + 1).await;
        Ok(status.and_then(|status| status.leader).filter(|new| *new != leader))
    })
    .await?;
    lan.heal().await.map(drop)
}
