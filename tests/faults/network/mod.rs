//! `network`

mod history;
mod load;
mod models;
mod schedule;

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rand::rngs::StdRng;
use rustix::process::Signal;
use tokio::time::sleep;

use self::load::Load;
use self::schedule::{Action, Fault};
use crate::rig::{Cluster, Lan, Site, until};

/// After a fault, each of the three loads must get this many answers before the next fault.
const ANSWERS_AFTER_A_FAULT: usize = 10;

/// And over the whole run, this many for each second.
const LEAST_ANSWERS_A_SECOND: f64 = 2.0;

/// Kill, stop and partition nodes under load, and check that the histories are linearizable
#[derive(clap::Args)]
pub struct Args {
    /// The size of the cluster
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(3..=9))]
    nodes: u64,

    /// How many, of about four seconds each. Every ten have one of each kind
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..))]
    faults: u16,
}

pub async fn run(args: Args, site: &Site, rng: &mut StdRng) -> anyhow::Result<()> {
    let faults = schedule::draw(args.faults.into(), args.nodes, rng);
    let lan = Lan::build(args.nodes).await?;
    let mut cluster = Cluster::new(site, "node", args.nodes);
    // Often enough that a node which was away needs a snapshot.
    cluster.snapshot_after("64KiB");
    cluster.start_all().await?;
    let load = Load::prepare(&cluster, faults.len()).await?;

    let started = Instant::now();
    let trouble = async {
        let mut dropped = 0;
        for (number, fault) in faults.iter().enumerate() {
            load.move_to_register(number);
            let inflicted = inflict(fault, &mut cluster, &lan, &load).await;
            dropped += inflicted.with_context(|| format!("fault {}, {fault:?}", number + 1))?;
        }
        anyhow::Ok(dropped)
    };
    let troubled = load.run_during(rng, trouble).await;
    let seconds = started.elapsed().as_secs_f64();
    let read_back = if troubled.is_ok() { load.read_everything().await } else { Ok(()) };

    // A cluster that got stuck may have broken a promise first, so this is checked in any case.
    let verdict = load.histories.check(&site.folder)?;
    println!("{verdict}");
    verdict.require_pass()?;
    let dropped = troubled?;
    read_back?;
    let Args { nodes, faults } = args;
    println!("{nodes} nodes, {seconds:.0} s, {faults} faults, {dropped} packets dropped");
    let least = load.histories.answers().into_iter().min().unwrap_or(0);
    ensure!(least as f64 >= LEAST_ANSWERS_A_SECOND * seconds, "a load got only {least} answers");
    cluster.finish().await
}

/// Returns when the cluster has recovered, with the number of packets that were dropped.
async fn inflict(
    fault: &Fault,
    cluster: &mut Cluster,
    lan: &Lan,
    load: &Load,
) -> anyhow::Result<u64> {
    let action = fault.aim(cluster.leader().await?);
    match &action {
        Action::Kill(ids) => cluster.kill(ids).await?,
        Action::Stop(ids) => cluster.signal(ids, Signal::STOP)?,
        Action::Block(blocks) => lan.block(blocks).await?,
    }
    let answers = || load.histories.answers().into_iter().sum::<usize>();
    sleep(fault.length / 2).await;
    let halfway = answers();
    sleep(fault.length / 2).await;
    let served = answers() - halfway;

    let mut dropped = 0;
    match &action {
        Action::Kill(ids) => cluster.start(ids)?,
        Action::Stop(ids) => cluster.signal(ids, Signal::CONT)?,
        Action::Block(_) => {
            dropped = lan.heal().await?;
            ensure!(dropped > 0, "no packet was dropped");
        }
    }
    let (healed, before) = (Instant::now(), load.histories.answers());
    until("every load to be served again", async || {
        cluster.check_running()?;
        let mut gains =
            load.histories.answers().into_iter().zip(before).map(|(now, was)| now - was);
        Ok(gains.all(|gain| gain >= ANSWERS_AFTER_A_FAULT).then_some(()))
    })
    .await?;
    cluster.leader().await?;
    println!(
        "{:<22} for {:.1?}: {served:>4} answers in its second half; recovered in {:.1} s",
        format!("{:?}", fault.kind),
        fault.length,
        healed.elapsed().as_secs_f64(),
    );
    // Lets the clients of the nodes that were away back into the queues.
    sleep(Duration::from_millis(300)).await;
    Ok(dropped)
}
