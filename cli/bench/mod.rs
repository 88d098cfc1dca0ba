//! `quorlock bench`

mod load;
mod shape;
mod witness;

use std::time::Duration;

use clap::ValueEnum;
use serde_json::json;

use self::shape::Shape;
use crate::connection::Connection;
use crate::output::{Format, say};

/// Measure lock-and-unlock cycles against a cluster, and check that holders never overlap
#[derive(clap::Args)]
pub struct Args {
    /// Which loads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    shape: Vec<Shape>,

    /// How long to measure each, after a warm-up of a fifth of that
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration, value_name = "TIME")]
    duration: Duration,

    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    anyhow::ensure!(!args.duration.is_zero(), "--duration must be more than zero");
    crate::file_limit::raise();
    if !args.format.json {
        say("SHAPE        CYCLES/S   ACQUIRE P50        P90        P99        MAX  OVERLAPS")?;
    }
    let mut overlaps = 0;
    for shape in if args.shape.is_empty() { Shape::value_variants() } else { &args.shape } {
        let name = shape.to_string();
        let connect = async || args.connection.connect().await;
        let result = load::run(connect, shape.size(), args.duration).await?;
        let rate = result.cycles_per_second;
        let [p50, p90, p99, max] =
            [0.5, 0.9, 0.99, 1.0].map(|quantile| result.acquire_ms(quantile));
        let json = json!({
            "shape": name,
            "cycles": result.cycles,
            "cycles_per_second": rate,
            "acquire_ms": {"p50": p50, "p90": p90, "p99": p99, "max": max},
            "overlaps": result.overlaps,
        });
        let times = format!("{p50:>10.2} ms {p90:>7.2} ms {p99:>7.2} ms {max:>7.2} ms");
        args.format
            .print(json, [format!("{name:11} {rate:>9.0} {times} {:>9}", result.overlaps)])?;
        overlaps += result.overlaps;
    }
    anyhow::ensure!(
        overlaps == 0,
        "{overlaps} grants overlapped another, or had a token out of order"
    );
    Ok(())
}
