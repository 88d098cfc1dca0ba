//! Reading format 1, which is a dump of the structures that release 0.1.0 had in memory.
//!
//! These types repeat them field for field. A map is stored as a list of pairs.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::{Path, Refusal, SessionId, Token, Zxid};
use serde::Deserialize;

use super::{Cluster, Fact, Inconsistent, Life, Loader, Record};
use crate::answers::Answer;
use crate::bars::Bar;
use crate::ownership::Ownership;
use crate::queues::Watch;
use crate::{
    Acl, AcquisitionId, Applied, FIRST_VERSION, Holder, Identity, Incident, Mode, Outcome, Pass,
    Phase, Principal, Quotas, Secret, State, User,
};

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
    id: u64,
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
    bar: Option<Box<Bar>>,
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

impl TryFrom<StateInFormat1> for State {
    type Error = Inconsistent;

    fn try_from(old: StateInFormat1) -> Result<Self, Inconsistent> {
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
        for (id, session) in old.sessions {
            session.facts(id).try_for_each(&mut load)?;
        }
        for ((_, path), node) in old.nodes {
            load(node.fact(path, entry_at)?)?;
        }
        for (id, acquisition) in old.acquisitions {
            load(acquisition.fact(id, entry_at)?)?;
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
            bar: self.bar,
            principals: self.principals,
            epoch: self.epoch,
            applied: self.applied,
            acknowledged: self.acknowledged,
        };
        std::iter::once(Fact::Session(session)).chain(answers)
    }
}

impl Znode {
    fn fact<'a>(
        self,
        path: Path,
        entry_at: impl Fn(Place) -> Result<&'a Entry, Inconsistent>,
    ) -> Result<Fact, Inconsistent> {
        let (life, place) = match self.kind {
            Kind::Persistent => (Life::Persistent, None),
            Kind::Ephemeral(owner, place) => (Life::Ephemeral(owner), place),
            Kind::Container => (Life::Container, None),
            Kind::Implicit => (Life::Implicit, None),
            Kind::Ttl { ttl_ms, lapsed } => (Life::Ttl { ttl_ms, lapsed }, None),
            Kind::LingeringContainer => (Life::LingeringContainer, None),
            Kind::Contender(place) => (Life::Persistent, Some(place)),
        };
        let entry = place.map(|place @ (_, number)| {
            entry_at(place).map(|entry| super::Entry {
                number,
                mode: entry.mode,
                acquisition: entry.owner.map(|id| id.number),
                watch: entry.watch,
                slots: entry.slots.clone(),
                plain_since_ms: entry.plain_since_ms,
            })
        });
        Ok(Fact::Node(super::Node {
            path,
            id: self.id,
            life,
            value: self.value,
            acl: self.acl,
            version: self.version,
            acl_version: self.acl_version,
            children_version: self.children_version,
            children_created: self.children_created,
            created_zxid: self.created_zxid,
            modified_zxid: self.modified_zxid,
            children_zxid: self.children_zxid,
            created_ms: self.created_ms,
            modified_ms: self.modified_ms,
            entry: entry.transpose()?,
        }))
    }
}

impl Acquisition {
    fn fact<'a>(
        self,
        id: AcquisitionId,
        entry_at: impl Fn(Place) -> Result<&'a Entry, Inconsistent>,
    ) -> Result<Fact, Inconsistent> {
        let entries = self.places.into_iter().map(|place| Ok(entry_at(place)?.path.clone()));
        Ok(Fact::Acquisition(super::Acquisition {
            id,
            phase: self.phase,
            identity: self.identity,
            label: self.label,
            since_ms: self.since_ms,
            token: self.token,
            entries: entries.collect::<Result<_, _>>()?,
            at_least_ms: self.at_least_ms,
            at_most_ms: self.at_most_ms,
            session_timeout_ms: self.session_timeout_ms,
            pass: self.pass,
        }))
    }
}
