//! The cluster version, and all that differs from one version to the next.
//!
//! A replica's state must depend on the log alone. So whatever changes the outcome of a command
//! waits for a version, which the leader logs once every member supports it.
//!
//! | Version | First release | What it adds |
//! |---|---|---|
//! | 1 | 0.1.0 | |
//! | 2 | 0.2.0 | limits in the log, digests, snapshots as records, a bound on the work of an entry, a data quota that counts memory, hints from followers, reads that are not logged, extending a maximum hold, the cause of a revocation, leases, sessions that outlast turning TLS on, a grant for backups, SASL and x509 names, a super user, and giving up an ephemeral node without a grant |

use crate::command::{Command, Operation};
use crate::credentials::{Access, Principal, UserChange};
use crate::footprint::Footprint;
use crate::limits::{Limit, Limits};

/// The version at which every cluster starts.
pub const FIRST_VERSION: u32 = 1;

/// The highest version that this build can apply.
pub const LATEST_VERSION: u32 = 2;

/// From this version on, a snapshot is a stream of [`Record`](crate::Record)s.
pub const RECORDS_VERSION: u32 = 2;

/// From this version on, a follower tells its leader when it is slow to apply the log, and where its
/// log may match.
pub const FOLLOWER_HINTS_VERSION: u32 = 2;

/// From this version on, a linearizable read is not logged.
pub const UNLOGGED_READS_VERSION: u32 = 2;

/// From this version on, [`Command::OpenOnce`] is known, which leases need.
pub const LEASES_VERSION: u32 = 2;

/// From this version on, an eviction waives the maximum hold. So a revoked acquisition shows its cause.
pub(crate) const REVOCATION_CAUSE_VERSION: u32 = 2;

/// From this version on, a session can move between a node with TLS and one without.
pub(crate) const MIXED_TLS_VERSION: u32 = 2;

/// From this version on, a session needs no grant to delete its own ephemeral node.
pub(crate) const GIVING_UP_VERSION: u32 = 2;

/// From this version on, there are [`Principal::Named`], and the `sasl` and `x509` rules.
pub const NAMES_VERSION: u32 = 2;

/// From this version on, there is [`Effect::RivalRecipes`](crate::Effect::RivalRecipes).
pub(crate) const RIVALS_VERSION: u32 = 2;

/// The first release that supports `version`, if this build knows it.
pub fn first_release_with(version: u32) -> Option<&'static str> {
    const RELEASES: [&str; LATEST_VERSION as usize] = ["0.1.0", "0.2.0"];
    RELEASES.get(version.checked_sub(FIRST_VERSION)? as usize).copied()
}

impl Command {
    /// The version that a member must support to read this command.
    pub fn since(&self) -> u32 {
        match self {
            Self::Open { principals, .. } | Self::Resume { principals, .. } => {
                principals.iter().map(Principal::since).max().unwrap_or(1)
            }
            Self::KeepAlive { .. }
            | Self::Fire(_)
            | Self::Configure(_)
            | Self::HandOff(..)
            | Self::Members(_)
            | Self::Advertise(..)
            | Self::Administer { .. } => 1,
            Self::SetLimits(_)
            | Self::TakeDigest
            | Self::Digest { .. }
            | Self::Continue
            | Self::Skip { .. }
            | Self::OpenOnce { .. } => 2,
            Self::Request { operation, .. } => operation.since(),
            Self::Upgrade(version) => *version,
        }
    }
}

impl Operation {
    /// As [`Command::since`].
    pub fn since(&self) -> u32 {
        match self {
            Self::ChangeUser {
                change: UserChange::Grant { access: Some(Access::Backup), .. },
                ..
            } => 2,
            Self::Barrier
            | Self::Close
            | Self::Acquire(_)
            | Self::Release { .. }
            | Self::Downgrade { .. }
            | Self::Transact { .. }
            | Self::Evict { .. }
            | Self::ChangeUser { .. } => 1,
            Self::Extend { .. } => 2,
            Self::Authenticate(principal, _) => principal.since(),
        }
    }
}

impl Principal {
    fn since(&self) -> u32 {
        if let Self::Named { .. } = self { NAMES_VERSION } else { 1 }
    }
}

impl Limit {
    /// The first version that has it.
    fn since(self) -> u32 {
        const { assert!(Self::ALL.len() == 21, "give the new limit its version here") };
        if self == Self::WorkPerEntry { 2 } else { FIRST_VERSION }
    }
}

impl Limits {
    /// As they are logged and stored at a cluster `version`, without those that it does not know.
    pub fn to_list(&self, version: u32) -> Vec<(Limit, u64)> {
        let known = Limit::ALL.iter().filter(|limit| limit.since() <= version);
        known.map(|limit| (*limit, self[*limit])).collect()
    }

    /// Version 1 finishes every command at once, however long that takes.
    pub(crate) fn work_per_entry(&self, version: u32) -> Option<usize> {
        (version >= 2).then(|| self[Limit::WorkPerEntry].clamp(1, u32::MAX.into()) as usize)
    }
}

impl Footprint {
    /// What it counts towards the data quota.
    pub fn counted(self, version: u32) -> u64 {
        if version >= 2 { self.memory } else { self.first_nodes.max(0) + self.first_permits }
            .try_into()
            .unwrap_or(0)
    }

    /// What the counters show of that. Version 1 leaves the permits out.
    pub fn shown(self, version: u32) -> u64 {
        Self { first_permits: 0, ..self }.counted(version)
    }
}
