//! The heaviest things that a client may ask for, and what another client notices of them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use quorlock_client::limits::{MAX_NODES_PER_TRANSACTION, MAX_OWNED_PER_SESSION, MAX_STEPS};
use quorlock_client::{Admin, Client, Counters, Create, Guard, Lock, Options, Transaction};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::local_cluster::LocalCluster;
use crate::systems::{Servers, Site, quorlock, until_within, zookeeper};

const PATIENCE: Duration = Duration::from_secs(600);

/// Measure how long the heaviest commands hold a node
#[derive(clap::Args)]
pub struct Args {
    /// With one, each of two cores has one process. A change of leader always has three
    #[arg(long, default_value_t = 1)]
    nodes: usize,

    /// The events [default: all]
    #[arg(long, value_delimiter = ',')]
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Event {
    /// For the noise of the machine.
    Nothing,
    /// A session with 65,536 writers closes, ahead of as many readers.
    WritersLeave,
    /// A release lets 131,072 readers in.
    ReadersEnter,
    /// A session with 65,536 locks, each 64 levels deep, closes.
    DeepLocksEnd,
    /// A session with 65,536 ephemeral nodes closes. They all go in one step.
    EphemeralsEnd,
    /// The same, with each below 63 nodes of its own.
    DeepEphemeralsEnd,
    /// One adds 65,536 nodes.
    LargestTransaction,
    /// With 2,000,000 nodes that have a time to live.
    LeaderChanges,
}

/// What makes the event, and what must live until it is over.
#[derive(Default)]
struct Setting {
    guards: Vec<Guard>,
    waiters: JoinSet<Option<Guard>>,
    clients: Vec<Client>,
}

pub async fn run(Args { nodes, events }: Args, site: &Site) -> Result<()> {
    use clap::ValueEnum;
    println!("| Event | Takes | Longest local read | Longest lock cycle | Elections |");
    println!("|---|--:|--:|--:|--:|");
    for &event in if events.is_empty() { Event::value_variants() } else { &events } {
        let (name, nodes) =
            (format!("{event:?}"), if event == Event::LeaderChanges { 3 } else { nodes });
        let flags = ["--max-data".into(), "8GB".into()];
        let mut cluster = quorlock::start_with(site, &name, nodes, &flags).await?;
        let mut setting = Setting::default();
        setting.prepare(event, &cluster).await?;
        // A snapshot that is still being written would take a core.
        tokio::time::sleep(Duration::from_secs(5)).await;

        let leader = Servers::leader(&mut cluster).await?;
        let term = quorlock::status(&cluster, leader).await?.term;
        let bystander = Bystander::start(&cluster, leader).await?;
        let started = Instant::now();
        setting.happen(event, &cluster).await?;
        let took = started.elapsed();
        let (read, cycle) = bystander.stop()?;
        let elections = quorlock::status(&cluster, leader).await?.term - term;
        let [read, cycle] =
            [read, cycle].map(|it| it.map_or("cut".into(), |it| format!("{it:.0?}")));
        println!("| {name} | {took:.2?} | {read} | {cycle} | {elections} |");
        drop(cluster);
        std::fs::remove_dir_all(site.folder.join(name))?;
    }
    Ok(())
}

fn deep(item: usize) -> String {
    format!("{item}{}", "/x".repeat(63))
}

async fn until_counters(cluster: &LocalCluster, hold: impl Fn(Counters) -> bool) -> Result<()> {
    until_within(PATIENCE, "the counters", async || {
        let counters = quorlock::status(cluster, 0).await?.counters;
        ensure!(hold(counters), "{counters:?}");
        Ok(())
    })
    .await
}

impl Setting {
    async fn connect(&mut self, cluster: &LocalCluster) -> Result<Client> {
        self.clients.push(quorlock::connect_patiently(&cluster.endpoints()).await?);
        Ok(self.clients[self.clients.len() - 1].clone())
    }

    async fn prepare(&mut self, event: Event, cluster: &LocalCluster) -> Result<()> {
        let client = self.connect(cluster).await?;
        let owned = stream::iter(0..MAX_OWNED_PER_SESSION);
        match event {
            Event::Nothing | Event::LargestTransaction => {}
            Event::WritersLeave | Event::ReadersEnter => {
                self.guards.push(client.lock("x").await?);
                let first = if event == Event::WritersLeave {
                    Lock::exclusive("x")
                } else {
                    Lock::shared("x")
                };
                for lock in [first, Lock::shared("x")] {
                    let client = self.connect(cluster).await?;
                    for _ in 0..MAX_OWNED_PER_SESSION {
                        let (client, lock) = (client.clone(), lock.clone());
                        self.waiters.spawn(async move { client.acquire(lock).await.ok() });
                    }
                    until_counters(cluster, |it| it.waiters == self.waiters.len() as u64).await?;
                }
            }
            Event::DeepLocksEnd => {
                self.guards =
                    owned.map(|at| client.lock(deep(at))).buffered(256).try_collect().await?;
            }
            Event::EphemeralsEnd | Event::DeepEphemeralsEnd => {
                let name = |at: usize| {
                    if event == Event::EphemeralsEnd { at.to_string() } else { deep(at) }
                };
                let create = |at| client.create(Create::new(name(at)).ephemeral().with_parents());
                owned.map(create).buffered(256).try_for_each(async |_| Ok(())).await?;
            }
            Event::LeaderChanges => {
                let node =
                    |at| Create::new(format!("timed/{at}")).ttl(PATIENCE * 10).with_parents();
                for first in (0..2_000_000).step_by(MAX_STEPS) {
                    let nodes = (first..first + MAX_STEPS).map(node);
                    client.commit(nodes.fold(Transaction::new(), Transaction::create)).await?;
                }
            }
        }
        Ok(())
    }

    async fn happen(&mut self, event: Event, cluster: &LocalCluster) -> Result<()> {
        let most = MAX_OWNED_PER_SESSION as u64;
        match event {
            Event::Nothing => tokio::time::sleep(Duration::from_secs(3)).await,
            Event::WritersLeave => {
                self.clients[1].close().await?;
                until_counters(cluster, |it| it.waiters == most).await?;
            }
            Event::ReadersEnter => {
                self.guards.pop().context("no holder")?.release().await?;
                until_counters(cluster, |it| it.waiters == 0).await?;
            }
            Event::DeepLocksEnd | Event::EphemeralsEnd | Event::DeepEphemeralsEnd => {
                // It stops waiting after 3 s.
                _ = self.clients[0].close().await;
                let left = if event == Event::DeepEphemeralsEnd { 63 * most } else { 0 };
                // The bystander has up to four.
                until_counters(cluster, |it| it.znodes <= left + 4).await?;
            }
            Event::LargestTransaction => {
                let nodes = (0..MAX_NODES_PER_TRANSACTION / 64)
                    .map(|at| Create::new(deep(at)).with_parents());
                self.clients[0].commit(nodes.fold(Transaction::new(), Transaction::create)).await?;
            }
            Event::LeaderChanges => {
                Admin::new(cluster.endpoints(), Options::new())?.transfer_leader(None).await?;
                // For the new leader to start all its timers.
                tokio::time::sleep(Duration::from_secs(10)).await;
            }
        }
        Ok(())
    }
}

/// The longest wait, or none if the connection did not last.
type Longest = Option<Duration>;

/// Keeps asking from a thread of its own, so that only the node can hold it up. A ZooKeeper client's
/// read needs nothing but the node's service thread.
struct Bystander {
    stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<Result<(Longest, Longest)>>,
}

impl Bystander {
    async fn start(cluster: &LocalCluster, leader: usize) -> Result<Self> {
        let port = cluster.members[leader].zookeeper.as_ref().context("no ZooKeeper port")?;
        let (host, endpoints) = (port.address.to_string(), cluster.endpoints());
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), oneshot::channel());
        let watch = async move || {
            let (reader, locker) =
                (zookeeper::connect(&host).await?, quorlock::connect(&endpoints).await?);
            let held = locker.lock("held").await?;
            _ = ready.send(());
            let (mut read, mut cycle) = (Some(Duration::ZERO), Some(Duration::ZERO));
            tokio::select! {
                _ = stopped => {}
                _ = async { tokio::join!(
                    repeat(&mut read, async || reader.check_stat("/").await.is_ok()),
                    repeat(&mut cycle, async || async { locker.lock("cycled").await?.release().await }.await.is_ok()),
                ) } => {}
            }
            ensure!(held.is_held(), "the bystander lost its lock");
            Ok((read, cycle))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = std::thread::spawn(move || runtime.block_on(watch()));
        is_ready.await.context("the bystander did not start")?;
        Ok(Self { stop, thread })
    }

    fn stop(self) -> Result<(Longest, Longest)> {
        std::thread::sleep(Duration::from_millis(500));
        _ = self.stop.send(());
        self.thread.join().ok().context("the bystander panicked")?
    }
}

async fn repeat(longest: &mut Longest, ask: impl AsyncFn() -> bool) {
    while let Some(before) = *longest {
        let started = Instant::now();
        *longest = ask().await.then(|| before.max(started.elapsed()));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
