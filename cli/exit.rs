//! Exit statuses. Scripts rely on them.

use std::io::ErrorKind;
use std::process::ExitCode;

use quorlock_client::Error;

use crate::output::note;

const NO_CLUSTER: u8 = 69;
const BUSY: u8 = 75;
pub const LOST: u8 = 76;

/// Prints the error, and gives its status.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // Whoever reads our output, such as `head`, has seen enough.
    if error.downcast_ref().is_some_and(|io: &std::io::Error| io.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    note(format_args!("{error:#}"));
    match error.downcast_ref() {
        Some(Error::Unavailable(_) | Error::OutcomeUnknown(_)) => NO_CLUSTER.into(),
        Some(Error::Busy(_) | Error::TimedOut(_)) => BUSY.into(),
        Some(Error::Lost(_)) => LOST.into(),
        _ => ExitCode::FAILURE,
    }
}
