//! `quorlock rm`

use quorlock_client::{Client, Path, Transaction};
use serde_json::json;

use crate::connection::Connection;
use crate::output::Format;

/// Keeps a transaction of the longest paths within the size of a request.
const NODES_PER_TRANSACTION: usize = 250;

/// Delete a znode
#[derive(clap::Args)]
pub struct Args {
    path: Path,

    /// Delete everything below it too. Up to 250 nodes go at once, and more in several steps
    #[arg(long, short)]
    recursive: bool,

    /// Only if the node is at this version
    #[arg(long, value_name = "N", conflicts_with = "recursive")]
    if_version: Option<u64>,

    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let remove = async |client: &Client| {
        // The cluster refuses the root, and must do so before anything below it has gone.
        if args.recursive && !args.path.is_root() {
            return remove_tree(client, &args.path).await;
        }
        client.delete(&args.path, args.if_version).await?;
        Ok(1)
    };
    let deleted = args.connection.session(remove).await?;
    Ok(args.format.print(json!({"path": args.path.as_str(), "deleted": deleted}), None::<&str>)?)
}

async fn remove_tree(client: &Client, top: &Path) -> anyhow::Result<usize> {
    let (mut parents_first, mut listed) = (vec![top.clone()], 0);
    while listed < parents_first.len() {
        let level = &parents_first[listed..];
        let children =
            futures_util::future::try_join_all(level.iter().map(|path| client.children(path)))
                .await?;
        let mut below = Vec::new();
        for (parent, names) in level.iter().zip(children) {
            below.extend(names.iter().map(|name| parent.child(name)));
        }
        listed = parents_first.len();
        parents_first.extend(below.into_iter().collect::<Result<Vec<_>, _>>()?);
    }

    for batch in parents_first.rchunks(NODES_PER_TRANSACTION) {
        // A container goes by itself with its last child, which an earlier batch may have had.
        let found =
            futures_util::future::try_join_all(batch.iter().map(|path| client.exists(path)))
                .await?;
        let present = batch.iter().zip(found).filter(|(_, stat)| stat.is_some()).rev();
        client
            .commit(present.fold(Transaction::new(), |steps, (path, _)| steps.delete(path, None)))
            .await?;
    }
    Ok(parents_first.len())
}
