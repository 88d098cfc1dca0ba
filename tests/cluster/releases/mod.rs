//! This build against the real programs of earlier releases. `.ci/upgrade` builds those, and runs this.

mod load;
mod outputs;
mod upgrades;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::Signal;
use tokio::process::Command;

use crate::harness::*;

struct Release {
    version: &'static str,
    programs: PathBuf,
}

impl Release {
    fn all() -> impl Iterator<Item = Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let list = std::fs::read_to_string(root.join(".ci/releases")).unwrap().leak();
        assert!(!list.is_empty());
        list.lines().map(|line| {
            let version = line.split(' ').next().unwrap();
            let programs = root.join("target/releases").join(version).join("debug");
            assert!(programs.exists(), "run .ci/upgrade, which builds {version}");
            Self { version, programs }
        })
    }

    fn program(&self) -> PathBuf {
        self.programs.join("quorlock")
    }

    /// Three nodes of it.
    async fn cluster(&self, flags: &[&str]) -> Cluster {
        let mut cluster = Cluster::new(flags);
        cluster.program = self.program();
        let leader = cluster.start_all().await.unwrap();
        assert_eq!(cluster.status(leader).await.version, self.version);
        cluster
    }
}

fn command(program: impl AsRef<Path>, cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments).stdin(Stdio::null()).current_dir(&cluster.folder);
    command.env("QUORLOCK_ENDPOINTS", cluster.endpoints());
    command
}

fn start_as(cluster: &mut Cluster, id: u64, program: impl Into<PathBuf>) {
    cluster.program = program.into();
    cluster.start(id).unwrap();
}

/// As an operator does it.
async fn restart_as(cluster: &mut Cluster, id: u64, program: impl Into<PathBuf>) {
    signal(cluster.pid(id), Signal::TERM);
    cluster.exited(id).await;
    start_as(cluster, id, program);
    cluster.leader().await.unwrap();
}
