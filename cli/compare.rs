//! `quorlock compare`

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quorlock_client::{Error as OwnError, Path};
use serde_json::json;
use zookeeper_client::{Acl, Client, Error, Stat};

use crate::output::{Format, note};

/// Each server has its own members there.
const CONFIG: &str = "/zookeeper/config";

const NODES_AT_ONCE: usize = 64;
const NODES_PER_NOTE: u64 = 100_000;

/// Compare the trees of two servers over the ZooKeeper protocol, and exit with 1 if they differ
///
/// Ephemeral nodes are left out. If QUORLOCK_DIGEST has user:password, it logs in to both with that.
#[derive(clap::Args)]
pub struct Args {
    /// The first server's host:port, such as the old ensemble's
    first: String,
    /// The second's
    second: String,

    /// Compare only this node, and those below it
    #[arg(long, default_value = "/")]
    path: Path,

    /// How long to keep trying to reach each
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME")]
    connect_timeout: Duration,

    #[command(flatten)]
    format: Format,
}

struct Server {
    name: String,
    client: Client,
}

enum Found {
    Missing,
    Ephemeral,
    Unreadable,
    Node { value: Vec<u8>, stat: Stat, acl: Vec<Acl>, children: Vec<String> },
}

impl Server {
    async fn connect(name: String, patience: Duration) -> anyhow::Result<Self> {
        let digest = std::env::var_os("QUORLOCK_DIGEST").filter(|it| !it.is_empty());
        let connector = digest.iter().fold(Client::connector(), |it, digest| {
            it.with_auth("digest", digest.as_encoded_bytes())
        });
        let connecting = connector.with_session_timeout(Duration::from_secs(30)).connect(&name);
        let unreachable = |cause: &dyn std::fmt::Display| {
            OwnError::Unavailable(format!("cannot connect to {name}: {cause}"))
        };
        let client = tokio::time::timeout(patience, connecting).await;
        let client =
            client.map_err(|_| unreachable(&"no answer"))?.map_err(|it| unreachable(&it))?;
        client.sync("/").await.map_err(|it| unreachable(&it))?;
        Ok(Self { name, client })
    }

    async fn read(&self, path: &str) -> anyhow::Result<Found> {
        let client = &self.client;
        match tokio::try_join!(
            client.get_data(path),
            client.get_acl(path),
            client.list_children(path)
        ) {
            Ok(((_, stat), ..)) if stat.ephemeral_owner != 0 => Ok(Found::Ephemeral),
            Ok(((value, stat), (acl, _), children)) => {
                Ok(Found::Node { value, stat, acl, children })
            }
            Err(Error::NoNode) => Ok(Found::Missing),
            Err(Error::NoAuth) => Ok(Found::Unreadable),
            Err(cause) => {
                Err(cause).with_context(|| format!("cannot read {path} from {}", self.name))
            }
        }
    }
}

/// Without those that move when an ephemeral child goes: `cversion`, `numChildren` and `pzxid`. The next sequence
/// number follows from the first two, and stays.
fn numbers(stat: &Stat) -> [(&'static str, i64); 7] {
    [
        ("czxid", stat.czxid),
        ("mzxid", stat.mzxid),
        ("ctime", stat.ctime),
        ("mtime", stat.mtime),
        ("version", stat.version.into()),
        ("aversion", stat.aversion.into()),
        (
            "the next sequence number",
            (stat.cversion.wrapping_add(stat.num_children).cast_unsigned() / 2).into(),
        ),
    ]
}

#[derive(Default)]
struct Outcome {
    is_compared: bool,
    differences: Vec<String>,
    children: BTreeSet<String>,
}

async fn compare(servers: &[Server; 2], path: &str) -> anyhow::Result<Outcome> {
    use Found::*;
    let differs = |how| Outcome { is_compared: true, differences: vec![how], ..Outcome::default() };
    let [first, second] = servers.each_ref().map(|it| &it.name);
    Ok(match tokio::try_join!(servers[0].read(path), servers[1].read(path))? {
        (Missing | Ephemeral, Missing | Ephemeral) => Outcome::default(),
        (Unreadable, _) => differs(format!("it may not be read on {first}")),
        (_, Unreadable) => differs(format!("it may not be read on {second}")),
        (_, Missing | Ephemeral) => differs(format!("it is only on {first}")),
        (Missing | Ephemeral, _) => differs(format!("it is only on {second}")),
        (
            Node { value, stat, acl, children },
            Node { value: other_value, stat: other_stat, acl: other_acl, children: others },
        ) => {
            let pairs = numbers(&stat)
                .into_iter()
                .zip(numbers(&other_stat))
                .filter(|(one, other)| one != other);
            let mut differences: Vec<_> = pairs
                .map(|((name, one), (_, other))| format!("{name} is {one} and {other}"))
                .collect();
            differences.extend((value != other_value).then(|| "the values differ".into()));
            differences.extend((acl != other_acl).then(|| "the access lists differ".into()));
            Outcome {
                is_compared: true,
                differences,
                children: children.into_iter().chain(others).collect(),
            }
        }
    })
}

pub async fn run(
    Args { first, second, path, connect_timeout, format }: Args,
) -> anyhow::Result<()> {
    let servers = [
        Server::connect(first, connect_timeout).await?,
        Server::connect(second, connect_timeout).await?,
    ];
    let (mut due, mut running) = (vec![path.to_string()], FuturesUnordered::new());
    let (mut compared, mut differing) = (0, 0);
    loop {
        while running.len() < NODES_AT_ONCE
            && let Some(path) = due.pop()
        {
            let servers = &servers;
            running.push(async move { (compare(servers, &path).await, path) });
        }
        let Some((outcome, path)) = running.next().await else { break };
        let Outcome { is_compared, differences, children } = outcome?;
        compared += u64::from(is_compared);
        if is_compared && compared % NODES_PER_NOTE == 0 {
            note(format_args!("{compared} nodes so far"));
        }
        if !differences.is_empty() {
            differing += 1;
            format.print(
                json!({"path": path, "differences": differences}),
                [format!("{path}: {}", differences.join("; "))],
            )?;
        }
        let below =
            children.into_iter().map(|name| format!("{}/{name}", path.trim_end_matches('/')));
        due.extend(below.filter(|it| it != CONFIG));
    }
    ensure!(compared > 0, "neither server has {path}");
    format.print(
        json!({"compared": compared, "differing": differing}),
        [format!("{compared} nodes compared")],
    )?;
    ensure!(differing == 0, "{differing} of them differ");
    Ok(())
}
