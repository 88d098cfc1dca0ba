//! A release's native clients and ZooKeeper clients, which take turns at one lock.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use quorlock_client::{Client, Create};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;
use zookeeper_client::{Acls, Client as ZooKeeper, CreateMode, Error};

use super::{Release, command};
use crate::harness::*;

pub struct MixedLoad {
    client: Client,
    native: Running,
    held_throughout: (ZooKeeper, String),
    zookeeper_sales: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    zookeeper_buyers: Vec<JoinHandle<()>>,
}

/// ZooKeeper's protocol fails the calls of a connection that closes. This client reports a reset
/// as an I/O error, which its own lock recipe does not expect.
fn is_disconnection(error: &Error) -> bool {
    matches!(error, Error::ConnectionLoss | Error::Custom(_))
}

async fn answered<T, F>(call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match call().await {
            Err(error) if is_disconnection(&error) => {}
            other => return other,
        }
    }
}

/// Curator's mutex. Returns the path of its entry.
async fn lock(zk: &ZooKeeper, path: &str) -> String {
    let stem = format!("_c_00000000-0000-0000-0000-{:012x}-lock-", zk.session_id().0);
    let mode = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    loop {
        let mut queue = answered(|| zk.list_children(path)).await.unwrap();
        queue.sort_by_key(|name| name[name.len() - 10..].to_owned());
        match queue.iter().position(|name| name.starts_with(&stem)) {
            None => {
                let created = zk.create(&format!("{path}/{stem}"), b"", &mode).await;
                assert!(created.as_ref().err().is_none_or(is_disconnection), "{created:?}");
            }
            Some(0) => return format!("{path}/{}", queue[0]),
            Some(place) => {
                let ahead = format!("{path}/{}", queue[place - 1]);
                match answered(|| zk.get_and_watch_data(&ahead)).await {
                    Err(Error::NoNode) => {}
                    other => _ = other.unwrap().2.changed().await,
                }
            }
        }
    }
}

/// As `buyers.rs` does. A write whose answer was lost may have worked, and is then refused.
async fn buy(zk: &ZooKeeper) {
    let entry = lock(zk, "/stock").await;
    let token = answered(|| zk.check_stat(&entry)).await.unwrap().unwrap().czxid;
    let (last, count) = answered(|| zk.get_data("/count")).await.unwrap();
    assert!(str::from_utf8(&last).unwrap().parse::<i64>().unwrap() < token);
    let value = token.to_string().into_bytes();
    let set = answered(|| zk.set_data("/count", &value, Some(count.version))).await;
    assert!(matches!(set, Ok(_) | Err(Error::BadVersion)), "{set:?}");
    assert_eq!(answered(|| zk.get_data("/count")).await.unwrap().0, value);
    let deleted = answered(|| zk.delete(&entry, None)).await;
    assert!(matches!(deleted, Ok(()) | Err(Error::NoNode)), "{deleted:?}");
}

impl MixedLoad {
    pub async fn start(release: &Release, cluster: &Cluster) -> Self {
        let client = cluster.client(LONG).await;
        for path in ["count", "stock", "also-held"] {
            client.create(Create::new(path).value("0")).await.unwrap();
        }
        let buyers = release.programs.join("examples/released_buyers");
        let native = Running::start(command(buyers, cluster, &[]).stdin(Stdio::piped()));
        let hosts = cluster.zookeeper_hosts();
        let holder = zookeeper(&hosts).await;
        let held_throughout = (holder.clone(), lock(&holder, "/also-held").await);
        let (zookeeper_sales, stop) = <(Arc<AtomicU64>, Arc<AtomicBool>)>::default();
        let mut zookeeper_buyers = Vec::new();
        for _ in 0..2 {
            let (zk, sales, stop) =
                (zookeeper(&hosts).await, zookeeper_sales.clone(), stop.clone());
            zookeeper_buyers.push(tokio::spawn(async move {
                while !stop.load(Relaxed) {
                    buy(&zk).await;
                    sales.fetch_add(1, Relaxed);
                }
            }));
        }
        let mut load =
            Self { client, native, held_throughout, zookeeper_sales, stop, zookeeper_buyers };
        load.goes_on().await;
        load
    }

    async fn sales(&mut self) -> [u64; 2] {
        assert!(!self.zookeeper_buyers.iter().any(JoinHandle::is_finished), "a buyer has failed");
        // If it has failed, reading its answer says why.
        _ = self.native.child.stdin.as_mut().unwrap().write_all(b"\n").await;
        [self.native.line().await.parse().unwrap(), self.zookeeper_sales.load(Relaxed)]
    }

    pub async fn goes_on(&mut self) {
        let before = self.sales().await;
        until("more sales through each protocol", async || {
            self.sales().await.into_iter().zip(before).all(|(now, before)| now >= before + 10)
        })
        .await;
    }

    pub async fn finish(mut self) {
        self.goes_on().await;
        self.stop.store(true, Relaxed);
        drop(self.native.child.stdin.take());
        let native_sales: u64 = self.native.wait().await.succeeded().trim().parse().unwrap();
        for buyer in self.zookeeper_buyers {
            finished(buyer).await;
        }
        let count = self.client.get("count").await.unwrap().stat.version;
        assert_eq!(count, native_sales + self.zookeeper_sales.load(Relaxed));
        let (zk, entry) = &self.held_throughout;
        assert!(answered(|| zk.check_stat(entry)).await.unwrap().is_some());
    }
}
