//! `distance`

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::rig::{CLIENTS, Cluster, Lan, PEER_PORT, Site, address, connect, until};

const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const REPLACED_WITHIN: Duration = Duration::from_secs(5);
const TASKS_PER_CLIENT: usize = 100;

/// Put the members far apart. Load must bring no election, and a dead leader must be replaced
#[derive(clap::Args)]
pub struct Args {
    /// From one member to another. A round trip takes twice as long
    #[arg(long, default_value = "150ms", value_parser = humantime::parse_duration, value_name = "TIME")]
    delay: Duration,

    /// Of load
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,

    /// How often the leader's process is killed, and how often its host falls silent
    #[arg(long, default_value_t = 3)]
    deaths: u32,
}

fn proxy_address(id: u64) -> String {
    format!("{}:{}", address(CLIENTS), u64::from(PEER_PORT) + id)
}

pub async fn run(args: Args, site: &Site) -> anyhow::Result<()> {
    let length = Duration::try_from_secs_f64(args.minutes * 60.0).context("--minutes")?;
    Lan::build(3).await?;
    let mut cluster = Cluster::new(site, "node", 3);
    cluster.known_at = proxy_address;
    for id in cluster.ids() {
        let listener = TcpListener::bind(proxy_address(id)).await?;
        tokio::spawn(proxy(listener, Cluster::peer_address(id), args.delay));
    }
    cluster.start_all().await?;
    let guard = connect(&cluster.endpoints(), SESSION_TIMEOUT).await?.lock("held").await?;

    let (term, cycles) = (cluster.term().await?, Cell::new(0));
    let loads = cluster.ids().into_iter().map(|id| load(cluster.endpoint(id), id, &cycles));
    tokio::select! {
        Err(failure) = try_join_all(loads) => return Err(failure.context("the load failed")),
        () = sleep(length) => {}
    }
    ensure!(cycles.get() > 0 && cluster.term().await? == term, "there was an election, or no work");
    println!("{} lock cycles in {length:.0?}, and no election", cycles.get());

    for is_silent in [false, true].repeat(args.deaths as usize) {
        let (dead, died) = (cluster.leader().await?, Instant::now());
        match is_silent {
            true => cluster.signal(&[dead], Signal::STOP)?,
            false => cluster.kill(&[dead]).await?,
        }
        until("a new leader", async || {
            let status = cluster.status(dead % 3 + 1).await;
            Ok(status.and_then(|it| it.leader).filter(|leader| *leader != dead))
        })
        .await?;
        let (how, pause) = (if is_silent { "silent" } else { "killed" }, died.elapsed());
        println!("a {how} leader was replaced in {pause:.1?}");
        ensure!(pause < REPLACED_WITHIN, "that is more than {REPLACED_WITHIN:?}");
        cluster.kill(&[dead]).await?;
        cluster.start(&[dead])?;
        sleep(SESSION_TIMEOUT / 2).await;
    }
    ensure!(guard.is_held(), "a lock was lost");
    cluster.finish().await
}

async fn load(endpoint: String, id: u64, cycles: &Cell<u64>) -> anyhow::Result<Vec<Infallible>> {
    let client = connect(&endpoint, SESSION_TIMEOUT).await?;
    let task = async |number| -> anyhow::Result<Infallible> {
        loop {
            client.lock(format!("busy/{id}/{number}")).await?.release().await?;
            cycles.update(|count| count + 1);
        }
    };
    try_join_all((0..TASKS_PER_CLIENT).map(task)).await
}

async fn proxy(listener: TcpListener, target: String, delay: Duration) {
    while let Ok((mut caller, _)) = listener.accept().await {
        let target = target.clone();
        tokio::spawn(async move {
            // As the handshake of TCP would take.
            sleep(2 * delay).await;
            let mut node = TcpStream::connect(target).await?;
            caller.set_nodelay(true).and(node.set_nodelay(true))?;
            let ((from_caller, to_caller), (from_node, to_node)) = (caller.split(), node.split());
            tokio::select! {
                ended = carry(from_caller, to_node, delay) => ended,
                ended = carry(from_node, to_caller, delay) => ended,
            }
        });
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: Duration,
) -> std::io::Result<()> {
    let (sent, mut on_the_way) = mpsc::unbounded_channel();
    let take = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            _ = sent.send((Instant::now() + delay, buffer[..count].to_vec()));
        }
        _ = sent.send((Instant::now() + delay, Vec::new()));
        Ok(())
    };
    let deliver = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(take, deliver).map(drop)
}
