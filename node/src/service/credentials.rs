//! From what a client shows to who it is. A password goes no further than this.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorlock_core::{Login, Principal, SecretHash};
use quorlock_proto::limits::{MAX_LABEL_BYTES, MIN_SECRET_BYTES, check_size};
use quorlock_proto::{Code, Refusal};
use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::shown::Shown;

pub(crate) fn address(peer: SocketAddr) -> Principal {
    Principal::Address(peer.ip().to_canonical())
}

/// What access lists know a connection by, before it has sent anything.
pub(crate) fn principals(peer: SocketAddr, shown: &Shown) -> impl Iterator<Item = Principal> {
    let subject = if let Shown::Certificate(names) = shown { Some(&names.1) } else { None };
    let subject = subject.filter(|it| (1..=MAX_LABEL_BYTES).contains(&it.len()));
    std::iter::once(address(peer)).chain(subject.map(|it| named("x509", it)))
}

pub(crate) fn named(scheme: &str, id: &str) -> Principal {
    Principal::Named { scheme: scheme.into(), id: id.into(), is_super: false }
}

/// ZooKeeper's digest of `user:password`.
pub(crate) fn digest(credentials: &[u8]) -> Result<Principal, Refusal> {
    // All of it would be taken for the name, which is stored as it is. It may well be a secret.
    if credentials.len() >= MIN_SECRET_BYTES && !credentials.contains(&b':') {
        return Err(Refusal::new(Code::InvalidArgument, "write a digest as user:password"));
    }
    let hash = BASE64_STANDARD.encode(Sha1::digest(credentials));
    let id = format!("{}:{hash}", user_of(credentials));
    check_size("the user's name with its hash", id.len(), MAX_LABEL_BYTES)?;
    Ok(Principal::Digest(id))
}

fn user_of(credentials: &[u8]) -> String {
    String::from_utf8_lossy(credentials.split(|byte| *byte == b':').next().unwrap_or_default())
        .into()
}

fn hash(credentials: &[u8]) -> SecretHash {
    SecretHash(Sha256::digest(credentials).into())
}

/// Of `user:secret`.
pub(crate) fn secret(credentials: &[u8]) -> Login {
    Login::Secret(user_of(credentials), hash(credentials))
}

/// What is kept of a new secret.
pub(crate) fn new_secret(user: &str, secret: &str) -> Result<SecretHash, Refusal> {
    if secret.len() < MIN_SECRET_BYTES {
        let message = format!("a secret has at least {MIN_SECRET_BYTES} random characters");
        return Err(Refusal::new(Code::InvalidArgument, message));
    }
    Ok(hash(format!("{user}:{secret}").as_bytes()))
}

fn refuse(message: &str) -> Refusal {
    Refusal::new(Code::Unauthenticated, message)
}

/// None if it has shown nothing.
pub(crate) fn of_connection(shown: &Shown) -> Option<Result<Login, Refusal>> {
    let user = match shown {
        Shown::Nothing => return None,
        Shown::Certificate(names) => names.0.clone(),
        Shown::Plain(plain) => plain
            .user
            .clone()
            .ok_or_else(|| refuse("connect with TLS; this node has no --plain-user")),
    };
    Some(user.map(Login::Certificate))
}

/// An `authorization` header counts before a certificate, but not at all without TLS.
pub(crate) fn of_call(header: Option<&[u8]>, shown: &Shown) -> Result<Login, Refusal> {
    let Some(header) = header.filter(|_| !matches!(shown, Shown::Plain(_))) else {
        let missing = || Err(refuse("this cluster needs a client certificate or a secret"));
        return of_connection(shown).unwrap_or_else(missing);
    };
    let basic =
        header.split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "));
    let decoded = basic.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded).ok());
    decoded.map(|it| secret(&it)).ok_or_else(|| refuse("send user:secret as Basic authorization"))
}
