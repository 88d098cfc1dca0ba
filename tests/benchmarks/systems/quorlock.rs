//! Three nodes with default settings.

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use quorlock_client::{Client, NodeStatus};

use super::{Servers, Site};
use crate::local_cluster::{LocalCluster, Port};

pub async fn start(site: &Site, name: &str) -> Result<LocalCluster> {
    let mut cluster = LocalCluster::on_free_ports(site.program.clone(), &site.folder.join(name))?;
    for member in &mut cluster.members {
        member.zookeeper = Some(Port::free()?);
    }
    cluster.start_all().await?;
    Ok(cluster)
}

pub async fn connect(endpoints: &str) -> Result<Client> {
    Ok(Client::connect(endpoints).await?)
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
