//! A three-node cluster of real processes, and ways to get between it and a client.

mod kinds;
mod load;
#[path = "../../../cli/local_cluster.rs"]
mod local_cluster;
mod program;
mod proxy;
mod raw;
mod raw_zookeeper;
mod tls;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use quorlock_client::{Admin, Client, Code, Counters, Error, NodeStatus, Options};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

pub use self::kinds::Kind;
pub use self::load::Load;
pub use self::local_cluster::Port;
use self::local_cluster::{LocalCluster, Member};
pub use self::program::{PROGRAM, Ran, Running, program, run, signal};
pub use self::proxy::{Flow, Proxy};
pub use self::raw::Raw;
pub use self::raw_zookeeper::RawZooKeeper;
pub use self::tls::{dial_tls, https_get, tls_options};

/// For sessions that a test lets expire.
pub const T: Duration = Duration::from_secs(2);

/// For sessions that must outlast whatever a test does to the cluster.
pub const LONG: Duration = Duration::from_secs(60);

/// Far more than anything should take. It only keeps a failure from hanging.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn scaled(full: usize, default: usize) -> usize {
    if std::env::var_os("QUORLOCK_FULL_SCALE").is_some() { full } else { default }
}

pub async fn soon<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "it never happened: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn finished<T>(task: JoinHandle<T>) -> T {
    soon(task).await.unwrap()
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(outcome: Result<T, Error>, code: Code, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code() == Some(code) && error.to_string().contains(words), "{error:?}");
}

/// Sends `request` over plain TCP, and returns all that comes until the node closes.
pub async fn ask(address: &str, request: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(request.as_bytes()).await.unwrap();
    soon(socket.read_to_string(&mut answer)).await.unwrap();
    answer
}

/// The metrics in a response, without their prefix.
pub fn samples(response: &str) -> BTreeMap<String, f64> {
    let samples =
        response.lines().filter_map(|line| line.strip_prefix("quorlock_")?.rsplit_once(' '));
    samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

pub fn patient(timeout: Duration) -> Options {
    Options::new().session_timeout(timeout).connect_timeout(PATIENCE)
}

/// It stays with these nodes, or behind this proxy.
pub async fn connect(endpoints: impl AsRef<str>, timeout: Duration) -> Client {
    Client::connect_with(endpoints, patient(timeout).discovery(false)).await.unwrap()
}

pub async fn zookeeper(hosts: &str) -> zookeeper_client::Client {
    soon(zookeeper_client::Client::connector().with_session_timeout(LONG).connect(hosts))
        .await
        .unwrap()
}

pub struct Cluster {
    nodes: LocalCluster,
    pub folder: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        let mut cluster = Self::new(flags);
        cluster.start_all().await.unwrap();
        cluster
    }

    /// No node is started.
    pub fn new(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut nodes = LocalCluster::on_free_ports(PROGRAM.into(), folder.path()).unwrap();
        nodes.flags = flags.iter().map(ToString::to_string).collect();
        for member in &mut nodes.members {
            [member.zookeeper, member.http] = [(); 2].map(|()| Some(Port::free().unwrap()));
        }
        Self { nodes, folder }
    }

    /// Starts a further node, and returns its id.
    pub fn start_newcomer(&mut self) -> u64 {
        let id = self.members.len() as u64 + 1;
        self.members.push(Member::new(id, [(); 2].map(|()| Port::free().unwrap())));
        self.nodes.start(id).unwrap();
        id
    }

    /// Stops a node as for an upgrade, and starts it with the present flags.
    pub async fn restart(&mut self, id: u64) {
        signal(self.pid(id), rustix::process::Signal::TERM);
        self.exited(id).await;
        self.nodes.start(id).unwrap();
    }

    pub fn log(&self, id: u64) -> String {
        std::fs::read_to_string(self.log_file(id)).unwrap()
    }

    /// A file in its folder, as a flag's value.
    pub fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Runs a command whose words have no spaces.
    pub async fn run_line(&self, line: &str) -> Ran {
        self.run(&line.split(' ').collect::<Vec<_>>()).await
    }

    pub fn admin(&self) -> Admin {
        Admin::new(self.endpoints(), self.options.clone().connect_timeout(PATIENCE)).unwrap()
    }

    pub fn peer_address(&self, id: u64) -> String {
        self.members[id as usize - 1].peer.address.to_string()
    }

    /// Waits for a node to exit by itself, and returns its log.
    pub async fn exited(&mut self, id: u64) -> String {
        let mut process = self.member(id).process.take().unwrap();
        until("a node exits", async || process.try_wait().unwrap().is_some()).await;
        self.log(id)
    }

    /// Waits for any node to exit by itself, and returns its status and last words.
    pub async fn any_exited(&mut self) -> String {
        let mut running = Ok(());
        until("a node exits", async || {
            running = self.check_running();
            running.is_err()
        })
        .await;
        running.unwrap_err().to_string()
    }

    pub async fn client(&self, timeout: Duration) -> Client {
        connect(self.endpoints(), timeout).await
    }

    pub fn address(&self, id: u64) -> String {
        self.members[id as usize - 1].client.address.to_string()
    }

    pub fn zookeeper_address(&self, id: u64) -> String {
        self.members[id as usize - 1].zookeeper.as_ref().unwrap().address.to_string()
    }

    pub fn http_address(&self, id: u64) -> String {
        self.members[id as usize - 1].http.as_ref().unwrap().address.to_string()
    }

    /// The whole response, with its head.
    pub async fn get(&self, id: u64, path: &str) -> String {
        ask(&self.http_address(id), &format!("GET {path} HTTP/1.0\r\n\r\n")).await
    }

    pub async fn scrape(&self, id: u64) -> BTreeMap<String, f64> {
        samples(&self.get(id, "/metrics").await)
    }

    pub fn pid(&self, id: u64) -> u32 {
        self.members[id as usize - 1].process.as_ref().unwrap().id()
    }

    pub async fn follower(&mut self) -> u64 {
        self.leader().await.unwrap() % 3 + 1
    }

    pub async fn kill_leader(&mut self) -> u64 {
        let leader = self.leader().await.unwrap();
        self.kill(leader);
        leader
    }

    pub async fn crash_and_restart(&mut self) {
        (1..=3).for_each(|id| self.kill(id));
        self.start_all().await.unwrap();
    }

    /// A proxy to the leader.
    pub async fn proxy(&mut self) -> Proxy {
        let leader = self.leader().await.unwrap();
        Proxy::to(self.address(leader)).await
    }

    pub async fn status(&self, id: u64) -> NodeStatus {
        quorlock_client::status(self.address(id)).await.unwrap().remove(0).1.unwrap()
    }

    /// Those of the node that has applied most.
    pub async fn counters(&self) -> Counters {
        let answers = quorlock_client::status(self.endpoints()).await.unwrap();
        let reached = answers.into_iter().flat_map(|(_, answer)| answer);
        // A node replies before it has finished an entry, and clients prefer the leader.
        reached
            .max_by_key(|node| (node.applied_index, node.leader == Some(node.id)))
            .unwrap()
            .counters
    }

    pub async fn until_entries(&self, count: usize) {
        until(&format!("{count} entries"), async || self.counters().await.entries == count as u64)
            .await;
    }

    /// Waits until no node, entry or watch is left.
    pub async fn until_empty(&self) {
        let is_empty =
            |now: Counters| [now.znodes, now.entries, now.waiters, now.watches] == [0; 4];
        until("an empty tree", async || is_empty(self.counters().await)).await;
    }

    /// The program, pointed at this cluster.
    pub fn command(&self, arguments: &[&str]) -> tokio::process::Command {
        let mut command = program(arguments);
        command.env("QUORLOCK_ENDPOINTS", self.endpoints()).current_dir(&self.folder);
        command.env("QUORLOCK_NO_DISCOVERY", "true");
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments)).await
    }
}

impl Deref for Cluster {
    type Target = LocalCluster;

    fn deref(&self) -> &LocalCluster {
        &self.nodes
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut LocalCluster {
        &mut self.nodes
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let logs: Vec<_> = self
            .members
            .iter()
            .flat_map(|it| std::fs::read_to_string(self.log_file(it.id)))
            .collect();
        if std::thread::panicking() {
            eprintln!("{}", logs.join("\n"));
        } else {
            assert!(!logs.iter().any(|log| log.contains("panicked")), "{}", logs.join("\n"));
        }
    }
}
