//! Fast failover must not cost false elections.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::shape::Shape;
use crate::systems::{Servers, Site, quorlock};
use crate::{load, usage};

/// Keep both cores busy with three loads at once, and fail if there is an election
#[derive(clap::Args)]
pub struct Args {
    /// For how long
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration, value_name = "TIME")]
    duration: Duration,
}

pub async fn run(args: Args, site: &Site) -> Result<()> {
    let cluster = quorlock::start(site, "steady").await?;
    let endpoints = cluster.endpoints();
    let terms = async || {
        let members = try_join_all((0..3).map(|member| quorlock::status(&cluster, member))).await?;
        anyhow::Ok(members.iter().map(|status| status.term).collect::<Vec<_>>())
    };
    let before = terms().await?;
    let shapes = [Shape::Hot, Shape::Spread, Shape::Shared];
    let connect = async || quorlock::connect(&endpoints).await;
    let runs = shapes.map(|shape| load::run(&connect, shape.size(), args.duration));
    println!("| Shape | Cycles | Acquire p99 | Longest acquire |\n|---|--:|--:|--:|");
    for (shape, run) in shapes.iter().zip(try_join_all(runs).await?) {
        let [p99, longest] = [0.99, 1.0].map(|quantile| run.acquire_ms(quantile));
        println!("| `{shape}` | {} | {p99:.1} ms | {longest:.1} ms |", run.cycles);
        ensure!(run.overlaps == 0, "{} grants overlapped another", run.overlaps);
    }
    let after = terms().await?;
    ensure!(before == after, "the members' terms went from {before:?} to {after:?}");
    println!("\nNo election. Peak memory: {:.0} MB.", usage::peak_mb(&cluster.pids())?);
    Ok(())
}
