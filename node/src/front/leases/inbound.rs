//! The bodies of the requests. A field that is not known is refused, since it may be a mistyped one.

use std::net::IpAddr;
use std::time::Duration;

use quorlock_core::{Acquire, Claim, Identity, Login, Mode, Secret};
use quorlock_proto::limits::{
    MAX_HTTP_WAIT, MAX_LABEL_BYTES, MAX_SESSION_TIMEOUT, MIN_SESSION_TIMEOUT, check_size,
};
use quorlock_proto::{Code, Path, Refusal, escape};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::codec;
use crate::host::random;
use crate::service::leases::Wanted;

/// A shorter one is hardly random, and two callers that shared it would share the lease.
const SHORTEST_REQUEST_ID: usize = 16;

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "write the lock as a path such as \"orders/42\", or as a list of texts"
)]
pub(super) enum Name {
    Path(String),
    Levels(Vec<String>),
}

impl Name {
    pub fn path(&self) -> Result<Path, Refusal> {
        match self {
            Self::Path(path) => path.parse(),
            Self::Levels(texts) => {
                texts.iter().map(|it| escape(it)).collect::<Vec<_>>().join("/").parse()
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LockBody {
    pub lock: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LeaseBody {
    pub lease: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AcquireBody {
    lock: Name,
    lease_ms: u64,
    #[serde(default)]
    wait_ms: u64,
    request_id: Option<String>,
    #[serde(default)]
    shared: bool,
    permits: Option<Permits>,
    #[serde(default)]
    label: String,
    #[serde(default)]
    at_least_ms: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Permits {
    take: u32,
    of: u32,
}

fn invalid(problem: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidArgument, problem)
}

fn within(field: &str, ms: u64, least: Duration, most: Duration) -> Result<Duration, Refusal> {
    let problem =
        || format!("{field} is {ms}; choose from {} to {}", least.as_millis(), most.as_millis());
    Some(Duration::from_millis(ms))
        .filter(|it| (least..=most).contains(it))
        .ok_or_else(|| invalid(problem()))
}

impl AcquireBody {
    pub fn wanted(self, login: &Login, from: IpAddr) -> Result<Wanted, Refusal> {
        let Self { lock, lease_ms, wait_ms, request_id, shared, permits, label, at_least_ms } =
            self;
        within("lease_ms", lease_ms, MIN_SESSION_TIMEOUT, MAX_SESSION_TIMEOUT)?;
        let wait = within("wait_ms", wait_ms, Duration::ZERO, MAX_HTTP_WAIT)?;
        check_size("the label", label.len(), MAX_LABEL_BYTES)?;
        let mode = match (shared, permits) {
            (false, None) => Mode::Exclusive,
            (true, None) => Mode::Shared,
            (false, Some(Permits { take, of })) => Mode::Permits { take, of },
            (true, Some(_)) => return Err(invalid("give shared or permits, not both")),
        };
        let claims = vec![Claim { path: lock.path()?, mode }];
        let secret = match request_id {
            Some(id) if id.len() < SHORTEST_REQUEST_ID => {
                let problem = format!(
                    "a request_id has at least {SHORTEST_REQUEST_ID} random characters; use a new UUID"
                );
                return Err(invalid(problem));
            }
            Some(id) => secret_of(&id, login, &claims[0]),
            None => Secret(random()),
        };
        let acquire =
            Acquire { claims, no_wait: wait.is_zero(), label, at_least_ms, ..Acquire::default() };
        let identity = Identity { host: from.to_string(), ..Identity::default() };
        Ok(Wanted { acquire, wait, lease_ms: lease_ms as u32, identity, secret })
    }
}

/// An id that is used again by another user, or for another lock, is another request. Members of
/// different releases must agree on this.
fn secret_of(request_id: &str, login: &Login, claim: &Claim) -> Secret {
    let user = match login {
        Login::Certificate(user) | Login::Secret(user, _) => user,
        Login::Unchecked | Login::Deferred => "",
    };
    let hash = Sha256::digest(codec::encode(&(request_id, user, claim)));
    Secret(*hash.first_chunk().expect("it has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_of_a_request_never_changes() {
        let claim = Claim { path: "x".parse().unwrap(), mode: Mode::Shared };
        let secret = secret_of("id", &Login::Certificate("shop".into()), &claim);
        assert_eq!(u128::from_be_bytes(secret.0), 0x9eb142b96747273ea9cef569ead0eb91);
    }
}
