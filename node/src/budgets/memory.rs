//! The memory that a node keeps for its connections: what they have sent, and what they have not read.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use quorlock_proto::limits::MAX_UNREAD_BYTES;
use tokio_util::sync::CancellationToken;

use super::Shed;

/// A connection's memory counts in whole steps of this size. So an ordinary one counts as nothing,
/// and is never the one to be closed.
const STEP: usize = 32 << 10;

pub(crate) const TOO_HEAVY: &str = "this connection took too much of the node's memory for \
    clients (--max-client-memory); read its replies sooner, or ask for less at a time";

pub(super) struct Budget {
    limit: usize,
    last_id: AtomicU64,
    ledger: Mutex<Ledger>,
    shed: Arc<Shed>,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    /// By bytes and id.
    accounts: BTreeMap<(usize, u64), (CancellationToken, SocketAddr)>,
}

impl Budget {
    pub fn new(limit: usize, shed: Arc<Shed>) -> Arc<Self> {
        Arc::new(Self { limit, last_id: 0.into(), ledger: Mutex::default(), shed })
    }

    pub fn used(&self) -> usize {
        self.ledger.lock().used
    }

    pub fn account(self: &Arc<Self>, peer: SocketAddr) -> Arc<Account> {
        let (bytes, counted, is_exempt, evicted) = Default::default();
        let (budget, id) = (self.clone(), self.last_id.fetch_add(1, Relaxed));
        Arc::new(Account { budget, id, peer, bytes, counted, is_exempt, evicted })
    }

    /// Its memory is as good as free from now on.
    fn evict(&self, ledger: &mut Ledger, key @ (bytes, _): (usize, u64)) {
        let Some((evicted, client)) = ledger.accounts.remove(&key) else { return };
        ledger.used -= bytes;
        evicted.cancel();
        self.shed.for_memory.fetch_add(1, Relaxed);
        tracing::warn!(%client, bytes, "closed a connection: {TOO_HEAVY}");
    }
}

pub(super) struct Account {
    budget: Arc<Budget>,
    id: u64,
    peer: SocketAddr,
    bytes: AtomicUsize,
    /// As the ledger has it.
    counted: AtomicUsize,
    is_exempt: AtomicBool,
    pub evicted: CancellationToken,
}

impl Account {
    pub fn exempt(&self) {
        self.is_exempt.store(true, Relaxed);
        self.settle();
    }

    fn change(&self, from: usize, to: usize) {
        let difference = to.wrapping_sub(from);
        let before = self.bytes.fetch_add(difference, Relaxed);
        if before / STEP != before.wrapping_add(difference) / STEP {
            self.settle();
        }
    }

    fn settle(&self) {
        let ledger = &mut *self.budget.ledger.lock();
        let is_counted = !self.is_exempt.load(Relaxed) && !self.evicted.is_cancelled();
        let now = if is_counted { self.bytes.load(Relaxed) / STEP * STEP } else { 0 };
        let before = self.counted.swap(now, Relaxed);
        if ledger.accounts.remove(&(before, self.id)).is_some() {
            ledger.used -= before;
        }
        if now > 0 {
            ledger.accounts.insert((now, self.id), (self.evicted.clone(), self.peer));
            ledger.used += now;
        }
        // One reply may be larger than that by itself.
        if now > before && before >= MAX_UNREAD_BYTES {
            self.budget.evict(ledger, (now, self.id));
        }
        while ledger.used > self.budget.limit
            && let Some((&heaviest, _)) = ledger.accounts.last_key_value()
        {
            self.budget.evict(ledger, heaviest);
        }
    }
}

/// Some of a connection's memory.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub(super) fn new(account: Arc<Account>, bytes: usize) -> Self {
        account.change(0, bytes);
        Self { account, bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        self.account.change(std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    /// For a buffer, which keeps the largest size that it has had.
    pub fn raise_to(&mut self, bytes: usize) {
        self.set(self.bytes.max(bytes));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts<const N: usize>(limit: usize) -> (Arc<Budget>, [Arc<Account>; N]) {
        let budget = Budget::new(limit, Arc::default());
        (budget.clone(), [(); N].map(|()| budget.account(([127, 0, 0, 1], 1).into())))
    }

    #[test]
    fn the_heaviest_pays_whoever_passes_the_limit_and_a_light_one_never_does() {
        let (budget, all) = accounts::<4>(10 * STEP);
        let charge = |at: usize, bytes| Charge::new(all[at].clone(), bytes);
        let evicted = || all.each_ref().map(|it| it.evicted.is_cancelled());
        let charges = [charge(0, STEP - 1), charge(1, 7 * STEP), charge(2, 3 * STEP)];
        assert_eq!((evicted(), budget.used()), ([false; 4], 10 * STEP));
        let last = charge(3, STEP);
        assert_eq!((evicted(), budget.used()), ([false, true, false, false], 4 * STEP));
        drop((charges, last));
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn one_connection_has_a_limit_of_its_own_unless_it_is_a_members() {
        let (_, [client, member]) = accounts(usize::MAX);
        member.exempt();
        for (account, pays) in [(client, true), (member, false)] {
            let _first = Charge::new(account.clone(), 2 * MAX_UNREAD_BYTES);
            assert!(!account.evicted.is_cancelled());
            let _second = Charge::new(account.clone(), STEP);
            assert_eq!(account.evicted.is_cancelled(), pays);
        }
    }
}
