//! `quorlock init`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use quorlock_client::{Admin, Founded, Restoring};
use quorlock_node::Backup;
use serde_json::json;

use crate::connection::Endpoints;
use crate::output::Format;
use crate::snapshot::{Precautions, QUARANTINE};

/// Found the cluster of nodes that run with --peers. If they have one, it changes nothing
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("waivers").args(["no_holder_left", "ignore_old_addresses"]).multiple(true).requires("from_backup"))]
pub struct Args {
    /// Begin with this backup's znodes and users. The old cluster must have stopped for good
    #[arg(long, value_name = "FILE")]
    from_backup: Option<PathBuf>,

    #[command(flatten)]
    precautions: Precautions,

    /// How long to wait for all the peers, and then for a leader
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration, value_name = "TIME")]
    timeout: Duration,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    nodes: Endpoints,
}

pub async fn run(
    Args { from_backup, precautions, timeout, format, nodes }: Args,
) -> anyhow::Result<()> {
    let admin =
        Admin::new(&nodes.endpoints, nodes.options()?.connect_timeout(timeout))?.timeout(timeout);
    let Founded { cluster, is_new, .. } = match &from_backup {
        None => admin.init().await?,
        Some(file) => {
            ensure!(
                !file.exists() || file.is_file(),
                "{} is read twice, so it must be a plain file",
                file.display()
            );
            let backup = Backup::read(file)?;
            let restoring = Restoring::new(file)
                .no_holder_left(precautions.no_holder_left)
                .ignore_old_addresses(precautions.ignore_old_addresses);
            let founded = admin.init_from_backup(restoring).await?;
            ensure!(
                backup.was_restored_as(&founded.cluster),
                "nothing was restored, because the node at {} has the cluster {}; \
                 a restore needs every node on an empty folder",
                founded.peer_address,
                founded.cluster
            );
            founded
        }
    };
    let done = match is_new {
        true => format!("founded the cluster {cluster}"),
        false => format!("the cluster {cluster} exists already, so nothing has changed"),
    };
    let waits = is_new && from_backup.is_some() && !precautions.no_holder_left;
    let lines = std::iter::once(&*done).chain(waits.then_some(QUARANTINE));
    format.print(json!({"cluster": cluster, "founded": is_new}), lines)?;
    Ok(admin.status().await.map(drop)?)
}
