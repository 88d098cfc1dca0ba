//! The tasks, clock and connections of clients and nodes. A build with `--cfg simulation` gets them from
//! the simulator in `tests/simulation`, and runs the rest of the code unchanged.

mod clock;
#[cfg(simulation)]
mod simulated;

pub use clock::now;
#[cfg(simulation)]
pub use simulated::*;
#[cfg(not(simulation))]
pub use {tokio::spawn, tonic::transport::Channel};

/// Connects at the first call.
#[cfg(not(simulation))]
pub fn connect(endpoint: tonic::transport::Endpoint) -> Channel {
    endpoint.tcp_nodelay(true).connect_lazy()
}
