//! Reads from this node's replica as it is, which may be stale, as ZooKeeper clients expect. A read
//! and the trigger that it arms are one step.
//!
//! Paths are plain text here: one that is malformed names no node, and is no error.

use bytes::Bytes;
use quorlock_core::{ConnectionId, Principal, Rule, Stat, State};
use quorlock_proto::limits::MAX_UNREAD_BYTES;
use quorlock_proto::{Code, Path, Refusal, SessionId};

use super::queries::weight_of_paths;
use super::triggers::{Event, EventKind, Trigger, Triggers};

pub(crate) enum Lookup {
    /// Only keeps its place among the answers.
    Nothing,
    /// It arms its trigger even if the node is missing.
    Stat {
        path: String,
        arm: bool,
    },
    Value {
        path: String,
        arm: bool,
    },
    Children {
        path: String,
        arm: bool,
    },
    Acl(String),
    Descendants(String),
    /// Those of this session whose paths start so.
    Ephemerals(String),
    Principals,
    /// All as of one moment. Each works or fails by itself.
    Several(Vec<Lookup>),
    Arm(String, Trigger),
    /// The triggers of an earlier connection, which had heard of the changes up to `seen`.
    Rearm {
        seen: i64,
        triggers: Vec<(Awaited, String)>,
    },
    /// Finds whether any of these is armed.
    Disarm {
        path: String,
        triggers: &'static [Trigger],
        only_check: bool,
    },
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
    Children(Vec<Path>, Box<Stat>),
    Acl(Vec<Rule>, Box<Stat>),
    Count(usize),
    Paths(Vec<Path>),
    Principals(Vec<Principal>),
    Several(Vec<Result<Found, Refusal>>),
    Armed(bool),
}

impl Found {
    pub(super) fn weight(found: &Result<Self, Refusal>) -> usize {
        size_of::<Stat>()
            + match found {
                Ok(Self::Value(Some(value), _)) => value.len(),
                Ok(Self::Children(paths, _) | Self::Paths(paths)) => weight_of_paths(paths),
                Ok(Self::Acl(rules, _)) => rules.iter().map(|rule| rule.id.len()).sum(),
                Ok(Self::Several(each)) => each.iter().map(Self::weight).sum(),
                Ok(_) => 0,
                Err(refusal) => refusal.message().len(),
            }
    }
}

fn locate(text: &str) -> Result<Path, Refusal> {
    // ZooKeeper keeps the root under that name too.
    let text = if text.is_empty() { "/" } else { text };
    let path = Path::well_formed(text).ok().filter(|path| path.as_str() == text);
    path.ok_or_else(|| Refusal::new(Code::NoNode, "a malformed path names no node"))
}

/// One connection's lookups.
pub(super) struct Looker<'a> {
    pub connection: ConnectionId,
    pub session: SessionId,
    pub state: &'a State,
    pub triggers: &'a mut Triggers,
    /// Events that are to be sent ahead of the answer.
    pub missed: Vec<Event>,
}

impl Looker<'_> {
    pub fn run(&mut self, lookup: Lookup) -> Result<Found, Refusal> {
        let reader = self.state.reader(self.session);
        Ok(match lookup {
            Lookup::Nothing => Found::Nothing,
            Lookup::Stat { path, arm } => {
                let node = locate(&path).and_then(|path| reader.stat(&path));
                let is_denied = node.as_ref().is_err_and(|why| why.code() != Code::NoNode);
                let arms = arm && !is_denied && reader.check_granted(&path).is_ok();
                self.arm_if(arms, &path, Trigger::Data)?;
                Found::Stat(node?.into())
            }
            Lookup::Value { path, arm } => {
                let (value, stat) = reader.get(&locate(&path)?)?;
                self.arm_if(arm, &path, Trigger::Data)?;
                Found::Value(value, stat.into())
            }
            Lookup::Children { path, arm } => {
                let (children, stat) = reader.children(&locate(&path)?)?;
                self.arm_if(arm, &path, Trigger::Children)?;
                Found::Children(children, stat.into())
            }
            Lookup::Acl(path) => {
                let (rules, stat) = reader.acl(&locate(&path)?)?;
                Found::Acl(rules, stat.into())
            }
            Lookup::Descendants(path) => Found::Count(reader.descendants(&locate(&path)?)?),
            Lookup::Ephemerals(prefix) => {
                let wanted = reader.ephemerals().filter(|path| path.as_str().starts_with(&prefix));
                Found::Paths(wanted.cloned().collect())
            }
            Lookup::Principals => Found::Principals(reader.principals().into()),
            Lookup::Several(lookups) => self.run_all(lookups)?,
            Lookup::Arm(path, trigger) => {
                reader.check_granted(&path)?;
                self.arm_if(true, &path, trigger).map(|()| Found::Nothing)?
            }
            Lookup::Rearm { seen, triggers } => {
                let granted =
                    triggers.into_iter().filter(|(_, at)| reader.check_granted(at).is_ok());
                for (awaited, path) in granted {
                    self.rearm(seen, awaited, path)?;
                }
                Found::Nothing
            }
            Lookup::Disarm { path, triggers, only_check } => {
                Found::Armed(self.triggers.disarm(self.connection, &path, triggers, only_check))
            }
        })
    }

    fn arm_if(&mut self, wanted: bool, path: &str, trigger: Trigger) -> Result<(), Refusal> {
        if wanted { self.triggers.arm(self.connection, path, trigger) } else { Ok(()) }
    }

    fn run_all(&mut self, lookups: Vec<Lookup>) -> Result<Found, Refusal> {
        let mut weight = 0;
        let each = lookups.into_iter().map(|lookup| {
            let found = self.run(lookup);
            weight += Found::weight(&found);
            let too_much =
                || Refusal::new(Code::LimitExceeded, "the reads find too much; split them");
            (weight < MAX_UNREAD_BYTES / 4).then_some(found).ok_or_else(too_much)
        });
        each.collect::<Result<_, _>>().map(Found::Several)
    }

    /// Fires a one-shot trigger that has missed its change, and arms any other.
    fn rearm(&mut self, seen: i64, awaited: Awaited, path: String) -> Result<(), Refusal> {
        use {Awaited::*, Trigger::*};
        let stat = locate(&path).ok().and_then(|path| self.state.peek(&path));
        let is_new = |zxid: quorlock_proto::Zxid| zxid.get().cast_signed() > seen;
        let kind = match (awaited, stat) {
            (Creation, Some(_)) => EventKind::Created,
            (Creation, None) => return self.arm_if(true, &path, Data),
            (Change(Data | Children), None) => EventKind::Deleted,
            (Change(Data), Some(stat)) if is_new(stat.modified_zxid) => EventKind::Set,
            (Change(Children), Some(stat)) if is_new(stat.children_zxid) => EventKind::Children,
            (Change(trigger), _) => return self.arm_if(true, &path, trigger),
        };
        self.missed.push(Event { kind, path: path.into(), zxid: None });
        Ok(())
    }
}
