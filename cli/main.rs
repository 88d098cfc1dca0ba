//! The `quorlock` program: a file for each subcommand, thin over the node and client crates.

mod bench;
mod connection;
mod create;
mod demo;
mod dev;
mod elect;
mod exit;
mod file_limit;
mod get;
mod local_cluster;
mod lock;
mod ls;
mod output;
mod rm;
mod serve;
mod set;
mod signals;
mod status;
mod value;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Under load, glibc's allocator takes a sixth of a node's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Fair, fenced distributed locks on a small Raft cluster
#[derive(Parser)]
#[command(name = "quorlock", version)]
enum Command {
    Demo(demo::Args),
    Dev(dev::Args),
    Serve(serve::Args),
    Status(status::Args),
    Lock(lock::Args),
    Elect(elect::Args),
    Ls(ls::Args),
    Get(get::Args),
    Set(set::Args),
    Create(create::Args),
    Rm(rm::Args),
    Watch(watch::Args),
    Bench(bench::Args),
    /// Print a script that completes quorlock's arguments in a shell
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Supervise(lock::supervisor::Args),
    #[command(hide = true)]
    Tether(lock::tether::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Lock(args) => return lock::run(args).await,
            Self::Tether(args) => return lock::tether::run(args),
            Self::Supervise(args) => lock::supervisor::run(args).await,
            Self::Demo(args) => demo::run(args).await,
            Self::Dev(args) => dev::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Elect(args) => elect::run(args).await,
            Self::Ls(args) => ls::run(args).await,
            Self::Get(args) => get::run(args).await,
            Self::Set(args) => set::run(args).await,
            Self::Create(args) => create::run(args).await,
            Self::Rm(args) => rm::run(args).await,
            Self::Watch(args) => watch::run(args).await,
            Self::Bench(args) => bench::run(args).await,
            Self::Completions { shell } => {
                // The generator panics if its writer fails, as a closed pipe does.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "quorlock", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    // One thread: a node's work is one ordered stream, and handing it between threads slows it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| exit::report(&error))
}
