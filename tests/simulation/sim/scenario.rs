//! One run: start a cluster and its clients, inflict faults, heal, and demand progress.

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use quorlock_client::{Admin, Client, Event, Options, Scope};
use quorlock_core::LATEST_VERSION;
use quorlock_node::{Config, Error, Members, Node};
use quorlock_proto::host;
use tempfile::TempDir;
use tokio::runtime::{Builder, RngSeed};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::network::address;
use super::process::{Host, Process};
use super::workload::{self, MUTEXES, Worker};
use super::world::{Report, World};
use super::{faults, leases, members, peers, stale_reads, versions, zookeeper};

/// For how many seconds faults start. Many short runs find more than a few long ones.
const FAULTS_FOR: [u64; 8] = [1, 1, 1, 2, 2, 2, 3, 8];

/// For each step once the faults have ended. The longest holds queue up behind one another.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const CLIENT_PORT: u16 = 7181;
pub const PEER_PORT: u16 = 7281;

/// How the violation starts, if it is a panic.
pub const PANIC: &str = "a task ";

thread_local! {
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Makes a panic in any task the run's violation. tokio's own setting for that drops the other
/// tasks in a way that can abort the process, which loses the seed.
pub fn report_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert(format!("{PANIC}{panic}")));
        print(panic);
    }));
}

pub fn run(seed: u64, bug: Option<super::Bug>, verbose: bool) -> Report {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true);
    let runtime = builder.rng_seed(RngSeed::from_bytes(&seed.to_le_bytes())).build().unwrap();
    let _context = runtime.enter();
    let world = Arc::new(World::new(seed, bug, verbose));
    let cluster = Cluster::new(&world);
    let story = world.violated.run_until_cancelled(cluster.live());
    _ = catch_unwind(AssertUnwindSafe(|| runtime.block_on(story)));
    let mut report = world.report.lock().clone();
    report.violation = FIRST_PANIC.take().or(report.violation);
    // The world and its processes refer to each other.
    (0..cluster.hosts()).for_each(|host| _ = cluster.process(host).kill());
    std::mem::take(&mut *world.checker.lock());
    report
}

/// A process, and the signals between it and the scenario.
#[derive(Clone)]
struct Running {
    process: Arc<Process>,
    stop: CancellationToken,
    /// A node has stopped, or a client has shown progress after the faults.
    done: CancellationToken,
}

/// The first hosts are the nodes, and the rest are clients.
pub struct Cluster {
    pub world: Arc<World>,
    pub nodes: usize,
    /// If some nodes are no founders, the members change during the faults.
    pub founders: usize,
    /// Whether the nodes look after their membership. The first three are then the peers of all.
    pub has_peers: bool,
    /// The cluster that an operator has been told of, and whether one has been told that it is new.
    pub founded: Mutex<Option<(String, bool)>>,
    /// Whether most of the work is on one mutex.
    pub is_crowded: bool,
    /// Whether the last host has a ZooKeeper client.
    has_zookeeper_client: bool,
    running: Mutex<Vec<Running>>,
    /// For the snapshot and the identity, each of which is replaced in one durable step.
    pub folder: TempDir,
    snapshot_after_bytes: u64,
    /// Members have stopped, since nothing tells which of their states is right.
    tied: CancellationToken,
    /// A member was down while another differed.
    pub had_absentee: OnceLock<()>,
    healed: CancellationToken,
    workers: AtomicU64,
}

impl Cluster {
    fn new(world: &Arc<World>) -> Arc<Self> {
        let nodes = world.pick(&[3, 3, 5]);
        let has_peers = world.chance(0.2);
        let idle = |id| {
            let process = Process::new(&Host::new(id, world), world);
            Running { process, stop: <_>::default(), done: <_>::default() }
        };
        Arc::new(Self {
            world: world.clone(),
            nodes,
            founders: if nodes == 5 && !has_peers && world.chance(0.6) { 3 } else { nodes },
            has_peers,
            founded: None.into(),
            is_crowded: world.chance(0.35),
            has_zookeeper_client: world.chance(0.4),
            running: Mutex::new((0..nodes + world.roll(2..5)).map(idle).collect()),
            // In memory if it can be, since real fsyncs would take most of the time.
            folder: tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap(),
            tied: CancellationToken::new(),
            had_absentee: OnceLock::new(),
            snapshot_after_bytes: world.pick(&[2 << 10, 16 << 10, 1 << 30]),
            healed: CancellationToken::new(),
            workers: 0.into(),
        })
    }

    pub fn hosts(&self) -> usize {
        self.running.lock().len()
    }

    fn running(&self, host: usize) -> Running {
        self.running.lock()[host].clone()
    }

    pub fn process(&self, host: usize) -> Arc<Process> {
        self.running(host).process
    }

    pub async fn crash(self: &Arc<Self>, host: usize, downtime: Duration) {
        let Running { process, done, .. } = self.running(host);
        if process.kill() {
            done.cancel();
            sleep(downtime + Duration::from_millis(1)).await;
            self.start(host);
        }
    }

    /// Stops a node, and starts it on an empty folder.
    pub async fn wipe(self: &Arc<Self>, node: usize, downtime: Duration) {
        let erase = async {
            _ = std::fs::remove_dir_all(self.folder.path().join(node.to_string()));
            self.process(node).host.disk.erase();
        };
        // The crash comes first, and the start only after a pause.
        tokio::join!(biased; self.crash(node, downtime), erase);
    }

    pub async fn stopped(&self, node: usize) {
        self.running(node).done.cancelled().await;
    }

    pub async fn shut_down(&self, node: usize) {
        let Running { stop, done, .. } = self.running(node);
        stop.cancel();
        self.expect("a node did not shut down", done.cancelled()).await;
    }

    fn start(self: &Arc<Self>, host: usize) {
        let process = Process::new(&self.process(host).host, &self.world);
        let running = Running { process, stop: <_>::default(), done: <_>::default() };
        self.running.lock()[host] = running.clone();
        match host < self.nodes {
            true => running.process.clone().spawn(self.clone().serve(running)),
            false => running.process.clone().spawn(self.clone().work(running)),
        };
    }

    async fn serve(self: Arc<Self>, Running { process, stop, done }: Running) {
        let id = process.host.id;
        let founders = (0..self.founders).map(|id| (id as u64, address(id, PEER_PORT)));
        let (folder, own) = (self.folder.path().join(id.to_string()), address(id, PEER_PORT));
        let config = match self.has_peers {
            true => Config::with_peers(self.addresses(0..3, PEER_PORT), own.to_string(), folder),
            false if id < self.founders => {
                Config::new(id as u64, folder).initial_cluster(Members::new(founders).unwrap())
            }
            false => Config::new(id as u64, folder).join(self.addresses(0..self.nodes, PEER_PORT)),
        };
        let config = config
            .listen(address(id, CLIENT_PORT).to_string())
            .peer_listen(own.to_string())
            .zookeeper_listen(address(id, zookeeper::PORT).to_string())
            .http_listen(address(id, leases::PORT).to_string())
            .http_locks(true)
            .snapshot_after_bytes(self.snapshot_after_bytes);
        let served = async {
            let node = Node::start(config).await?;
            stop.run_until_cancelled(node.failed()).await;
            node.shutdown().await
        };
        match served.await {
            Ok(()) => done.cancel(),
            Err(Error::Removed(_)) if self.founders < self.nodes => done.cancel(),
            Err(Error::Diverged { .. }) if self.world.checker.lock().is_excused(id) => {
                done.cancel()
            }
            Err(Error::Disputed { .. }) if self.is_tie_explained() => {
                self.world.note("ties between replicas", id);
                self.tied.cancel();
                done.cancel()
            }
            Err(Error::NewerFormat { .. }) if process.highest_version < LATEST_VERSION => {
                self.world.note("old builds refused by their folder", id);
                tokio::spawn(versions::upgrade(self.clone(), id));
            }
            Err(fault) => self.world.violate(format_args!("node {id} failed: {fault}")),
        }
    }

    fn is_tie_explained(&self) -> bool {
        let is_copy = |id: &usize| self.folder.path().join(format!("{id}/copied")).exists();
        let checker = self.world.checker.lock();
        checker.excused() > 0
            && (self.had_absentee.get().is_some() || checker.members().iter().any(is_copy))
    }

    pub fn addresses(&self, nodes: Range<usize>, port: u16) -> String {
        nodes.map(|id| format!("{},", address(id, port))).collect()
    }

    /// Some clients know one node only, so that they stay with a follower or a deposed leader.
    async fn connect(&self, session_timeout: Duration) -> Client {
        let one = self.world.roll(0..self.nodes);
        let nodes = if self.founders == self.nodes && self.world.chance(0.3) {
            one..one + 1
        } else {
            0..self.nodes
        };
        self.connect_to(nodes, session_timeout).await
    }

    pub async fn connect_to(&self, nodes: Range<usize>, session_timeout: Duration) -> Client {
        let options = Options::new().session_timeout(session_timeout).connect_timeout(PATIENCE);
        Client::connect_with(self.addresses(nodes, CLIENT_PORT), options.discovery(false))
            .await
            .unwrap()
    }

    async fn work(self: Arc<Self>, Running { process, done, .. }: Running) {
        let register =
            || format!("data/{}-{}", process.host.id, self.workers.fetch_add(1, Relaxed));
        if self.has_zookeeper_client && process.host.id + 1 == self.hosts() {
            zookeeper::work(process.clone(), self.nodes, register(), self.healed.clone()).await;
            return done.cancel();
        }
        let session_timeout = Duration::from_millis(self.world.pick(&[1000, 1000, 1500, 2000]));
        let client = self.connect(session_timeout).await;
        let workers = (0..self.world.roll(1..4)).map(|_| {
            let (client, process, register) = (client.clone(), process.clone(), register());
            let (healed, is_crowded, nodes) = (self.healed.clone(), self.is_crowded, self.nodes);
            host::spawn(
                Worker { client, process, register, session_timeout, is_crowded, nodes, healed }
                    .run(),
            )
        });
        join_all(workers).await;
        done.cancel();
        // The session lives on, so that its end cannot hide what it left behind.
        std::future::pending().await
    }

    pub async fn expect(&self, failure: &str, work: impl Future) {
        if timeout(PATIENCE, work).await.is_err() {
            self.world.violate(failure);
            std::future::pending().await
        }
    }

    async fn until(&self, failure: &str, condition: impl Fn() -> bool) {
        let poll = async {
            while !condition() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        self.expect(failure, poll).await;
    }

    /// Makes the fences, and then counts the writes that a watch is told of. None after a gap.
    async fn watch(self: Arc<Self>, ready: CancellationToken, seen: Arc<Mutex<Option<u64>>>) {
        let client = self.connect(Duration::from_secs(30)).await;
        for lock in MUTEXES {
            workload::ensure(&client, &workload::fence_of(lock)).await;
        }
        let mut watch = client.watch("data", Scope::Subtree).await.unwrap();
        ready.cancel();
        while let Some(event) = watch.next().await {
            let mut seen = seen.lock();
            *seen = match event {
                Event::Change(change) => seen.map(|count| {
                    count + u64::from(change.kind == quorlock_client::ChangeKind::Set)
                }),
                _ => None,
            };
        }
    }

    async fn strand(self: Arc<Self>, process: Arc<Process>) {
        if self.has_zookeeper_client {
            zookeeper::be_stranded(&process, self.nodes).await;
        } else if self.founders == self.nodes {
            let (node, session_timeout) = (self.world.roll(0..self.nodes), Duration::from_secs(1));
            let client = self.connect_to(node..node + 1, session_timeout).await;
            let (register, healed, nodes) = ("stranded".into(), self.healed.clone(), self.nodes);
            Worker { client, process, register, session_timeout, is_crowded: false, nodes, healed }
                .be_stranded(node)
                .await;
        }
    }

    async fn live(self: &Arc<Self>) {
        let checker = &self.world.checker;
        let is_upgraded = !self.has_peers && self.world.chance(0.4);
        if is_upgraded {
            versions::install_some_old(self);
        }
        (0..self.nodes).for_each(|node| self.start(node));
        let (ready, seen) = (CancellationToken::new(), Arc::new(Mutex::new(Some(0))));
        let watcher = Process::new(&Host::new(self.hosts(), &self.world), &self.world);
        if self.has_peers {
            self.expect("the cluster was not founded", watcher.spawn(peers::found(self.clone())))
                .await;
        }
        watcher.spawn(self.clone().watch(ready.clone(), seen.clone()));
        self.expect("the cluster did not form", ready.cancelled()).await;
        (self.nodes..self.hosts()).for_each(|client| self.start(client));
        sleep(self.world.millis(0..500)).await;

        let length = Duration::from_secs(self.world.pick(&FAULTS_FOR));
        let admin = Admin::new(self.addresses(0..self.nodes, CLIENT_PORT), Options::new()).unwrap();
        let changes = match self.has_peers {
            true => Some(watcher.spawn(peers::lose_folders(self.clone(), length))),
            false if self.founders == self.nodes => None,
            false => Some(watcher.spawn(members::change(self.clone(), admin, length))),
        };
        let roll_out = is_upgraded.then(|| versions::roll_out(self.clone(), length));
        tokio::join!(faults::inflict(self, length), join_all(roll_out));
        join_all((0..self.nodes).map(|node| versions::upgrade(self.clone(), node))).await;
        self.expect("a change of the members did not end", join_all(changes)).await;
        self.healed.cancel();
        for client in self.nodes..self.hosts() {
            self.expect("a client made no progress", self.running(client).done.cancelled()).await;
        }
        self.until("nothing left: an entry or a lock stays", || checker.lock().is_clean()).await;
        self.until_none_is_behind().await;
        self.world.check(|checker| checker.writes().map(drop));
        let has_all = || seen.lock().is_none_or(|seen| checker.lock().writes() == Ok(seen));
        self.until("a watch missed or repeated a change, and told of no gap", has_all).await;
        if seen.lock().is_some() {
            self.world.note("watches without a gap", "");
        }
        self.until("the version did not rise", || checker.lock().version() == LATEST_VERSION).await;
        if self.has_zookeeper_client && self.world.chance(0.1) {
            let (cluster, process) = (self.clone(), watcher.clone());
            let silent = watcher.spawn(async move {
                let writer = cluster.connect(Duration::from_secs(30)).await;
                zookeeper::fall_silent(&process, cluster.nodes, writer).await;
            });
            self.expect("nothing left: a silent ZooKeeper client keeps its session", silent).await;
        }
        if self.world.chance(if self.has_zookeeper_client { 0.15 } else { 0.06 }) {
            let stranded = watcher.spawn(self.clone().strand(watcher.clone()));
            self.expect("nothing left: a stranded client keeps its session", stranded).await;
        }
        if self.founders == self.nodes && self.world.chance(0.05) {
            let (cluster, host) = (self.clone(), watcher.host.id);
            let reading = watcher.spawn(async move { stale_reads::tempt(&cluster, host).await });
            self.expect("a reader and a writer found no node", reading).await;
            self.until_none_is_behind().await;
        }
        if self.has_peers && self.nodes == 3 && self.world.chance(0.3) {
            let tempting = watcher.spawn(peers::tempt_an_empty_folder(self.clone()));
            self.expect("an emptied folder was not replaced", tempting).await;
            self.until_none_is_behind().await;
        }
        if self.has_peers && self.nodes == 5 && self.world.chance(0.3) {
            let losing = watcher.spawn(peers::lose_an_addition(self.clone()));
            self.expect("a newcomer whose addition was lost stays outside", losing).await;
            self.until_none_is_behind().await;
        }
        if !self.has_peers && self.world.chance(0.05) {
            let cluster = self.clone();
            let stray = async move {
                let options = Options::new().connect_timeout(PATIENCE);
                let all = cluster.addresses(0..cluster.nodes, CLIENT_PORT);
                versions::diverge(cluster, Client::connect_with(all, options).await.unwrap()).await;
            };
            self.tied.run_until_cancelled(watcher.spawn(stray)).await;
        }
        watcher.kill();
    }

    async fn until_none_is_behind(&self) {
        let checker = &self.world.checker;
        let index = checker.lock().index();
        self.until("a node stays behind", || checker.lock().nodes_at(index) >= self.founders).await;
    }
}
