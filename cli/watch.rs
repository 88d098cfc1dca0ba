//! `quorlock watch`

use quorlock_client::{ChangeKind, Client, Event, Path, Scope};
use serde_json::json;

use crate::connection::Connection;
use crate::output::{Format, note};
use crate::signals::Signals;

/// Print changes to a znode as they commit, until interrupted
#[derive(clap::Args)]
pub struct Args {
    path: Path,

    /// Watch the creation and deletion of its children
    #[arg(long, conflicts_with = "recursive")]
    children: bool,

    /// Watch everything below it too
    #[arg(long, short)]
    recursive: bool,

    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let watch =
        async |client: &Client| Signals::catch()?.or(follow(client, &args)).await.unwrap_or(Ok(()));
    args.connection.session(watch).await
}

async fn follow(client: &Client, args: &Args) -> anyhow::Result<()> {
    let scope = match (args.recursive, args.children) {
        (true, _) => Scope::Subtree,
        (_, true) => Scope::Children,
        _ => Scope::Data,
    };
    let mut watch = client.watch(&args.path, scope).await?;
    note(format_args!("watching {}", args.path));
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        match watch.next().await.ok_or(quorlock_client::Error::Closed)? {
            Event::Change(change) => {
                let event = match change.kind {
                    ChangeKind::Created => "created",
                    ChangeKind::Deleted => "deleted",
                    _ => "set",
                };
                let json = json!({"event": event, "path": change.path, "zxid": change.zxid.get()});
                args.format.print(json, [format!("{event} {}", change.path)])?;
            }
            _ => {
                args.format.print(json!({"event": "gap"}), ["gap: changes may have been missed"])?
            }
        }
    }
    Ok(())
}
