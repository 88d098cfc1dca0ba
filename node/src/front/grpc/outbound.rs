//! From the service to the wire.

use quorlock_core::{
    Access, AcquisitionStatus, ChangeKind, Directory, Holder, Outcome, Phase, Revocation, Stat,
    User,
};
use quorlock_proto::Code;
use quorlock_proto::wire::server_message::Kind;
use quorlock_proto::wire::{self, reply};

use super::lock_listing;
use crate::service::{Answer, Closed, Denied, Event, EventKind, Found, Notice, Readiness, Status};

pub(super) fn message(notice: Notice) -> wire::ServerMessage {
    let kind = match notice {
        Notice::Welcome(welcome) => Kind::Welcome(wire::Welcome {
            session: welcome.attachment.session.get(),
            secret: welcome.attachment.secret.0.to_vec().into(),
            acquisitions: welcome
                .acquisitions
                .into_iter()
                .map(|each| acquisition(each, None))
                .collect(),
            endpoints: Some(endpoints(&welcome.directory)),
        }),
        Notice::Directory(directory) => Kind::Endpoints(endpoints(&directory)),
        Notice::Alive { ticket, cursor } => Kind::Alive(wire::Alive { keep_alive: ticket, cursor }),
        Notice::Reply { number, answer, .. } => {
            let outcome = match answer {
                Answer::Outcome(written) => outcome(written),
                Answer::Found(Ok(found)) => findings(found),
                Answer::Found(Err(refusal)) => reply::Outcome::Refusal(refusal.into()),
            };
            Kind::Reply(wire::Reply { number: number.unwrap_or(0), outcome: Some(outcome) })
        }
        Notice::Update(status, pass) => Kind::Update(wire::Acquisition {
            pass: pass.map_or(0, |pass| pass.0.get()),
            ..acquisition(status, None)
        }),
        Notice::Event(event) => Kind::Change(change(event)),
    };
    wire::ServerMessage { kind: Some(kind) }
}

fn change(event: Event) -> wire::Change {
    let Event {
        watch: Some(watch),
        kind: EventKind::Node(kind),
        path,
        position: Some((zxid, cursor)),
    } = event
    else {
        unreachable!("this protocol sets no triggers")
    };
    let kind = match kind {
        ChangeKind::Created => wire::ChangeKind::Created,
        ChangeKind::Set => wire::ChangeKind::Set,
        ChangeKind::Deleted => wire::ChangeKind::Deleted,
    };
    wire::Change { watch, kind: kind.into(), path: path.to_string(), zxid: zxid.get(), cursor }
}

/// The last item of a connection's stream.
pub(super) fn farewell(closed: Closed) -> Result<wire::ServerFrame, tonic::Status> {
    match closed {
        Closed::Unavailable(cause) => Err(tonic::Status::unavailable(cause)),
        Closed::Violation(problem) => Err(tonic::Status::invalid_argument(problem)),
        Closed::Ended(refusal, _) => {
            let ended = wire::ServerMessage { kind: Some(Kind::Ended(refusal.into())) };
            Ok(wire::ServerFrame { messages: vec![ended] })
        }
    }
}

impl From<Denied> for tonic::Status {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Unavailable(cause) => Self::unavailable(cause),
            Denied::Refused(refusal) => match refusal.code() {
                Code::Unauthenticated => Self::unauthenticated(refusal.message()),
                Code::PermissionDenied => Self::permission_denied(refusal.message()),
                _ => Self::invalid_argument(refusal.message()),
            },
        }
    }
}

fn endpoints(directory: &Directory) -> wire::Endpoints {
    wire::Endpoints { addresses: directory.members.values().flatten().cloned().collect() }
}

fn user((name, user): (&String, &User)) -> wire::User {
    let grants = user.grants.iter().map(|(prefix, access)| {
        let access = match access {
            Access::Read => wire::Access::Read,
            Access::Write => wire::Access::Write,
            Access::Admin => wire::Access::Admin,
            Access::Backup => wire::Access::Backup,
        };
        wire::Grant { prefix: prefix.to_string(), access: access.into() }
    });
    let secret = user.secret_expiry_ms();
    wire::User {
        name: name.clone(),
        grants: grants.collect(),
        has_secret: secret.is_some(),
        secret_expires_ms: secret.flatten(),
    }
}

fn outcome(outcome: Outcome) -> reply::Outcome {
    use reply::Outcome as Wire;
    match outcome {
        Outcome::Done => Wire::Done(wire::Empty {}),
        Outcome::Refused(refusal) => Wire::Refusal(refusal.into()),
        Outcome::Acquisition(status, behind) => {
            Wire::Acquisition(acquisition(status, behind.map(|head| holder(*head))))
        }
        Outcome::Busy(head) => Wire::Busy(holder(*head)),
        Outcome::Committed(steps) => {
            let steps = steps.into_iter();
            let steps = steps.map(|step| wire::Applied {
                path: step.path.to_string(),
                stat: Some(stat(step.stat)),
            });
            Wire::Committed(wire::Committed { steps: steps.collect() })
        }
    }
}

fn findings(found: Found) -> reply::Outcome {
    use reply::Outcome as Wire;
    let node = |value, metadata| Wire::Node(wire::Node { value, stat: Some(stat(metadata)) });
    match found {
        Found::Nothing => Wire::Done(wire::Empty {}),
        Found::Stat(metadata) => node(<_>::default(), *metadata),
        Found::Value(value, metadata) => node(value.unwrap_or_default(), *metadata),
        Found::Children(page) => Wire::Children(wire::Children {
            names: page.children.iter().map(|child| child.as_str().into()).collect(),
            more: page.more,
        }),
        Found::Holders(holders) => {
            Wire::Holders(wire::Holders { holders: holders.into_iter().map(holder).collect() })
        }
        Found::Users(users) => Wire::Users(wire::Users { users: users.iter().map(user).collect() }),
        Found::Locks(page) => Wire::Survey(lock_listing::page(page)),
        Found::Sessions(page, next) => Wire::Sessions(lock_listing::sessions(page, next)),
        Found::Deadlocks(all) => Wire::Deadlocks(lock_listing::deadlocks(all)),
        Found::Watching { cursor, gap } => Wire::Watching(wire::Watching { cursor, gap }),
        _ => unreachable!("this protocol asks for nothing else"),
    }
}

pub(super) fn phase(phase: Phase) -> wire::Phase {
    match phase {
        Phase::Waiting => wire::Phase::Waiting,
        Phase::Granted => wire::Phase::Granted,
        Phase::Revoked => wire::Phase::Revoked,
        Phase::Gone => wire::Phase::Gone,
    }
}

fn acquisition(status: AcquisitionStatus, behind: Option<wire::Holder>) -> wire::Acquisition {
    let AcquisitionStatus { number, token, slots, revocation, .. } = status;
    let revocation = match revocation {
        None => wire::Revocation::Unknown,
        Some(Revocation::Eviction) => wire::Revocation::Eviction,
        Some(Revocation::MaximumHold) => wire::Revocation::MaximumHold,
    };
    wire::Acquisition {
        id: number,
        phase: phase(status.phase).into(),
        token: token.get(),
        slots,
        behind,
        pass: 0,
        revocation: revocation.into(),
    }
}

pub(super) fn holder(
    Holder { lock, identity, label, token, since_ms, value }: Holder,
) -> wire::Holder {
    let (host, pid) = (identity.host.clone(), identity.pid);
    wire::Holder { path: lock.to_string(), host, pid, label, token: token.get(), since_ms, value }
}

fn stat(stat: Stat) -> wire::Stat {
    wire::Stat {
        created_zxid: stat.created_zxid.get(),
        modified_zxid: stat.modified_zxid.get(),
        children_zxid: stat.children_zxid.get(),
        created_ms: stat.created_ms,
        modified_ms: stat.modified_ms,
        version: stat.version,
        children_version: stat.children_version,
        owner_session: stat.owner.map_or(0, |session| session.get()),
        value_length: stat.value_length,
        children: stat.children,
    }
}

pub(super) fn status(status: Status) -> wire::StatusReply {
    let Status { id, leader, progress, directory, counters, wakeups_sent, watches, .. } = status;
    let build = |id| progress.builds.get(&id);
    let members = progress.members.into_iter().map(|(id, member)| wire::Member {
        id,
        peer_address: member.peer_address,
        client_address: directory.members.get(&id).cloned().flatten().unwrap_or_default(),
        learner: member.is_learner,
        lag: member.lag,
        silence_ms: member.silence.map(|silence| silence.as_millis() as u64),
        version: build(id).map(|it| it.release.clone()).unwrap_or_default(),
        highest_cluster_version: build(id).map_or(0, |it| it.highest_version),
    });
    let readiness = match status.readiness {
        Readiness::Ready => wire::Readiness::Ready,
        Readiness::NoQuorum => wire::Readiness::NoQuorum,
        Readiness::CannotCommit => wire::Readiness::CannotCommit,
        Readiness::Behind => wire::Readiness::Behind,
        Readiness::Recovering => wire::Readiness::Recovering,
        Readiness::CertificateExpired => wire::Readiness::CertificateExpired,
    };
    wire::StatusReply {
        readiness: readiness.into(),
        cluster_version: status.cluster_version,
        compared_index: progress.compared_index,
        id,
        cluster: progress.cluster.unwrap_or_default(),
        leader: leader.as_ref().ok().copied(),
        problem: leader.err().unwrap_or_default(),
        version: env!("CARGO_PKG_VERSION").into(),
        members: members.collect(),
        term: progress.term,
        applied_index: progress.applied_index,
        snapshot_index: progress.snapshot_index,
        purged_index: progress.purged_index,
        counters: Some(wire::Counters {
            sessions: counters.sessions,
            znodes: counters.znodes,
            entries: counters.entries,
            waiters: counters.waiters,
            releases: counters.releases,
            wakeups: counters.wakeups,
            wakeups_sent: wakeups_sent.all,
            early_grants_sent: wakeups_sent.early,
            watches,
            snapshots_received: progress.snapshots_received,
            data_bytes: counters.data_bytes,
        }),
    }
}
