//! The leader's disk fails every call, under load. That node must say so and stop; the rest go on.

use std::cell::Cell;

use super::more_writes;
use crate::ledger::{Ledger, Values};
use crate::rig::{Cluster, Site, until};

pub async fn run(site: &Site, rounds: u32) -> anyhow::Result<()> {
    let (mut cluster, disks) = Cluster::on_disks(site, "dead").await?;
    cluster.start_all().await?;
    for _ in 0..rounds {
        let leader = cluster.leader().await?;
        let disk = &disks[leader as usize - 1];
        let (mut ledger, tally) = (Ledger::open(&cluster.endpoints()).await?, Cell::default());
        let failure = async {
            more_writes(&tally).await?;
            disk.cut_power().await?;
            let exit = until("the node to stop", async || cluster.exit(leader)).await?;
            exit.check_refusal(cluster.data_dir(leader))?;
            more_writes(&tally).await
        };
        ledger.write_during(Values::Small, &tally, failure).await?;

        disk.restore_power().await?;
        cluster.start(&[leader])?;
        cluster.leader().await?;
        ledger.check(&cluster.endpoint(leader)).await?;
        ledger.close().await?;
    }
    cluster.finish().await?;
    println!("dead disks: {rounds}; each node stopped, named its disk and later caught up");
    Ok(())
}
