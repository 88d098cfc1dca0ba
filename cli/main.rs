//! The `quorlock` program: a file for each subcommand, thin over the node and client crates.

mod allocator;
mod bench;
mod certs;
mod compare;
mod config_file;
mod connection;
mod contenders;
mod create;
mod demo;
mod dev;
mod elect;
mod evict;
mod exit;
mod file_limit;
mod get;
mod import;
mod init;
mod local_cluster;
mod lock;
mod ls;
mod member;
mod output;
mod rm;
mod serve;
mod serve_tls;
mod serve_zookeeper;
mod sessions;
mod set;
mod signals;
mod snapshot;
mod status;
mod user;
mod value;
mod watch;
mod who;

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Fair, fenced distributed locks on a small Raft cluster
#[derive(Parser)]
#[command(name = "quorlock", version)]
enum Command {
    Demo(demo::Args),
    Dev(dev::Args),
    Serve(Box<serve::Args>),
    Init(init::Args),
    Status(status::Args),
    Lock(lock::Args),
    Who(who::Args),
    Sessions(sessions::Args),
    Evict(evict::Args),
    Elect(elect::Args),
    /// Print one level of a name for any text, such as an e-mail address or a URL
    Escape {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    Ls(ls::Args),
    Get(get::Args),
    Set(set::Args),
    Create(create::Args),
    Rm(rm::Args),
    Watch(watch::Args),
    Member(member::Args),
    User(user::Args),
    Certs(certs::Args),
    Snapshot(snapshot::Args),
    Compare(compare::Args),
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

/// Templates for containers and services leave a variable empty to say that it is unset.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name: &OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let unset =
        |flag: clap::Arg| if flag.get_env().is_some_and(is_empty) { flag.env(None) } else { flag };
    command.mut_args(unset).mut_subcommands(without_empty_variables)
}

impl Command {
    fn read() -> anyhow::Result<Self> {
        let command = without_empty_variables(Self::command());
        let mut matches = command.clone().get_matches();
        let serving = matches.subcommand_matches("serve");
        if let Some(file) = serving.and_then(|it| it.get_one::<PathBuf>(config_file::FLAG)) {
            let serve = command.find_subcommand("serve").cloned().unwrap_or_default();
            let serve = config_file::apply(serve, file)?;
            matches = command.mut_subcommand("serve", |_| serve).get_matches();
        }
        Ok(Self::from_arg_matches(&matches)?)
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Lock(args) => return lock::run(args).await,
            Self::Tether(args) => return lock::tether::run(args),
            Self::Supervise(args) => lock::supervisor::run(args).await,
            Self::Demo(args) => demo::run(args).await,
            Self::Dev(args) => dev::run(args).await,
            Self::Serve(args) => serve::run(*args).await,
            Self::Init(args) => init::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Who(args) => who::run(args).await,
            Self::Sessions(args) => sessions::run(args).await,
            Self::Evict(args) => evict::run(args).await,
            Self::Elect(args) => elect::run(args).await,
            // Not through `say`, which would change some names.
            Self::Escape { text } => {
                Ok(writeln!(std::io::stdout(), "{}", quorlock_client::escape(&text))?)
            }
            Self::Ls(args) => ls::run(args).await,
            Self::Get(args) => get::run(args).await,
            Self::Set(args) => set::run(args).await,
            Self::Create(args) => create::run(args).await,
            Self::Rm(args) => rm::run(args).await,
            Self::Watch(args) => watch::run(args).await,
            Self::Member(args) => member::run(args).await,
            Self::User(args) => user::run(args).await,
            Self::Certs(args) => certs::run(args),
            Self::Snapshot(args) => snapshot::run(args).await,
            Self::Compare(args) => compare::run(args).await,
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
    allocator::tune();
    // One thread: a node's work is one ordered stream, and handing it between threads slows it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(Command::read()?.run());
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| exit::report(&error))
}
