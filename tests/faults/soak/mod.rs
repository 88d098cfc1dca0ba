//! `soak`

mod load;
mod trend;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use procfs::process::Process;
use tokio::time::{Instant, sleep};
use walkdir::WalkDir;

use self::load::Load;
use self::trend::Trend;
use crate::rig::{Cluster, Lan, Site, until};

const MOST_SAMPLES: u32 = 40;
const LEAST_SAMPLES: usize = 12;
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
const MIB: f64 = (1 << 20) as f64;

/// Keep three nodes under full load, and check that memory, disk and restart time level off
///
/// The median of the last quarter of the samples may exceed the peak of the second quarter by a
/// tenth, plus 8 MiB of memory, 8 MiB of disk or half a second.
#[derive(clap::Args)]
pub struct Args {
    /// How long. A run goes on until it has twelve samples
    #[arg(long, default_value_t = 20.0)]
    minutes: f64,

    /// For the nodes. A short run needs a small one, to be past its first purges early
    #[arg(long, value_name = "SIZE")]
    snapshot_after: Option<String>,
}

struct Sample {
    /// Resident, on the larger of the two nodes that are never restarted.
    memory_mib: f64,
    /// The largest data folder.
    disk_mib: f64,
    /// From the start of a killed follower until it has applied all that was committed by then.
    restart_seconds: f64,
}

pub async fn run(args: Args, site: &Site) -> anyhow::Result<()> {
    let length = Duration::try_from_secs_f64(args.minutes * 60.0).context("--minutes")?;
    Lan::build(3).await?;
    let mut cluster = Cluster::new(site, "node", 3);
    if let Some(size) = &args.snapshot_after {
        cluster.snapshot_after(size);
    }
    let restarted = cluster.start_all().await? % 3 + 1;
    let load = Load::default();

    let (endpoints, started) = (cluster.endpoints(), Instant::now());
    let sampling = async {
        println!("SECONDS  OPERATIONS/S  MEMORY MiB  DISK MiB  RESTART s");
        let mut samples = Vec::new();
        while started.elapsed() < length || samples.len() < LEAST_SAMPLES {
            let (since, before) = (Instant::now(), load.operations());
            sleep(LEAST_INTERVAL.max(length / MOST_SAMPLES)).await;
            until("the load to progress", async || Ok((load.operations() > before).then_some(())))
                .await?;
            let rate = (load.operations() - before) as f64 / since.elapsed().as_secs_f64();
            let sample = take_sample(&mut cluster, restarted).await?;
            let Sample { memory_mib, disk_mib, restart_seconds } = sample;
            println!(
                "{:>7} {rate:>13.0} {memory_mib:>11.1} {disk_mib:>9.1} {restart_seconds:>10.2}",
                started.elapsed().as_secs()
            );
            samples.push(sample);
        }
        anyhow::Ok(samples)
    };
    let samples = tokio::select! {
        Err(failure) = load.run(&endpoints) => return Err(failure.context("the load failed")),
        samples = sampling => samples?,
    };
    cluster.finish().await?;

    println!("{} operations in {} s", load.operations(), started.elapsed().as_secs());
    let trend = |of: fn(&Sample) -> f64, slack| {
        Trend::of(&samples.iter().map(of).collect::<Vec<_>>(), slack)
    };
    let trends = [
        ("memory, MiB", trend(|sample| sample.memory_mib, 8.0)),
        ("disk, MiB", trend(|sample| sample.disk_mib, 8.0)),
        ("restart, s", trend(|sample| sample.restart_seconds, 0.5)),
    ];
    trends.iter().for_each(|(name, trend)| println!("{name}: {trend}"));
    ensure!(trends.iter().all(|(_, trend)| trend.is_level()), "not everything levelled off");
    Ok(())
}

async fn take_sample(cluster: &mut Cluster, restarted: u64) -> anyhow::Result<Sample> {
    cluster.check_running()?;
    let (mut memory, mut disk, mut committed) = (0, 0, 0);
    for id in cluster.ids() {
        disk = disk.max(bytes_in(cluster.data_dir(id)));
    }
    cluster.kill(&[restarted]).await?;
    for id in cluster.ids().into_iter().filter(|id| *id != restarted) {
        let pages = Process::new(cluster.pid(id)?.as_raw_pid())?.statm()?.resident;
        memory = memory.max(pages * procfs::page_size());
        let status = until("a node's status", async || Ok(cluster.status(id).await)).await?;
        committed = committed.max(status.applied_index);
    }

    let started = Instant::now();
    cluster.start(&[restarted])?;
    until("the restarted node to catch up", async || {
        cluster.check_running()?;
        Ok(cluster.status(restarted).await.filter(|status| status.applied_index >= committed))
    })
    .await?;
    Ok(Sample {
        memory_mib: memory as f64 / MIB,
        disk_mib: disk as f64 / MIB,
        restart_seconds: started.elapsed().as_secs_f64(),
    })
}

/// Skips the files that a purge deletes meanwhile.
fn bytes_in(folder: &Path) -> u64 {
    WalkDir::new(folder)
        .into_iter()
        .flatten()
        .flat_map(|entry| entry.metadata())
        .map(|file| file.len())
        .sum()
}
