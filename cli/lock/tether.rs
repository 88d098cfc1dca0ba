//! A step between the supervisor and the job, which becomes the job.
//!
//! It asks the kernel to kill the job's own process if the supervisor dies, which is all that is
//! left when the wrapper dies too. Doing that between fork and exec would take `unsafe`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, ExitCode};

use super::child_socket;
use super::process_tree::ProcessTree;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    supervisor: u32,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub struct Tether(UnixStream);

impl Tether {
    /// Runs `job` as a child of this process, tied to its life.
    pub fn start(job: &[OsString], tree: &mut ProcessTree) -> io::Result<Self> {
        let mut command = super::own_program("tether")?;
        command.arg(std::process::id().to_string()).arg("--").args(job);
        let socket = child_socket::attach(&mut command)?;
        tree.start(&mut command)?;
        Ok(Self(socket))
    }

    /// Once the job has ended: whether its program could not be run. Its status cannot tell.
    pub fn never_started(mut self) -> bool {
        self.0.read_exact(&mut [0]).is_ok()
    }
}

/// Returns only if the job cannot be started.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    anyhow::ensure!(parent_id() == args.supervisor, "the job's supervisor has gone");
    let mut supervisor = child_socket::accept()?;
    let cause = Command::new(&args.command[0]).args(&args.command[1..]).exec();
    supervisor.write_all(&[0])?;
    Ok(explain(&args.command[0], &cause).into())
}

/// Says why `program` cannot be run, and gives the status that a shell would.
pub fn explain(program: &OsString, cause: &io::Error) -> u8 {
    note(format_args!("cannot run {program:?}: {cause}"));
    if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
}
