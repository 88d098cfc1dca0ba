//! Three of etcd, and its lock service, with one lease for each connection.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, LockOptions};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join_all};

use super::{Daemon, Servers, Site, show_version, until};
use crate::load::Locker;
use crate::local_cluster::Port;

/// Longer than any connection is used, so that none needs renewing.
const LEASE_SECONDS: i64 = 3600;

pub struct Etcd {
    daemons: Vec<Daemon>,
    /// For clients and peers.
    ports: Vec<[Port; 2]>,
}

fn url(port: &Port) -> String {
    format!("http://{}", port.public)
}

impl Etcd {
    pub async fn start(site: &Site) -> Result<Self> {
        let ports = (0..3).map(|_| Ok([site.port()?, site.port()?]));
        let ports = ports.collect::<Result<Vec<_>>>()?;
        let members = ports.iter().zip(1..).map(|([_, peers], id)| format!("{id}={}", url(peers)));
        let members = members.collect::<Vec<_>>().join(",");
        let (program, mut daemons) = (site.peers.join("usr/bin/etcd"), Vec::new());
        show_version(Command::new(&program).arg("--version"))?;
        for ([clients, peers], id) in ports.iter().zip(1..) {
            let mut command = Command::new(&program);
            command.args(["--name", &format!("{id}"), "--initial-cluster", &members]);
            command.args(["--listen-client-urls", &format!("http://{}", clients.address)]);
            command.args(["--advertise-client-urls", &url(clients)]);
            command.args(["--listen-peer-urls", &format!("http://{}", peers.address)]);
            command.args(["--initial-advertise-peer-urls", &url(peers)]);
            daemons.push(Daemon::start(command, &site.folder.join(format!("etcd{id}")))?);
        }
        let mut servers = Self { daemons, ports };
        servers.leader().await?;
        Ok(servers)
    }

    pub fn endpoints(&self) -> Vec<String> {
        self.ports.iter().map(|[clients, _]| url(clients)).collect()
    }
}

async fn leads(endpoint: String) -> Result<bool> {
    let status = Client::connect([endpoint], None).await?.status().await?;
    ensure!(status.leader() != 0, "it knows no leader");
    Ok(status.header().is_some_and(|header| header.member_id() == status.leader()))
}

impl Servers for Etcd {
    fn pids(&self) -> Vec<u32> {
        self.daemons.iter().map(Daemon::pid).collect()
    }

    fn leader(&mut self) -> LocalBoxFuture<'_, Result<usize>> {
        until("etcd", async || {
            let leads = try_join_all(self.endpoints().into_iter().map(leads)).await?;
            leads.iter().position(|leads| *leads).context("none leads")
        })
        .boxed_local()
    }

    fn kill(&mut self, member: usize) {
        self.daemons[member].kill();
    }

    fn restart(&mut self, member: usize) -> Result<()> {
        self.daemons[member].restart()
    }
}

#[derive(Clone)]
pub struct Session {
    client: Client,
    lease: i64,
}

pub async fn connect(endpoints: &[String]) -> Result<Session> {
    let mut client = Client::connect(endpoints, None).await?;
    let lease = client.lease_grant(LEASE_SECONDS, None).await?.id();
    Ok(Session { client, lease })
}

impl Locker for Session {
    type Held = Vec<u8>;

    async fn acquire(&mut self, name: &str) -> Result<(Vec<u8>, Option<u64>)> {
        let granted =
            self.client.lock(name, Some(LockOptions::new().with_lease(self.lease))).await?;
        // The revision in the header is not the key's own, so it is no token.
        Ok((granted.key().to_vec(), None))
    }

    async fn release(&mut self, key: Vec<u8>) -> Result<()> {
        self.client.unlock(key).await?;
        Ok(())
    }

    async fn finish(mut self) {
        _ = self.client.lease_revoke(self.lease).await;
    }
}
