//! Who holds what, and who waits, as far as one caller may know.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use quorlock_proto::limits::{MAX_LABEL_BYTES, MAX_PAGE, PAGE_FILL_BYTES};
use quorlock_proto::{Code, Path, Refusal, SessionId};

use crate::access::{Acl, Rights};
use crate::command::Mode;
use crate::credentials::{Access, Login, Permission, Principal};
use crate::effect::Phase;
use crate::incident::{Holder, Incident, Party};
use crate::locks::recipes::{is_curator_lease, kazoo_semaphore_of};
use crate::locks::{Entry, Queue};
use crate::state::State;

/// A page ends once it has looked at this many locks, because nothing is applied meanwhile.
const LOCKS_PER_PAGE: usize = 10_000;

const INCIDENTS_SHOWN: usize = 20;

/// Zero asks for a full page.
pub(super) fn page_size(asked: usize) -> usize {
    if asked == 0 { MAX_PAGE } else { asked.min(MAX_PAGE) }
}

/// An entry of a queue. `phase` is `Revoked` for a plain one whose session is left to expire.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct Contender {
    pub holder: Holder,
    pub number: u64,
    pub mode: Mode,
    pub phase: Phase,
    pub watches: Option<u64>,
    pub session: Option<SessionId>,
    pub user: Option<String>,
}

impl Contender {
    /// The bytes of the texts that it carries.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.holder.weight() + self.holder.identity.host.len()
    }
}

/// Where the next page starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark {
    lock: Path,
    number: u64,
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.number, self.lock)
    }
}

impl FromStr for Bookmark {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (number, lock) = text.split_at(text.find('/').unwrap_or(0));
        let parts = number.parse().ok().zip(Path::well_formed(lock).ok());
        let invalid =
            || Refusal::new(Code::InvalidArgument, "start from the `next` of an earlier page");
        parts.map(|(number, lock)| Self { lock, number }).ok_or_else(invalid)
    }
}

/// One page of the queues under a path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct LockListing {
    pub contenders: Vec<Contender>,
    pub next: Option<Bookmark>,
    pub history: Vec<Arc<Incident>>,
}

/// A session and its entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct SessionSummary {
    pub id: SessionId,
    pub party: Party,
    pub timeout_ms: u64,
    pub opened_ms: u64,
    pub is_blocked: bool,
    pub contenders: Vec<Contender>,
    pub has_more: bool,
}

/// For each lock that has been looked at, the plain entries that hold although the queue has not admitted them:
/// readers up to the last with only readers ahead, and those of rival recipes.
pub(super) type HoldersByRecipe = BTreeMap<Path, (Option<u64>, Vec<u64>)>;

/// The locks and sessions that grants and access lists show to one caller.
#[derive(Clone, Copy, Debug)]
pub struct Viewer<'a> {
    pub(super) state: &'a State,
    pub(super) rights: Rights<'a>,
    pub(super) principals: &'a [Principal],
}

impl<'a> Viewer<'a> {
    /// The view of a caller that has no session.
    pub fn new(
        state: &'a State,
        login: &Login,
        principals: &'a [Principal],
        now_ms: u64,
    ) -> Result<Self, Refusal> {
        Ok(Self { state, rights: state.users.admit(login, now_ms)?, principals })
    }

    pub(super) fn may_see(self, path: &str, acl: &Acl) -> bool {
        self.rights.allow(path, Access::Read) && acl.allows(self.principals, Permission::Read)
    }

    /// Whether it could learn that name by listing its parent. There need be no such node.
    pub fn may_know_of(self, path: &str) -> bool {
        let parent = Path::well_formed(path).ok().and_then(|it| it.parent());
        let parent = parent.and_then(|it| self.state.znodes.get(&it));
        self.may_see(path, parent.map_or(Acl::OPEN, |node| node.acl()))
    }

    /// Each session, with those of its plain ephemeral nodes that it may know of. None for one that it may not.
    pub fn ephemerals(
        self,
    ) -> impl Iterator<Item = (SessionId, impl Iterator<Item = Option<&'a Path>>)> {
        let sessions = self.rights.allow("/", Access::Read).then(|| self.state.sessions.iter());
        sessions.into_iter().flatten().map(move |(id, _)| {
            let theirs = self.state.znodes.ephemerals(id);
            (id, theirs.map(move |(path, _)| self.may_know_of(path.as_str()).then_some(path)))
        })
    }

    pub(super) fn may_see_lock(self, lock: &Path) -> bool {
        self.state.znodes.get(lock).is_some_and(|node| self.may_see(lock.as_str(), node.acl()))
    }

    /// The first page of those who hold the lock.
    pub fn holders(self, lock: &Path) -> Result<Vec<Holder>, Refusal> {
        self.rights.require(lock.as_str(), Access::Read)?;
        let State { znodes, sessions, .. } = self.state;
        znodes
            .get(lock)
            .map(|_| znodes.access(lock, self.principals, Permission::Read))
            .transpose()?;
        let Some(queue) = znodes.locks.queues.get(lock) else { return Ok(Vec::new()) };
        let admitted = queue.starting_at(0).take_while(|entry| queue.is_admitted(entry.number));
        let granted = admitted.filter(|entry| znodes.locks.is_granted(queue, entry));
        Ok(granted.take(MAX_PAGE).map(|entry| znodes.holder(lock, entry, sessions)).collect())
    }

    /// Up to `limit` entries of the locks at and below `path`. Zero asks for a full page. Only the
    /// first page has the history.
    pub fn locks(
        self,
        path: &'a Path,
        from: Option<&Bookmark>,
        limit: usize,
    ) -> Result<LockListing, Refusal> {
        let limit = page_size(limit);
        let tops = self.rights.readable_under(path)?.into_iter();
        let tops = tops.skip_while(|top| from.is_some_and(|from| !from.lock.is_within(top)));
        let queues = tops.flat_map(|top| {
            let start = from.map(|from| &from.lock).filter(|lock| lock.is_within(top));
            self.state.znodes.locks.queues.under(top, start.unwrap_or(top))
        });
        let history = if from.is_none() { self.history(path) } else { Vec::new() };
        let (mut page, mut by_recipe, mut bytes) =
            (LockListing { history, ..LockListing::default() }, HoldersByRecipe::new(), 0);
        if from.is_none() {
            page.contenders.extend(self.kazoo_leases(path).take(limit));
            bytes += page.contenders.iter().map(Contender::weight).sum::<usize>();
        }
        for (seen, (lock, queue)) in queues.enumerate() {
            if !self.may_see_lock(lock) {
                continue;
            }
            let stop_at = |number| Some(Bookmark { lock: lock.clone(), number });
            if seen >= LOCKS_PER_PAGE {
                return Ok(LockListing { next: stop_at(0), ..page });
            }
            let number = from.filter(|from| from.lock == *lock).map_or(0, |from| from.number);
            // Its holders are listed just before the head of its waiters' queue.
            let semaphore = kazoo_semaphore_of(lock).filter(|_| number <= queue.head().number);
            let leases = semaphore.iter().flat_map(|it| self.kazoo_leases(it));
            let mut leases: Vec<_> = leases.take(limit - 1).collect();
            for entry in queue.starting_at(number) {
                if page.contenders.len() + leases.len() >= limit || bytes >= PAGE_FILL_BYTES {
                    return Ok(LockListing { next: stop_at(entry.number), ..page });
                }
                let contender = self.contender(lock, (queue, entry), &mut by_recipe);
                for shown in leases.drain(..).chain([contender]) {
                    bytes += shown.weight();
                    page.contenders.push(shown);
                }
            }
        }
        Ok(page)
    }

    /// The latest incidents at and below `path`, oldest first. Those that concern no lock are shown
    /// at the root, to those who run the cluster.
    pub fn history(self, path: &Path) -> Vec<Arc<Incident>> {
        let is_shown = |incident: &&Arc<Incident>| match &incident.holder {
            Some(Holder { lock, .. }) => {
                lock.is_within(path) && self.may_see(lock.as_str(), &incident.acl)
            }
            None => path.is_root() && self.rights.allow("/", Access::Admin),
        };
        let mut shown: Vec<_> = self.state.history.iter().filter(is_shown).cloned().collect();
        shown.sort_by_key(|incident| incident.number);
        shown.split_off(shown.len().saturating_sub(INCIDENTS_SHOWN))
    }

    /// One page of the sessions after `after`, and where the next starts. A caller that may not read
    /// the root sees its own user's.
    pub fn sessions(self, after: SessionId) -> (Vec<SessionSummary>, Option<SessionId>) {
        let sees_all = self.rights.allow("/", Access::Read);
        let (mut page, mut by_recipe) = (Vec::new(), HoldersByRecipe::new());
        let (mut work, mut bytes, mut last) = (0, 0, after);
        for (id, session) in self.state.sessions.after(after) {
            if page.len() == MAX_PAGE || work >= LOCKS_PER_PAGE || bytes >= PAGE_FILL_BYTES {
                return (page, Some(last));
            }
            (work, last) = (work + 1, id);
            if !sees_all && self.rights.user().is_none_or(|me| session.ownership.user() != Some(me))
            {
                continue;
            }
            let mut places = self.state.znodes.places_of(id);
            let listed = places.by_ref().take(MAX_PAGE);
            let contenders: Vec<_> = listed
                .map(|at| self.contender(&at.lock, self.state.znodes.entry_at(&at), &mut by_recipe))
                .filter(|contender| self.may_see_lock(&contender.holder.lock))
                .collect();
            work += self.state.znodes.owned_by(id);
            bytes += session.identity.host.len()
                + contenders.iter().map(Contender::weight).sum::<usize>();
            page.push(SessionSummary {
                id,
                party: session.party(),
                timeout_ms: session.timeout_ms,
                opened_ms: session.opened_ms,
                is_blocked: session.block.is_some(),
                contenders,
                has_more: places.next().is_some(),
            });
        }
        (page, None)
    }

    pub(super) fn contender(
        self,
        lock: &Path,
        (queue, entry): (&Queue, &Entry),
        by_recipe: &mut HoldersByRecipe,
    ) -> Contender {
        let State { znodes, sessions, .. } = self.state;
        let session = znodes.stat_of(entry).owner;
        let owner = session.and_then(|id| sessions.get(id));
        let phase = self.phase(lock, (queue, entry), by_recipe);
        let mut shown = Contender {
            holder: znodes.holder(lock, entry, sessions),
            number: entry.number,
            mode: entry.mode(),
            phase,
            watches: queue
                .watched_by(entry)
                .filter(|_| entry.as_plain().is_none() || phase == Phase::Waiting),
            session,
            user: owner.and_then(|it| it.ownership.user()).map(Into::into),
        };
        let Some(plain) = entry.as_plain() else { return shown };
        // To the queue every plain entry is exclusive, but these recipes let several share.
        if entry.is_plain_reader() || is_curator_lease(&plain.path) {
            shown.mode = Mode::Shared;
        }
        shown.holder.label = self.label_in(&plain.path);
        shown
    }

    /// Recipes put their holder's name in its node.
    pub(super) fn label_in(self, path: &Path) -> String {
        let node = self.state.znodes.access(path, self.principals, Permission::Read).ok();
        let value = node.and_then(|node| node.value()).unwrap_or_default();
        String::from_utf8_lossy(&value[..value.len().min(MAX_LABEL_BYTES)]).into()
    }

    pub(super) fn phase(
        self,
        lock: &Path,
        (queue, entry): (&Queue, &Entry),
        by_recipe: &mut HoldersByRecipe,
    ) -> Phase {
        let Some(plain) = entry.as_plain() else {
            let locks = &self.state.znodes.locks;
            return entry.acquisition().map_or(Phase::Waiting, |id| locks.acquisition(id).phase);
        };
        let mut holds_by_its_recipe = || {
            if is_curator_lease(&plain.path) {
                return !self.curator_lease_waits(lock, entry);
            }
            let look =
                || (queue.leading_readers().last().map(|it| it.number), queue.rival_holders());
            let (last_reader, rivals) = by_recipe.entry(lock.clone()).or_insert_with(look);
            *last_reader >= Some(entry.number) || rivals.binary_search(&entry.number).is_ok()
        };
        match queue.watched_by(entry).is_none() || holds_by_its_recipe() {
            true => self.phase_of_plain_holder(self.state.znodes.stat_of(entry).owner),
            false => Phase::Waiting,
        }
    }

    pub(super) fn phase_of_plain_holder(self, owner: Option<SessionId>) -> Phase {
        let session = owner.and_then(|id| self.state.sessions.get(id));
        if session.is_some_and(|it| it.block.is_some()) { Phase::Revoked } else { Phase::Granted }
    }
}

/// For each lock, how many wait, and since when the first of them does.
pub fn waits(State { znodes, .. }: &State) -> impl Iterator<Item = (usize, Option<u64>)> {
    znodes.locks.queues.iter().map(|(_, queue)| {
        (queue.waiters() as usize, queue.first_waiter().map(|entry| znodes.since_ms(entry)))
    })
}
