//! `power-cuts`

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::ledger::{Ledger, Tally, Values};
use crate::rig::{Cluster, Disk, Lan, Site, soon, until};

/// Cut the power of three nodes at once, and check that nothing acknowledged is lost
#[derive(clap::Args)]
pub struct Args {
    /// How many times. Six cover every kind of moment
    #[arg(long, default_value_t = 36, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    Any,
    /// And once more, while the nodes open their files.
    AnyAndRestart,
    SnapshotBeingWritten,
    SegmentJustDeleted,
}

const ROUNDS: [(Values, Moment); 6] = [
    (Values::Small, Moment::Any),
    (Values::Small, Moment::SnapshotBeingWritten),
    (Values::SmallAndLarge, Moment::SegmentJustDeleted),
    (Values::SmallAndLarge, Moment::SnapshotBeingWritten),
    (Values::SmallAndLarge, Moment::AnyAndRestart),
    (Values::Small, Moment::AnyAndRestart),
];

pub async fn run(args: Args, site: &Site, rng: &mut StdRng) -> anyhow::Result<()> {
    Lan::build(3).await?;
    let (mut cluster, disks) = Cluster::on_disks(site, "node").await?;
    cluster.snapshot_after("32KiB");
    cluster.start_all().await?;
    let (mut total, mut cuts) = (Tally::default(), 0);
    for (round, (values, moment)) in (1..=args.rounds).zip(ROUNDS.into_iter().cycle()) {
        let mut ledger = Ledger::open(&cluster.endpoints()).await?;
        let tally = Cell::default();
        let delay = Duration::from_millis(rng.random_range(0..1000));
        let cut = async {
            until("writes of every size", async || Ok(has_all(tally.get(), values))).await?;
            sleep(delay).await;
            soon(&format!("{moment:?}"), stop_at(moment, &cluster)).await??;
            cluster.cut_power(&disks).await
        };
        ledger.write_during(values, &tally, cut).await?;
        restore_power(&disks).await?;
        cuts += 1;
        if let Moment::AnyAndRestart = moment {
            cluster.start(&cluster.ids())?;
            sleep(Duration::from_millis(rng.random_range(0..300))).await;
            cluster.cut_power(&disks).await?;
            restore_power(&disks).await?;
            cuts += 1;
        }

        let recovery = recover(&mut cluster, &ledger, rng).await;
        recovery.with_context(|| format!("after round {round}, at {moment:?}"))?;
        ledger.close().await?;
        println!("{round:>3} {:<21} kept {}", format!("{moment:?}"), tally.get());
        total += tally.get();
    }
    cluster.finish().await?;
    println!("{cuts} power cuts; acknowledged: {total}; lost: 0");
    Ok(())
}

fn has_all(tally: Tally, values: Values) -> Option<()> {
    let has_large = values == Values::Small || tally.large >= 2;
    (tally.small >= 100 && tally.grants > 0 && has_large).then_some(())
}

/// Cutting the power takes some milliseconds, so at a brief moment the nodes are stopped first.
async fn stop_at(moment: Moment, cluster: &Cluster) -> anyhow::Result<()> {
    let ids = cluster.ids();
    let folders: Vec<_> = ids.iter().map(|id| cluster.data_dir(*id)).collect();
    let mut earlier = segments(&folders)?;
    loop {
        let has_come = match moment {
            Moment::Any | Moment::AnyAndRestart => return Ok(()),
            Moment::SnapshotBeingWritten => {
                folders.iter().any(|folder| folder.join("snapshot.new").exists())
            }
            Moment::SegmentJustDeleted => {
                let before = std::mem::replace(&mut earlier, segments(&folders)?);
                !before.is_subset(&earlier)
            }
        };
        if has_come {
            return cluster.signal(&ids, Signal::STOP);
        }
        sleep(Duration::from_millis(1)).await;
    }
}

fn segments(folders: &[&Path]) -> std::io::Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::new();
    for folder in folders {
        for entry in fs::read_dir(folder.join("log"))? {
            paths.insert(entry?.path());
        }
    }
    Ok(paths)
}

async fn restore_power(disks: &[Disk]) -> anyhow::Result<()> {
    for disk in disks {
        disk.restore_power().await?;
    }
    Ok(())
}

/// Any majority must have everything, so one node comes back only after the first check.
async fn recover(cluster: &mut Cluster, ledger: &Ledger, rng: &mut StdRng) -> anyhow::Result<()> {
    let mut ids = cluster.ids();
    ids.shuffle(rng);
    for group in [&ids[..2], &ids[2..]] {
        cluster.start(group)?;
        cluster.leader().await?;
        for id in group {
            let checked = ledger.check(&cluster.endpoint(*id)).await;
            checked.with_context(|| format!("on node {id}"))?;
        }
    }
    Ok(())
}
