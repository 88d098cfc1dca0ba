//! `quorlock evict`

use std::time::Duration;

use anyhow::bail;
use quorlock_client::{Client, Contender, Error, Path, Phase, Token};
use serde_json::json;

use crate::connection::Connection;
use crate::output::{Format, note};

const POLL_PERIOD: Duration = Duration::from_millis(200);

const PAGE: usize = 100;

/// Take a lock from its holder, and wait until that has let go or must have stopped
#[derive(clap::Args)]
pub struct Args {
    path: Path,

    /// The holder's token, as `quorlock who` shows it [default: that of the only holder now]
    #[arg(long, value_name = "N")]
    token: Option<u64>,

    /// Why, for the history and the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Return once the eviction has committed, though the lock may not have moved yet
    #[arg(long)]
    no_wait: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let path = &args.path;
    let evict = async |client: &Client| {
        let token = match args.token {
            Some(token) => Token::new(token),
            None => match &front(client, path, |entry| entry.phase != Phase::Waiting).await?[..] {
                [only] => only.holder.token,
                [] => bail!("nobody holds {path:?}"),
                all => bail!("{path:?} has {} holders; choose one with --token", all.len()),
            },
        };
        client.evict(path, token, args.reason.clone().unwrap_or_default()).await?;
        // Waiters count too: a ZooKeeper recipe may hold with an entry that is not the first.
        let remaining = async || {
            let mut entries = front(client, path, |entry| entry.holder.token <= token).await?;
            Ok::<_, Error>(entries.pop_if(|last| last.holder.token == token))
        };
        if !args.no_wait
            && let Some(Contender { holder, .. }) = remaining().await?
        {
            note(format_args!("told {holder} to stop; this takes its session timeout at most"));
            while remaining().await?.is_some() {
                tokio::time::sleep(POLL_PERIOD).await;
            }
        }
        Ok(token)
    };
    let token = args.connection.session(evict).await?;
    let state = if args.no_wait { "is revoked" } else { "no longer holds it" };
    let json = json!({"path": path.as_str(), "token": token, "freed": !args.no_wait});
    Ok(args
        .format
        .print(json, [format!("{}: token {token} {state}", path.as_str().escape_debug())])?)
}

/// The entries of the lock's queue, for as long as they are `wanted`.
async fn front(
    client: &Client,
    lock: &Path,
    wanted: impl Fn(&Contender) -> bool,
) -> Result<Vec<Contender>, Error> {
    let (mut entries, mut from) = (Vec::new(), None);
    loop {
        let page = client.who_page(lock, from.as_deref(), PAGE).await?;
        // A lock comes before those below it.
        let Some(queue) = page.locks.into_iter().find(|it| it.path == lock.as_str()) else {
            return Ok(entries);
        };
        let mut found = [queue.holders, queue.waiters].concat();
        found.sort_by_key(|entry| entry.number);
        from = page.next.filter(|_| found.iter().all(&wanted));
        entries.extend(found.into_iter().filter(&wanted));
        if from.is_none() {
            return Ok(entries);
        }
    }
}
