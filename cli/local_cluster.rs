//! Real node processes on loopback, for `demo`, `dev` and the tests.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

/// Further members join these.
const FOUNDERS: u64 = 3;

const START_PATIENCE: Duration = Duration::from_secs(30);

/// A loopback port that stays ours while its node is down.
pub struct Port {
    pub address: SocketAddr,
    /// Where others connect to. It differs only if a benchmark puts a proxy in between.
    pub public: SocketAddr,
    /// The UDP port of the same number. Holding it keeps other claims away.
    _claim: UdpSocket,
}

impl Port {
    /// Takes this port, unless something listens on it.
    pub fn claim(port: u16) -> Option<Self> {
        let address = (Ipv4Addr::LOCALHOST, port).into();
        let claim = UdpSocket::bind(address).ok()?;
        // Binding to find out would not do: a child forked just then would keep the port.
        TcpStream::connect(address).is_err().then_some(Self {
            address,
            public: address,
            _claim: claim,
        })
    }

    /// Takes one below the range from which the kernel gives ports to outgoing connections.
    pub fn free() -> anyhow::Result<Self> {
        let claim = |_| Self::claim(rand::random_range(10_000..32_000));
        (0..1000).find_map(claim).context("found no free port on loopback")
    }
}

pub struct Member {
    pub id: u64,
    pub client: Port,
    pub peer: Port,
    pub zookeeper: Option<Port>,
    pub http: Option<Port>,
    pub process: Option<Child>,
}

impl Member {
    pub fn new(id: u64, [client, peer]: [Port; 2]) -> Self {
        Self { id, client, peer, zookeeper: None, http: None, process: None }
    }
}

/// Dropping it kills the nodes. They also stop by themselves if this process dies.
pub struct LocalCluster {
    pub program: PathBuf,
    folder: PathBuf,
    pub members: Vec<Member>,
    /// Whether nodes start with `--peers`, and so have other ids than the numbers by which they go here.
    pub has_peers: bool,
    /// Further flags for `serve`.
    pub flags: Vec<String>,
    /// For asking the nodes how they are.
    pub options: quorlock_client::Options,
}

impl LocalCluster {
    /// Nodes 1, 2 and 3, with their client and peer ports from `ports`. None is started.
    pub fn new(
        program: PathBuf,
        folder: &Path,
        mut ports: impl FnMut(u16) -> anyhow::Result<[Port; 2]>,
    ) -> anyhow::Result<Self> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let member = |id| ports(id).map(|ports| Member::new(id.into(), ports));
        let members = (1..=3).map(member).collect::<Result<_, _>>()?;
        Ok(Self {
            program,
            folder: folder.into(),
            members,
            has_peers: false,
            flags: Vec::new(),
            options: <_>::default(),
        })
    }

    pub fn on_free_ports(program: PathBuf, folder: &Path) -> anyhow::Result<Self> {
        Self::new(program, folder, |_| Ok([Port::free()?, Port::free()?]))
    }

    pub fn endpoints(&self) -> String {
        self.members
            .iter()
            .map(|member| member.client.public.to_string())
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The connection string for ZooKeeper clients.
    pub fn zookeeper_hosts(&self) -> String {
        let ports = self.members.iter().flat_map(|member| &member.zookeeper);
        ports.map(|port| port.public.to_string()).collect::<Vec<_>>().join(",")
    }

    pub fn data_dir(&self, id: u64) -> PathBuf {
        self.folder.join(format!("node{id}"))
    }

    pub fn log_file(&self, id: u64) -> PathBuf {
        self.folder.join(format!("node{id}.log"))
    }

    pub fn member(&mut self, id: u64) -> &mut Member {
        &mut self.members[id as usize - 1]
    }

    pub fn founders(&self) -> String {
        let each = self
            .members
            .iter()
            .take(FOUNDERS as usize)
            .map(|m| format!("{}={}", m.id, m.peer.public));
        each.collect::<Vec<_>>().join(",")
    }

    pub fn start(&mut self, id: u64) -> anyhow::Result<()> {
        let log = File::options().create(true).append(true).open(self.log_file(id))?;
        let mut command = Command::new(&self.program);
        command.args(["serve", "--until-stdin-closes"]);
        let peers: Vec<_> = self.members.iter().map(|it| it.peer.public.to_string()).collect();
        let (founders, own) = (peers[..FOUNDERS as usize].join(","), &peers[id as usize - 1]);
        let number = id.to_string();
        match id <= FOUNDERS {
            _ if self.has_peers => command.args(["--peers", &founders, "--peer-advertise", own]),
            true => command.args(["--id", &number, "--initial-cluster", &self.founders()]),
            false => command.args(["--id", &number, "--join", &peers.join(",")]),
        };
        command.args(&self.flags);
        // The settings of a real node on this host are not for these.
        for (name, _) in std::env::vars_os() {
            let setting = name.to_str().and_then(|name| name.strip_prefix("QUORLOCK_"));
            if setting.is_some_and(|setting| !setting.starts_with("LOG")) {
                command.env_remove(name);
            }
        }
        command.arg("--data-dir").arg(self.data_dir(id));
        let member = self.member(id);
        command.args(["--listen", &member.client.address.to_string()]);
        if member.client.public != member.client.address {
            command.args(["--advertise", &member.client.public.to_string()]);
        }
        command.args(["--peer-listen", &member.peer.address.to_string()]);
        for (flag, port) in
            [("--zookeeper-listen", &member.zookeeper), ("--http-listen", &member.http)]
        {
            command.args(port.iter().map(|port| format!("{flag}={}", port.address)));
        }
        // A group of its own, so that Ctrl-C reaches only this process, which then tidies up.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        member.process = Some(command.spawn().context("cannot start a node")?);
        Ok(())
    }

    /// Starts every founder, and returns the leader once all serve.
    pub async fn start_all(&mut self) -> anyhow::Result<u64> {
        (1..=3).try_for_each(|id| self.start(id))?;
        self.leader().await
    }

    /// `kill -9`.
    pub fn kill(&mut self, id: u64) {
        if let Some(mut process) = self.member(id).process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    /// Fails, with its last words, if a node has exited by itself.
    pub fn check_running(&mut self) -> anyhow::Result<()> {
        for id in 1..=self.members.len() as u64 {
            let process = &mut self.member(id).process;
            if let Some(status) = process.as_mut().and_then(|child| child.try_wait().ok()?) {
                *process = None;
                let log = fs::read_to_string(self.log_file(id))?;
                bail!(
                    "node {id} has stopped ({status}): {}",
                    log.lines().last().unwrap_or_default()
                );
            }
        }
        Ok(())
    }

    /// Waits until every running node serves under one leader.
    pub async fn leader(&mut self) -> anyhow::Result<u64> {
        let started = Instant::now();
        loop {
            let answers = quorlock_client::status_with(self.endpoints(), &self.options).await?;
            self.check_running()?;
            let running =
                self.members.iter().zip(&answers).filter(|(member, _)| member.process.is_some());
            let mut views = running.map(|(member, (_, answer))| (member.id, answer.as_ref().ok()));
            let leading = views
                .clone()
                .find_map(|(number, it)| Some((number, it.filter(|it| it.leader == Some(it.id))?)));
            if let Some((number, leader)) = leading
                && views.all(|(_, view)| view.is_some_and(|it| it.leader == leader.leader))
            {
                return Ok(number);
            }
            if started.elapsed() > START_PATIENCE {
                bail!("the nodes found no leader: {answers:?}");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        (1..=self.members.len() as u64).for_each(|id| self.kill(id));
    }
}
