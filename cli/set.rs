//! `quorlock set`

use std::ffi::OsString;

use quorlock_client::Path;
use serde_json::json;

use crate::connection::Connection;
use crate::output::{Format, stat_json};
use crate::value;

/// Replace a znode's value
#[derive(clap::Args)]
pub struct Args {
    path: Path,

    /// The new value, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: OsString,

    /// Only if the node is at this version
    #[arg(long, value_name = "N")]
    if_version: Option<u64>,

    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let value = value::read(args.value)?;
    let set = async |client: &quorlock_client::Client| {
        Ok(client.set(&args.path, value, args.if_version).await?)
    };
    let stat = args.connection.session(set).await?;
    Ok(args
        .format
        .print(json!({"path": args.path.as_str(), "stat": stat_json(&stat)}), None::<&str>)?)
}
