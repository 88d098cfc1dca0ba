//! Reading format 1, which is a dump of the structures that release 0.1.0 had in memory.
//!
//! These types repeat them field for field. A map is stored as a list of pairs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::{Path, Refusal, SessionId, Token, Zxid};
use serde::Deserialize;

use super::{Cluster, Content, Fact, Inconsistent, Life, Loader, Queued, Record};
use crate::access::{Acl, User};
use crate::command::{AcquisitionId, Identity, Mode, Pass, Quotas, Secret};
use crate::credentials::Principal;
use crate::effect::{Applied, Outcome, Phase};
use crate::incident::{Holder, Incident};
use crate::locks::{Options, StoredAcquisition, StoredEntry};
use crate::sessions::{Answer, Block, Ownership};
use crate::state::State;
use crate::version::FIRST_VERSION;

/// A state as release 0.1.0 stored it.
#[derive(Deserialize)]
pub struct StateInFormat1 {
    zxid: Zxid,
    /// By depth and path.
    nodes: Vec<((u64, Path), Znode)>,
    cursor: u64,
    _data_bytes: i64,
    sessions: Vec<(SessionId, Session)>,
    _ephemerals: Vec<(SessionId, Path)>,
    acquisitions: Vec<(AcquisitionId, Acquisition)>,
    entries: BTreeMap<Place, Entry>,
    _semaphores: Vec<(u64, Semaphore)>,
    _recipes: Vec<(u64, [i64; 3])>,
    _waiters: u64,
    _permits: u64,
    quotas: Quotas,
    releases: u64,
    wakeups: u64,
    users: Vec<(String, User)>,
    _anonymous_sessions: u64,
    members: Vec<(u64, Option<String>)>,
    retired: Vec<u64>,
    quarantine_ms: u64,
    incidents: [Vec<Arc<Incident>>; 2],
    last_incident: u64,
}

/// The id of a lock's node, and a sequence number.
type Place = (u64, u64);
type Semaphore = (u32, Vec<u32>, Option<u64>);

#[derive(Deserialize)]
struct Znode {
    _id: u64,
    kind: Kind,
    value: Option<Bytes>,
    version: u64,
    acl: Acl,
    acl_version: u64,
    _children: u64,
    children_version: u64,
    children_created: u64,
    created_zxid: Zxid,
    modified_zxid: Zxid,
    children_zxid: Zxid,
    created_ms: u64,
    modified_ms: u64,
}

#[derive(Deserialize)]
enum Kind {
    Persistent,
    Ephemeral(SessionId, Option<Place>),
    Container,
    Implicit,
    Ttl { ttl_ms: u64, lapsed: bool },
    LingeringContainer,
    Contender(Place),
}

#[derive(Deserialize)]
struct Session {
    secret: Secret,
    timeout_ms: u64,
    opened_ms: u64,
    identity: Arc<Identity>,
    ownership: Ownership,
    block: Option<Box<Block>>,
    principals: Vec<Principal>,
    epoch: u64,
    applied: u64,
    acknowledged: u64,
    answers: Vec<(u64, Kept)>,
    _answer_bytes: u64,
    _owned: u64,
}

#[derive(Deserialize)]
enum Kept {
    NeverDone,
    Refused(Refusal),
    NeverAnAcquisition,
    Busy(Box<Holder>),
    Committed(Vec<Applied>),
}

#[derive(Deserialize)]
struct Acquisition {
    phase: Phase,
    identity: Arc<Identity>,
    label: String,
    since_ms: u64,
    token: Token,
    places: Vec<Place>,
    _blocked: u64,
    at_least_ms: u64,
    at_most_ms: Option<u64>,
    session_timeout_ms: u64,
    pass: Option<Pass>,
}

#[derive(Deserialize)]
struct Entry {
    path: Path,
    mode: Mode,
    owner: Option<AcquisitionId>,
    watch: Option<Watch>,
    slots: Vec<u32>,
    plain_since_ms: u64,
}

#[derive(Deserialize)]
enum Watch {
    Entry { _number: u64 },
    Lock,
}

impl TryFrom<StateInFormat1> for State {
    type Error = Inconsistent;

    fn try_from(mut old: StateInFormat1) -> Result<Self, Inconsistent> {
        let mut loader = Loader::default();
        let mut load = |fact| loader.push(Record(fact));
        let entry_at = |place| {
            old.entries.get(&place).ok_or_else(|| Inconsistent("a queue lacks an entry".into()))
        };
        load(Fact::Cluster(Cluster {
            version: FIRST_VERSION,
            limits: Vec::new(),
            quotas: old.quotas,
            zxid: old.zxid,
            cursor: old.cursor,
            releases: old.releases,
            wakeups: old.wakeups,
            quarantine_ms: old.quarantine_ms,
            last_incident: old.last_incident,
        }))?;
        old.members.into_iter().try_for_each(|(id, address)| load(Fact::Member(id, address)))?;
        old.retired.into_iter().try_for_each(|id| load(Fact::RetiredMember(id)))?;
        old.users.into_iter().try_for_each(|(name, user)| load(Fact::User(name, user)))?;
        let mut owners: BTreeSet<_> = old.sessions.iter().map(|(id, _)| *id).collect();
        for (id, session) in old.sessions {
            session.facts(id).try_for_each(&mut load)?;
        }
        old.nodes
            .sort_by(|((_, a), _), ((_, b), _)| a.as_str().split('/').cmp(b.as_str().split('/')));
        let mut entry_nodes = BTreeMap::new();
        for ((depth, path), node) in old.nodes {
            let entry = node.kind.place().map(entry_at).transpose()?;
            match entry.and_then(|entry| entry.owner) {
                Some(owner) => _ = entry_nodes.insert(owner, (node.created_ms, node.value)),
                None => load(node.fact(depth as u32, &path, entry))?,
            }
        }
        for (id, acquisition) in old.acquisitions {
            if owners.insert(id.session) {
                let Acquisition { identity, session_timeout_ms, .. } = &acquisition;
                load(Fact::EndedOwner(id.session, identity.clone(), *session_timeout_ms))?;
            }
            let (asked_ms, value) = entry_nodes.remove(&id).unwrap_or_default();
            load(acquisition.fact(id, asked_ms, value.unwrap_or_default(), entry_at)?)?;
        }
        if !entry_nodes.is_empty() {
            return Err(Inconsistent("an entry lacks its owner".into()));
        }
        old.incidents.into_iter().flatten().map(Fact::Incident).try_for_each(load)?;
        loader.finish()
    }
}

impl Session {
    fn facts(self, id: SessionId) -> impl Iterator<Item = Fact> {
        let answers = self.answers.into_iter().filter_map(move |(number, kept)| {
            let answer = match kept {
                Kept::NeverDone | Kept::NeverAnAcquisition => None,
                Kept::Refused(refusal) => Answer::of(&Ok(Outcome::Refused(refusal))),
                Kept::Busy(holder) => Some(Answer::Busy(holder)),
                Kept::Committed(steps) => Some(Answer::Committed(steps)),
            };
            Some(Fact::Answer(id, number, answer?))
        });
        let session = super::Session {
            id,
            secret: self.secret,
            timeout_ms: self.timeout_ms,
            opened_ms: self.opened_ms,
            identity: self.identity,
            ownership: self.ownership,
            block: self.block,
            principals: self.principals,
            epoch: self.epoch,
            applied: self.applied,
            acknowledged: self.acknowledged,
        };
        std::iter::once(Fact::Session(session)).chain(answers)
    }
}

impl Kind {
    fn place(&self) -> Option<Place> {
        match *self {
            Self::Ephemeral(_, place) => place,
            Self::Contender(place) => Some(place),
            _ => None,
        }
    }
}

impl Znode {
    fn fact(self, depth: u32, path: &Path, entry: Option<&Entry>) -> Fact {
        let life = match self.kind {
            Kind::Persistent | Kind::Contender(_) => Some(Life::Persistent),
            Kind::Ephemeral(owner, _) => Some(Life::Ephemeral(owner)),
            Kind::Container => Some(Life::Container),
            Kind::Implicit => None,
            Kind::Ttl { ttl_ms, lapsed } => Some(Life::Ttl { ttl_ms, lapsed }),
            Kind::LingeringContainer => Some(Life::LingeringContainer),
        };
        let content = life.map(|life| Content {
            life,
            value: self.value,
            version: self.version,
            acl: self.acl,
            acl_version: self.acl_version,
            modified_zxid: self.modified_zxid,
            modified_ms: self.modified_ms,
            queued: entry
                .map(|it| Queued { is_admitted: it.watch.is_none(), since_ms: it.plain_since_ms }),
        });
        Fact::Node(super::Node {
            depth,
            name: path.name().into(),
            created_zxid: self.created_zxid,
            created_ms: self.created_ms,
            children_zxid: self.children_zxid,
            children_version: self.children_version,
            children_created: self.children_created,
            content,
        })
    }
}

impl Acquisition {
    /// `asked_ms` and `value` are those of its entries' nodes.
    fn fact<'a>(
        self,
        id: AcquisitionId,
        asked_ms: u64,
        value: Bytes,
        entry_at: impl Fn(Place) -> Result<&'a Entry, Inconsistent>,
    ) -> Result<Fact, Inconsistent> {
        let Self { phase, label, since_ms, token, at_least_ms, at_most_ms, pass, .. } = self;
        let entries = self.places.into_iter().map(|place @ (_, number)| {
            let Entry { path, mode, watch, slots, .. } = entry_at(place)?;
            let lock = path.parent().unwrap_or_else(Path::root);
            Ok(StoredEntry {
                lock,
                number,
                mode: *mode,
                admitted: watch.is_none().then(|| slots.clone()),
            })
        });
        let entries = entries.collect::<Result<_, _>>()?;
        let options = Options { label, value, at_least_ms, at_most_ms };
        Ok(Fact::Acquisition(StoredAcquisition {
            id,
            phase,
            token,
            asked_ms,
            since_ms,
            pass,
            options,
            entries,
        }))
    }
}
