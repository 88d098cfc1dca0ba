//! Node processes, each on its own host of the [`Lan`](super::Lan).

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures_util::future::try_join_all;
use quorlock_client::{Client, NodeStatus, Options};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::lan::{self, CLIENT_PORT, PEER_PORT};
use super::{Disk, Site, soon, until};

pub async fn connect(endpoints: &str, session_timeout: Duration) -> anyhow::Result<Client> {
    // A client that is given one node is to stay with it.
    let options = Options::new().session_timeout(session_timeout).discovery(false);
    Ok(Client::connect_with(endpoints, options.connect_timeout(Duration::from_secs(60))).await?)
}

/// How a node stopped by itself.
pub struct Exit {
    pub status: ExitStatus,
    /// All that it wrote since it was last started.
    pub output: String,
}

impl Exit {
    pub fn last_words(&self) -> &str {
        self.output.lines().last().unwrap_or_default()
    }

    /// Requires an orderly exit, whose message names `file` and says what to do.
    pub fn check_refusal(&self, file: &Path) -> anyhow::Result<()> {
        const REMEDIES: [&str; 2] = ["replace", "start again"];
        let Self { status, output } = self;
        let words = self.last_words();
        ensure!(status.code() == Some(1), "it crashed ({status}):\n{output}");
        ensure!(!output.contains("panicked"), "it panicked:\n{output}");
        ensure!(words.contains(&*file.to_string_lossy()), "{file:?} is not named in: {words}");
        ensure!(REMEDIES.iter().any(|remedy| words.contains(remedy)), "no remedy in: {words}");
        Ok(())
    }
}

struct Node {
    data_dir: PathBuf,
    log: PathBuf,
    /// Where the output of its latest start begins in the log.
    log_start: usize,
    process: Option<Child>,
}

impl Node {
    fn output(&self) -> std::io::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?[self.log_start..]).into())
    }
}

/// Dropping it kills the nodes.
pub struct Cluster {
    program: PathBuf,
    /// Further ones for `serve`.
    pub flags: Vec<String>,
    /// Where the others are told to find a member.
    pub known_at: fn(u64) -> String,
    /// For asking the nodes how they are.
    pub options: Options,
    /// The nodes after these join.
    pub founders: u64,
    nodes: Vec<Node>,
}

impl Cluster {
    /// Nodes with their data in the site's folder, under `name`. None is started.
    pub fn new(site: &Site, name: &str, size: u64) -> Self {
        let node = |id| Node {
            data_dir: site.folder.join(format!("{name}-{id}")),
            log: site.folder.join(format!("{name}-{id}.log")),
            log_start: 0,
            process: None,
        };
        let nodes = (1..=size).map(node).collect();
        Self {
            program: site.program.clone(),
            flags: Vec::new(),
            known_at: Self::peer_address,
            options: Options::new(),
            founders: size,
            nodes,
        }
    }

    /// Three nodes with a disk each.
    pub async fn on_disks(site: &Site, name: &str) -> anyhow::Result<(Self, Vec<Disk>)> {
        let (mut cluster, mut disks) = (Self::new(site, name, 3), Vec::new());
        for node in &mut cluster.nodes {
            let disk = Disk::format(node.data_dir.with_extension("img")).await?;
            node.data_dir = disk.root().join("data");
            disks.push(disk);
        }
        Ok((cluster, disks))
    }

    pub fn snapshot_after(&mut self, size: &str) {
        self.flags.retain(|flag| !flag.starts_with("--snapshot-after="));
        self.flags.push(format!("--snapshot-after={size}"));
    }

    pub fn ids(&self) -> Vec<u64> {
        (1..=self.nodes.len() as u64).collect()
    }

    pub fn endpoint(&self, id: u64) -> String {
        format!("{}:{CLIENT_PORT}", lan::address(id))
    }

    pub fn peer_address(id: u64) -> String {
        format!("{}:{PEER_PORT}", lan::address(id))
    }

    pub fn endpoints(&self) -> String {
        self.ids().into_iter().map(|id| self.endpoint(id)).collect::<Vec<_>>().join(",")
    }

    pub fn data_dir(&self, id: u64) -> &Path {
        &self.nodes[id as usize - 1].data_dir
    }

    pub fn pid(&self, id: u64) -> anyhow::Result<Pid> {
        let process = self.nodes[id as usize - 1].process.as_ref();
        let pid = process.and_then(|process| Pid::from_raw(process.id()? as i32));
        pid.with_context(|| format!("node {id} is not running"))
    }

    pub fn start(&mut self, ids: &[u64]) -> anyhow::Result<()> {
        let peer = self.known_at;
        let founders: Vec<_> = (1..=self.founders).map(|id| format!("{id}={}", peer(id))).collect();
        let peers: Vec<_> = self.ids().into_iter().map(peer).collect();
        for &id in ids {
            let on_host = lan::on_host(id);
            let mut words = on_host.split(' ');
            let mut command = Command::new(words.next().unwrap_or_default());
            command.args(words).arg(&self.program);
            command.args(["serve", "--insecure", "--id", &id.to_string()]);
            // As on a real host, so that it has to work out the address to advertise.
            command.args(["--listen", &format!("0.0.0.0:{CLIENT_PORT}")]);
            command.args(["--peer-listen", &Self::peer_address(id)]);
            match id <= self.founders {
                true => command.args(["--initial-cluster", &founders.join(",")]),
                false => command.args(["--join", &peers.join(",")]),
            };
            command.args(&self.flags);
            let node = &mut self.nodes[id as usize - 1];
            command.arg("--data-dir").arg(&node.data_dir);
            let log = File::options().create(true).append(true).open(&node.log)?;
            node.log_start = log.metadata()?.len() as usize;
            command.stdin(Stdio::null()).stderr(log).kill_on_drop(true);
            node.process = Some(command.spawn().context("cannot start a node")?);
        }
        Ok(())
    }

    /// Starts every node, and returns the leader once all serve.
    pub async fn start_all(&mut self) -> anyhow::Result<u64> {
        self.start(&self.ids())?;
        self.leader().await
    }

    pub fn signal(&self, ids: &[u64], signal: Signal) -> anyhow::Result<()> {
        ids.iter().try_for_each(|id| Ok(kill_process(self.pid(*id)?, signal)?))
    }

    /// `kill -9`, to all of them at once.
    pub async fn kill(&mut self, ids: &[u64]) -> anyhow::Result<()> {
        let taken = ids.iter().flat_map(|id| self.nodes[*id as usize - 1].process.take());
        let mut processes: Vec<_> = taken.collect();
        processes.iter_mut().try_for_each(Child::start_kill)?;
        for mut process in processes {
            soon("a killed node to end", process.wait()).await??;
        }
        Ok(())
    }

    /// Kills the nodes once `disks` are off. What they say in between, no real machine lives to say.
    pub async fn cut_power(&mut self, disks: &[Disk]) -> anyhow::Result<()> {
        self.check_running()?;
        let logs = self.nodes.iter().map(|node| Ok((node.log.clone(), fs::read(&node.log)?)));
        let logs: Vec<_> = logs.collect::<std::io::Result<_>>()?;
        try_join_all(disks.iter().map(Disk::cut_power)).await?;
        self.kill(&self.ids()).await?;
        Ok(logs.into_iter().try_for_each(|(log, before)| fs::write(log, before))?)
    }

    /// Tells, once, of a node that has stopped by itself.
    pub fn exit(&mut self, id: u64) -> anyhow::Result<Option<Exit>> {
        let node = &mut self.nodes[id as usize - 1];
        let status = node.process.as_mut().map(Child::try_wait).transpose()?.flatten();
        let Some(status) = status else { return Ok(None) };
        node.process = None;
        Ok(Some(Exit { status, output: node.output()? }))
    }

    /// Since its latest start.
    pub fn check_no_panic(&self, id: u64) -> anyhow::Result<()> {
        let output = self.nodes[id as usize - 1].output()?;
        ensure!(!output.contains("panicked"), "node {id} panicked:\n{output}");
        Ok(())
    }

    pub fn check_running(&mut self) -> anyhow::Result<()> {
        for id in self.ids() {
            if let Some(exit) = self.exit(id)? {
                bail!("node {id} has stopped ({}): {}", exit.status, exit.last_words());
            }
        }
        Ok(())
    }

    /// None if the node does not answer.
    pub async fn status(&self, id: u64) -> Option<NodeStatus> {
        quorlock_client::status_with(self.endpoint(id), &self.options).await.ok()?.pop()?.1.ok()
    }

    /// The highest, which rises with each election.
    pub async fn term(&self) -> anyhow::Result<u64> {
        let mut highest = 0;
        for id in self.ids().into_iter().filter(|id| self.pid(*id).is_ok()) {
            highest =
                until("a status", async || Ok(self.status(id).await)).await?.term.max(highest);
        }
        Ok(highest)
    }

    /// Kills the leader, and returns it with the time until `client` has had a lock again.
    pub async fn kill_leader(&mut self, client: &Client) -> anyhow::Result<(u64, Duration)> {
        let (leader, killed) = (self.leader().await?, Instant::now());
        self.kill(&[leader]).await?;
        soon("a lock after the kill", client.lock("after-the-kill")).await??.release().await?;
        Ok((leader, killed.elapsed()))
    }

    /// Waits until every running node serves under one leader.
    pub async fn leader(&mut self) -> anyhow::Result<u64> {
        until("the nodes to agree on a leader", async || {
            self.check_running()?;
            let mut leaders = Vec::new();
            for id in self.ids().into_iter().filter(|id| self.pid(*id).is_ok()) {
                leaders.push(self.status(id).await.and_then(|status| status.leader));
            }
            leaders.dedup();
            Ok(match leaders[..] {
                [Some(leader)] if self.pid(leader).is_ok() => Some(leader),
                _ => None,
            })
        })
        .await
    }

    /// Stops the nodes, and fails if any has stopped by itself or has ever panicked.
    pub async fn finish(mut self) -> anyhow::Result<()> {
        self.check_running()?;
        self.kill(&self.ids()).await?;
        for Node { log, .. } in &self.nodes {
            let output = fs::read_to_string(log)?;
            let from_panic = output.lines().skip_while(|line| !line.contains("panicked"));
            let panic = from_panic.take(2).collect::<Vec<_>>().join("\n");
            ensure!(panic.is_empty(), "{} shows a panic:\n{panic}", log.display());
        }
        Ok(())
    }
}
