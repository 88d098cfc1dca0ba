//! Every request that changes no replicated state, for both protocols.
//!
//! A read runs on this node's replica, between two commands. So a read and the watch that it sets
//! are one step, and miss nothing. It may be stale, unless it has waited for
//! a [round](super::confirmation), or for a barrier to go through the log.

use bytes::Bytes;
use quorlock_core::{
    Bookmark, ChangeKind, ConnectionId, Contender, Deadlock, Holder, LockListing, NodeName, Page,
    Principal, Reader, Rule, SessionSummary, Stat, Users,
};
use quorlock_proto::limits::{MAX_PAGE, MAX_UNREAD_BYTES};
use quorlock_proto::{Code, Path, Refusal, SessionId, Zxid};

use super::watches::{Event, EventKind, Trigger, Watch, Watches};
use crate::host::unix_ms;

pub(crate) enum Read {
    /// Only keeps its place among the answers.
    Nothing,
    /// The front end could not make sense of the request.
    Refuse(Refusal),
    Stat(Path),
    Value(Path),
    Acl(Path),
    AllChildren(Path),
    Children {
        path: Path,
        after: String,
        limit: usize,
    },
    Descendants(Path),
    /// Those of this session whose paths start so.
    Ephemerals(String),
    Principals,
    Holders(Path),
    Locks {
        path: Path,
        from: Option<Bookmark>,
        limit: usize,
    },
    Sessions(SessionId),
    Deadlocks(Path),
    Users,
    /// All as of one moment. Each works or fails by itself.
    Several(Vec<Read>),
    /// Sets the trigger if the read works or, `if_missing`, finds no node.
    ThenWatch {
        read: Box<Read>,
        path: String,
        trigger: Trigger,
        if_missing: bool,
    },
    /// With a cursor, it is also told what it has missed since.
    Watch {
        path: String,
        watch: Watch,
        after: Option<u64>,
    },
    /// The triggers of an earlier connection, which had heard of the changes up to the zxid `seen`.
    RestoreTriggers {
        seen: i64,
        triggers: Vec<(Awaited, String)>,
    },
    Unwatch(u64),
    /// Finds whether any of these is set.
    RemoveTriggers {
        path: String,
        triggers: &'static [Trigger],
        only_check: bool,
    },
}

impl Read {
    /// A watch that resumes can take long, and the log takes those a few at a time. And another node
    /// may take a refused request for a write, so the core must know that its number is used.
    pub(super) fn needs_barrier(&self) -> bool {
        matches!(self, Self::Refuse(_) | Self::Watch { after: Some(_), .. })
    }

    /// Roughly how many nodes or entries it goes through. Only one that sets no watch, or only a
    /// watch on the children that it lists, counts as more than one.
    pub(super) fn length(&self, reader: Reader) -> usize {
        let children = |path| reader.peek(path).map_or(0, |stat| stat.children as usize);
        match self {
            Self::AllChildren(path) => children(path),
            Self::Children { path, .. } => children(path).min(MAX_PAGE),
            Self::Ephemerals(_) => reader.ephemerals().take(MAX_PAGE).count(),
            Self::Holders(_) | Self::Locks { .. } | Self::Sessions(_) => MAX_PAGE,
            Self::Deadlocks(_) => usize::MAX,
            Self::Several(reads) => reads.iter().map(|read| 1 + read.length(reader)).sum(),
            Self::ThenWatch { read, .. } => read.length(reader),
            _ => 1,
        }
    }
}

/// What a trigger was waiting for when its connection ended.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Creation,
    Change(Trigger),
}

pub(crate) enum Found {
    Nothing,
    Stat(Box<Stat>),
    Value(Option<Bytes>, Box<Stat>),
    Acl(Vec<Rule>, Box<Stat>),
    AllChildren(Vec<NodeName>, Box<Stat>),
    Children(Page),
    Count(usize),
    Paths(Vec<Path>),
    Principals(Vec<Principal>),
    Holders(Vec<Holder>),
    Locks(LockListing),
    /// With where the next page starts.
    Sessions(Vec<SessionSummary>, Option<SessionId>),
    Deadlocks(Vec<Deadlock>),
    Users(Users),
    Several(Vec<Result<Found, Refusal>>),
    Watching {
        cursor: u64,
        gap: bool,
    },
    HadTrigger(bool),
}

/// Roughly the memory that it keeps alive.
pub(super) fn weight(found: &Result<Found, Refusal>) -> usize {
    let found = match found {
        Ok(found) => found,
        Err(refusal) => return size_of::<Stat>() + refusal.message().len(),
    };
    size_of::<Stat>()
        + match found {
            Found::Value(Some(value), _) => value.len(),
            Found::Acl(rules, _) => rules.iter().map(|rule| rule.id.len()).sum(),
            Found::AllChildren(names, _) | Found::Children(Page { children: names, .. }) => {
                names.iter().map(|name| size_of::<NodeName>() + name.as_str().len()).sum()
            }
            Found::Paths(paths) => {
                paths.iter().map(|path| size_of::<Path>() + path.as_str().len()).sum()
            }
            // They share one path.
            Found::Holders(holders) => {
                holders.iter().map(|it| size_of::<Holder>() + it.label.len() + it.value.len()).sum()
            }
            Found::Locks(page) => page.contenders.iter().map(Contender::weight).sum(),
            Found::Sessions(page, _) => {
                let contenders = page.iter().flat_map(|session| &session.contenders);
                size_of_val(&page[..]) + contenders.map(Contender::weight).sum::<usize>()
            }
            Found::Deadlocks(all) => {
                let waits = all.iter().flat_map(|deadlock| &deadlock.waits);
                waits.map(|it| it.waiter.weight() + it.blocker.weight()).sum()
            }
            Found::Several(each) => each.iter().map(weight).sum(),
            // The users are shared with the state.
            _ => 0,
        }
}

/// The node that a ZooKeeper client means by `text`.
pub(crate) fn locate(text: &str) -> Result<Path, Refusal> {
    // ZooKeeper keeps the root under that name too.
    let text = if text.is_empty() { "/" } else { text };
    let path = Path::well_formed(text).ok().filter(|path| path.as_str() == text);
    path.ok_or_else(|| Refusal::new(Code::NoNode, "a malformed path names no node"))
}

/// One read of one connection, while it runs.
pub(super) struct Reading<'a> {
    pub connection: ConnectionId,
    pub reader: Reader<'a>,
    /// That of the latest change.
    pub cursor: u64,
    pub watches: &'a mut Watches,
    /// What its watches have missed.
    pub missed: Vec<Event>,
}

impl Reading<'_> {
    pub fn run(&mut self, read: Read) -> Result<Found, Refusal> {
        let (id, reader) = (self.connection, self.reader);
        Ok(match read {
            Read::Nothing => Found::Nothing,
            Read::Refuse(refusal) => return Err(refusal),
            Read::Stat(path) => Found::Stat(reader.stat(&path)?.into()),
            Read::Value(path) => {
                reader.get(&path).map(|(it, stat)| Found::Value(it, stat.into()))?
            }
            Read::Acl(path) => reader.acl(&path).map(|(it, stat)| Found::Acl(it, stat.into()))?,
            Read::AllChildren(path) => {
                reader.children(&path).map(|(it, stat)| Found::AllChildren(it, stat.into()))?
            }
            Read::Children { path, after, limit } => {
                Found::Children(reader.page(&path, &after, limit)?)
            }
            Read::Descendants(path) => Found::Count(reader.descendants(&path)?),
            Read::Ephemerals(prefix) => {
                let wanted = reader.ephemerals().filter(|path| path.as_str().starts_with(&prefix));
                Found::Paths(wanted.cloned().collect())
            }
            Read::Principals => Found::Principals(reader.principals().into()),
            Read::Holders(path) => Found::Holders(reader.holders(&path)?),
            Read::Locks { path, from, limit } => {
                Found::Locks(reader.viewer().locks(&path, from.as_ref(), limit)?)
            }
            Read::Sessions(after) => {
                let (page, next) = reader.viewer().sessions(after);
                Found::Sessions(page, next)
            }
            Read::Deadlocks(under) => {
                Found::Deadlocks(reader.viewer().deadlocks(&under, unix_ms()).shown)
            }
            Read::Users => Found::Users(reader.users()?.clone()),
            Read::Several(reads) => self.run_all(reads)?,
            Read::ThenWatch { read, path, trigger, if_missing } => {
                let found = self.run(*read);
                let is_missing = |why: &Refusal| if_missing && why.code() == Code::NoNode;
                if found.as_ref().err().is_none_or(is_missing)
                    && (!if_missing || reader.check_granted(&path).is_ok())
                {
                    self.watches.add(id, &path, Watch::Trigger(trigger))?;
                }
                found?
            }
            Read::Watch { path, watch, after } => self.watch(&path, watch, after)?,
            Read::RestoreTriggers { seen, triggers } => {
                triggers.into_iter().try_for_each(|(it, path)| self.restore(seen, it, &path))?;
                Found::Nothing
            }
            Read::Unwatch(number) => {
                self.watches.remove_numbered(id, number);
                Found::Nothing
            }
            Read::RemoveTriggers { path, triggers, only_check } => {
                let each = || triggers.iter().copied().map(Watch::Trigger);
                let had = each().any(|watch| self.watches.has(id, &path, watch));
                each().filter(|_| !only_check).for_each(|it| self.watches.remove(id, &path, it));
                Found::HadTrigger(had)
            }
        })
    }

    /// Sets the watch of a long read, and returns the rest, which can run on a copy of the state.
    pub fn set_watch_of(&mut self, read: Read) -> Result<Read, Refusal> {
        let Read::ThenWatch { read, path, trigger, if_missing } = read else { return Ok(read) };
        // It needs the same rights as a listing.
        let check = Read::Value(locate(&path)?).into();
        self.run(Read::ThenWatch { read: check, path, trigger, if_missing }).map(|_| *read)
    }

    fn run_all(&mut self, reads: Vec<Read>) -> Result<Found, Refusal> {
        let mut total = 0;
        let each = reads.into_iter().map(|read| {
            let found = self.run(read);
            total += weight(&found);
            let too_much =
                || Refusal::new(Code::LimitExceeded, "the reads find too much; split them");
            (total < MAX_UNREAD_BYTES / 4).then_some(found).ok_or_else(too_much)
        });
        each.collect::<Result<_, _>>().map(Found::Several)
    }

    fn watch(&mut self, path: &str, watch: Watch, after: Option<u64>) -> Result<Found, Refusal> {
        self.reader.check_granted(path)?;
        self.watches.add(self.connection, path, watch)?;
        let replay = |after| self.watches.replay((path, watch), (after, self.cursor), self.reader);
        let missed = after.and_then(replay);
        let cursor = after.filter(|_| missed.is_some()).unwrap_or(self.cursor);
        let gap = after.is_some() && missed.is_none();
        self.missed.extend(missed.into_iter().flatten());
        Ok(Found::Watching { cursor, gap })
    }

    /// Fires a one-shot trigger that has missed its change, and sets any other.
    fn restore(&mut self, seen: i64, awaited: Awaited, path: &str) -> Result<(), Refusal> {
        use {Awaited::*, Trigger::*};
        let stat = locate(path).ok().and_then(|path| self.reader.peek(&path));
        let is_granted = self.reader.check_granted(path).is_ok();
        let is_new = |zxid: Zxid| zxid.get().cast_signed() > seen;
        let mut set = |trigger| self.watches.add(self.connection, path, Watch::Trigger(trigger));
        let kind = match (awaited, stat) {
            // Whatever the node's state. The client then asks, learns that its grant is gone, and stops waiting.
            (Change(Data), _) if !is_granted => EventKind::Node(ChangeKind::Set),
            (Change(Children), _) if !is_granted => EventKind::Children,
            _ if !is_granted => return Ok(()),
            (Creation, Some(_)) => EventKind::Node(ChangeKind::Created),
            (Creation, None) => return set(Data),
            (Change(Data | Children), None) => EventKind::Node(ChangeKind::Deleted),
            (Change(Data), Some(it)) if is_new(it.modified_zxid) => {
                EventKind::Node(ChangeKind::Set)
            }
            (Change(Children), Some(it)) if is_new(it.children_zxid) => EventKind::Children,
            (Change(trigger), _) => return set(trigger),
        };
        self.missed.push(Event { watch: None, kind, path: path.into(), position: None });
        Ok(())
    }
}
