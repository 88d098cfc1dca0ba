//! Re-entry. It is counted here, and the cluster sees one acquire and one release.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quorlock_proto::wire::claim::Mode;
use quorlock_proto::{Code, Path, Refusal};
use tokio::time::Instant;

use crate::{Client, Error, Guard, Lock};

/// The names of an acquisition in order, each with its mode.
type Claims = Vec<(Path, Option<Mode>)>;

/// Whoever has this handle, or a clone, may take a lock that it already holds.
///
/// Async code has no thread to tie re-entry to, so the owner is explicit: pass it down to the code
/// that may need the lock again. Different owners exclude each other, even on one client.
///
/// ```no_run
/// # async fn run(client: quorlock_client::Client) -> Result<(), quorlock_client::Error> {
/// let owner = client.owner();
/// let outer = owner.lock("orders/42").await?;
/// let inner = owner.lock("orders/42").await?; // At once, with the same token.
/// drop(inner);
/// outer.release().await?; // Only this one is sent.
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Owner {
    client: Client,
    slots: Arc<Mutex<Slots>>,
}

#[derive(Debug, Default)]
struct Slots {
    by_name: HashMap<Path, Weak<Slot>>,
    /// Dead slots are swept out when the map reaches this size.
    sweep_at: usize,
}

/// One acquisition that the owner holds or is waiting for.
#[derive(Debug)]
struct Slot {
    claims: Claims,
    /// Locked while the acquire is under way, so that calls at the same time share one.
    guard: tokio::sync::Mutex<Weak<Guard>>,
}

impl Client {
    /// A new owner, which holds nothing.
    pub fn owner(&self) -> Owner {
        Owner { client: self.clone(), slots: Arc::default() }
    }
}

impl Owner {
    /// Takes the exclusive lock `name`, or re-enters it.
    pub async fn lock(&self, name: impl AsRef<str>) -> Result<ReentrantGuard, Error> {
        self.acquire(Lock::exclusive(name)).await
    }

    /// Acquires `lock`, or re-enters an acquisition of this owner that covers it: one with all its
    /// names, each in the same mode or exclusive in place of shared.
    ///
    /// A re-entry keeps the first label and holds. It fails with [`Error::Lost`] if that lock has
    /// been lost. A lock that overlaps a held one without being covered, such as an upgrade from
    /// shared to exclusive, is refused, because the owner would wait for itself. While another task of
    /// this owner waits for the same lock, `no_wait` fails with [`Error::TimedOut`], as no holder is known.
    ///
    /// # Cancel safety
    ///
    /// As for [`Client::acquire`].
    pub async fn acquire(&self, mut lock: Lock) -> Result<ReentrantGuard, Error> {
        let claims = lock.request.claims.iter().map(|claim| Ok((claim.path.parse()?, claim.mode)));
        let claims: Claims = claims.collect::<Result<_, Refusal>>()?;
        let (slot, started) = (self.slots.lock().find(&claims)?, Instant::now());
        let mut held = match lock.wait {
            Some(wait) => tokio::time::timeout(wait, slot.guard.lock())
                .await
                .map_err(|_| Error::TimedOut(None))?,
            None if lock.request.no_wait => {
                slot.guard.try_lock().map_err(|_| Error::TimedOut(None))?
            }
            None => slot.guard.lock().await,
        };
        let guard = match held.upgrade() {
            Some(guard) => guard.check().map(|()| guard)?,
            None => {
                // Others may re-enter on the strength of the slot's claims, so those are acquired.
                let claim = |(path, mode): &(Path, _)| quorlock_proto::wire::Claim {
                    path: path.to_string(),
                    mode: *mode,
                };
                lock.request.claims = slot.claims.iter().map(claim).collect();
                lock.wait = lock.wait.map(|wait| wait.saturating_sub(started.elapsed()));
                Arc::new(self.client.acquire(lock).await?)
            }
        };
        *held = Arc::downgrade(&guard);
        drop(held);
        Ok(ReentrantGuard { guard, _slot: slot })
    }
}

impl Slots {
    fn find(&mut self, claims: &Claims) -> Result<Arc<Slot>, Refusal> {
        let overlap =
            claims.iter().find_map(|(name, _)| Some((name, self.by_name.get(name)?.upgrade()?)));
        if let Some((name, slot)) = overlap {
            let is_covered = |(name, wanted): &(Path, Option<Mode>)| {
                slot.claims.iter().any(|(held, mode)| {
                    held == name
                        && (mode == wanted
                            || matches!((mode, wanted), (None, Some(Mode::Shared(_)))))
                })
            };
            if claims.iter().all(is_covered) {
                return Ok(slot);
            }
            let message = format!(
                "this owner has {name} in another way, and would wait for itself; release it first"
            );
            return Err(Refusal::new(Code::InvalidArgument, message));
        }
        if self.by_name.len() >= self.sweep_at {
            self.by_name.retain(|_, slot| slot.strong_count() > 0);
            self.sweep_at = 2 * self.by_name.len() + 16;
        }
        let slot = Arc::new(Slot { claims: claims.clone(), guard: Default::default() });
        self.by_name.extend(claims.iter().map(|(name, _)| (name.clone(), Arc::downgrade(&slot))));
        Ok(slot)
    }
}

/// One entry into an [`Owner`]'s lock. The lock is released when the last one is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when the last of these is dropped"]
pub struct ReentrantGuard {
    guard: Arc<Guard>,
    _slot: Arc<Slot>,
}

impl ReentrantGuard {
    /// Leaves the lock. If this was the last entry, it is [`Guard::release`].
    pub async fn release(self) -> Result<(), Error> {
        let Self { guard, _slot: slot } = self;
        drop(slot);
        guard.check()?;
        match Arc::into_inner(guard) {
            Some(last) => last.release().await,
            None => Ok(()),
        }
    }
}

impl Deref for ReentrantGuard {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.guard
    }
}
