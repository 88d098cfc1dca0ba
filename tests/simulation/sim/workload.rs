//! What the clients do: every kind of lock, taken and given up in every way, and writes.

use std::sync::Arc;
use std::time::Duration;

use quorlock_client::{Client, Code, Create, Error, Guard, Lock, Loss, Revocation, Transaction};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::checker::{AnyGuard, Attempt, Claim, PERMITS};
use super::process::Process;
use super::world::World;
use super::{faults, leases};

pub const MUTEXES: [&str; 3] = ["locks/a", "locks/b", "locks/b/nested"];
const SEMAPHORE: &str = "locks/semaphore";
const ELECTION: &str = "locks/election";

pub fn fence_of(lock: &str) -> String {
    format!("fences/{}", lock.replace('/', "-"))
}

/// Tries until it succeeds.
pub async fn ensure(client: &Client, path: &str) {
    while let Err(error) = client.create(Create::new(path).with_parents()).await
        && error.code() != Some(Code::NodeExists)
    {}
}

/// One task of a client.
pub struct Worker {
    pub client: Client,
    pub process: Arc<Process>,
    pub register: String,
    pub session_timeout: Duration,
    pub is_crowded: bool,
    pub nodes: usize,
    pub healed: CancellationToken,
}

impl Worker {
    fn world(&self) -> &World {
        &self.process.world
    }

    /// Works until `healed`, and returns once it has then had a lock and written under it.
    pub async fn run(self) {
        let world = self.world();
        ensure(&self.client, &self.register).await;
        while !self.healed.is_cancelled() {
            if self.is_crowded && world.chance(0.8) {
                self.hurry().await;
                continue;
            }
            sleep(world.millis(0..250)).await;
            match world.roll(0..13) {
                0 | 1 => _ = self.write(None).await,
                2 => self.read().await,
                3 => self.campaign().await,
                4 => self.reenter().await,
                5 => self.evict().await,
                6 | 7 => leases::hold_one(&self.process, self.nodes).await,
                _ => self.lock().await,
            }
        }
        loop {
            let attempt = self.attempt(vec![(MUTEXES[0], PERMITS)]);
            if let Ok(guard) = self.client.lock(MUTEXES[0]).await {
                let guard: Arc<AnyGuard> = Arc::new(Box::new(guard));
                self.granted(&attempt, &guard);
                if self.write(Some((&guard, MUTEXES[0]))).await {
                    return;
                }
            }
        }
    }

    /// Holds a lock while it is stranded with `node`, the only one that it knows.
    pub async fn be_stranded(self, node: usize) {
        let attempt = self.attempt(vec![(MUTEXES[0], PERMITS)]);
        let Ok(guard) = self.client.lock(MUTEXES[0]).await else { return };
        let guard: Arc<AnyGuard> = Arc::new(Box::new(guard));
        self.granted(&attempt, &guard);
        faults::strand(&self.process, node, false).await;
        self.world().note("stranded holders", guard.token());
    }

    async fn write(&self, under: Option<(&Guard, &str)>) -> bool {
        let (world, name) = (self.world(), self.register.as_str());
        let transaction = Transaction::new().set(name, "", None);
        world.checker.lock().writing(name);
        let outcome = match under {
            Some((guard, lock)) => {
                let token = guard.token().get().to_be_bytes().to_vec();
                guard.commit(transaction.set(fence_of(lock), token, None)).await
            }
            None => self.client.commit(transaction).await,
        };
        match &outcome {
            Ok(steps) => {
                world.note("writes acknowledged", name);
                world.check(|checker| checker.written(name, steps[0].stat.version));
            }
            Err(Error::OutcomeUnknown(_)) => world.note("writes of unknown outcome", name),
            Err(Error::Unavailable(_) | Error::Lost(_)) => world.checker.lock().not_written(name),
            Err(other) => world.violate(format_args!("a write failed: {other}")),
        }
        if let (Err(Error::Lost(Loss::Revoked)), Some((guard, _))) = (&outcome, under) {
            world.check(|checker| checker.revoked(guard.token()));
        }
        outcome.is_ok()
    }

    /// One turn at the crowded mutex, mostly so short that the next release overtakes its commit.
    async fn hurry(&self) {
        let (world, name) = (self.world(), MUTEXES[0]);
        let attempt = self.attempt(vec![(name, PERMITS)]);
        let Some(guard) = self.obtain(self.client.lock(name)).await else { return };
        let held = Arc::new(Box::new(guard));
        self.granted(&attempt, &(held.clone() as _));
        let write = || self.write(Some((&held, name)));
        match world.roll(0..10) {
            0 => drop(write().await),
            1 => {
                sleep(world.millis(0..400)).await;
                write().await;
            }
            2 if timeout(world.millis(0..6), write()).await.is_err() => {
                world.note("writes abandoned", &self.register);
            }
            3 => self.look_up(name, &held).await,
            4 => self.read().await,
            _ => sleep(world.millis(0..4)).await,
        }
        if world.chance(0.5) {
            _ = Arc::into_inner(held).expect("the checker keeps no guard alive").release().await;
        }
    }

    /// Its grant may be an early one, which the log does not have yet.
    async fn look_up(&self, name: &str, guard: &Guard) {
        if let Ok(holders) = self.client.holders(name).await
            && guard.is_held()
            && !holders.iter().any(|holder| holder.token == guard.token())
        {
            self.world().violate(format_args!("a read missed the grant of {}", guard.token()));
        }
    }

    async fn evict(&self) {
        let world = self.world();
        let name = if self.is_crowded { MUTEXES[0] } else { world.pick(&MUTEXES) };
        let Some(holder) = self.client.holders(name).await.ok().and_then(|mut all| all.pop())
        else {
            return;
        };
        world.checker.lock().may_be_evicted(holder.token);
        if self.client.evict(name, holder.token, "").await.is_ok() {
            world.note("evictions", holder.token);
        }
    }

    async fn read(&self) {
        let registers = self.world().checker.lock().registers();
        if registers.is_empty() {
            return;
        }
        let (name, least) = self.world().pick(&registers);
        match self.client.get(&name).await {
            Ok(node) => {
                self.world().note("reads", &name);
                self.world().check(|checker| checker.read(&name, least, node.stat.version));
            }
            Err(Error::Unavailable(_)) => {}
            Err(other) => self.world().violate(format_args!("a read failed: {other}")),
        }
    }

    fn attempt(&self, claims: Vec<Claim>) -> Attempt {
        let latest_token = self.world().checker.lock().latest_token(&claims);
        Attempt { claims, at_least: Duration::ZERO, started: self.world().now(), latest_token }
    }

    /// Waits for an acquire, or drops it at a random moment.
    async fn obtain<T>(&self, acquire: impl Future<Output = Result<T, Error>>) -> Option<T> {
        let world = self.world();
        let patience = match world.roll(0..8) {
            0 => world.millis(0..15),
            1 => world.millis(0..2000),
            _ => Duration::from_secs(3600),
        };
        match timeout(patience, acquire).await {
            Ok(Ok(guard)) => return Some(guard),
            Ok(Err(refused @ (Error::Refused(_) | Error::Closed))) => world.violate(refused),
            Ok(Err(error)) => world.note("acquires that failed", error),
            Err(_) => world.note("acquires cancelled", &self.register),
        }
        None
    }

    fn granted(&self, attempt: &Attempt, guard: &Arc<AnyGuard>) {
        // A process that was frozen may find its guard lost by the time that it looks.
        if guard.is_held() {
            let (claims, to) = (&attempt.claims, &self.register);
            self.world().note("grants", format_args!("{} of {claims:?} to {to}", guard.token()));
            self.world().check(|checker| checker.granted(attempt, guard.into(), &self.process));
        }
    }

    /// Never looks at the guard, so that only the checker's looks decide whether it is valid.
    async fn work(&self, claims: &[Claim], guard: &Guard) {
        let world = self.world();
        let long = self.session_timeout.mul_f64(world.roll(0.0..2.5));
        let is_long = !self.healed.is_cancelled() && world.chance(0.3);
        sleep(if is_long { long } else { world.millis(0..60) }).await;
        if let (lock, PERMITS) = claims[0]
            && MUTEXES.contains(&lock)
            && world.chance(0.5)
        {
            self.write(Some((guard, lock))).await;
        }
        if !guard.is_held() {
            world.note("guards lost", guard.token());
        }
    }

    fn choose(&self) -> (Lock, Vec<Claim>) {
        let world = self.world();
        let first = if self.is_crowded { 0 } else { world.roll(0..MUTEXES.len()) };
        let [one, other] = [first, first + world.roll(1..3)].map(|at| MUTEXES[at % MUTEXES.len()]);
        let take = world.roll(1..PERMITS + 1);
        match world.roll(0..10) {
            0 | 1 => (Lock::shared(one), vec![(one, 0)]),
            2 | 3 => (Lock::permits(SEMAPHORE, take, PERMITS), vec![(SEMAPHORE, take)]),
            4 => (Lock::all([one, other]), vec![(one, PERMITS), (other, PERMITS)]),
            5 => (Lock::shared(one).and_exclusive(other), vec![(one, 0), (other, PERMITS)]),
            _ => (Lock::exclusive(one), vec![(one, PERMITS)]),
        }
    }

    async fn lock(&self) {
        let (world, (mut lock, claims)) = (self.world(), self.choose());
        let is_mutex = matches!(claims[..], [(name, PERMITS)] if name != SEMAPHORE);
        let mut attempt = self.attempt(claims);
        let has_maximum = world.chance(0.08);
        match world.roll(0..12) {
            _ if has_maximum => lock = lock.at_most(world.millis(1..800)),
            0 => lock = lock.no_wait(),
            1 => lock = lock.wait(world.millis(1..1500)),
            2 if is_mutex => {
                attempt.at_least = world.millis(300..900);
                lock = lock.at_least(attempt.at_least);
            }
            _ => {}
        }
        let Some(guard) = self.obtain(self.client.acquire(lock)).await else { return };
        if has_maximum {
            world.checker.lock().may_be_revoked(guard.token());
        }
        let held = Arc::new(Box::new(guard));
        self.granted(&attempt, &(held.clone() as _));
        if has_maximum && world.chance(0.6) {
            self.extend(&held).await;
        }
        self.work(&attempt.claims, &held).await;
        let guard = *Arc::into_inner(held).expect("the checker keeps no guard alive");
        match world.roll(0..4) {
            0 if is_mutex && attempt.at_least.is_zero() => self.downgrade(guard, attempt).await,
            1 => _ = guard.release().await,
            _ => {}
        }
    }

    async fn extend(&self, guard: &Guard) {
        let world = self.world();
        sleep(world.millis(0..300)).await;
        match guard.extend(world.millis(1..1500)).await {
            Ok(()) => world.note("holds extended", guard.token()),
            Err(Error::Refused(why)) if why.code() != Code::UpgradeNeeded => world.violate(why),
            Err(_) => {}
        }
        if guard.revocation() == Some(Revocation::Eviction) {
            world.check(|checker| checker.evicted(guard.token()));
        }
    }

    async fn downgrade(&self, guard: Guard, attempt: Attempt) {
        let Ok(guard) = guard.downgrade().await else { return };
        let (guard, claims) =
            (Arc::new(Box::new(guard)) as Arc<AnyGuard>, vec![(attempt.claims[0].0, 0)]);
        self.world().note("downgrades", &self.register);
        self.world().check(|checker| checker.hold(claims.clone(), (&guard).into(), &self.process));
        self.work(&claims, &guard).await;
    }

    async fn campaign(&self) {
        let (attempt, election) =
            (self.attempt(vec![(ELECTION, PERMITS)]), self.client.election(ELECTION));
        let Some(leadership) = self.obtain(election.campaign("me")).await else { return };
        let guard: Arc<AnyGuard> = Arc::new(leadership);
        self.granted(&attempt, &guard);
        self.work(&attempt.claims, &guard).await;
    }

    async fn reenter(&self) {
        let (name, owner) = (self.world().pick(&MUTEXES), self.client.owner());
        let attempt = self.attempt(vec![(name, PERMITS)]);
        let Some(outer) = self.obtain(owner.lock(name)).await else { return };
        let Some(inner) = self.obtain(owner.lock(name)).await else { return };
        drop(outer);
        let guard: Arc<AnyGuard> = Arc::new(inner);
        self.granted(&attempt, &guard);
        self.work(&attempt.claims, &guard).await;
    }
}
