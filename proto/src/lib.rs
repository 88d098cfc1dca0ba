//! The quorlock client protocol, and the words that clients and nodes share.
//!
//! Applications use `quorlock-client`, which re-exports what they need from here.

#[doc(hidden)]
pub mod host;
mod ids;
pub mod limits;
mod path;
mod refusal;

pub use ids::{SessionId, Token, Zxid};
pub use path::{Path, SequencePrefix};
pub use refusal::Refusal;
pub use wire::Code;

/// The types generated from `quorlock.proto`.
///
/// The `.proto` file is the stable interface. These types gain fields and variants with it.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod wire {
    tonic::include_proto!("quorlock.v1");
}

/// The port on which a node serves clients unless told otherwise.
pub const DEFAULT_PORT: u16 = 7181;
