//! A quorlock node, as a library.
//!
//! ```
//! use quorlock_node::{Config, Node};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let config = Config::new(1, folder.path()).listen("127.0.0.1:0").peer_listen("127.0.0.1:0");
//! let node = Node::start(config).await?;
//! println!("clients connect to {}", node.client_address());
//! node.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`TestCluster`] is a whole cluster in one line, for tests.
//!
//! All features are on by default. Without them a node serves Rust clients on a trusted network, which is
//! all that [`TestCluster`] needs.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | TLS and users. It needs a C compiler |
//! | `zookeeper` | The port for ZooKeeper clients. It includes `tls` |
//! | `http` | The port for the live page, metrics, health checks and locks over HTTP |
//! | `standard-grpc` | gRPC's health and reflection services |
//!
//! Imports run one way: `front` translates a protocol, `service` keeps connections and proposes
//! their commands, `raft` replicates those, and `quorlock-core` decides what they mean.

#![cfg_attr(
    not(all(feature = "http", feature = "zookeeper", feature = "standard-grpc")),
    allow(unused, reason = "the service has parts for each front end")
)]

#[cfg(test)]
mod arbitrary;
mod budgets;
mod codec;
mod config;
mod error;
mod fine_timer;
mod front;
mod host;
mod lifecycle;
mod log_queue;
mod members;
mod node;
mod port;
mod raft;
mod service;
mod shown;
mod test_cluster;
mod threads;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod transport;

pub use config::Config;
pub use error::Error;
#[doc(hidden)]
pub use log_queue::queued;
pub use members::Members;
pub use node::Node;
pub use port::Port;
#[doc(hidden)]
pub use quorlock_core::{FIRST_ADMIN, MEMBER_NAME, check_user_name};
pub use quorlock_proto::Zxid;
#[doc(hidden)]
pub use raft::put_in_place;
pub use raft::{Backup, BackupDraft, Restore, quiet_storage_panics};
pub use test_cluster::TestCluster;
#[cfg(feature = "tls")]
pub use tls::Tls;
