//! From what a client shows to who it is. A password goes no further than this.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorlock_core::Principal;
use quorlock_proto::Refusal;
use quorlock_proto::limits::{MAX_LABEL_BYTES, check_size};
use sha1::{Digest, Sha1};

pub(crate) fn address(peer: SocketAddr) -> Principal {
    Principal::Address(peer.ip().to_canonical())
}

/// ZooKeeper's digest of `user:password`.
pub(crate) fn digest(credentials: &[u8]) -> Result<Principal, Refusal> {
    let user = credentials.split(|byte| *byte == b':').next().unwrap_or_default();
    let hash = BASE64_STANDARD.encode(Sha1::digest(credentials));
    let id = format!("{}:{hash}", String::from_utf8_lossy(user));
    check_size("the user's name with its hash", id.len(), MAX_LABEL_BYTES)?;
    Ok(Principal::Digest(id))
}
