//! The servers that are measured, each with a real client and that client's usual lock recipe.

pub mod etcd;
pub mod quorlock;
pub mod redis;
pub mod zookeeper;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::LocalBoxFuture;

use crate::delay::Network;
use crate::local_cluster::Port;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Site {
    pub program: PathBuf,
    pub folder: PathBuf,
    pub peers: PathBuf,
    pub network: Option<Network>,
}

impl Site {
    fn port(&self) -> Result<Port> {
        let mut port = Port::free()?;
        if let Some(network) = &self.network {
            port.public = network.proxy(port.address)?;
        }
        Ok(port)
    }
}

/// The processes of one system. Its members are counted from 0.
pub trait Servers {
    fn pids(&self) -> Vec<u32>;
    /// Waits until every member serves, and says which one leads.
    fn leader(&mut self) -> LocalBoxFuture<'_, Result<usize>>;
    /// `kill -9`, and the wait for the process to end.
    fn kill(&mut self, member: usize);
    fn restart(&mut self, member: usize) -> Result<()>;
}

/// A server of another project. Dropping it kills it.
struct Daemon {
    command: Command,
    process: Child,
}

impl Daemon {
    fn start(mut command: Command, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let log = File::create(folder.with_extension("log"))?;
        command.current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let process = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        Ok(Self { command, process })
    }

    fn pid(&self) -> u32 {
        self.process.id()
    }

    fn kill(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }

    fn restart(&mut self) -> Result<()> {
        self.process = self.command.spawn()?;
        Ok(())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Reports which version of a peer is measured.
fn show_version(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    eprintln!("{}", String::from_utf8_lossy(&output.stdout).lines().next().context("no version")?);
    Ok(())
}

/// Tries until `attempt` succeeds, and fails with its last error.
pub async fn until<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    until_within(PATIENCE, what, attempt).await
}

pub async fn until_within<T>(
    patience: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let give_up = Instant::now() + patience;
    loop {
        // A server that is starting can accept a connection and never answer.
        let outcome = tokio::time::timeout(Duration::from_secs(5), attempt()).await;
        match outcome.map_err(Into::into).flatten() {
            Ok(result) => return Ok(result),
            Err(cause) if Instant::now() > give_up => bail!("gave up waiting for {what}: {cause}"),
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
