//! The replicated state machine of quorlock: the znode tree, sessions and lock queues.
//!
//! [`State::apply`] takes one committed [`Command`] and returns what follows from it as
//! [`Effect`]s. It does no I/O and reads no clock, so equal logs give equal states. Time comes in
//! twice only: as the leader's stamp on a command, and as [`Command::Fire`], which the leader logs
//! when one of its [`Deadlines`] passes.
//!
//! Commands and [`Record`]s are stored, so the order of their fields and variants is a file format.
//! This crate is a part of `quorlock-node`, and its API is not for other programs.

mod acl;
mod acquisitions;
mod answers;
mod bars;
mod command;
mod deadlines;
mod directory;
mod effect;
mod history;
mod limits;
mod ownership;
mod queues;
mod quotas;
mod read;
mod reasons;
mod recipes;
mod records;
mod restore;
mod rights;
mod sessions;
mod state;
mod survey;
mod transactions;
mod tree;
mod users;
mod version;
mod znode;

#[cfg(test)]
mod tests;

pub use acl::{Acl, Permission, Principal, Rule};
pub use acquisitions::{Heir, Pass};
pub use command::{
    Acquire, AcquisitionId, Claim, Command, ConnectionId, Create, Identity, Lifetime, Mode, Name,
    Operation, Secret, Step, Timer, Version,
};
pub use deadlines::Deadlines;
pub use directory::Directory;
pub use effect::{
    Applied, Attachment, Change, ChangeKind, Effect, Holder, Outcome, Phase, Standing, Stat,
};
pub use history::{Incident, IncidentKind, Party};
pub use limits::{Limit, Limits};
pub use quotas::Quotas;
pub use read::{Counters, Page, Reader};
pub use reasons::Reason;
pub use records::{Inconsistent, Loader, Record, StateInFormat1};
pub use rights::{Access, Rights};
pub use state::State;
pub use survey::{Bookmark, Contender, Crowd, SessionSummary, Survey, Viewer};
pub use users::{
    FIRST_ADMIN, Login, MEMBER_NAME, SecretHash, User, UserChange, Users, check_user_name,
};
pub use version::{FIRST_VERSION, LATEST_VERSION, RECORDS_VERSION, first_release_with};
