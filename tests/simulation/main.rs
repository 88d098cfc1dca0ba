//! The deterministic simulator: `cargo simulate --help`.
//!
//! Real nodes, with openraft, and real clients run in one thread. Only the clock, the transport
//! below gRPC, and the log's disk are simulated, and one seed decides everything.

#[cfg(simulation)]
mod sim;

#[cfg(simulation)]
use sim::main;

#[cfg(not(simulation))]
fn main() -> Result<(), &'static str> {
    Err("the simulator needs a build of its own; run `cargo simulate`")
}
