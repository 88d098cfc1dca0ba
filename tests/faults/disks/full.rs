//! Disks that fill up under load: the leader's, and then all three.

use std::cell::Cell;

use anyhow::Context;
use rand::RngExt;
use rand::rngs::StdRng;

use super::more_writes;
use crate::ledger::{Ledger, Tally, Values};
use crate::rig::{Cluster, Disk, Site, until};

pub async fn run(site: &Site, rounds: u32, rng: &mut StdRng) -> anyhow::Result<()> {
    let (mut cluster, disks) = Cluster::on_disks(site, "full").await?;
    cluster.snapshot_after("32KiB");
    cluster.start_all().await?;
    let (mut total, mut filled) = (Tally::default(), 0);
    for _ in 0..rounds {
        for (values, everywhere) in [(Values::Small, false), (Values::SmallAndLarge, true)] {
            let victims = if everywhere { cluster.ids() } else { vec![cluster.leader().await?] };
            let (mut ledger, tally) = (Ledger::open(&cluster.endpoints()).await?, Cell::default());
            let fill = async {
                more_writes(&tally).await?;
                let spare_blocks = rng.random_range(0..if everywhere { 1000 } else { 20 });
                fill_until_stopped(&mut cluster, &disks, &victims, spare_blocks).await?;
                if everywhere { Ok(()) } else { more_writes(&tally).await }
            };
            ledger.write_during(values, &tally, fill).await?;

            for &id in &victims {
                let disk = &disks[id as usize - 1];
                start_on_full_disk(&mut cluster, id, disk).await.context("on a full disk")?;
                disk.free()?;
            }
            cluster.start(&victims)?;
            cluster.leader().await?;
            for &id in &victims {
                ledger.check(&cluster.endpoint(id)).await.with_context(|| format!("node {id}"))?;
            }
            ledger.close().await?;
            total += tally.get();
            filled += victims.len();
        }
    }
    cluster.finish().await?;
    println!("full disks: {filled}, all recovered once freed; kept {total}");
    Ok(())
}

/// Goes on filling, because a purge frees space.
async fn fill_until_stopped(
    cluster: &mut Cluster,
    disks: &[Disk],
    victims: &[u64],
    mut spare_blocks: u64,
) -> anyhow::Result<()> {
    // The last node of a cluster has no quorum, and so no more reason to write.
    let (mut running, spared) = (victims.to_vec(), victims.len() / 2);
    until("nodes with full disks to stop", async || {
        for id in running.clone() {
            disks[id as usize - 1].fill(spare_blocks)?;
            if let Some(exit) = cluster.exit(id)? {
                exit.check_refusal(cluster.data_dir(id)).with_context(|| format!("node {id}"))?;
                running.retain(|other| *other != id);
            }
        }
        spare_blocks -= spare_blocks.div_ceil(10);
        Ok((running.len() <= spared).then_some(()))
    })
    .await?;
    cluster.kill(&running).await
}

/// The node may start or refuse. Neither may harm what it has, which the caller checks.
async fn start_on_full_disk(cluster: &mut Cluster, id: u64, disk: &Disk) -> anyhow::Result<()> {
    disk.fill(0)?;
    cluster.start(&[id])?;
    until("the node to listen or to exit", async || match cluster.exit(id)? {
        Some(exit) => exit.check_refusal(cluster.data_dir(id)).map(Some),
        None => Ok(cluster.status(id).await.map(drop)),
    })
    .await?;
    cluster.kill(&[id]).await
}
