//! A release's native clients and ZooKeeper clients, which take turns at one lock.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use quorlock_client::{Client, Create};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;
use zookeeper_client::{Acls, Error, LockPrefix, OwnedLockClient};

use super::{Release, command};
use crate::harness::*;

pub struct MixedLoad {
    client: Client,
    native: Running,
    held_throughout: OwnedLockClient,
    zookeeper_sales: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    zookeeper_buyers: Vec<JoinHandle<()>>,
}

/// ZooKeeper's protocol fails the calls of a connection that closes, and its clients ask again.
async fn answered<T, F>(call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match call().await {
            Err(Error::ConnectionLoss) => {}
            other => return other,
        }
    }
}

async fn lock(zk: &zookeeper_client::Client, path: &str) -> OwnedLockClient {
    let prefix = LockPrefix::new_curator(path, "lock-").unwrap();
    zk.lock(prefix, b"", Acls::anyone_all()).await.unwrap().into_owned()
}

/// As `buyers.rs` does.
async fn buy(zk: &zookeeper_client::Client) {
    let guard = lock(zk, "/stock").await;
    let token = answered(|| zk.check_stat(guard.lock_path())).await.unwrap().unwrap().czxid;
    let (last, count) = answered(|| zk.get_data("/count")).await.unwrap();
    assert!(str::from_utf8(&last).unwrap().parse::<i64>().unwrap() < token);
    let value = token.to_string().into_bytes();
    match answered(|| guard.set_data("/count", &value, Some(count.version))).await {
        // A try whose answer was lost may have worked.
        Err(Error::BadVersion) => {
            assert_eq!(answered(|| zk.get_data("/count")).await.unwrap().0, value);
        }
        other => _ = other.unwrap(),
    }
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
        let held_throughout = lock(&zookeeper(&hosts).await, "/also-held").await;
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
        let (zk, entry) = (self.held_throughout.client(), self.held_throughout.lock_path());
        assert!(answered(|| zk.check_stat(entry)).await.unwrap().is_some());
    }
}
