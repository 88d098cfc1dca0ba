//! The replicated state machine of quorlock: the znode tree, sessions and lock queues.
//!
//! A [`LogEntry`] applies committed [`Command`]s to the [`State`], and gives what follows from them as
//! [`Effect`]s. It does no I/O and reads no clock, so equal logs give equal states. Time comes in
//! twice only: as the leader's stamp on an entry, and as [`Command::Fire`], which the leader logs
//! when one of its [`Deadlines`] passes.
//!
//! Commands and [`Record`]s are stored, so the order of their fields and variants is a file format.
//! This crate is a part of `quorlock-node`, and its API is not for other programs.

// Each module imports only from those above it. The blank lines keep rustfmt from sorting them.

mod credentials;
mod entry_names;
mod limits;
mod map;

mod command;

mod reasons;

mod access;

mod footprint;
mod incident;

mod backlog;
mod change;
mod version;

mod effect;

mod context;

// The parts of the state. Each owns its data.
mod directory;
mod history;
mod locks;
mod rules;
mod sessions;
mod tree;

mod znodes;

mod state;

mod apply;
mod read;
mod records;

mod timers;

#[cfg(test)]
mod tests;

pub use access::{Acl, FIRST_ADMIN, MEMBER_NAME, Rights, User, Users, check_user_name};
pub use apply::{LogEntry, SAVE_BACKUP, access_for_call, heir, is_heavy, restore, work_of};
pub use change::{Change, ChangeKind, NodePath};
pub use command::{
    Acquire, AcquisitionId, Claim, Command, ConnectionId, Create, Identity, Lifetime, Mode, Name,
    Operation, Pass, Quotas, Secret, Step, Timer, Version,
};
pub use credentials::{Access, Login, Permission, Principal, Rule, SecretHash, UserChange};
pub use directory::Directory;
pub use effect::{
    AcquisitionStatus, Applied, Attachment, Effect, Outcome, Phase, Revocation, Stat,
};
pub use incident::{Holder, Incident, IncidentKind, Party};
pub use limits::{Limit, Limits};
pub use locks::Heir;
pub use read::{
    Bookmark, Contender, Deadlock, Deadlocks, Excerpt, LockListing, Page, Reader, SessionSummary,
    Viewer, Wait, waits,
};
pub use reasons::Reason;
pub use records::{ForeignNode, Inconsistent, Loader, Record, StateInFormat1, import, records};
pub use state::{Counters, State};
pub use timers::{Deadlines, running_timers};
pub use tree::NodeName;
pub use version::{
    FIRST_VERSION, FOLLOWER_HINTS_VERSION, LATEST_VERSION, LEASES_VERSION, NAMES_VERSION,
    RECORDS_VERSION, UNLOGGED_READS_VERSION, first_release_with,
};
