//! The limits that decide the outcome of a command. They are part of the state, so that builds with
//! different ones still refuse alike. This is the only file here that reads a build's own.

use std::ops::Index;

use quorlock_proto::limits as built;
use serde::{Deserialize, Serialize};

use crate::reasons::Reason;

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

    /// As they are logged and stored at a cluster `version`, without those that it does not know.
    pub fn to_list(&self, version: u32) -> Vec<(Limit, u64)> {
        Limit::ALL
            .iter()
            .filter(|limit| limit.since() <= version)
            .map(|limit| (*limit, self[*limit]))
            .collect()
    }

    pub(crate) fn update(&mut self, values: &[(Limit, u64)]) {
        values.iter().for_each(|(limit, value)| self.0[*limit as usize] = *value);
    }

    /// Refuses a `count` that is above `limit`, whose value `reason` is given.
    pub(crate) fn check(
        &self,
        limit: Limit,
        count: usize,
        reason: impl FnOnce(u64) -> Reason,
    ) -> Result<(), Reason> {
        if count as u64 <= self[limit] { Ok(()) } else { Err(reason(self[limit])) }
    }
}
