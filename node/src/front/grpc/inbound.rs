//! From the wire to the service. Sizes are checked here, so that nothing oversized is logged.

use bytes::Bytes;
use prost::Message;
use quorlock_core::{
    Access, Acquire, Claim, Create, Identity, Lifetime, Mode, Name, Operation, Pass, Principal,
    Secret, Step, UserChange,
};
use quorlock_proto::limits::{
    MAX_DIGESTS, MAX_LABEL_BYTES, MAX_PATH_BYTES, MAX_REQUEST_BYTES, MAX_VALUE_BYTES, check_size,
};
use quorlock_proto::{Code, Path, Refusal, SequencePrefix, SessionId, Token, wire};

use crate::host::random;
use crate::service::{Closed, Hello, Read, Request, Scope, Watch, credentials};

pub(super) fn hello(frame: wire::ClientFrame) -> Result<(Hello, Vec<Principal>), Closed> {
    use wire::client_frame::Hello as Wire;
    let alone = frame.requests.is_empty() && frame.keep_alive == 0;
    match frame.hello.filter(|_| alone) {
        Some(Wire::Open(wire::Open { timeout_ms, host, pid, digests })) => {
            check_size("the host name", host.len(), MAX_LABEL_BYTES).map_err(rejected)?;
            Ok((
                Hello::Open { timeout_ms, identity: Identity { host, pid, is_zookeeper: false } },
                principals(&digests)?,
            ))
        }
        Some(Wire::Resume(resume)) => {
            let wire::Resume { session, secret, epoch, digests, without_renewal, early_grants } =
                resume;
            let secret = secret.as_ref().try_into().map_err(|_| {
                Closed::Violation(
                    "resume with the 16-byte secret from the session's welcome".into(),
                )
            })?;
            let (session, secret) = (SessionId::new(session), Secret(secret));
            let (epoch, renews) = (Some(epoch), !without_renewal);
            let early_grants = early_grants
                .into_iter()
                .filter_map(|grant| Some((grant.acquisition, Pass(grant.pass.try_into().ok()?))))
                .collect();
            Ok((
                Hello::Resume { session, secret, epoch, renews, early_grants },
                principals(&digests)?,
            ))
        }
        None => Err(Closed::Violation("start with a frame that has only open or resume".into())),
    }
}

fn principals(digests: &[Bytes]) -> Result<Vec<Principal>, Closed> {
    if digests.len() > MAX_DIGESTS {
        return Err(Closed::Violation(format!("show at most {MAX_DIGESTS} digests")));
    }
    digests.iter().map(|each| credentials::digest(each).map_err(rejected)).collect()
}

pub(super) fn request(request: wire::Request) -> Request {
    let number = request.number;
    let translated = check_size("the request", request.encoded_len(), MAX_REQUEST_BYTES)
        .and_then(|()| operation(number, request.operation.ok_or_else(|| unknown("operation"))?));
    translated.unwrap_or_else(|refusal| Request::LinearizableRead(number, Read::Refuse(refusal)))
}

fn operation(number: u64, operation: wire::request::Operation) -> Result<Request, Refusal> {
    use wire::request::Operation as Wire;
    let (write, read) =
        (|it| Request::Write(number, it), |it| Request::LinearizableRead(number, it));
    Ok(match operation {
        Wire::Barrier(_) => write(Operation::Barrier),
        Wire::Close(_) => write(Operation::Close),
        Wire::Acquire(request) => write(Operation::Acquire(acquire(request)?)),
        Wire::Release(wire::Release { acquisition, cancel, hands_off }) => {
            write(Operation::Release { acquisition, cancel, hands_off })
        }
        Wire::Evict(wire::Evict { path, token, reason }) => {
            let (lock, reason) = (path.parse()?, checked_reason(reason)?);
            write(Operation::Evict { lock, token: Token::new(token), reason })
        }
        Wire::Who(wire::Who { path, from, limit }) => {
            let from =
                (!from.is_empty()).then(|| super::lock_listing::bookmark(&from)).transpose()?;
            read(Read::Locks { path: path.parse()?, from, limit: limit as usize })
        }
        Wire::ListSessions(wire::ListSessions { after }) => {
            read(Read::Sessions(SessionId::new(after)))
        }
        Wire::ListDeadlocks(wire::ListDeadlocks { path }) => read(Read::Deadlocks(path.parse()?)),
        Wire::Extend(wire::Extend { acquisition, length_ms }) => {
            write(Operation::Extend { acquisition, length_ms })
        }
        Wire::ChangeUser(request) => write(change_user(request)?),
        Wire::ListUsers(_) => read(Read::Users),
        Wire::Downgrade(wire::Downgrade { acquisition }) => {
            write(Operation::Downgrade { acquisition })
        }
        Wire::Transaction(wire::Transaction { steps, guard }) => {
            let steps = steps
                .into_iter()
                .enumerate()
                .map(|(at, each)| step(each).map_err(|why| why.at_step(at)));
            write(Operation::Transact { guard, steps: steps.collect::<Result<_, _>>()? })
        }
        Wire::Get(wire::Get { path, stat_only }) => {
            read(if stat_only { Read::Stat } else { Read::Value }(path.parse()?))
        }
        Wire::ListChildren(wire::ListChildren { path, after, limit }) => {
            check_size("the name to start after", after.len(), MAX_PATH_BYTES)?;
            read(Read::Children { path: path.parse()?, after, limit: limit as usize })
        }
        Wire::ListHolders(wire::ListHolders { path }) => read(Read::Holders(path.parse()?)),
        Wire::Watch(wire::Watch { id, path, scope, after }) => {
            let scope = match scope.try_into().map_err(|_| unknown("scope"))? {
                wire::Scope::Data => Scope::Data,
                wire::Scope::Children => Scope::Children,
                wire::Scope::Subtree => Scope::Subtree,
            };
            let path = Path::parse(&path)?.to_string();
            read(Read::Watch { path, watch: Watch::Numbered(id, scope), after })
        }
        Wire::Unwatch(wire::Unwatch { id }) => read(Read::Unwatch(id)),
    })
}

fn acquire(request: wire::Acquire) -> Result<Acquire, Refusal> {
    use wire::claim::Mode as Wire;
    let wire::Acquire {
        claims,
        no_wait,
        label,
        at_least_ms,
        at_most_ms,
        value,
        accepts_early_grant,
    } = request;
    check_size("the label", label.len(), MAX_LABEL_BYTES)?;
    check_size("the candidate's value", value.len(), MAX_LABEL_BYTES)?;
    let claims = claims.into_iter().map(|claim| {
        let mode = match claim.mode {
            None => Mode::Exclusive,
            Some(Wire::Shared(_)) => Mode::Shared,
            Some(Wire::Permits(wire::Permits { take, of })) => Mode::Permits { take, of },
            Some(Wire::Candidate(_)) => Mode::Candidate,
        };
        Path::parse(&claim.path).map(|path| Claim { path, mode })
    });
    Ok(Acquire {
        claims: claims.collect::<Result<_, _>>()?,
        no_wait,
        label,
        at_least_ms,
        at_most_ms,
        value,
        pass: accepts_early_grant.then(random).map(Pass),
    })
}

pub(super) fn checked_reason(reason: String) -> Result<String, Refusal> {
    check_size("the reason", reason.len(), MAX_LABEL_BYTES).map(|()| reason)
}

fn change_user(
    wire::ChangeUser { name, change, reason }: wire::ChangeUser,
) -> Result<Operation, Refusal> {
    use wire::change_user::Change as Wire;
    let change = match change.ok_or_else(|| unknown("change"))? {
        Wire::Add(_) => UserChange::Add,
        Wire::Remove(_) => UserChange::Remove,
        Wire::SetSecret(wire::SetSecret { secret, valid_ms, keep_old_ms }) => {
            let hash = (!secret.is_empty()).then(|| credentials::new_secret(&name, &secret));
            UserChange::SetSecret { hash: hash.transpose()?, valid_ms, keep_old_ms }
        }
        Wire::Grant(wire::Grant { prefix, access }) => {
            let access = match access.try_into().map_err(|_| unknown("access"))? {
                wire::Access::None => None,
                wire::Access::Read => Some(Access::Read),
                wire::Access::Write => Some(Access::Write),
                wire::Access::Admin => Some(Access::Admin),
                wire::Access::Backup => Some(Access::Backup),
            };
            UserChange::Grant { prefix: prefix.parse()?, access }
        }
    };
    Ok(Operation::ChangeUser { name, change, reason: checked_reason(reason)? })
}

fn step(wire::Step { path, action }: wire::Step) -> Result<Step, Refusal> {
    use wire::create::Lifetime as Wire;
    use wire::step::Action;
    let checked =
        |value: Bytes| check_size("the value", value.len(), MAX_VALUE_BYTES).map(|()| Some(value));
    Ok(match action.ok_or_else(|| unknown("action"))? {
        Action::Create(wire::Create { value, sequential, parents, lifetime }) => {
            Step::Create(Create {
                name: match sequential {
                    true => Name::Sequential(SequencePrefix::parse(&path)?),
                    false => Name::Exact(path.parse()?),
                },
                value: checked(value)?,
                lifetime: match lifetime {
                    None => Lifetime::Persistent,
                    Some(Wire::Ephemeral(_)) => Lifetime::Ephemeral,
                    Some(Wire::Container(_)) => Lifetime::Container,
                    Some(Wire::TtlMs(ttl_ms)) => Lifetime::Ttl(ttl_ms),
                },
                parents,
                acl: None,
            })
        }
        Action::Set(wire::Set { value, version }) => {
            Step::Set { path: path.parse()?, value: checked(value)?, version: version.into() }
        }
        Action::Delete(wire::Expect { version }) => {
            Step::Delete { path: path.parse()?, version: version.into() }
        }
        Action::Check(wire::Expect { version }) => {
            Step::Check { path: path.parse()?, version: version.into() }
        }
    })
}

fn unknown(what: &str) -> Refusal {
    let message =
        format!("the request has no {what} that this node knows; set one, or upgrade the node");
    Refusal::new(Code::InvalidArgument, message)
}

fn rejected(refusal: Refusal) -> Closed {
    Closed::Ended(refusal, None)
}
