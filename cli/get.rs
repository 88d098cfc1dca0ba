//! `quorlock get`

use std::io::{IsTerminal, Write, stdout};

use quorlock_client::Path;
use serde_json::json;

use crate::connection::Connection;
use crate::output::{Format, say, stat_json};
use crate::value;

/// Print a znode's value: byte for byte, except on a terminal. --json adds its metadata
#[derive(clap::Args)]
pub struct Args {
    path: Path,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let node = args.connection.session(async |client| Ok(client.get(&args.path).await?)).await?;
    if args.format.json {
        let json = json!({"path": args.path.as_str(), "stat": stat_json(&node.stat)});
        say(value::add_to_json(json, &node.value))?;
    } else if stdout().is_terminal() {
        say(String::from_utf8_lossy(&node.value).trim_end_matches('\n'))?;
    } else {
        stdout().write_all(&node.value)?;
    }
    Ok(stdout().flush()?)
}
