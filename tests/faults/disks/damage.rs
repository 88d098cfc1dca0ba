//! Damage to each kind of file. The cluster has one node, so that no peer can hide a rollback.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rand::RngExt;
use rand::rngs::StdRng;
use walkdir::WalkDir;

use crate::ledger::{Ledger, Tally, Values};
use crate::rig::{Cluster, Site, tool, until};

const NODE: u64 = 1;

/// So that a change of the layout cannot quietly leave a kind of file untried.
const KINDS: [&str; 7] = ["identity", "lock", "log-extent", "snapshot", "db", "conf", "snap"];

#[derive(Clone, Copy, Debug)]
enum Damage {
    Flip { at: usize, bits: u8 },
    Truncate { length: usize },
    Remove,
}

impl Damage {
    fn all_for(content: &[u8], rng: &mut StdRng) -> Vec<Self> {
        // sled pads its file with zeros and ones.
        let Some(last) = content.iter().rposition(|byte| *byte > 1) else {
            return vec![Self::Remove];
        };
        vec![
            Self::Flip { at: rng.random_range(0..=last), bits: rng.random_range(1..=255) },
            Self::Flip { at: last, bits: rng.random_range(1..=255) },
            Self::Truncate { length: rng.random_range(0..=last) },
            Self::Truncate { length: 0 },
            Self::Remove,
        ]
    }

    fn apply(self, file: &Path) -> std::io::Result<()> {
        let mut content = fs::read(file)?;
        match self {
            Self::Flip { at, bits } => content[at] ^= bits,
            Self::Truncate { length } => content.truncate(length),
            Self::Remove => return fs::remove_file(file),
        }
        fs::write(file, content)
    }
}

#[derive(PartialEq)]
enum Outcome {
    Recovered,
    Refused,
}

pub async fn run(site: &Site, rounds: u32, rng: &mut StdRng) -> anyhow::Result<()> {
    let (mut recovered, mut refused, mut violations) = (0, 0, 0);
    for round in 1..=rounds {
        let mut cluster = Cluster::new(site, &format!("damage{round}"), 1);
        let ledger = use_then_kill(&mut cluster).await?;
        let folder = cluster.data_dir(NODE).to_owned();
        let intact = folder.with_extension("intact");
        copy(&folder, &intact).await?;
        for file in targets(&folder)? {
            let name = file.strip_prefix(&folder)?;
            for damage in Damage::all_for(&fs::read(intact.join(name))?, rng) {
                fs::remove_dir_all(&folder)?;
                copy(&intact, &folder).await?;
                damage.apply(&file)?;
                match start_twice(&mut cluster, &ledger, &folder.join(stored_unit(name))).await {
                    Ok(Outcome::Recovered) => recovered += 1,
                    Ok(Outcome::Refused) => refused += 1,
                    Err(violation) => {
                        println!("VIOLATION: {damage:?} of {}: {violation:#}", file.display());
                        violations += 1;
                    }
                }
                cluster.kill(&[NODE]).await?;
            }
        }
    }
    println!("damaged files: {recovered} recovered, {refused} refused, {violations} violations");
    ensure!(violations == 0, "damage was handled wrongly");
    Ok(())
}

/// Leaves a snapshot, a purged log of several segments, and a last write that was acknowledged.
async fn use_then_kill(cluster: &mut Cluster) -> anyhow::Result<Ledger> {
    let write = async |cluster: &Cluster, values, is_enough: fn(Tally) -> bool| {
        let (mut ledger, tally) = (Ledger::open(&cluster.endpoints()).await?, Cell::default());
        let enough = until("enough writes", async || Ok(is_enough(tally.get()).then_some(())));
        ledger.write_during(values, &tally, enough).await.map(|()| ledger)
    };
    cluster.snapshot_after("32KiB");
    cluster.start_all().await?;
    write(cluster, Values::Small, |tally| tally.small > 3000).await?.close().await?;
    let status = cluster.status(NODE).await.context("the node does not answer")?;
    ensure!(status.purged_index > 0, "the log was not purged");

    // From here on, the log has the only copy.
    cluster.snapshot_after("1GiB");
    cluster.kill(&[NODE]).await?;
    cluster.start_all().await?;
    write(cluster, Values::SmallAndLarge, |tally| tally.large >= 4).await?.close().await?;
    // Opening makes sled write its summaries.
    cluster.kill(&[NODE]).await?;
    cluster.start_all().await?;
    let mut ledger = write(cluster, Values::Small, |tally| tally.small > 100).await?;
    ledger.settle().await?;
    cluster.kill(&[NODE]).await?;
    Ok(ledger)
}

/// Every file, but those of the segments between the oldest and the newest.
fn targets(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (mut files, mut segments) = (Vec::new(), Vec::new());
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        } else if entry.depth() == 2 {
            segments.push(entry.into_path());
        }
    }
    let [_, between @ .., _] = &segments[..] else { anyhow::bail!("the log has one segment") };
    files.retain(|file| !between.iter().any(|segment| file.starts_with(segment)));
    for kind in KINDS {
        let is_there = files.iter().any(|file| file.file_stem().is_some_and(|stem| stem == kind));
        ensure!(is_there, "the data folder has no file called {kind}");
    }
    Ok(files)
}

/// What a refusal must name. A segment's files are one database, and sled does not say which is bad.
fn stored_unit(name: &Path) -> PathBuf {
    name.components().take(2).collect()
}

async fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    tool::run("cp -a", &[from.as_ref(), to.as_ref()]).await.map(drop)
}

/// A supervisor would start a refusing node again, and the first try must not have hidden the damage.
async fn start_twice(
    cluster: &mut Cluster,
    ledger: &Ledger,
    file: &Path,
) -> anyhow::Result<Outcome> {
    match start(cluster, ledger, file).await? {
        Outcome::Recovered => Ok(Outcome::Recovered),
        Outcome::Refused => start(cluster, ledger, file).await.context("at the second start"),
    }
}

async fn start(cluster: &mut Cluster, ledger: &Ledger, file: &Path) -> anyhow::Result<Outcome> {
    cluster.start(&[NODE])?;
    let outcome = until("the node to serve or to exit", async || {
        if let Some(exit) = cluster.exit(NODE)? {
            return exit.check_refusal(file).map(|()| Some(Outcome::Refused));
        }
        Ok(cluster.status(NODE).await.and_then(|status| status.leader).map(|_| Outcome::Recovered))
    });
    let outcome = outcome.await?;
    if outcome == Outcome::Recovered {
        ledger.check(&cluster.endpoints()).await?;
        cluster.check_no_panic(NODE)?;
    }
    Ok(outcome)
}
