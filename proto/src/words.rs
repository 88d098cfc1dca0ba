//! What the command line and the live page call the state and the mode of a queue's entry.
//! Scripts read these in JSON output.

#![allow(missing_docs, reason = "explained in docs/observing.md")]

pub const WAITING: &str = "waiting";
pub const HOLDING: &str = "holding";
pub const REVOKED: &str = "revoked";
pub const RELEASED: &str = "released";

pub const EXCLUSIVE: &str = "exclusive";
pub const SHARED: &str = "shared";
pub const PERMITS: &str = "permits";
pub const CANDIDATE: &str = "candidate";
