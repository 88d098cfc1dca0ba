//! The promises, held against what clients see and against the true clock. It knows nothing of
//! queues, sessions or deadlines, and reads the state only as a tree of nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use quorlock_client::{Guard, Path, Token};
use quorlock_core::{Reader, Stat, State};
use quorlock_proto::host;
use quorlock_proto::wire::{Acquisition, Phase};

use super::process::{Process, WALL_SKEW_MS};
use super::promises::Promises;
use super::workload::{MUTEXES, fence_of};
use super::zookeeper::SESSIONS;

pub const PERMITS: u32 = 3;

/// A lock's name, and how many of [`PERMITS`] are used: all if exclusive, and none if shared.
pub type Claim = (&'static str, u32);

pub type AnyGuard = dyn Deref<Target = Guard> + Send + Sync;

fn conflict(one: u32, other: u32) -> bool {
    one == PERMITS || other == PERMITS || one + other > PERMITS
}

macro_rules! require {
    ($holds:expr, $($problem:tt)*) => {
        if !$holds {
            return Err(format!($($problem)*));
        }
    };
}

/// An acquire, as it was when it was called.
#[derive(Clone)]
pub struct Attempt {
    pub claims: Vec<Claim>,
    pub at_least: Duration,
    pub started: Duration,
    /// The highest token that was in the tree by then.
    pub latest_token: u64,
}

/// A guard or a lease, as its holder sees it.
pub struct Grant {
    pub token: Token,
    pub slots: Vec<u32>,
    /// None once its holder is done with it.
    pub is_held: Box<dyn Fn() -> Option<bool> + Send>,
}

impl From<&Arc<AnyGuard>> for Grant {
    fn from(guard: &Arc<AnyGuard>) -> Self {
        let weak = Arc::downgrade(guard);
        let is_held = Box::new(move || weak.upgrade().map(|guard| guard.is_held()));
        Self { token: guard.token(), slots: guard.slots().to_vec(), is_held }
    }
}

struct Holding {
    claims: Vec<Claim>,
    grant: Grant,
    process: Arc<Process>,
    was_invalid: bool,
}

/// A node that one task sets. Its version counts the writes that took effect.
#[derive(Default)]
struct Register {
    acknowledged: u64,
    /// Later writes whose outcome is not known.
    open: u64,
}

#[derive(Default)]
pub struct Checker {
    states: BTreeMap<u64, State>,
    applied: BTreeMap<usize, u64>,
    /// The node that has been made to differ, and those that may have its state.
    excused: BTreeSet<usize>,
    holdings: Vec<Holding>,
    granted: BTreeMap<&'static str, Vec<(u32, Token)>>,
    taken_until: BTreeMap<&'static str, (Token, Duration)>,
    woken: BTreeSet<u64>,
    revocable: BTreeSet<Token>,
    evicted: BTreeSet<Token>,
    registers: BTreeMap<String, Register>,
    fences: BTreeMap<Path, u64>,
    pub sessions: Promises,
}

fn children(state: &State, parent: &str) -> Vec<(Path, bytes::Bytes, Stat)> {
    let tree = Reader::new(state, <_>::default());
    let read = |path| tree.get(&path).map(|(value, stat)| (path, value.unwrap(), stat)).unwrap();
    let parent: Path = parent.parse().unwrap();
    let names = tree.children(&parent).into_iter().flat_map(|all| all.0);
    names.map(|name| read(parent.child(name.as_str()).unwrap())).collect()
}

impl Checker {
    pub fn index(&self) -> u64 {
        self.states.last_key_value().map_or(0, |(index, _)| *index)
    }

    fn newest(&self) -> &State {
        &self.states[&self.index()]
    }

    pub fn nodes_at(&self, index: u64) -> usize {
        self.applied.values().filter(|applied| **applied >= index).count()
    }

    pub fn version(&self) -> u32 {
        self.newest().version()
    }

    pub fn members(&self) -> Vec<usize> {
        self.newest().directory().members.keys().map(|id| *id as usize).collect()
    }

    pub fn excuse(&mut self, node: usize) {
        self.excused.insert(node);
    }

    pub fn is_excused(&self, node: usize) -> bool {
        self.excused.contains(&node)
    }

    pub fn excused(&self) -> usize {
        self.excused.len()
    }

    pub fn applied(
        &mut self,
        node: usize,
        index: u64,
        state: &State,
        now: Duration,
    ) -> Result<(), String> {
        // Its snapshot may have come from one that differs.
        if self.excused() > 0 && self.applied.get(&node).is_none_or(|last| index > last + 1) {
            self.excuse(node);
        }
        if self.is_excused(node) {
            return Ok(());
        }
        self.applied.insert(node, index);
        if let Some(first) = self.states.get(&index) {
            require!(first == state, "nothing lost: node {node} has another state at {index}");
            return Ok(());
        }
        self.states.insert(index, state.clone());
        let owners =
            children(self.newest(), SESSIONS).into_iter().flat_map(|(.., stat)| stat.owner);
        self.sessions.observe(owners.map(|session| session.get()).collect(), now)?;
        for (path, value, _) in children(state, "fences") {
            let token = value.as_ref().try_into().map_or(0, u64::from_be_bytes);
            let before = self.fences.insert(path.clone(), token).unwrap_or(0);
            require!(before <= token, "fenced: {token} wrote {path} after {before}");
            let is_fenced = |lock: &&str| path.as_str().ends_with(&fence_of(lock));
            let grants =
                MUTEXES.into_iter().find(is_fenced).and_then(|lock| self.granted.get(lock));
            let next = grants.into_iter().flatten().find(|(_, granted)| granted.get() > token);
            require!(
                before == token || next.is_none(),
                "one holder: {token} wrote {path} after the grant of {next:?}"
            );
        }
        self.check_holders()
    }

    fn check_holders(&mut self) -> Result<(), String> {
        // By its own clock, even if it is frozen and cannot look.
        let look = |holding: &Holding| host::enter(holding.process.clone(), &holding.grant.is_held);
        self.holdings.retain(|holding| look(holding).is_some());
        for holding in &mut self.holdings {
            let valid = look(holding) == Some(true);
            require!(
                !(valid && holding.was_invalid),
                "{} was lost, and is back",
                holding.grant.token
            );
            holding.was_invalid = !valid;
        }
        let valid: Vec<_> = self.holdings.iter().filter(|each| !each.was_invalid).collect();
        for (at, Holding { claims, grant: Grant { token, slots, .. }, .. }) in
            valid.iter().enumerate()
        {
            for (lock, used) in claims {
                let entries = children(self.newest(), lock);
                require!(
                    entries.iter().any(|(.., stat)| stat.created_zxid.get() == token.get()),
                    "one holder: the cluster has freed {lock} while the guard {token} is valid"
                );
                for other in &valid[..at] {
                    let clash = |(name, theirs): &Claim| name == lock && conflict(*used, *theirs);
                    require!(
                        !other.claims.iter().any(clash)
                            && !slots.iter().any(|slot| other.grant.slots.contains(slot)),
                        "one holder: {token} and {} both hold {lock}",
                        other.grant.token
                    );
                }
            }
        }
        Ok(())
    }

    pub fn latest_token(&self, claims: &[Claim]) -> u64 {
        let entries = claims.iter().flat_map(|(lock, _)| children(self.newest(), lock));
        entries.map(|(.., stat)| stat.created_zxid.get()).max().unwrap_or(0)
    }

    /// A caller has been given `grant`, which it has checked to be valid.
    pub fn granted(
        &mut self,
        attempt: &Attempt,
        grant: Grant,
        process: &Arc<Process>,
    ) -> Result<(), String> {
        let (token, slots) = (grant.token, &grant.slots);
        require!(token.get() > attempt.latest_token, "fair: {token} is placed ahead of an entry");
        for &(lock, used) in &attempt.claims {
            let earlier = self.granted.entry(lock).or_default();
            let overtaker = earlier.iter().find(|(u, t)| conflict(used, *u) && *t >= token);
            require!(
                overtaker.is_none(),
                "fair, fenced: {lock} went to {overtaker:?} before {token}"
            );
            earlier.push((used, token));

            let (last, taken_until) = self.taken_until.entry(lock).or_default();
            require!(
                process.world.now() + Duration::from_millis(WALL_SKEW_MS) >= *taken_until
                    || self.evicted.contains(last),
                "{lock} went to {token} during a minimum hold"
            );
            (*last, *taken_until) = (token, attempt.started + attempt.at_least);
            require!(
                lock != "locks/semaphore"
                    || slots.len() == used as usize && slots.iter().all(|slot| *slot < PERMITS),
                "{token} asked for {used} permits and got {slots:?}"
            );
        }
        self.hold(attempt.claims.clone(), grant, process)
    }

    pub fn hold(
        &mut self,
        claims: Vec<Claim>,
        grant: Grant,
        process: &Arc<Process>,
    ) -> Result<(), String> {
        self.holdings.push(Holding { claims, grant, process: process.clone(), was_invalid: false });
        self.check_holders()
    }

    /// A node has sent `news` on a connection that has woken these tokens.
    pub fn sent(&mut self, news: &Acquisition, woken: &mut BTreeSet<u64>) -> Result<(), String> {
        let is_news = match news.phase() {
            // An early grant that is lost with its connection has to be sent again.
            Phase::Granted => {
                woken.insert(news.token) && (news.pass != 0 || self.woken.insert(news.token))
            }
            other => other == Phase::Revoked,
        };
        require!(is_news, "no herd: {} was woken for nothing", news.token);
        Ok(())
    }

    /// In the committed queue of a mutex.
    pub fn entries_ahead_of(&self, token: u64) -> usize {
        let place = |lock: &&str| {
            let mut entries = children(self.newest(), lock);
            entries.retain(|(.., stat)| stat.owner.is_some());
            entries.iter().position(|(.., stat)| stat.created_zxid.get() == token)
        };
        MUTEXES.iter().find_map(place).unwrap_or(0)
    }

    /// Someone is about to evict the grant, which waives its minimum hold.
    pub fn may_be_evicted(&mut self, token: Token) {
        self.evicted.insert(token);
        self.may_be_revoked(token);
    }

    /// The grant has a maximum hold.
    pub fn may_be_revoked(&mut self, token: Token) {
        self.revocable.insert(token);
    }

    pub fn revoked(&self, token: Token) -> Result<(), String> {
        require!(self.revocable.contains(&token), "the cluster disowns {token} for no reason");
        Ok(())
    }

    pub fn evicted(&self, token: Token) -> Result<(), String> {
        require!(self.evicted.contains(&token), "{token} is told of an eviction, and had none");
        Ok(())
    }

    pub fn writing(&mut self, register: &str) {
        self.registers.entry(register.into()).or_default().open += 1;
    }

    /// The client has said that the latest write had no effect.
    pub fn not_written(&mut self, register: &str) {
        self.registers.entry(register.into()).or_default().open -= 1;
    }

    pub fn written(&mut self, name: &str, version: u64) -> Result<(), String> {
        let least = self.registers[name].acknowledged + 1;
        self.read(name, least, version)?;
        self.registers.insert(name.into(), Register { acknowledged: version, open: 0 });
        Ok(())
    }

    /// Each register, with the version that has been acknowledged.
    pub fn registers(&self) -> Vec<(String, u64)> {
        self.registers.iter().map(|(name, each)| (name.clone(), each.acknowledged)).collect()
    }

    pub fn read(&self, name: &str, least: u64, version: u64) -> Result<(), String> {
        let most = self.registers[name].acknowledged + self.registers[name].open;
        require!(version >= least, "nothing lost: {name} is at {version} after {least} writes");
        require!(version <= most, "exactly once: {name} is at {version} after {most} writes");
        Ok(())
    }

    /// How many writes have taken effect on all registers.
    pub fn writes(&self) -> Result<u64, String> {
        let each = self.registers().into_iter().map(|(name, least)| {
            let node = Reader::new(self.newest(), <_>::default()).peek(&name.parse().unwrap());
            let version = node.ok_or_else(|| format!("nothing lost: {name} is gone"))?.version;
            self.read(&name, least, version).map(|()| version)
        });
        each.sum()
    }

    /// Whether no entry and no lock node is left.
    pub fn is_clean(&self) -> bool {
        let counters = self.newest().counters();
        Reader::new(self.newest(), <_>::default()).peek(&"locks".parse().unwrap()).is_none()
            && !self.newest().has_backlog()
            && (counters.entries, counters.waiters) == (0, 0)
    }
}
