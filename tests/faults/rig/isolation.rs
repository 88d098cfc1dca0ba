//! A run is the first process of its own process, network and mount namespaces.
//!
//! So its traffic can reach nothing else, and when it ends the kernel removes its nodes, links,
//! mounts and loop devices.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, ensure};

use super::tool;

const INSIDE: &str = "QUORLOCK_FAULTS_ISOLATED";

/// Starts this program again in new namespaces, and returns only there.
pub async fn enter() -> anyhow::Result<()> {
    if std::env::var_os(INSIDE).is_some() && std::process::id() == 1 {
        // Keeps the names of network namespaces, and the mount points, out of the host's /run.
        return tool::run("mount -t tmpfs tmpfs /run", &[]).await.map(drop);
    }
    ensure!(rustix::process::geteuid().is_root(), "fault runs need root");
    let failure = Command::new("unshare")
        .args(["--mount", "--net", "--pid", "--mount-proc", "--kill-child"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(INSIDE, "1")
        .exec();
    Err(failure).context("cannot run unshare")
}
