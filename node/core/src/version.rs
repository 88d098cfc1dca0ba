//! The cluster version, and all that differs from one version to the next.
//!
//! A replica's state must depend on the log alone. So whatever changes the outcome of a command
//! waits for a version, which the leader logs once every member supports it.
//!
//! | Version | First release | What it adds |
//! |---|---|---|
//! | 1 | 0.1.0 | |
//! | 2 | 0.2.0 | limits in the log, digests, and snapshots as records |

use crate::{Command, Limit, State};

/// The version at which every cluster starts.
pub const FIRST_VERSION: u32 = 1;

/// The highest version that this build can apply.
pub const LATEST_VERSION: u32 = 2;

/// From this version on, a snapshot is a stream of [`Record`](crate::Record)s.
pub const RECORDS_VERSION: u32 = 2;

/// What a node counts towards the data quota, beside its path, value and access list.
pub(crate) const NODE_OVERHEAD_BYTES: usize = 256;

/// Likewise for each permit of a semaphore that is in use.
pub(crate) const PERMIT_BYTES: usize = 8;

/// The first release that supports `version`, if this build knows it.
pub fn first_release_with(version: u32) -> Option<&'static str> {
    const RELEASES: [&str; LATEST_VERSION as usize] = ["0.1.0", "0.2.0"];
    RELEASES.get(version.checked_sub(FIRST_VERSION)? as usize).copied()
}

impl Command {
    /// The version that a member must support to read this command.
    pub fn since(&self) -> u32 {
        match self {
            Self::Open { .. }
            | Self::Resume { .. }
            | Self::KeepAlive { .. }
            | Self::Request { .. }
            | Self::Fire(_)
            | Self::Configure(_)
            | Self::HandOff(..)
            | Self::Members(_)
            | Self::Advertise(..)
            | Self::Administer { .. } => 1,
            Self::SetLimits(_) | Self::TakeDigest | Self::Digest { .. } => 2,
            Self::Upgrade(version) => *version,
        }
    }
}

impl Limit {
    /// The first version that has it.
    pub(crate) fn since(self) -> u32 {
        const { assert!(Self::ALL.len() == 20, "give the new limit its version here") };
        FIRST_VERSION
    }

    /// Its value until the log gives another. Old logs are replayed with these, so they never change.
    pub(crate) fn first_value(self) -> u64 {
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
            Self::TimerMs => (1 << 40) - 1,
        }
    }
}

impl State {
    /// The cluster version. It never falls.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Whether `command` has an effect at the present version, and so may be logged.
    pub fn accepts(&self, command: &Command) -> bool {
        matches!(command, Command::Upgrade(_)) || command.since() <= self.version
    }
}
