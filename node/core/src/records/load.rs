//! From records to the state.

use std::sync::Arc;

use quorlock_proto::Path;

use super::{Acquisition, Cluster, Fact, Life, Node, Record, Session};
use crate::queues::{Entry, Place};
use crate::tree::Tree;
use crate::znode::{Kind, Znode};
use crate::{AcquisitionId, State, Users, acquisitions, sessions};

/// Records that no state can have given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Inconsistent(pub(super) String);

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Inconsistent> {
    if holds { Ok(()) } else { Err(Inconsistent(problem())) }
}

/// Builds a state from its records, in the order of [`State::records`].
#[derive(Debug, Default)]
pub struct Loader {
    /// None until the first record.
    state: Option<State>,
    /// Entries whose acquisition is still to come.
    unclaimed: usize,
}

impl Loader {
    /// Takes the next record.
    pub fn push(&mut self, Record(fact): Record) -> Result<(), Inconsistent> {
        let Some(state) = &mut self.state else {
            let Fact::Cluster(cluster) = fact else {
                return Err(Inconsistent("the cluster's own record is not the first".into()));
            };
            self.state = Some(cluster.into());
            return Ok(());
        };
        match fact {
            Fact::Cluster(_) => return Err(Inconsistent("the cluster has two records".into())),
            Fact::Member(id, address) => {
                Arc::make_mut(&mut state.directory).members.insert(id, address);
            }
            Fact::RetiredMember(id) => _ = Arc::make_mut(&mut state.directory).retired.insert(id),
            Fact::User(name, user) => state.users.put_back(name, user),
            Fact::Session(session) => state.load_session(session)?,
            Fact::Answer(id, number, answer) => {
                let unknown = || Inconsistent(format!("an answer is for the unknown session {id}"));
                state.sessions.get_mut(&id).ok_or_else(unknown)?.answers.keep(number, answer);
            }
            Fact::Node(node) => {
                self.unclaimed += node.entry.iter().filter(|it| it.acquisition.is_some()).count();
                state.load_node(node)?;
            }
            Fact::Acquisition(acquisition) => {
                self.unclaimed -= state.load_acquisition(acquisition)?;
            }
            Fact::Incident(incident) => Arc::make_mut(&mut state.history).keep(incident, u64::MAX),
        }
        Ok(())
    }

    /// The state, after its last record.
    pub fn finish(self) -> Result<State, Inconsistent> {
        let mut state = self.state.ok_or_else(|| Inconsistent("it has no records".into()))?;
        require(self.unclaimed == 0, || format!("{} entries lack their owner", self.unclaimed))?;
        state.queues.recount();
        Ok(state)
    }
}

impl From<Cluster> for State {
    fn from(cluster: Cluster) -> Self {
        let mut state = Self {
            version: cluster.version,
            quotas: cluster.quotas,
            zxid: cluster.zxid,
            tree: Tree::at_cursor(cluster.cursor),
            releases: cluster.releases,
            wakeups: cluster.wakeups,
            quarantine_ms: cluster.quarantine_ms,
            users: Users::none(),
            ..Self::default()
        };
        state.limits.update(&cluster.limits);
        Arc::make_mut(&mut state.history).last_number = cluster.last_incident;
        state
    }
}

impl State {
    fn load_session(&mut self, record: Session) -> Result<(), Inconsistent> {
        let Session { id, epoch, applied, acknowledged, .. } = record;
        require(acknowledged <= applied, || format!("session {id} acknowledges too much"))?;
        self.anonymous_sessions += u64::from(record.ownership.is_anonymous());
        let session = sessions::Session {
            secret: record.secret,
            timeout_ms: record.timeout_ms,
            opened_ms: record.opened_ms,
            identity: record.identity,
            ownership: record.ownership,
            bar: record.bar,
            principals: record.principals,
            epoch,
            applied,
            acknowledged,
            answers: <_>::default(),
            owned: 0,
        };
        require(self.sessions.insert(id, session).is_none(), || format!("session {id} comes twice"))
    }

    fn load_node(&mut self, record: Node) -> Result<(), Inconsistent> {
        let Node { path, life, entry, .. } = record;
        let misplaced = || Inconsistent(format!("{path} comes twice, or lacks its parent"));
        let mut place = None;
        let mut owner = None;
        if let Some(entry) = entry {
            let lock = path.parent().and_then(|lock| self.tree.get(&lock)).ok_or_else(misplaced)?;
            let at = *place.insert(Place { lock: lock.id, number: entry.number });
            owner = match (life, entry.acquisition) {
                (Life::Ephemeral(session), Some(number)) => Some(AcquisitionId { session, number }),
                (Life::Ephemeral(_) | Life::Persistent, None) => None,
                _ => return Err(Inconsistent(format!("{path} cannot be an entry of a queue"))),
            };
            let super::Entry { mode, watch, slots, plain_since_ms, .. } = entry;
            let fits = slots.iter().all(|slot| (*slot as usize) < mode.size());
            let entry = Entry { path: path.clone(), mode, owner, watch, slots, plain_since_ms };
            require(fits && self.queues.put_back(at, entry), || {
                format!("{path} has a place or a slot that it cannot have")
            })?;
        }
        let kind = match life {
            Life::Persistent => place.map_or(Kind::Persistent, Kind::Contender),
            Life::Ephemeral(session) => {
                if owner.is_none() {
                    let is_open = self.sessions.contains_key(&session);
                    require(is_open, || format!("{path} is of the unknown session {session}"))?;
                    self.ephemerals.insert((session, path.clone()));
                    self.count_owned(session, 1);
                }
                Kind::Ephemeral { owner: session, place }
            }
            Life::Container => Kind::Container,
            Life::Implicit => Kind::Implicit,
            Life::Ttl { ttl_ms, lapsed } => Kind::Ttl { ttl_ms, lapsed },
            Life::LingeringContainer => Kind::LingeringContainer,
        };
        let node = Znode {
            id: record.id,
            kind,
            value: record.value,
            version: record.version,
            acl: record.acl,
            acl_version: record.acl_version,
            children: 0,
            children_version: record.children_version,
            children_created: record.children_created,
            created_zxid: record.created_zxid,
            modified_zxid: record.modified_zxid,
            children_zxid: record.children_zxid,
            created_ms: record.created_ms,
            modified_ms: record.modified_ms,
        };
        self.tree.put_back(path.clone(), node).ok_or_else(misplaced)
    }

    /// Returns how many entries it claims.
    fn load_acquisition(&mut self, record: Acquisition) -> Result<usize, Inconsistent> {
        let id = record.id;
        let its_own = |path: &Path| {
            let place = self.tree.get(path)?.kind.place()?;
            (self.queues.get(place).owner == Some(id)).then_some(place)
        };
        let places: Vec<_> = record.entries.iter().filter_map(its_own).collect();
        let distinct = places.iter().collect::<std::collections::BTreeSet<_>>().len();
        require(
            distinct > 0
                && distinct == record.entries.len()
                && !self.acquisitions.contains_key(&id),
            || format!("acquisition {} of session {} lacks its entries", id.number, id.session),
        )?;
        let entries = || places.iter().map(|place| self.queues.get(*place));
        let units: usize = entries().map(|entry| entry.mode.units()).sum();
        // Shared with its session, as it was before it was stored.
        let shared = self.sessions.get(&id.session).map(|session| &session.identity);
        let acquisition = acquisitions::Acquisition {
            phase: record.phase,
            identity: shared
                .filter(|it| **it == record.identity)
                .cloned()
                .unwrap_or(record.identity),
            label: record.label,
            since_ms: record.since_ms,
            token: record.token,
            blocked: entries().filter(|entry| entry.watch.is_some()).count(),
            places,
            at_least_ms: record.at_least_ms,
            at_most_ms: record.at_most_ms,
            session_timeout_ms: record.session_timeout_ms,
            pass: record.pass,
        };
        self.count_owned(id.session, units.cast_signed());
        self.acquisitions.insert(id, acquisition);
        Ok(distinct)
    }
}
