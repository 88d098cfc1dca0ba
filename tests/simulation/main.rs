//! The deterministic simulator: `cargo simulate --help`.
//!
//! Real nodes, with openraft, and real clients run in one thread. Only the clock, the transport
//! below gRPC, and the log's disk are simulated, and one seed decides everything.
//!
//! The product knows nothing of this. An ordinary build of this program copies the source, lays the
//! files of `stand-ins/` over it, and makes the edits of `hooks.toml` and `faults.toml`. It then
//! builds itself again in the copy, with `--cfg simulation`, and that build is the simulator.

#[cfg(not(simulation))]
mod copy;
#[allow(dead_code, reason = "each of the two builds uses a part")]
mod edits;
#[cfg(simulation)]
mod sim;

#[cfg(not(simulation))]
fn main() -> anyhow::Result<std::process::ExitCode> {
    copy::build_and_run()
}

#[cfg(simulation)]
use sim::main;
