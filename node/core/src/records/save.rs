//! From the state to its records.

use quorlock_proto::{Path, SessionId};

use super::{Cluster, Content, Fact, Life, Node, Queued, Record, Session};
use crate::command::AcquisitionId;
use crate::state::State;
use crate::tree::Kind;
use crate::znodes::{Znodes, place_of};
use crate::{sessions, tree};

/// The whole state. Each record is made when it is asked for, and equal states give equal streams.
pub fn records(state: &State) -> impl Iterator<Item = Record> {
    let State { directory, users, sessions, znodes, history, backlog, .. } = state;
    let sessions = sessions.iter().flat_map(|(id, session)| {
        let answers = session.answers.iter();
        std::iter::once(Fact::Session(Session::of(id, session)))
            .chain(answers.map(move |(number, answer)| Fact::Answer(id, number, answer.clone())))
    });
    let acquisitions = znodes.locks.owners().flat_map(move |&(session, ref owner)| {
        let theirs = owner.acquisitions().iter().map(move |&(number, ref each)| {
            Fact::Acquisition(znodes.locks.store(AcquisitionId { session, number }, each))
        });
        let ended = || Fact::EndedOwner(session, owner.identity.clone(), owner.timeout_ms);
        owner.has_ended.then(ended).into_iter().chain(theirs)
    });
    let chores = backlog.iter().cloned().map(Fact::Chore);
    std::iter::once(Fact::Cluster(Cluster::of(state)))
        .chain(directory.members.iter().map(|(id, address)| Fact::Member(*id, address.clone())))
        .chain(directory.retired.iter().copied().map(Fact::RetiredMember))
        .chain(users.iter().map(|(name, user)| Fact::User(name.clone(), user.clone())))
        .chain(sessions)
        .chain(nodes(znodes).map(Fact::Node))
        .chain(acquisitions)
        .chain(history.iter().cloned().map(Fact::Incident))
        .chain(chores)
        .map(Record)
}

fn nodes(znodes: &Znodes) -> impl Iterator<Item = Node> {
    let mut names = Vec::new();
    znodes.tree.nodes().map(move |(depth, name, node)| {
        names.truncate(depth);
        names.push(name);
        let queued = node.kind().is_some_and(Kind::is_queued).then(|| {
            let path = Path::well_formed(&names.join("/")).expect("stored names are valid");
            let (queue, entry) = znodes.entry_at(&place_of(&path));
            Queued {
                is_admitted: queue.is_admitted(entry.number),
                since_ms: znodes.since_ms(entry),
            }
        });
        let stat = node.stat();
        Node {
            depth: depth as u32,
            name: name.into(),
            created_zxid: stat.created_zxid,
            created_ms: stat.created_ms,
            children_zxid: stat.children_zxid,
            children_version: stat.children_version,
            children_created: stat.children_created,
            content: node.content.as_ref().map(|content| Content::of(content, queued)),
        }
    })
}

impl Cluster {
    pub(super) fn of(state @ State { rules, znodes, .. }: &State) -> Self {
        Self {
            version: rules.version,
            limits: rules.limits.to_list(rules.version),
            quotas: rules.quotas,
            zxid: state.zxid,
            cursor: state.cursor(),
            releases: znodes.locks.releases,
            wakeups: znodes.locks.wakeups,
            quarantine_ms: rules.quarantine_ms,
            last_incident: state.history.last_number,
        }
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
            block: session.block.clone(),
            principals: session.principals.clone(),
            epoch: session.epoch,
            applied: session.applied,
            acknowledged: session.acknowledged,
        }
    }
}

impl Content {
    fn of(content: &tree::Content, queued: Option<Queued>) -> Self {
        Self {
            life: match content.kind {
                Kind::Persistent | Kind::Contender => Life::Persistent,
                Kind::Ephemeral { owner, .. } => Life::Ephemeral(owner),
                Kind::Container => Life::Container,
                Kind::Ttl { ttl_ms, lapsed } => Life::Ttl { ttl_ms, lapsed },
                Kind::LingeringContainer => Life::LingeringContainer,
            },
            value: content.value.clone(),
            version: content.version,
            acl: content.acl.clone(),
            acl_version: content.acl_version,
            modified_zxid: content.modified_zxid,
            modified_ms: content.modified_ms,
            queued,
        }
    }
}
