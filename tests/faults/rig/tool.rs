//! Running the system's programs.

use std::ffi::OsStr;

use anyhow::{Context, ensure};
use tokio::process::Command;

/// Runs the words of `line`, followed by `more`, which may hold spaces. Returns the output.
pub async fn run(line: &str, more: &[&OsStr]) -> anyhow::Result<String> {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let output = command.args(words).args(more).output().await;
    let output = output.with_context(|| format!("cannot run `{line}`"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{line}` {more:?} failed: {}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}
