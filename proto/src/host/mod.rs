//! The tasks, clock and connections of clients and nodes. They are in one place so that a test can
//! replace them all.

mod clock;
mod connector;
mod names;

pub use clock::now;
pub use {connector::connect, names::addresses_of, tokio::spawn, tonic::transport::Channel};
