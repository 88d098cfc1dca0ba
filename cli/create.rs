//! `quorlock create`

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Context;
use quorlock_client::{Client, Create};
use serde_json::json;

use crate::connection::Connection;
use crate::output::{Format, note, stat_json};
use crate::signals::Signals;
use crate::value;

/// Create a znode, and print its path
#[derive(clap::Args)]
pub struct Args {
    path: String,

    /// Its value, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,

    /// Append the parent's counter to the path
    #[arg(long, short)]
    sequential: bool,

    /// Create missing parents
    #[arg(long, short)]
    parents: bool,

    /// Keep the node only while this command runs, which it does until interrupted
    #[arg(long, short, group = "lifetime")]
    ephemeral: bool,

    /// The node goes with its last child
    #[arg(long, group = "lifetime")]
    container: bool,

    /// The node goes once it has no child and has not been set for this long
    #[arg(long, group = "lifetime", value_parser = humantime::parse_duration, value_name = "TIME")]
    ttl: Option<Duration>,

    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

impl Args {
    fn node(&self) -> anyhow::Result<Create> {
        let mut node =
            Create::new(&self.path).value(value::read(self.value.clone().unwrap_or_default())?);
        if self.sequential {
            node = node.sequential();
        }
        if self.parents {
            node = node.with_parents();
        }
        Ok(match self.ttl {
            Some(ttl) => node.ttl(ttl),
            None if self.ephemeral => node.ephemeral(),
            None if self.container => node.container(),
            None => node,
        })
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let node = args.node()?;
    let create = async |client: &Client| {
        let mut signals = args.ephemeral.then(Signals::catch).transpose()?;
        let created = client.create(node).await?;
        let json = json!({"path": created.path, "stat": stat_json(&created.stat)});
        args.format.print(json, [&created.path])?;
        let Some((signals, session)) = signals.as_mut().zip(created.stat.owner) else {
            return Ok(());
        };
        note("keeping the node until interrupted");
        let interrupted = signals.or(client.session_ended(session)).await.err();
        interrupted.map(drop).context("the session expired, and the node went with it")
    };
    args.connection.session(create).await
}
