//! From a request to what the service is asked, and to the form that its answer must take.

use std::ops::RangeInclusive;
use std::time::Duration;

use quorlock_core::{Identity, Operation, Secret};
use quorlock_proto::{Path, SessionId};

use super::outbound::{Form, error};
use super::request::opcode::*;
use super::request::{Body, Handshake, Request};
use super::steps::step;
use crate::service::{Awaited, Hello, Read, Trigger, Watch, credentials, locate};

pub(super) enum Ask {
    Write(Operation),
    Read(Read),
}

/// None if the password cannot be that of any session.
pub(super) fn hello(
    handshake: &Handshake,
    host: String,
    timeouts: &RangeInclusive<Duration>,
) -> Option<Hello> {
    if handshake.session == 0 {
        let [least, most] = [timeouts.start(), timeouts.end()].map(|it| it.as_millis() as i32);
        let timeout_ms = handshake.timeout_ms.clamp(least, most).cast_unsigned();
        return Some(Hello::Open {
            timeout_ms,
            identity: Identity { host, pid: 0, is_zookeeper: true },
        });
    }
    let secret = Secret(handshake.password.as_ref().try_into().ok()?);
    let session = SessionId::new(handshake.session.cast_unsigned());
    Some(Hello::Resume { session, secret, epoch: None, renews: true, early_grants: Vec::new() })
}

fn look(read: Read) -> (Ask, Form) {
    (Ask::Read(read), Form::Plain)
}

/// A malformed path is no error to ZooKeeper. It only names no node.
fn at(path: &str, read: fn(Path) -> Read) -> Read {
    locate(path).map_or_else(Read::Refuse, read)
}

fn watched(
    path: String,
    read: fn(Path) -> Read,
    trigger: Option<Trigger>,
    opcode: i32,
) -> (Ask, Form) {
    let read = at(&path, read);
    look(match trigger {
        Some(trigger) => {
            Read::ThenWatch { read: read.into(), path, trigger, if_missing: opcode == EXISTS }
        }
        None => read,
    })
}

fn lasting(path: String, trigger: Trigger) -> (Ask, Form) {
    look(Read::Watch { path, watch: Watch::Trigger(trigger), after: None })
}

pub(super) fn answer(form: Form) -> (Ask, Form) {
    (Ask::Read(Read::Nothing), form)
}

/// In a multi, ZooKeeper meets unknown flags or a null ACL while it decodes, and fails the request.
fn is_undecodable((opcode, body): &(i32, Body)) -> bool {
    *opcode != CREATE_TTL
        && matches!(body, Body::Create { flags: ..0 | 7.., .. } | Body::Create { acl: None, .. })
}

pub(super) fn request(Request { opcode, body, .. }: Request) -> (Ask, Form) {
    let Ok(body) = body else { return answer(Form::Fatal(error::MARSHALLING)) };
    let transact = |steps| Ask::Write(Operation::Transact { guard: None, steps });
    match (opcode, body) {
        (PING, _) => answer(Form::Plain),
        (CLOSE_SESSION, _) => (Ask::Write(Operation::Close), Form::Plain),
        (SYNC, Body::Path(path)) => (Ask::Write(Operation::Barrier), Form::Echo(path)),
        (EXISTS, Body::Read { path, .. }) if path.contains('\0') => {
            answer(Form::Failed(error::BAD_ARGUMENTS))
        }
        (EXISTS, Body::Read { path, watch }) => {
            watched(path, Read::Stat, watch.then_some(Trigger::Data), opcode)
        }
        (GET_DATA, Body::Read { path, watch }) => {
            watched(path, Read::Value, watch.then_some(Trigger::Data), opcode)
        }
        (_, Body::Read { path, watch }) => {
            watched(path, Read::AllChildren, watch.then_some(Trigger::Children), opcode)
        }
        (GET_ACL, Body::Path(path)) => look(at(&path, Read::Acl)),
        (GET_ALL_CHILDREN_NUMBER, Body::Path(path)) => look(at(&path, Read::Descendants)),
        (GET_EPHEMERALS, Body::Path(prefix)) => {
            look(Read::Ephemerals(if matches!(prefix.trim(), "" | "/") {
                "".into()
            } else {
                prefix
            }))
        }
        (WHO_AM_I, _) => look(Read::Principals),
        (ADD_WATCH, Body::Numbered(path, 0)) => lasting(path, Trigger::Persistent),
        (ADD_WATCH, Body::Numbered(path, 1)) => lasting(path, Trigger::Recursive),
        (CHECK_WATCHES | REMOVE_WATCHES, Body::Numbered(path, kind @ 1..=5)) => {
            use Trigger::*;
            let all = &[Children, Data, Persistent, Recursive];
            let triggers = [&all[..1], &all[1..2], all, &all[2..3], &all[3..]][kind as usize - 1];
            look(Read::RemoveTriggers { path, triggers, only_check: opcode == CHECK_WATCHES })
        }
        (ADD_WATCH | CHECK_WATCHES | REMOVE_WATCHES, _) => answer(Form::Failed(error::MARSHALLING)),
        (_, Body::SetWatches { seen, lists }) => {
            use {Awaited::*, Trigger::*};
            let kinds =
                [Change(Data), Creation, Change(Children), Change(Persistent), Change(Recursive)];
            let triggers = kinds
                .into_iter()
                .zip(lists)
                .flat_map(|(kind, paths)| paths.into_iter().map(move |path| (kind, path)));
            look(Read::RestoreTriggers { seen, triggers: triggers.collect() })
        }
        (MULTI, Body::Multi(operations)) if operations.iter().any(is_undecodable) => {
            answer(Form::Failed(error::MARSHALLING))
        }
        (MULTI, Body::Multi(operations)) => {
            let opcodes = operations.iter().map(|(opcode, _)| *opcode).collect();
            match operations.into_iter().map(|(opcode, body)| step(opcode, body)).collect() {
                Some(steps) => (transact(steps), Form::Multi(opcodes)),
                None => answer(Form::Failed(error::MARSHALLING)),
            }
        }
        (_, Body::Multi(operations)) => {
            let reads = operations.into_iter().map(|operation| match operation {
                (GET_DATA, Body::Read { path, .. }) => Some(at(&path, Read::Value)),
                (_, Body::Read { path, .. }) => Some(at(&path, Read::AllChildren)),
                _ => None,
            });
            let reads = reads.collect::<Option<_>>().map(Read::Several);
            reads.map_or(answer(Form::Failed(error::MARSHALLING)), look)
        }
        (_, Body::Auth { scheme, credentials }) => {
            match (&*scheme, credentials::digest(&credentials)) {
                ("digest", Ok(principal)) => {
                    let login = credentials::secret(&credentials);
                    (Ask::Write(Operation::Authenticate(principal, login)), Form::Plain)
                }
                // Every connection has its address and its certificate already.
                ("ip" | "x509", _) => answer(Form::Plain),
                _ => answer(Form::Fatal(error::AUTH_FAILED)),
            }
        }
        (RECONFIG, _) => answer(Form::Failed(error::RECONFIG_DISABLED)),
        (_, body) => match step(opcode, body).filter(|_| opcode != CHECK) {
            Some(step) => (transact(vec![step]), Form::Plain),
            None => answer(Form::Fatal(error::UNIMPLEMENTED)),
        },
    }
}
