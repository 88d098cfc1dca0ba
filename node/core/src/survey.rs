//! Who holds what, and who waits, as far as one caller may know.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use quorlock_proto::limits::{MAX_LABEL_BYTES, MAX_PAGE, PAGE_FILL_BYTES};
use quorlock_proto::{Code, Path, Refusal, SessionId};

use crate::queues::{Entry, Place, Watch};
use crate::read::page_size;
use crate::recipes::is_reader;
use crate::tree::NodeId;
use crate::{
    Access, Acl, Holder, Incident, Login, Mode, Party, Permission, Phase, Principal, Rights, State,
};

/// A page ends once it has looked at this many nodes, because nothing is applied meanwhile.
const NODES_PER_PAGE: usize = 10_000;

const INCIDENTS_SHOWN: usize = 20;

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
pub struct Survey {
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
    pub is_barred: bool,
    pub contenders: Vec<Contender>,
    pub has_more: bool,
}

/// A queue in short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crowd {
    /// Its first entry.
    pub head: Contender,
    /// How many entries wait.
    pub waiters: usize,
    /// When the first of them asked.
    pub waiting_since_ms: Option<u64>,
}

/// For each lock that has been looked at, the number of the last reader with only readers ahead.
type Readers = BTreeMap<NodeId, Option<u64>>;

/// The locks and sessions that grants and access lists show to one caller.
#[derive(Clone, Copy, Debug)]
pub struct Viewer<'a> {
    pub(crate) state: &'a State,
    pub(crate) rights: Rights<'a>,
    pub(crate) principals: &'a [Principal],
}

impl<'a> Viewer<'a> {
    pub(crate) fn may_see(self, path: &str, acl: &Acl) -> bool {
        self.rights.allow(path, Access::Read) && acl.allows(self.principals, Permission::Read)
    }

    fn may_see_lock(self, lock: &Path) -> bool {
        self.state.tree.get(lock).is_some_and(|node| self.may_see(lock.as_str(), &node.acl))
    }

    /// Up to `limit` entries of the locks at and below `path`. Zero asks for a full page. Only the
    /// first page has the history.
    pub fn survey(
        self,
        path: &'a Path,
        from: Option<&Bookmark>,
        limit: usize,
    ) -> Result<Survey, Refusal> {
        let limit = page_size(limit);
        let tops = self.rights.readable_under(path)?.into_iter();
        let tops = tops.skip_while(|top| from.is_some_and(|from| !from.lock.is_within(top)));
        let nodes = tops.flat_map(|top| {
            let start = from.map(|from| &from.lock).filter(|lock| lock.is_within(top));
            self.state.tree.walk(top, start.unwrap_or(top))
        });
        let history = if from.is_none() { self.history(path) } else { Vec::new() };
        let (mut page, mut readers, mut bytes) =
            (Survey { history, ..Survey::default() }, Readers::new(), 0);
        for (seen, (lock, node)) in nodes.enumerate() {
            if !node.acl.allows(self.principals, Permission::Read) {
                continue;
            }
            let stop_at = |number| Some(Bookmark { lock: lock.clone(), number });
            if seen >= NODES_PER_PAGE {
                return Ok(Survey { next: stop_at(0), ..page });
            }
            let number = from.filter(|from| from.lock == *lock).map_or(0, |from| from.number);
            let queue = (node.children > 0)
                .then(|| self.state.queues.starting_at(Place { lock: node.id, number }));
            for (place, entry) in queue.into_iter().flatten() {
                if page.contenders.len() == limit || bytes >= PAGE_FILL_BYTES {
                    return Ok(Survey { next: stop_at(place.number), ..page });
                }
                let contender = self.contender(*place, entry, &mut readers);
                bytes += contender.weight();
                page.contenders.push(contender);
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
        let (mut page, mut readers) = (Vec::new(), Readers::new());
        let (mut work, mut bytes, mut last) = (0, 0, after);
        for (&id, session) in self.state.sessions.range(after..).filter(|(id, _)| **id != after) {
            if page.len() == MAX_PAGE || work >= NODES_PER_PAGE || bytes >= PAGE_FILL_BYTES {
                return (page, Some(last));
            }
            (work, last) = (work + 1, id);
            if !sees_all && self.rights.user().is_none_or(|me| session.ownership.user() != Some(me))
            {
                continue;
            }
            let mut places = self.state.places_of(id);
            let listed = places.by_ref().take(MAX_PAGE);
            let contenders: Vec<_> = listed
                .map(|place| self.contender(place, self.state.queues.get(place), &mut readers))
                .filter(|contender| self.may_see_lock(&contender.holder.lock))
                .collect();
            work += session.owned;
            bytes += session.identity.host.len()
                + contenders.iter().map(Contender::weight).sum::<usize>();
            page.push(SessionSummary {
                id,
                party: self.state.party(id),
                timeout_ms: session.timeout_ms,
                opened_ms: session.opened_ms,
                is_barred: session.bar.is_some(),
                contenders,
                has_more: places.next().is_some(),
            });
        }
        (page, None)
    }

    /// The `limit` longest queues at and below `path`, and how many locks are there. It visits every
    /// entry, so it is for a copy of the state.
    pub fn crowds(self, path: &Path, limit: usize) -> (Vec<Crowd>, usize) {
        if self
            .state
            .tree
            .get(path)
            .is_some_and(|top| !top.acl.allows(self.principals, Permission::Read))
        {
            return (Vec::new(), 0);
        }
        let is_wanted = |head: &Path| {
            let lock = head.ancestors().next().unwrap_or("/");
            head != path && head.is_within(path) && self.rights.allow(lock, Access::Read)
        };
        let mut lines: Vec<_> =
            self.state.queues.lines().filter(|line| is_wanted(&line.head.path)).collect();
        lines.sort_by_key(|line| Reverse(line.waiters));
        let crowds = lines.iter().map(|line| Crowd {
            head: self.contender(line.place, line.head, &mut Readers::new()),
            waiters: line.waiters,
            waiting_since_ms: line.first_waiter.map(|entry| self.state.since_ms(entry)),
        });
        let shown = crowds.filter(|crowd| self.may_see_lock(&crowd.head.holder.lock));
        (shown.take(limit).collect(), lines.len())
    }

    fn contender(self, place: Place, entry: &Entry, readers: &mut Readers) -> Contender {
        let (state, session) = (self.state, self.state.session_of(entry));
        let owner = session.and_then(|id| state.sessions.get(&id));
        let mut shown = Contender {
            holder: state.holder(entry),
            number: place.number,
            mode: entry.mode,
            phase: entry.owner.map_or(Phase::Waiting, |id| state.acquisitions[&id].phase),
            watches: if let Some(Watch::Entry(number)) = entry.watch { Some(number) } else { None },
            session,
            user: owner.and_then(|it| it.ownership.user()).map(Into::into),
        };
        if entry.owner.is_some() {
            return shown;
        }
        // To the queue every plain entry is exclusive, but these recipes let their readers share.
        if is_reader(entry) {
            let leading =
                || state.queues.leading_readers(place.lock).last().map(|(at, _)| at.number);
            let last = *readers.entry(place.lock).or_insert_with(leading);
            shown.mode = Mode::Shared;
            shown.watches.take_if(|_| last >= Some(place.number));
        }
        if shown.watches.is_none() {
            let is_barred = owner.is_some_and(|it| it.bar.is_some());
            shown.phase = if is_barred { Phase::Revoked } else { Phase::Granted };
        }
        // Recipes put their holder's name there.
        let node = state.tree.access(&entry.path, self.principals, Permission::Read).ok();
        let value = node.and_then(|node| node.value.as_deref()).unwrap_or_default();
        shown.holder.label =
            String::from_utf8_lossy(&value[..value.len().min(MAX_LABEL_BYTES)]).into();
        shown
    }
}

impl State {
    /// The view of a caller that has no session.
    pub fn viewer<'a>(
        &'a self,
        login: &Login,
        principals: &'a [Principal],
        now_ms: u64,
    ) -> Result<Viewer<'a>, Refusal> {
        Ok(Viewer { state: self, rights: self.users.admit(login, now_ms)?, principals })
    }

    /// For each lock, how many wait, and since when the first of them does. It visits every entry.
    pub fn waits(&self) -> impl Iterator<Item = (usize, Option<u64>)> {
        self.queues
            .lines()
            .map(|line| (line.waiters, line.first_waiter.map(|entry| self.since_ms(entry))))
    }

    fn since_ms(&self, entry: &Entry) -> u64 {
        entry.owner.map_or(entry.plain_since_ms, |id| self.acquisitions[&id].since_ms)
    }
}
