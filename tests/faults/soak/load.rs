//! A load that never waits but for the cluster, and whose live data stays the same size.
//!
//! Its names, sessions and watches are ever new, so that anything kept for one of them adds up.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use quorlock_client::{Client, Create, Scope};

use crate::rig::connect;

const SESSION_TIMEOUT: Duration = Duration::from_secs(60);

/// Each has one task that queues for the hot lock, one that writes, and these on locks of their own.
const CONNECTIONS: usize = 8;
const SPREAD_TASKS_EACH: usize = 32;

const VALUE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Load {
    operations: Cell<u64>,
    last_name: Cell<u64>,
}

impl Load {
    /// Lock cycles, writes and visits by a new session.
    pub fn operations(&self) -> u64 {
        self.operations.get()
    }

    pub async fn run(&self, endpoints: &str) -> anyhow::Result<Infallible> {
        let mut clients = Vec::new();
        for number in 0..CONNECTIONS {
            let client = connect(endpoints, SESSION_TIMEOUT).await?;
            let path = format!("values/{number}");
            client.create(Create::new(&path).with_parents()).await?;
            clients.push((client, path));
        }
        let mut tasks = FuturesUnordered::new();
        tasks.push(self.repeat(async || self.visit(endpoints).await));
        for (client, path) in &clients {
            tasks.push(self.repeat(async || Ok(client.lock("hot").await?.release().await?)));
            tasks.push(self.repeat(async || write(client, path).await));
            tasks.extend((0..SPREAD_TASKS_EACH).map(|_| {
                self.repeat(async || Ok(client.lock(self.new_name()).await?.release().await?))
            }));
        }
        tasks.next().await.expect("there are tasks")
    }

    fn repeat<'a>(
        &'a self,
        step: impl AsyncFn() -> anyhow::Result<()> + 'a,
    ) -> LocalBoxFuture<'a, anyhow::Result<Infallible>> {
        let task = async move {
            loop {
                step().await?;
                self.operations.update(|count| count + 1);
            }
        };
        task.boxed_local()
    }

    fn new_name(&self) -> String {
        self.last_name.update(|number| number + 1);
        format!("names/{}", self.last_name.get())
    }

    /// A session that closes with a watch, an ephemeral node and a lock still in place.
    async fn visit(&self, endpoints: &str) -> anyhow::Result<()> {
        let (client, name) = (connect(endpoints, SESSION_TIMEOUT).await?, self.new_name());
        let _watch = client.watch(&name, Scope::Subtree).await?;
        client.create(Create::new(&name).ephemeral().with_parents()).await?;
        let _guard = client.lock(self.new_name()).await?;
        Ok(client.close().await?)
    }
}

async fn write(client: &Client, path: &str) -> anyhow::Result<()> {
    client.set(path, vec![7; VALUE_BYTES], None).await?;
    Ok(())
}
