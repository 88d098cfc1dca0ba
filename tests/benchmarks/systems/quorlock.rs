//! Three nodes with default settings.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use quorlock_client::{Client, NodeStatus, Options};

use super::{Servers, Site};
use crate::local_cluster::LocalCluster;

pub async fn start(site: &Site, name: &str) -> Result<LocalCluster> {
    start_with(site, name, 3, &[]).await
}

/// Up to three nodes, with further flags for `serve`.
pub async fn start_with(
    site: &Site,
    name: &str,
    nodes: usize,
    flags: &[String],
) -> Result<LocalCluster> {
    let ports = |_| Ok([site.port()?, site.port()?]);
    let mut cluster = LocalCluster::new(site.program.clone(), &site.folder.join(name), ports)?;
    cluster.members.truncate(nodes);
    cluster.flags = flags.into();
    for member in &mut cluster.members {
        member.zookeeper = Some(site.port()?);
    }
    (1..=cluster.members.len() as u64).try_for_each(|id| cluster.start(id))?;
    cluster.leader().await?;
    Ok(cluster)
}

pub async fn connect(endpoints: &str) -> Result<Client> {
    Ok(Client::connect(endpoints).await?)
}

/// For a client that is too busy to be sure of its keep-alives.
pub async fn connect_patiently(endpoints: &str) -> Result<Client> {
    let options = Options::new().session_timeout(Duration::from_secs(120));
    Ok(Client::connect_with(endpoints, options).await?)
}

pub async fn status(cluster: &LocalCluster, member: usize) -> Result<NodeStatus> {
    let address = cluster.members[member].client.address.to_string();
    let (_, answer) = quorlock_client::status(address).await?.pop().context("no status")?;
    Ok(answer?)
}

impl Servers for LocalCluster {
    fn pids(&self) -> Vec<u32> {
        self.members.iter().flat_map(|member| &member.process).map(|child| child.id()).collect()
    }

    fn leader(&mut self) -> LocalBoxFuture<'_, Result<usize>> {
        async { Ok(self.leader().await? as usize - 1) }.boxed_local()
    }

    fn kill(&mut self, member: usize) {
        self.kill(member as u64 + 1);
    }

    fn restart(&mut self, member: usize) -> Result<()> {
        self.start(member as u64 + 1)
    }
}
