//! From the service to the wire.

use quorlock_core::{Access, ChangeKind, Directory, Holder, Outcome, Phase, Standing, Stat, User};
use quorlock_proto::Code;
use quorlock_proto::wire::server_message::Kind;
use quorlock_proto::wire::{self, reply};

use super::survey;
use crate::service::{Answer, Closed, Denied, Notice, Status};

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
            Kind::Reply(wire::Reply { number, outcome: Some(outcome(answer)) })
        }
        Notice::Update(standing, pass) => Kind::Update(wire::Acquisition {
            pass: pass.map_or(0, |pass| pass.0.get()),
            ..acquisition(standing, None)
        }),
        Notice::Change { watch, change } => Kind::Change(wire::Change {
            watch,
            kind: match change.kind {
                ChangeKind::Created => wire::ChangeKind::Created,
                ChangeKind::Set => wire::ChangeKind::Set,
                ChangeKind::Deleted => wire::ChangeKind::Deleted,
            }
            .into(),
            path: change.path.to_string(),
            zxid: change.zxid.get(),
            cursor: change.cursor,
        }),
        Notice::Found { .. } | Notice::Fired(_) => unreachable!("this protocol makes no lookups"),
    };
    wire::ServerMessage { kind: Some(kind) }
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

fn outcome(answer: Answer) -> reply::Outcome {
    use reply::Outcome as Wire;
    match answer {
        Answer::Outcome(Outcome::Done) => Wire::Done(wire::Empty {}),
        Answer::Outcome(Outcome::Refused(refusal)) => Wire::Refusal(refusal.into()),
        Answer::Outcome(Outcome::Acquisition(standing, behind)) => {
            Wire::Acquisition(acquisition(standing, behind.map(|head| holder(*head))))
        }
        Answer::Outcome(Outcome::Busy(head)) => Wire::Busy(holder(*head)),
        Answer::Outcome(Outcome::Committed(steps)) => {
            let steps = steps.into_iter();
            let steps = steps.map(|step| wire::Applied {
                path: step.path.to_string(),
                stat: Some(stat(step.stat)),
            });
            Wire::Committed(wire::Committed { steps: steps.collect() })
        }
        Answer::Node(value, metadata) => {
            Wire::Node(wire::Node { value, stat: Some(stat(*metadata)) })
        }
        Answer::Children(page) => Wire::Children(wire::Children {
            names: page.children.iter().map(|child| child.name().into()).collect(),
            more: page.more,
        }),
        Answer::Holders(holders) => {
            Wire::Holders(wire::Holders { holders: holders.into_iter().map(holder).collect() })
        }
        Answer::Users(users) => {
            Wire::Users(wire::Users { users: users.iter().map(user).collect() })
        }
        Answer::Survey(page) => Wire::Survey(survey::page(page)),
        Answer::Sessions(page, next) => Wire::Sessions(survey::sessions(page, next)),
        Answer::Watching { cursor, gap } => Wire::Watching(wire::Watching { cursor, gap }),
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

fn acquisition(standing: Standing, behind: Option<wire::Holder>) -> wire::Acquisition {
    let Standing { number, token, slots, .. } = standing;
    wire::Acquisition {
        id: number,
        phase: phase(standing.phase).into(),
        token: token.get(),
        slots,
        behind,
        pass: 0,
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
    wire::StatusReply {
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
