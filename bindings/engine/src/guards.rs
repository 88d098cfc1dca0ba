//! Acquiring, and guards that several threads may call at once.

use std::sync::Arc;
use std::time::Duration;

use quorlock_client::{Error, Guard, Lock, Loss, LossSignal, Owner, ReentrantGuard, Transaction};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::calls::{Made, Work};
use crate::failure::Failure;
use crate::value::{Args, list};
use crate::{Engine, Value, znodes};

enum Entry {
    Only(Guard),
    OfOwner(ReentrantGuard, #[allow(dead_code, reason = "it keeps the owner alive")] Arc<Owner>),
}

impl Entry {
    fn guard(&self) -> &Guard {
        match self {
            Self::Only(guard) => guard,
            Self::OfOwner(guard, _) => guard,
        }
    }
}

pub(crate) struct Held {
    pub client: u64,
    pub signal: LossSignal,
    /// A release waits for the calls that began before it.
    entry: RwLock<Option<Entry>>,
}

fn lock(args: &mut Args) -> Result<Lock, Failure> {
    let exclusive: Vec<String> = args.next("the names")?;
    let shared: Vec<String> = args.next("the shared names")?;
    let permits: Option<Args> = args.next("the permits")?;
    let value: Option<Vec<u8>> = args.next("the candidate's value")?;
    let mut lock = match (&exclusive[..], &shared[..], permits, value) {
        (_, _, None, None) => shared.iter().fold(Lock::all(&exclusive), Lock::and_shared),
        ([name], [], Some(mut permits), None) => Lock::permits(
            name,
            permits.next("the permits to take")?,
            permits.next("the semaphore's size")?,
        ),
        ([name], [], None, Some(value)) => Lock::candidate(name, value.into()),
        _ => {
            return Err(Failure::Argument(
                "a semaphore or an election has one name, and is not shared".into(),
            ));
        }
    };
    lock = args.next::<Option<Duration>>("the wait")?.into_iter().fold(lock, Lock::wait);
    lock = args.next::<Option<String>>("the label")?.into_iter().fold(lock, Lock::label);
    lock =
        args.next::<Option<Duration>>("the minimum hold")?.into_iter().fold(lock, Lock::at_least);
    Ok(args.next::<Option<Duration>>("the maximum hold")?.into_iter().fold(lock, Lock::at_most))
}

pub(crate) fn acquire(engine: &Engine, args: &mut Args) -> Result<Work, Failure> {
    let (id, lock) = (args.next("the client")?, lock(args)?);
    let owner: Option<u64> = args.next("the owner")?;
    let objects = &mut engine.objects.lock();
    let (client, owner) = (objects.client(id)?, owner.map(|it| objects.owner(id, it)).transpose()?);
    Ok(Work::making(async move {
        let entry = match owner {
            Some(owner) => Entry::OfOwner(owner.acquire(lock).await?, owner),
            None => Entry::Only(client.acquire(lock).await?),
        };
        let guard = entry.guard();
        let slots: Value = guard.slots().iter().map(|slot| u64::from(*slot)).collect();
        let (signal, told) = (guard.signal(), list![guard.token().get(), slots]);
        Ok(Made::Guard(Held { client: id, signal, entry: Some(entry).into() }, told))
    }))
}

impl Held {
    fn gone(&self) -> Failure {
        Failure::lost(self.signal.loss().unwrap_or(Loss::Released), self.signal.revocation())
    }

    async fn guard(&self) -> Result<RwLockReadGuard<'_, Guard>, Failure> {
        let entry = self.entry.read().await;
        RwLockReadGuard::try_map(entry, |it| it.as_ref().map(Entry::guard)).map_err(|_| self.gone())
    }

    pub async fn extend(self: Arc<Self>, length: Duration) -> Result<(), Failure> {
        self.guard()
            .await?
            .extend(length)
            .await
            .map_err(|error| Failure::under(&self.signal, error))
    }

    pub async fn commit(self: Arc<Self>, transaction: Transaction) -> Result<Value, Failure> {
        let committed = self.guard().await?.commit(transaction).await;
        committed.map(znodes::applied).map_err(|error| Failure::under(&self.signal, error))
    }

    pub async fn downgrade(self: Arc<Self>) -> Result<(), Failure> {
        let mut entry = self.entry.write().await;
        match entry.take_if(|it| matches!(it, Entry::Only(_))) {
            Some(Entry::Only(guard)) => {
                let shared =
                    guard.downgrade().await.map_err(|error| Failure::under(&self.signal, error))?;
                *entry = Some(Entry::Only(shared));
                Ok(())
            }
            _ if entry.is_some() => {
                Err(Failure::Argument("a re-entrant lock cannot be downgraded".into()))
            }
            _ => Err(self.gone()),
        }
    }

    pub async fn release(self: Arc<Self>) -> Result<(), Failure> {
        let entry = self.entry.write().await.take();
        let released = match entry.ok_or_else(|| self.gone())? {
            Entry::Only(guard) => guard.release().await,
            Entry::OfOwner(guard, _) => guard.release().await,
        };
        match released {
            // The work was done under the lock, and an exception would have the caller do it again.
            Err(unconfirmed @ Error::OutcomeUnknown(_)) => {
                tracing::warn!("a release goes on being sent, since {unconfirmed}");
                Ok(())
            }
            other => other.map_err(|error| Failure::under(&self.signal, error)),
        }
    }

    /// For a guard that its caller never saw.
    pub async fn give_back(self: Arc<Self>) {
        if let Some(Entry::Only(guard)) = self.entry.write().await.take() {
            guard.drop_unused();
        }
    }
}
