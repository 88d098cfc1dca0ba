//! Three of ZooKeeper, and the `zookeeper-client` crate's lock with Curator's node names.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zookeeper_client::{Acls, Client, CreateMode, LockOptions, LockPrefix};

use super::{Daemon, Servers, Site, show_version, until};
use crate::load::Locker;
use crate::local_cluster::Port;

/// The timing is that of Debian's zoo.cfg. The default refuses a 61st connection from one address.
const SETTINGS: &str = "tickTime=2000\ninitLimit=10\nsyncLimit=5\nmaxClientCnxns=0\n\
                        admin.enableServer=false\nclientPortAddress=127.0.0.1\n";

pub struct ZooKeeper {
    daemons: Vec<Daemon>,
    /// For clients, followers and elections.
    ports: Vec<[Port; 3]>,
}

impl ZooKeeper {
    pub async fn start(site: &Site) -> Result<Self> {
        let ports = (0..3).map(|_| Ok([site.port()?, site.port()?, site.port()?]));
        let ports = ports.collect::<Result<Vec<_>>>()?;
        let (jars, mut daemons) = (class_path(site), Vec::new());
        let version = "org.apache.zookeeper.version.VersionInfoMain";
        show_version(Command::new("java").args(["-cp", &jars, version]))?;
        for ([clients, ..], id) in ports.iter().zip(1..) {
            // A server listens where its own line says.
            let members = ports.iter().zip(1..).map(|([_, followers, elections], other)| {
                let at = |port: &Port| if other == id { port.address } else { port.public };
                format!("server.{other}={}:{}\n", at(followers), at(elections).port())
            });
            let members: String = members.collect();
            let folder = site.folder.join(format!("zookeeper{id}"));
            let settings = format!(
                "{SETTINGS}{members}clientPort={}\ndataDir={}\n",
                clients.address.port(),
                folder.display()
            );
            fs::create_dir_all(&folder)?;
            fs::write(folder.join("zoo.cfg"), settings)?;
            fs::write(folder.join("myid"), format!("{id}"))?;
            let mut command = Command::new("java");
            // The heap that zkServer.sh gives it.
            command.args(["-Xmx1000m", "-cp", &jars]);
            command.args(["org.apache.zookeeper.server.quorum.QuorumPeerMain", "./zoo.cfg"]);
            daemons.push(Daemon::start(command, &folder)?);
        }
        let mut servers = Self { daemons, ports };
        servers.leader().await?;
        Ok(servers)
    }

    pub fn hosts(&self) -> String {
        let each = self.ports.iter().map(|[clients, ..]| clients.public.to_string());
        each.collect::<Vec<_>>().join(",")
    }
}

/// The jar names its other libraries itself, which are those of the system.
fn class_path(site: &Site) -> String {
    let jars = site.peers.join("usr/share/java");
    let jars = jars.display();
    format!("{jars}/zookeeper-jute.jar:{jars}/zookeeper.jar:/usr/share/java/slf4j-nop.jar")
}

async fn leads([clients, ..]: &[Port; 3]) -> Result<bool> {
    let (mut stream, mut answer) = (TcpStream::connect(clients.address).await?, String::new());
    stream.write_all(b"srvr").await?;
    stream.read_to_string(&mut answer).await?;
    ensure!(answer.contains("Mode: "), "{answer}");
    Ok(answer.contains("Mode: leader"))
}

impl Servers for ZooKeeper {
    fn pids(&self) -> Vec<u32> {
        self.daemons.iter().map(Daemon::pid).collect()
    }

    fn leader(&mut self) -> LocalBoxFuture<'_, Result<usize>> {
        until("ZooKeeper", async || {
            let leads = try_join_all(self.ports.iter().map(leads)).await?;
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

pub async fn connect(hosts: &str) -> Result<Client> {
    Ok(Client::connector().with_session_timeout(Duration::from_secs(10)).connect(hosts).await?)
}

impl Locker for Client {
    type Held = String;

    async fn prepare(&mut self, name: &str) -> Result<()> {
        Ok(self.mkdir(name, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?)
    }

    async fn acquire(&mut self, name: &str) -> Result<(String, Option<u64>)> {
        // As Curator does with a lock that was never used.
        let parents = CreateMode::Container.with_acls(Acls::anyone_all());
        let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(parents)?;
        let lock = self.lock(LockPrefix::new_curator(name, "lock-")?, b"", options);
        // Its own release, on a drop, cannot be awaited.
        let path = std::mem::ManuallyDrop::new(lock.await?).lock_path().to_owned();
        let sequence: u64 = path[path.len() - 10..].parse()?;
        Ok((path, Some(sequence + 1)))
    }

    async fn release(&mut self, path: String) -> Result<()> {
        Ok(self.delete(&path, None).await?)
    }
}
