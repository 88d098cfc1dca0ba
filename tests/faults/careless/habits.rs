//! What careless clients do. None goes past a stated limit of a request or a session.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use quorlock_proto::limits::{MAX_SERVER_FRAME_BYTES, MAX_STEPS, MAX_VALUE_BYTES};
use quorlock_proto::wire::client_frame::Hello;
use quorlock_proto::wire::quorlock_client::QuorlockClient;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::{self, ClientFrame, Empty, ServerFrame};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};
use tonic::Streaming;
use tonic_prost::ProstCodec;

use super::ports::{self, HTTP_PORT, Ports};
use super::zookeeper;
use crate::rig::Threads;
use crate::rig::{CLIENT_PORT, PEER_PORT};

/// The nodes that the habits use.
pub const SMALL: &str = "/small";
pub const LARGE: &str = "/large";
pub const WATCHED: &str = "/watched";
pub const PARENT: &str = "/parent";

/// By default.
pub const FLOODERS: usize = 20;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Habit {
    LockFlood,
    WriteFlood,
    LargeWrites,
    LongTransactions,
    ReadFlood,
    RenewalFlood,
    SessionFlood,
    StatusFlood,
    ZookeeperFlood,
    HugeListings,
    WideWatches,
    UnreadNative,
    UnreadZookeeper,
    UnreadHttp,
    LeakedConnections,
    LeakedSessions,
    HalfOpen,
    DeathAtTheLimit,
}

impl Habit {
    /// How many clients have it, on each node.
    pub fn clients(self, flooders: usize) -> usize {
        match self {
            Self::DeathAtTheLimit => 2,
            Self::WideWatches => 210,
            Self::HalfOpen => 100,
            Self::LeakedConnections | Self::LeakedSessions => 1100,
            _ => flooders,
        }
    }
}

/// One of them.
pub struct Careless {
    pub ports: Ports,
    pub number: usize,
    /// How many locks or nodes it has when it dies.
    pub owned: usize,
    /// Counts the answers and connections that those of its habit have had.
    pub deeds: Arc<AtomicU64>,
}

fn sets(path: &str, bytes: usize, steps: usize) -> Operation {
    let action =
        Some(wire::step::Action::Set(wire::Set { value: vec![7; bytes].into(), version: None }));
    let steps = vec![wire::Step { path: path.into(), action }; steps];
    Operation::Transaction(wire::Transaction { steps, guard: None })
}

fn get(path: &str) -> Operation {
    Operation::Get(wire::Get { path: path.into(), stat_only: false })
}

fn acquire(path: String) -> Operation {
    Operation::Acquire(wire::Acquire {
        claims: vec![wire::Claim { path, mode: None }],
        ..<_>::default()
    })
}

fn any_read(number: u64) -> Operation {
    match number % 5 {
        0 => get(SMALL),
        1 => Operation::ListChildren(wire::ListChildren { path: PARENT.into(), ..<_>::default() }),
        2 => Operation::Who(wire::Who { path: "/".into(), ..<_>::default() }),
        3 => Operation::ListSessions(<_>::default()),
        _ => {
            Operation::Watch(wire::Watch { id: 1, path: "/none".into(), scope: 2, after: Some(0) })
        }
    }
}

/// Endless frames of `count` requests each, and a renewal.
fn frames(count: u64, operation: impl Fn(u64) -> Operation) -> impl Iterator<Item = ClientFrame> {
    (0..).map(move |frame| {
        let numbers = frame * count + 1..=(frame + 1) * count;
        let request = |number| wire::Request { number, operation: Some(operation(number)) };
        let requests = numbers.map(request).collect();
        ClientFrame { requests, keep_alive: frame + 1, acknowledged: u64::MAX, hello: None }
    })
}

impl Careless {
    fn count(&self) {
        self.deeds.fetch_add(1, Relaxed);
    }

    /// Starts over whenever it is thrown out.
    pub async fn persist_in(self, habit: Habit) {
        loop {
            _ = self.indulge(habit).await;
            sleep(Duration::from_millis(10 * habit.clients(FLOODERS).min(200) as u64)).await;
        }
    }

    async fn indulge(&self, habit: Habit) -> Result<()> {
        let own = format!("/careless/{:x}", rand::random::<u64>());
        match habit {
            Habit::LockFlood => {
                let cycle = move |number| match number % 2 {
                    1 => acquire(own.clone()),
                    _ => Operation::Release(wire::Release {
                        acquisition: number - 1,
                        ..<_>::default()
                    }),
                };
                self.flood(frames(1000, cycle)).await
            }
            Habit::WriteFlood => self.flood(frames(1000, |_| sets(SMALL, 10, 1))).await,
            Habit::LargeWrites => {
                let write = sets(LARGE, MAX_VALUE_BYTES - 100, 1);
                self.flood(frames(1, move |_| write.clone())).await
            }
            Habit::LongTransactions => self.flood(frames(1, |_| sets(SMALL, 0, MAX_STEPS))).await,
            Habit::ReadFlood => self.flood(frames(1000, any_read)).await,
            Habit::RenewalFlood => self.flood(frames(0, any_read)).await,
            Habit::SessionFlood => loop {
                let once = frames(1, |_| acquire("/careless/queue".into())).take(1);
                self.session(Duration::from_secs(1), once).await?.message().await?;
                self.count();
            },
            Habit::StatusFlood => self.ask_for_status().await,
            Habit::ZookeeperFlood => {
                let requests = [zookeeper::set(SMALL), zookeeper::get(SMALL), zookeeper::ping()];
                self.flood_zookeeper(&requests.concat().repeat(500), Duration::ZERO).await
            }
            Habit::HugeListings => {
                self.flood_zookeeper(&zookeeper::list(PARENT).repeat(100), Duration::ZERO).await
            }
            Habit::WideWatches => self.watch_or_write().await,
            Habit::UnreadNative => {
                let _unread = self.session(TIMEOUT, frames(100, |_| get(LARGE))).await?;
                self.linger().await
            }
            Habit::UnreadZookeeper => {
                let mut socket = zookeeper::open(&self.ports, TIMEOUT).await?;
                let reads = zookeeper::get(LARGE).repeat(100);
                // Behind a write, a node cannot see how large the replies are before it takes them.
                socket
                    .write_all(&[zookeeper::set(SMALL).repeat(self.number % 2), reads].concat())
                    .await?;
                self.linger().await
            }
            Habit::UnreadHttp => {
                let mut socket = self.ports.socket([HTTP_PORT, PEER_PORT][self.number % 2]).await?;
                let requests = ["/metrics", "/page/overview", "/page/script.js"]
                    .map(|path| format!("GET {path} HTTP/1.1\r\nhost: node\r\n\r\n"));
                self.count();
                Ok(timeout(TIMEOUT, socket.write_all(requests.concat().repeat(100_000).as_bytes()))
                    .await??)
            }
            Habit::LeakedConnections => {
                let _leaked = self.ports.tcp(ports::ALL[self.number % 4]).await?;
                self.linger().await
            }
            Habit::LeakedSessions => self.flood_zookeeper(&zookeeper::ping(), TIMEOUT / 3).await,
            Habit::HalfOpen => self.stop_in_the_middle().await,
            Habit::DeathAtTheLimit => self.take_all_and_die(own).await,
        }
    }

    async fn linger(&self) -> Result<()> {
        self.count();
        sleep(TIMEOUT).await;
        Ok(())
    }

    async fn session(
        &self,
        timeout: Duration,
        frames: impl Iterator<Item = ClientFrame> + Send + 'static,
    ) -> Result<Streaming<ServerFrame>> {
        let hello = Some(Hello::Open(wire::Open {
            timeout_ms: timeout.as_millis() as u32,
            ..<_>::default()
        }));
        let frames =
            stream::iter([ClientFrame { hello, ..<_>::default() }].into_iter().chain(frames));
        let client = QuorlockClient::new(self.ports.channel(CLIENT_PORT).await?);
        let mut client = client.max_decoding_message_size(MAX_SERVER_FRAME_BYTES);
        Ok(client.session(frames.chain(stream::pending())).await?.into_inner())
    }

    async fn flood(
        &self,
        frames: impl Iterator<Item = ClientFrame> + Send + 'static,
    ) -> Result<()> {
        let mut answers = self.session(TIMEOUT, frames).await?;
        answers.message().await?;
        while answers.message().await?.is_some() {
            self.count();
        }
        Ok(())
    }

    async fn flood_zookeeper(&self, requests: &[u8], pause: Duration) -> Result<()> {
        self.repeat(zookeeper::open(&self.ports, TIMEOUT).await?, requests, pause).await
    }

    async fn repeat(
        &self,
        socket: impl ports::Socket,
        requests: &[u8],
        pause: Duration,
    ) -> Result<()> {
        let (mut answers, mut socket) = tokio::io::split(socket);
        let write = async {
            while socket.write_all(requests).await.is_ok() {
                sleep(pause).await;
            }
        };
        let read = async {
            while zookeeper::frame(&mut answers).await.is_ok() {
                self.count();
            }
        };
        tokio::select! {
            () = write => Ok(()),
            () = read => Ok(()),
        }
    }

    async fn ask_for_status(&self) -> Result<()> {
        let calls = [
            (CLIENT_PORT, "/quorlock.v1.Quorlock/Status"),
            (PEER_PORT, "/quorlock.peer.Peer/Introduce"),
        ];
        let (port, path) = calls[self.number % 2];
        let channel = self.ports.channel(port).await?;
        let ask = async |_| -> Result<()> {
            let mut client = tonic::client::Grpc::new(channel.clone());
            loop {
                client.ready().await?;
                let codec = ProstCodec::<Empty, Empty>::default();
                client.unary(tonic::Request::new(Empty {}), path.try_into()?, codec).await?;
                self.count();
            }
        };
        try_join_all((0..50).map(ask)).await.map(drop)
    }

    /// Each node gets 10,000 native watches and 100 of ZooKeeper's on one node, and ten writers to it.
    async fn watch_or_write(&self) -> Result<()> {
        match self.number {
            ..100 => {
                let watch = |id| {
                    Operation::Watch(wire::Watch { id, path: WATCHED.into(), ..<_>::default() })
                };
                let mut events = self.session(3 * TIMEOUT, frames(100, watch).take(1)).await?;
                while events.message().await?.is_some() {}
                Ok(())
            }
            100..200 => {
                let mut socket = zookeeper::open(&self.ports, TIMEOUT).await?;
                zookeeper::call(&mut socket, &zookeeper::watch(WATCHED)).await?;
                self.repeat(socket, &zookeeper::ping(), TIMEOUT / 3).await
            }
            number => {
                self.flood(frames(500, move |_| {
                    sets(WATCHED, 0, if number == 200 { 100 } else { 1 })
                }))
                .await
            }
        }
    }

    /// In a TLS handshake, the head of a request, or a large frame.
    async fn stop_in_the_middle(&self) -> Result<()> {
        let (mut socket, half): (Box<dyn ports::Socket>, _) = match self.number % 3 {
            0 => (
                Box::new(self.ports.tcp(ports::ALL[self.number % 4]).await?),
                vec![0x16, 3, 1, 2, 0, 1],
            ),
            1 => (self.ports.socket(HTTP_PORT).await?, b"GET / HTTP/1.1\r\nhost: no".to_vec()),
            _ => {
                let most_of_a_frame =
                    [&1_000_000_u32.to_be_bytes()[..], &vec![0; 999_000]].concat();
                (Box::new(zookeeper::open(&self.ports, TIMEOUT).await?), most_of_a_frame)
            }
        };
        socket.write_all(&half).await?;
        self.linger().await
    }

    /// As many locks, or as many ephemeral nodes, as a session may have.
    async fn take_all_and_die(&self, own: String) -> Result<()> {
        const BATCH: usize = 4096;
        let batches = self.owned.div_ceil(BATCH);
        if self.number == 0 {
            let locks = frames(BATCH as u64, move |number| acquire(format!("{own}/{number}")));
            let (mut answers, mut left) =
                (self.session(TIMEOUT / 2, locks.take(batches)).await?, self.owned);
            while left > 0 {
                left =
                    left.saturating_sub(answers.message().await?.context("closed")?.messages.len());
            }
        } else {
            let mut socket = zookeeper::open(&self.ports, TIMEOUT / 2).await?;
            for batch in 0..batches {
                let paths = (0..BATCH).map(|at| format!("{SMALL}/{}-{batch}-{at}", &own[10..]));
                zookeeper::call(&mut socket, &zookeeper::create_ephemerals(paths)).await?;
            }
        }
        self.count();
        sleep(TIMEOUT / 2).await;
        Ok(())
    }
}

/// Runs them on a thread of their own until the result is dropped, so that they starve no bystander
/// before a node could.
pub fn let_loose(all: Vec<(Careless, Habit)>) -> Result<Threads> {
    let thread = Threads::new(1)?;
    all.into_iter().for_each(|(client, habit)| _ = thread.handle.spawn(client.persist_in(habit)));
    Ok(thread)
}
