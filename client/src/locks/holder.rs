//! Somebody else's acquisition.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use quorlock_proto::{Token, wire};

/// Who has a lock, or heads its queue.
///
/// The host, the pid and the label are what that client said of itself. `Display` escapes them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The lock.
    pub path: String,
    /// The holder's host name.
    pub host: String,
    /// The holder's process.
    pub pid: u32,
    /// From [`Lock::label`](crate::Lock::label).
    pub label: String,
    /// Its fencing token.
    pub token: Token,
    /// When it was granted, by the leader's clock.
    pub since: SystemTime,
    /// What it campaigned with, in an election.
    pub value: Bytes,
}

impl From<wire::Holder> for Holder {
    fn from(wire::Holder { path, host, pid, label, token, since_ms, value }: wire::Holder) -> Self {
        let since = crate::clock::from_unix_ms(since_ms);
        Self { path, host, pid, label, token: Token::new(token), since, value }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.label.is_empty() {
            write!(f, "{:?}, ", self.label)?;
        }
        let age = Duration::from_secs(self.since.elapsed().unwrap_or_default().as_secs());
        let (host, age) = (self.host.escape_debug(), humantime::format_duration(age));
        write!(f, "pid {} on {host} (token {}, for {age})", self.pid, self.token)
    }
}
