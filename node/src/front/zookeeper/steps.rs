//! From ZooKeeper's writes to the steps of a transaction.

use bytes::Bytes;
use quorlock_core::{Create, Lifetime, Name, Permission, Rule, Step, Version};
use quorlock_proto::limits::{MAX_VALUE_BYTES, check_size};
use quorlock_proto::{Code, Path, Refusal, SequencePrefix};

use super::request::opcode::*;
use super::request::{AclEntry, Body};

/// None if it is no write.
pub(super) fn step(opcode: i32, body: Body) -> Option<Step> {
    let version = |seen: i32| match seen {
        -1 => Version::Any,
        _ => Version::Low32(seen.cast_unsigned()),
    };
    let step = match (opcode, body) {
        (
            _,
            Body::Create { value: Some(ref value), .. }
            | Body::SetData { value: Some(ref value), .. },
        ) if let Err(refusal) = check_size("the value", value.len(), MAX_VALUE_BYTES) => {
            Err(refusal)
        }
        (_, Body::Create { path, value, acl, flags, ttl_ms }) => lifetime(opcode, flags, ttl_ms)
            .and_then(|(lifetime, sequential)| create(&path, value, acl, lifetime, sequential)),
        (DELETE, Body::Numbered(text, seen)) => parent_of(&text).map(|parent| match path(&text) {
            Ok(path) => Step::Delete { path, version: version(seen) },
            Err(_) => refuse_below(parent, Permission::Delete, None, no_node()),
        }),
        (CHECK, Body::Numbered(text, seen)) => {
            path(&text).map(|path| Step::Check { path, version: version(seen) })
        }
        (_, Body::SetData { path: text, value, version: seen }) => {
            path(&text).map(|path| Step::Set { path, value, version: version(seen) })
        }
        (_, Body::SetAcl { path: text, acl, version: seen }) => {
            path(&text).map(|path| Step::SetAcl { path, acl: rules(acl), version: version(seen) })
        }
        _ => return None,
    };
    Some(step.unwrap_or_else(|refusal| Step::Refuse { acl: None, parent: None, refusal }))
}

/// With whether the name is sequential.
fn lifetime(opcode: i32, flags: i32, ttl_ms: i64) -> Result<(Lifetime, bool), Refusal> {
    let lifetime = match (flags, u64::try_from(ttl_ms)) {
        (5 | 6, Ok(ttl_ms)) => Lifetime::Ttl(ttl_ms),
        (0..=4, Err(_)) if opcode == CREATE_CONTAINER => Lifetime::LingeringContainer,
        (0 | 2 | 4, Err(_)) => Lifetime::Persistent,
        (1 | 3, Err(_)) => Lifetime::Ephemeral,
        _ => return Err(Refusal::new(Code::InvalidArgument, "the flags or the ttl are invalid")),
    };
    // ZooKeeper checks this ahead of the path, which may never reach the core.
    lifetime.check()?;
    Ok((lifetime, matches!(flags, 2 | 3 | 6)))
}

fn create(
    text: &str,
    value: Option<Bytes>,
    acl: Option<Vec<AclEntry>>,
    lifetime: Lifetime,
    sequential: bool,
) -> Result<Step, Refusal> {
    let parent = parent_of(text)?;
    let acl = Some(rules(acl)).filter(|rules| !Rule::are_default(rules));
    let name = match sequential {
        _ if !text.starts_with('/') => Err(malformed()),
        true => SequencePrefix::parse(text).map(Name::Sequential),
        false => Path::parse(text).map(Name::Exact),
    };
    Ok(match name {
        Ok(name) => Step::Create(Create { name, value, lifetime, parents: false, acl }),
        Err(_) => refuse_below(parent, Permission::Create, acl, malformed()),
    })
}

fn refuse_below(parent: &str, needs: Permission, acl: Option<Vec<Rule>>, refusal: Refusal) -> Step {
    match path(parent) {
        Ok(parent) => Step::Refuse { acl, parent: Some((parent, needs)), refusal },
        Err(_) => Step::Refuse { acl, parent: None, refusal: no_node() },
    }
}

fn rules(acl: Option<Vec<AclEntry>>) -> Vec<Rule> {
    let rule =
        |(bits, scheme, id): AclEntry| Rule { permissions: bits.cast_unsigned(), scheme, id };
    acl.into_iter().flatten().map(rule).collect()
}

/// The text before the last slash, as ZooKeeper takes it ahead of any other check of the path.
fn parent_of(text: &str) -> Result<&str, Refusal> {
    let last_slash = text.rfind('/').filter(|_| !text.contains('\0')).ok_or_else(malformed)?;
    Ok(&text[..last_slash.max(1)])
}

/// Unlike a native path, this one needs its leading slash.
fn path(text: &str) -> Result<Path, Refusal> {
    Path::well_formed(text).ok().filter(|_| text.starts_with('/')).ok_or_else(malformed)
}

/// These clients see only a code, so the log is spared the path.
fn malformed() -> Refusal {
    Refusal::new(Code::InvalidPath, "the path is malformed or too long")
}

fn no_node() -> Refusal {
    Refusal::new(Code::NoNode, "a malformed path names no node")
}
