//! `disks`

mod damage;
mod dead;
mod full;
mod stall;

use std::cell::Cell;

use anyhow::Context;
use clap::ValueEnum;
use rand::rngs::StdRng;

use crate::ledger::Tally;
use crate::rig::{Lan, Site, until};

/// Damage files, and break, fill and stall disks. Each must end in recovery or a clear refusal
#[derive(clap::Args)]
pub struct Args {
    /// Which troubles [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Trouble>,

    /// How many times to go through each
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Trouble {
    Damage,
    Dead,
    Full,
    Stall,
}

pub async fn run(args: Args, site: &Site, rng: &mut StdRng) -> anyhow::Result<()> {
    let lan = Lan::build(3).await?;
    for trouble in if args.only.is_empty() { Trouble::value_variants() } else { &args.only } {
        let outcome = match trouble {
            Trouble::Damage => damage::run(site, args.rounds, rng).await,
            Trouble::Dead => dead::run(site, args.rounds).await,
            Trouble::Full => full::run(site, args.rounds, rng).await,
            Trouble::Stall => stall::run(site, args.rounds, &lan).await,
        };
        outcome.with_context(|| format!("{trouble:?}"))?;
    }
    Ok(())
}

async fn more_writes(tally: &Cell<Tally>) -> anyhow::Result<()> {
    let goal = tally.get().small + 100;
    until("writes", async || Ok((tally.get().small > goal).then_some(()))).await
}
