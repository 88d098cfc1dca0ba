//! Clients that use locks, a fenced counter and registers, and record what they see.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use quorlock_client::{Client, Code, Create, Error, Guard, Transaction, Znode};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::history::Histories;
use super::models::{Counter, Lock, Register};
use crate::rig::{Cluster, connect, soon};

/// Short, so that many faults outlast it.
const SESSION_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a client waits for an answer or a grant.
const PATIENCE: Duration = Duration::from_secs(5);

const COUNTER: &str = "counter";
const COUNTER_LOCK: &str = "counter-lock";
const READ_WRITE_LOCKS: [&str; 2] = ["lock-a", "lock-b"];

pub struct Load {
    pub histories: Histories,
    clients: Vec<Client>,
    /// Each unanswered write doubles the checker's search, so each fault gets a register of its own.
    registers: Vec<String>,
    current_register: Cell<usize>,
    last_value: Cell<u64>,
    is_ending: Cell<bool>,
}

/// What a client knows of a request.
enum Fate<T> {
    Done(T),
    NoEffect,
    Unknown,
}

/// Holds the client's errors to their word: only those that say so can hide an effect.
async fn fate<T>(request: impl Future<Output = Result<T, Error>>) -> Result<Fate<T>, Error> {
    match timeout(PATIENCE, request).await {
        Ok(Ok(answer)) => Ok(Fate::Done(answer)),
        Ok(Err(Error::Unavailable(_) | Error::Lost(_) | Error::SessionExpired)) => {
            Ok(Fate::NoEffect)
        }
        Ok(Err(Error::OutcomeUnknown(_))) | Err(_) => Ok(Fate::Unknown),
        Ok(Err(other)) => Err(other),
    }
}

fn number(node: &Znode) -> anyhow::Result<u64> {
    Ok(str::from_utf8(&node.value)?.parse()?)
}

async fn pause(rng: &mut StdRng, most_ms: u64) {
    sleep(Duration::from_millis(rng.random_range(0..=most_ms))).await;
}

impl Load {
    /// Each node gets a client that knows no other, and so shares its fate. Two more know them all.
    pub async fn prepare(cluster: &Cluster, registers: usize) -> anyhow::Result<Self> {
        let roaming = [cluster.endpoints(), cluster.endpoints()];
        let pinned = cluster.ids().into_iter().map(|id| cluster.endpoint(id));
        let mut clients = Vec::new();
        for endpoints in roaming.into_iter().chain(pinned) {
            clients.push(connect(&endpoints, SESSION_TIMEOUT).await?);
        }
        let registers: Vec<_> = (0..registers).map(|number| format!("register-{number}")).collect();
        let patient = connect(&cluster.endpoints(), Duration::from_secs(60)).await?;
        for name in registers.iter().map(String::as_str).chain([COUNTER]) {
            soon("a create", patient.create(Create::new(name).value("0"))).await??;
        }
        Ok(Self {
            histories: Histories::new(),
            clients,
            registers,
            current_register: Cell::new(0),
            last_value: Cell::new(0),
            is_ending: Cell::new(false),
        })
    }

    pub fn move_to_register(&self, number: usize) {
        self.current_register.set(number);
    }

    /// Every operation under way is finished and recorded, even if `trouble` fails.
    pub async fn run_during<T>(
        &self,
        rng: &mut StdRng,
        trouble: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let workers = self.clients.iter().map(|client| {
            let [mut a, mut b, mut c] = [(); 3].map(|()| StdRng::from_rng(rng));
            async move {
                tokio::join!(
                    self.repeat(async || self.use_a_lock(client, &mut a).await),
                    self.repeat(async || self.raise_the_counter(client, &mut b).await),
                    self.repeat(async || self.use_a_register(client, &mut c).await),
                )
            }
        });
        let trouble = async {
            let outcome = trouble.await;
            self.is_ending.set(true);
            outcome
        };
        let (ends, outcome) = tokio::join!(join_all(workers), trouble);
        for (locks, counter, registers) in ends {
            locks.and(counter).and(registers).context("a client met an unexpected error")?;
        }
        outcome
    }

    async fn repeat(
        &self,
        mut step: impl AsyncFnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        while !self.is_ending.get() {
            step().await?;
        }
        Ok(())
    }

    /// On every node, so that a write which was lost after its last read is seen.
    pub async fn read_everything(&self) -> anyhow::Result<()> {
        let each = self.clients.iter().map(async |client| {
            while self.read_counter(client).await?.is_none() {}
            for name in &self.registers {
                while self.read_register(client, name).await?.is_none() {}
            }
            anyhow::Ok(())
        });
        soon("the last reads", try_join_all(each)).await?.map(drop)
    }

    async fn use_a_lock(&self, client: &Client, rng: &mut StdRng) -> anyhow::Result<()> {
        let name = READ_WRITE_LOCKS[rng.random_range(0..READ_WRITE_LOCKS.len())];
        self.with_lock(client, name, rng.random_bool(0.3), async |_| {
            pause(rng, 20).await;
            // A holder that is cut off waits here, and so keeps its guard for as long as that is valid.
            Ok(fate(client.exists(name)).await.map(drop)?)
        })
        .await
    }

    async fn raise_the_counter(&self, client: &Client, rng: &mut StdRng) -> anyhow::Result<()> {
        self.with_lock(client, COUNTER_LOCK, false, async |guard| {
            let Some(count) = self.read_counter(client).await? else { return Ok(()) };
            pause(rng, 5).await;
            let write = Transaction::new().set(COUNTER, (count + 1).to_string(), None);
            let (history, called) = (&self.histories.counter, Instant::now());
            match fate(guard.commit(write)).await? {
                Fate::Done(_) => history.answered(COUNTER, called, Counter::Raised(count)),
                Fate::Unknown => history.unanswered(COUNTER, called, Counter::MaybeRaised(count)),
                Fate::NoEffect => {}
            }
            Ok(())
        })
        .await
    }

    async fn read_counter(&self, client: &Client) -> anyhow::Result<Option<u64>> {
        let called = Instant::now();
        let Fate::Done(node) = fate(client.get(COUNTER)).await? else { return Ok(None) };
        self.histories.counter.answered(COUNTER, called, Counter::Read(number(&node)?));
        number(&node).map(Some)
    }

    /// `work` goes on after the lock is lost, as that of a careless holder would.
    async fn with_lock(
        &self,
        client: &Client,
        name: &str,
        is_shared: bool,
        work: impl AsyncFnOnce(&Guard) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (history, called) = (&self.histories.locks, Instant::now());
        let request = match is_shared {
            true => quorlock_client::Lock::shared(name),
            false => quorlock_client::Lock::exclusive(name),
        };
        let Fate::Done(guard) = fate(client.acquire(request)).await? else { return Ok(()) };
        let token = guard.token().get();
        let grant = if is_shared { Lock::Shared(token) } else { Lock::Exclusive(token) };
        history.answered(name, called, grant);

        let last_valid = Cell::new(called);
        let look = || {
            let before = Instant::now();
            if guard.is_held() {
                last_valid.set(before);
            }
        };
        let mut work = Box::pin(work(&guard));
        let worked = loop {
            look();
            if let Ok(worked) = timeout(Duration::from_millis(5), &mut work).await {
                break worked;
            }
        };
        look();
        drop(work);
        match fate(guard.release()).await {
            Ok(Fate::Done(())) => history.answered(name, last_valid.get(), Lock::Leave(token)),
            other => {
                history.unanswered(name, last_valid.get(), Lock::Leave(token));
                other?;
            }
        }
        worked
    }

    /// Reads, and then mostly writes: on the condition of the version read, or on none.
    async fn use_a_register(&self, client: &Client, rng: &mut StdRng) -> anyhow::Result<()> {
        pause(rng, 30).await;
        let name = &self.registers[self.current_register.get()];
        let Some(version) = self.read_register(client, name).await? else { return Ok(()) };
        if rng.random_bool(0.3) {
            return Ok(());
        }
        self.last_value.update(|value| value + 1);
        let (value, expected) = (self.last_value.get(), rng.random_bool(0.5).then_some(version));
        let (history, called) = (&self.histories.registers, Instant::now());
        match fate(client.set(name, value.to_string(), expected)).await {
            Ok(Fate::Done(stat)) => {
                let write = Register::Wrote { value, expected, version: stat.version };
                history.answered(name, called, write);
            }
            Ok(Fate::Unknown) => {
                history.unanswered(name, called, Register::MaybeWrote { value, expected });
            }
            Ok(Fate::NoEffect) => {}
            Err(refusal) if expected.is_some() && refusal.code() == Some(Code::BadVersion) => {
                history.answered(name, called, Register::Conflict { expected: version });
            }
            Err(other) => return Err(other.into()),
        }
        Ok(())
    }

    /// Returns its version.
    async fn read_register(&self, client: &Client, name: &str) -> anyhow::Result<Option<u64>> {
        let called = Instant::now();
        let Fate::Done(node) = fate(client.get(name)).await? else { return Ok(None) };
        let (value, version) = (number(&node)?, node.stat.version);
        self.histories.registers.answered(name, called, Register::Read { value, version });
        Ok(Some(version))
    }
}
