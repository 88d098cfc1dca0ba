//! The quorlock client protocol, and the words that clients and nodes share.
//!
//! Applications use `quorlock-client`, which re-exports what they need from here.

#[doc(hidden)]
pub mod address;
mod codec;
mod escape;
#[doc(hidden)]
pub mod failure;
#[doc(hidden)]
pub mod host;
mod ids;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod jute;
pub mod limits;
mod path;
mod refusal;
#[cfg(feature = "tls")]
#[doc(hidden)]
pub mod tls;
#[doc(hidden)]
pub mod words;

pub use escape::{escape, readable};
pub use ids::{SessionId, Token, Zxid};
pub use path::{Path, SequencePrefix};
pub use refusal::Refusal;
pub use wire::Code;

/// The types generated from `quorlock.proto`.
///
/// The `.proto` file is the stable interface. These types gain fields and variants with it.
#[doc(hidden)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod wire {
    tonic::include_proto!("quorlock.v1");

    /// The encoded `FileDescriptorSet`, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));

    impl std::fmt::Debug for SetSecret {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("SetSecret(..)")
        }
    }
}

/// The port on which a node serves clients unless told otherwise.
pub const DEFAULT_PORT: u16 = 7181;

/// The port on which a node serves the other members unless told otherwise.
pub const DEFAULT_PEER_PORT: u16 = 7281;
