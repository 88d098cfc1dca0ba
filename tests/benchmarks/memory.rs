//! Fills the data quota with each kind of content, and holds the nodes' peak memory against it.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use quorlock_client::{Client, Code, Create, Error, Guard, Lock, Transaction};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Permission};

use crate::local_cluster::LocalCluster;
use crate::systems::{Servers, Site, quorlock, until_within, zookeeper};
use crate::usage;

/// What a node may take beyond twice its quota.
const ALLOWANCE_MB: f64 = 150.0;

/// Below what a session may own.
const ITEMS_PER_SESSION: usize = 20_000;

const PATIENCE: Duration = Duration::from_secs(600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Measure peak memory at the data quota, for each kind of content
#[derive(clap::Args)]
pub struct Args {
    /// The quota, in megabytes
    #[arg(long, default_value_t = 300)]
    quota: u64,

    /// The kinds of content [default: all]
    #[arg(long, value_delimiter = ',')]
    kinds: Vec<Kind>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    Locks,
    Labels,
    LongNames,
    DeepLocks,
    Readers,
    Holds,
    Semaphores,
    EmptyNodes,
    TimedNodes,
    DeepNodes,
    /// Of 4,100 bytes, which the allocator rounds up the most.
    Values,
    /// Of 1 MiB.
    LargeValues,
    /// Ephemeral and sequential, each with an access list.
    ZookeeperLocks,
}

impl Kind {
    /// Nodes with values are all written again once the quota is full.
    fn value_bytes(self) -> usize {
        match self {
            Self::Values => 4100,
            Self::LargeValues => 1 << 20,
            _ => 0,
        }
    }

    /// How many nodes go into one transaction, and how many of those are on their way at once.
    fn pace(self) -> (usize, usize) {
        match self {
            Self::LargeValues => (1, 4),
            Self::Values | Self::DeepNodes => (16, 8),
            Self::EmptyNodes | Self::TimedNodes => (100, 8),
            _ => (1, 512),
        }
    }

    async fn add(self, client: &Client, item: usize) -> Result<Option<Guard>, Error> {
        let name = format!("orders/{item}");
        let lock = match self {
            Self::Locks => Lock::exclusive(name),
            Self::Labels => Lock::exclusive(name).label("x".repeat(1024)),
            Self::LongNames => Lock::exclusive(name + &"x".repeat(2050)),
            Self::DeepLocks => Lock::exclusive(name + &"/x".repeat(62)),
            Self::Readers => Lock::shared(format!("orders/{}", item / 2)),
            Self::Holds => Lock::exclusive(name).at_least(DAY).at_most(DAY),
            Self::Semaphores => Lock::permits(name, 1, 1),
            _ => {
                let node = |at| match self {
                    Self::TimedNodes => Create::new(format!("{name}-{at}")).ttl(DAY),
                    Self::DeepNodes => Create::new(format!("{name}-{at}{}", "/x".repeat(62))),
                    _ => Create::new(format!("{name}-{at}")).value(vec![1; self.value_bytes()]),
                };
                let nodes = (0..self.pace().0).map(|at| node(at).with_parents());
                let transaction = nodes.fold(Transaction::new(), Transaction::create);
                return client.commit(transaction).await.map(|_| None);
            }
        };
        client.acquire(lock).await.map(Some)
    }
}

pub async fn run(Args { quota, kinds }: Args, site: &Site) -> Result<()> {
    use clap::ValueEnum;
    let most_mb = 2.0 * quota as f64 + ALLOWANCE_MB;
    println!("| Content | Znodes | Memory when full | Peak | Peak while catching up |");
    println!("|---|--:|--:|--:|--:|");
    let mut peaks = Vec::new();
    for &kind in if kinds.is_empty() { Kind::value_variants() } else { &kinds } {
        let flags = ["--max-data".into(), format!("{quota}MB")];
        let mut cluster = quorlock::start_with(site, &format!("{kind:?}"), 3, &flags).await?;
        let (clients, _guards, _sessions, items) = fill(&cluster, kind).await?;
        let znodes = quorlock::status(&cluster, 0).await?.counters.znodes;
        let full = usage::resident_mb(&cluster.pids())?;
        rewrite(&clients[0], kind, items).await?;
        let peak = usage::peak_mb(&cluster.pids())?;

        // It comes back to its own old state and, if values were written again, is sent a new one.
        let leader = Servers::leader(&mut cluster).await?;
        let follower = (leader + 1) % 3;
        Servers::kill(&mut cluster, follower);
        for _ in 0..2 {
            rewrite(&clients[0], kind, items).await?;
        }
        let applied = quorlock::status(&cluster, leader).await?.applied_index;
        cluster.restart(follower)?;
        until_within(PATIENCE, "the restarted node", async || {
            ensure!(
                quorlock::status(&cluster, follower).await?.applied_index >= applied,
                "it is behind"
            );
            Ok(())
        })
        .await?;
        let catching_up = usage::peak_mb(&cluster.pids())?;
        println!("| {kind:?} | {znodes} | {full:.0} MB | {peak:.0} MB | {catching_up:.0} MB |");
        peaks.extend([peak, catching_up]);
        drop(cluster);
        std::fs::remove_dir_all(site.folder.join(format!("{kind:?}")))?;
    }
    ensure!(peaks.iter().all(|peak| *peak <= most_mb), "a peak is above {most_mb} MB");
    Ok(())
}

/// Those who hold it all, and how many items fitted without a gap.
type Filled = (Vec<Client>, Vec<Guard>, Vec<zookeeper_client::Client>, usize);

async fn fill(cluster: &LocalCluster, kind: Kind) -> Result<Filled> {
    let (mut clients, mut guards, mut sessions, mut items) = Filled::default();
    loop {
        clients.push(quorlock::connect_patiently(&cluster.endpoints()).await?);
        let (client, next) = (&clients[clients.len() - 1], items..items + ITEMS_PER_SESSION);
        if let Kind::ZookeeperLocks = kind {
            sessions.push(zookeeper::connect(&cluster.zookeeper_hosts()).await?);
            if !add_zookeeper_locks(&sessions[sessions.len() - 1], next).await? {
                return Ok((clients, guards, sessions, 0));
            }
            items += ITEMS_PER_SESSION;
            continue;
        }
        let mut added =
            stream::iter(next).map(|item| kind.add(client, item)).buffered(kind.pace().1);
        while let Some(outcome) = added.next().await {
            match outcome {
                Ok(guard) => guards.extend(guard),
                Err(error) if error.code() == Some(Code::LimitExceeded) => {
                    ensure!(error.to_string().contains("--max-data"), error);
                    drop(added);
                    return Ok((clients, guards, sessions, items));
                }
                Err(error) => return Err(error.into()),
            }
            items += 1;
        }
    }
}

/// Says whether all had room.
async fn add_zookeeper_locks(
    client: &zookeeper_client::Client,
    items: std::ops::Range<usize>,
) -> Result<bool> {
    let rules = [Acl::new(Permission::ALL, AuthId::new("ip", "127.0.0.1"))];
    let [lock, entry] = [CreateMode::Container, CreateMode::EphemeralSequential]
        .map(|mode| mode.with_acls(Acls::new(&rules)));
    for first in items.step_by(100) {
        let mut writer = client.new_multi_writer();
        for item in first..first + 100 {
            writer.add_create(&format!("/{item}"), b"", &lock)?;
            writer.add_create(&format!("/{item}/{item:032}__lock__"), b"host", &entry)?;
        }
        match writer.commit().await.map_err(zookeeper_client::Error::from) {
            Err(zookeeper_client::Error::QuotaExceeded) => return Ok(false),
            other => _ = other?,
        }
    }
    Ok(true)
}

async fn rewrite(client: &Client, kind: Kind, items: usize) -> Result<()> {
    let (each, at_once) = kind.pace();
    let transactions = (0..items).take_while(|_| kind.value_bytes() > 0).map(|item| {
        let set = |all: Transaction, at| {
            all.set(format!("orders/{item}-{at}"), vec![2; kind.value_bytes()], None)
        };
        client.commit((0..each).fold(Transaction::new(), set))
    });
    let mut written = stream::iter(transactions).buffered(at_once);
    while written.next().await.transpose()?.is_some() {}
    Ok(())
}
