//! The tasks, clock and connections of clients and nodes. A build with `--cfg simulation` gets them from
//! the simulator in `tests/simulation`, and runs the rest of the code unchanged.

mod clock;
#[cfg(not(simulation))]
mod connector;
#[cfg(not(simulation))]
mod names;
#[cfg(simulation)]
mod simulated;

pub use clock::now;
#[cfg(simulation)]
pub use simulated::*;
#[cfg(not(simulation))]
pub use {connector::connect, names::addresses_of, tokio::spawn, tonic::transport::Channel};
