//! A step between the supervisor and the job, which becomes the job.
//!
//! It asks the kernel to kill the job's own process if the supervisor dies, which is all that is
//! left when the wrapper dies too. Doing that between fork and exec would take `unsafe`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, ExitCode};

use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    supervisor: u32,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Runs `job` as a child of this process, tied to its life.
pub fn command(job: &[OsString]) -> std::io::Result<Command> {
    let mut command = super::own_program("tether")?;
    command.arg(std::process::id().to_string()).arg("--").args(job);
    Ok(command)
}

/// Returns only if the job cannot be started.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    anyhow::ensure!(parent_id() == args.supervisor, "the job's supervisor has gone");
    let cause = Command::new(&args.command[0]).args(&args.command[1..]).exec();
    note(format_args!("cannot run {:?}: {cause}", args.command[0]));
    // As a shell reports it.
    Ok(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }.into())
}
