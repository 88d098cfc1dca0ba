//! From the state to its records.

use quorlock_proto::{Path, SessionId};

use super::{Acquisition, Cluster, Entry, Fact, Life, Node, Record, Session};
use crate::znode::{Kind, Znode};
use crate::{AcquisitionId, State, acquisitions, queues, sessions};

impl State {
    /// The whole state. Each record is made when it is asked for, and equal states give equal streams.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let members = self.directory.members.iter();
        let sessions = self.sessions.iter().flat_map(|(id, session)| {
            let answers = session.answers.iter();
            std::iter::once(Fact::Session(Session::of(*id, session)))
                .chain(answers.map(|(number, answer)| Fact::Answer(*id, *number, answer.clone())))
        });
        let nodes = self.tree.iter().map(|(path, node)| {
            let entry = node.kind.place().map(|at| Entry::of(at.number, self.queues.get(at)));
            Fact::Node(Node::of(path, node, entry))
        });
        std::iter::once(Fact::Cluster(self.cluster_record()))
            .chain(members.map(|(id, address)| Fact::Member(*id, address.clone())))
            .chain(self.directory.retired.iter().copied().map(Fact::RetiredMember))
            .chain(self.users.iter().map(|(name, user)| Fact::User(name.clone(), user.clone())))
            .chain(sessions)
            .chain(nodes)
            .chain(self.acquisitions.iter().map(|(id, each)| self.acquisition_record(*id, each)))
            .chain(self.history.iter().cloned().map(Fact::Incident))
            .map(Record)
    }

    fn cluster_record(&self) -> Cluster {
        Cluster {
            version: self.version,
            limits: self.limits.to_list(self.version),
            quotas: self.quotas,
            zxid: self.zxid,
            cursor: self.tree.cursor(),
            releases: self.releases,
            wakeups: self.wakeups,
            quarantine_ms: self.quarantine_ms,
            last_incident: self.history.last_number,
        }
    }

    fn acquisition_record(&self, id: AcquisitionId, of: &acquisitions::Acquisition) -> Fact {
        Fact::Acquisition(Acquisition {
            id,
            phase: of.phase,
            identity: of.identity.clone(),
            label: of.label.clone(),
            since_ms: of.since_ms,
            token: of.token,
            entries: of.places.iter().map(|place| self.queues.get(*place).path.clone()).collect(),
            at_least_ms: of.at_least_ms,
            at_most_ms: of.at_most_ms,
            session_timeout_ms: of.session_timeout_ms,
            pass: of.pass,
        })
    }
}

impl Session {
    fn of(id: SessionId, session: &sessions::Session) -> Self {
        Self {
            id,
            secret: session.secret,
            timeout_ms: session.timeout_ms,
            opened_ms: session.opened_ms,
            identity: session.identity.clone(),
            ownership: session.ownership.clone(),
            bar: session.bar.clone(),
            principals: session.principals.clone(),
            epoch: session.epoch,
            applied: session.applied,
            acknowledged: session.acknowledged,
        }
    }
}

impl Node {
    fn of(path: &Path, node: &Znode, entry: Option<Entry>) -> Self {
        Self {
            path: path.clone(),
            id: node.id,
            life: match node.kind {
                Kind::Persistent | Kind::Contender(_) => Life::Persistent,
                Kind::Ephemeral { owner, .. } => Life::Ephemeral(owner),
                Kind::Container => Life::Container,
                Kind::Implicit => Life::Implicit,
                Kind::Ttl { ttl_ms, lapsed } => Life::Ttl { ttl_ms, lapsed },
                Kind::LingeringContainer => Life::LingeringContainer,
            },
            value: node.value.clone(),
            acl: node.acl.clone(),
            version: node.version,
            acl_version: node.acl_version,
            children_version: node.children_version,
            children_created: node.children_created,
            created_zxid: node.created_zxid,
            modified_zxid: node.modified_zxid,
            children_zxid: node.children_zxid,
            created_ms: node.created_ms,
            modified_ms: node.modified_ms,
            entry,
        }
    }
}

impl Entry {
    fn of(number: u64, entry: &queues::Entry) -> Self {
        Self {
            number,
            mode: entry.mode,
            acquisition: entry.owner.map(|id| id.number),
            watch: entry.watch,
            slots: entry.slots.clone(),
            plain_since_ms: entry.plain_since_ms,
        }
    }
}
