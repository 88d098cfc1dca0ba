//! Buyers that count under one lock, for whom no error is acceptable.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use quorlock_client::{Client, Create, Guard, Options};
use tokio::task::JoinHandle;

use super::{LONG, finished, patient, until};

pub struct Load {
    client: Client,
    held_throughout: Guard,
    sales: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    buyers: Vec<JoinHandle<()>>,
}

impl Load {
    /// Its clients learn the other members from `endpoints`.
    pub async fn start(endpoints: &str) -> Self {
        Self::start_with(endpoints, patient(LONG)).await
    }

    pub async fn start_with(endpoints: &str, options: Options) -> Self {
        let connect = async || Client::connect_with(endpoints, options.clone()).await.unwrap();
        let client = connect().await;
        client.create(Create::new("count").value("0")).await.unwrap();
        let held_throughout = client.lock("held").await.unwrap();
        let (sales, stop) = <(Arc<AtomicU64>, Arc<AtomicBool>)>::default();
        let mut buyers = Vec::new();
        for _ in 0..4 {
            let (client, sales, stop) = (connect().await, sales.clone(), stop.clone());
            buyers.push(tokio::spawn(async move {
                while !stop.load(Relaxed) {
                    let guard = client.lock("stock").await.unwrap();
                    let next = count(&client).await + 1;
                    client.set("count", next.to_string(), None).await.unwrap();
                    assert_eq!(sales.fetch_add(1, Relaxed) + 1, next);
                    guard.release().await.unwrap();
                }
            }));
        }
        Self { client, held_throughout, sales, stop, buyers }
    }

    pub async fn goes_on(&self) {
        let goal = self.sales.load(Relaxed) + 10;
        until("more sales", async || {
            assert!(!self.buyers.iter().any(JoinHandle::is_finished), "a buyer has failed");
            self.sales.load(Relaxed) >= goal
        })
        .await;
    }

    pub async fn finish(self) {
        self.goes_on().await;
        self.stop.store(true, Relaxed);
        for buyer in self.buyers {
            finished(buyer).await;
        }
        assert_eq!(count(&self.client).await, self.sales.load(Relaxed));
        let holders = self.client.holders("held").await.unwrap();
        assert!(self.held_throughout.is_held() && holders[0].token == self.held_throughout.token());
    }
}

async fn count(client: &Client) -> u64 {
    str::from_utf8(&client.get("count").await.unwrap().value).unwrap().parse().unwrap()
}
