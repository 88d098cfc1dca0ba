//! From records to the state.

use std::sync::Arc;

use quorlock_proto::SessionId;

use super::{Cluster, Content, Fact, Life, Node, Record, Session};
use crate::access::Users;
use crate::locks::{Entry, Owner, StoredAcquisition};
use crate::state::State;
use crate::tree::{Kind, Position, TreeLoader};
use crate::{sessions, tree};

/// Records that no state can have given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Inconsistent(pub(super) String);

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Inconsistent> {
    if holds { Ok(()) } else { Err(Inconsistent(problem())) }
}

/// Builds a state from its records, in the order of [`records`](super::records).
#[derive(Debug, Default)]
pub struct Loader {
    /// None until the first record.
    state: Option<State>,
    /// Until a record comes that needs the whole tree.
    tree: Option<TreeLoader>,
}

impl Loader {
    /// Takes the next record.
    pub fn push(&mut self, Record(fact): Record) -> Result<(), Inconsistent> {
        let Some(state) = &mut self.state else {
            let Fact::Cluster(cluster) = fact else {
                return Err(Inconsistent("the cluster's own record is not the first".into()));
            };
            self.tree = Some(TreeLoader::new(cluster.cursor));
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
            Fact::Session(session) => load_session(state, session)?,
            Fact::Answer(id, number, answer) => {
                let unknown = || Inconsistent(format!("an answer is for the unknown session {id}"));
                state.sessions.get_mut(id).ok_or_else(unknown)?.answers.keep(number, answer);
            }
            Fact::Node(node) => {
                let problem =
                    Inconsistent(format!("the node {:?} cannot be where it is", node.name));
                self.tree.as_mut().and_then(|tree| load_node(state, tree, node)).ok_or(problem)?;
            }
            Fact::EndedOwner(id, identity, timeout_ms) => {
                let mut owner = Owner::new(identity, timeout_ms);
                owner.has_ended = true;
                let is_new = state.znodes.locks.add_owner(id, owner);
                require(is_new, || format!("the acquisitions of session {id} come twice"))?;
            }
            Fact::Acquisition(acquisition) => {
                finish_tree(state, self.tree.take())?;
                load_acquisition(state, acquisition)?;
            }
            Fact::Incident(incident) => Arc::make_mut(&mut state.history).keep(incident, u64::MAX),
            Fact::Chore(chore) => state.backlog.push(chore),
        }
        Ok(())
    }

    /// The state, after its last record.
    pub fn finish(self) -> Result<State, Inconsistent> {
        let mut state = self.state.ok_or_else(|| Inconsistent("it has no records".into()))?;
        finish_tree(&mut state, self.tree)?;
        match state.znodes.locks.queues.find_disorder() {
            Some(lock) => Err(Inconsistent(format!("the queue of {lock} breaks the queue rule"))),
            None => Ok(state),
        }
    }
}

impl From<Cluster> for State {
    fn from(cluster: Cluster) -> Self {
        let mut state = Self { zxid: cluster.zxid, users: Users::none(), ..Self::default() };
        let (rules, locks) = (&mut state.rules, &mut state.znodes.locks);
        (rules.version, rules.quotas) = (cluster.version, cluster.quotas);
        rules.quarantine_ms = cluster.quarantine_ms;
        rules.limits.update(&cluster.limits);
        (locks.releases, locks.wakeups) = (cluster.releases, cluster.wakeups);
        Arc::make_mut(&mut state.history).last_number = cluster.last_incident;
        state
    }
}

fn finish_tree(state: &mut State, tree: Option<TreeLoader>) -> Result<(), Inconsistent> {
    if let Some(tree) = tree {
        let problem = || Inconsistent("a node comes twice, or a built-in one is missing".into());
        state.znodes.tree = tree.finish().ok_or_else(problem)?;
    }
    Ok(())
}

fn load_session(state: &mut State, record: Session) -> Result<(), Inconsistent> {
    let Session { id, epoch, applied, acknowledged, .. } = record;
    require(acknowledged <= applied, || format!("session {id} acknowledges too much"))?;
    let session = sessions::Session {
        secret: record.secret,
        timeout_ms: record.timeout_ms,
        opened_ms: record.opened_ms,
        identity: record.identity,
        ownership: record.ownership,
        block: record.block,
        principals: record.principals,
        epoch,
        applied,
        acknowledged,
        answers: <_>::default(),
    };
    let owner = Owner::new(session.identity.clone(), session.timeout_ms);
    let is_new = id != SessionId::default()
        && state.znodes.locks.add_owner(id, owner)
        && state.sessions.add(id, session);
    require(is_new, || format!("session {id} comes twice"))
}

fn load_node(state: &mut State, tree: &mut TreeLoader, record: Node) -> Option<()> {
    let queued = record.content.as_ref().and_then(|content| content.queued);
    let content = record.content.map_or(Some(None), |it| load_content(state, it).map(Some))?;
    let mut node =
        tree::Node::stored(content, [record.created_zxid, record.children_zxid], record.created_ms);
    (node.children_version, node.children_created) =
        (record.children_version, record.children_created);
    tree.push(record.depth as usize, &record.name, node)?;
    let Some(queued) = queued else { return Some(()) };
    let (path, parent) = tree.latest()?;
    let entry =
        Entry::plain(&path, queued.since_ms).filter(|it| it.number < parent.children_created);
    let lock = Position::at(&path).parent().to_path();
    state.znodes.locks.queues.put_back(&lock, entry?, queued.is_admitted.then(Vec::new))
}

fn load_content(state: &State, record: Content) -> Option<tree::Content> {
    let Content { value, version, acl, acl_version, modified_zxid, modified_ms, .. } = record;
    let kind = match (record.life, record.queued.is_some()) {
        (Life::Persistent, false) => Kind::Persistent,
        (Life::Persistent, true) => Kind::Contender,
        (Life::Ephemeral(owner), is_queued) => {
            state.sessions.get(owner).map(|_| Kind::Ephemeral { owner, is_queued })?
        }
        (_, true) => return None,
        (Life::Container, _) => Kind::Container,
        (Life::Ttl { ttl_ms, lapsed }, _) => Kind::Ttl { ttl_ms, lapsed },
        (Life::LingeringContainer, _) => Kind::LingeringContainer,
    };
    Some(tree::Content { kind, value, version, acl, acl_version, modified_zxid, modified_ms })
}

fn load_acquisition(state: &mut State, record: StoredAcquisition) -> Result<(), Inconsistent> {
    let (id, znodes) = (record.id, &mut state.znodes);
    let have_nodes =
        record.entries.iter().all(|it| znodes.tree.put_back_entry(&it.lock, it.number).is_some());
    require(have_nodes && znodes.locks.put_back(record).is_some(), || {
        format!("acquisition {} of session {} cannot have its entries", id.number, id.session)
    })
}
