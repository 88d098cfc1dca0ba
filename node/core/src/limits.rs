//! The limits that decide the outcome of a command. They are part of the state, so that builds with
//! different ones still refuse alike. This is the only file here that reads a build's own.

use std::ops::Index;

use quorlock_proto::limits as built;
use serde::{Deserialize, Serialize};

macro_rules! limits {
    ($($name:ident = $built:expr,)*) => {
        /// One limit. Add variants only at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "explained in quorlock_proto::limits")]
        pub enum Limit {
            $($name,)*
        }

        impl Limit {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];

            pub(crate) fn in_this_build(self) -> u64 {
                match self {
                    $(Self::$name => $built as u64,)*
                }
            }
        }
    };
}

limits! {
    Steps = built::MAX_STEPS,
    NodesPerTransaction = built::MAX_NODES_PER_TRANSACTION,
    Claims = built::MAX_CLAIMS,
    Permits = built::MAX_PERMITS,
    OwnedPerSession = built::MAX_OWNED_PER_SESSION,
    History = built::MAX_HISTORY,
    LocksPerExpiry = built::MAX_LOCKS_PER_EXPIRY,
    AclRules = built::MAX_ACL_RULES,
    AclBytes = built::MAX_ACL_BYTES,
    AclIdBytes = built::MAX_LABEL_BYTES,
    Digests = built::MAX_DIGESTS,
    Users = built::MAX_USERS,
    GrantBytes = built::MAX_GRANT_BYTES,
    UserNameBytes = built::MAX_USER_NAME_BYTES,
    AnonymousSessions = built::MAX_ANONYMOUS_SESSIONS,
    Unacknowledged = built::MAX_UNACKNOWLEDGED,
    UnacknowledgedBytes = built::MAX_UNACKNOWLEDGED_BYTES,
    ShortestSessionMs = built::MIN_SESSION_TIMEOUT.as_millis(),
    LongestSessionMs = built::MAX_SESSION_TIMEOUT.as_millis(),
    TimerMs = built::MAX_TIMER.as_millis(),
    WorkPerEntry = built::WORK_PER_ENTRY,
}

impl Limit {
    /// Its value until the log gives another. Old logs are replayed with these, so they never change.
    fn first_value(self) -> u64 {
        match self {
            Self::Steps => 10_000,
            Self::NodesPerTransaction | Self::Permits | Self::OwnedPerSession => 65_536,
            Self::Claims | Self::History | Self::AclRules => 256,
            Self::LocksPerExpiry | Self::Digests => 16,
            Self::AclBytes => 32 << 10,
            Self::AclIdBytes => 1024,
            Self::Users | Self::AnonymousSessions => 1000,
            Self::GrantBytes => 1 << 20,
            Self::UserNameBytes => 64,
            Self::Unacknowledged => 4096,
            Self::UnacknowledgedBytes => 64 << 20,
            Self::ShortestSessionMs => 1000,
            Self::LongestSessionMs => 600_000,
            Self::WorkPerEntry => 8192,
            Self::TimerMs => (1 << 40) - 1,
        }
    }
}

/// A value for each [`Limit`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits([u64; Limit::ALL.len()]);

impl Default for Limits {
    fn default() -> Self {
        Self::from_fn(Limit::first_value)
    }
}

impl Index<Limit> for Limits {
    type Output = u64;

    fn index(&self, limit: Limit) -> &u64 {
        &self.0[limit as usize]
    }
}

impl Limits {
    /// Those that a leader of this build logs.
    pub fn of_this_build() -> Self {
        Self::from_fn(Limit::in_this_build)
    }

    fn from_fn(value_of: impl Fn(Limit) -> u64) -> Self {
        Self(std::array::from_fn(|at| value_of(Limit::ALL[at])))
    }

    pub(crate) fn update(&mut self, values: &[(Limit, u64)]) {
        values.iter().for_each(|(limit, value)| self.0[*limit as usize] = *value);
    }

    /// Refuses a `count` that is above `limit`, whose value `reason` is given.
    pub(crate) fn check<Reason>(
        &self,
        limit: Limit,
        count: usize,
        reason: impl FnOnce(u64) -> Reason,
    ) -> Result<(), Reason> {
        if count as u64 <= self[limit] { Ok(()) } else { Err(reason(self[limit])) }
    }
}
