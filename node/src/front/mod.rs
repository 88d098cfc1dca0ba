//! Front ends. Each translates a protocol to and from the service, and decides nothing.

pub(crate) mod grpc;
#[cfg(not(simulation))]
pub(crate) mod zookeeper;

use std::time::Duration;

/// A connection that has not said what it wants by then is closed.
const HELLO_PATIENCE: Duration = Duration::from_secs(10);
