//! `quorlock ls`

use quorlock_client::Path;
use serde_json::json;

use crate::connection::Connection;
use crate::output::Format;

/// List a znode's children
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "/")]
    path: Path,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let names =
        args.connection.session(async |client| Ok(client.children(&args.path).await?)).await?;
    Ok(args.format.print(json!({"path": args.path.as_str(), "children": names}), &names)?)
}
