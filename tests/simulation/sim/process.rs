//! Hosts, and the processes on them, which can be frozen and killed.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use quorlock_proto::host::{self, Call, Later};
use tokio::task::{AbortHandle, JoinHandle};
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::service::Routes;

use super::disk::Disk;
use super::network::{self, Way};
use super::world::World;

/// How far the nodes' wall clocks can be apart.
pub const WALL_SKEW_MS: u64 = 200;

pub struct Host {
    /// Also the last number of its address.
    pub id: usize,
    pub disk: Disk,
    /// The highest cluster version of the build that the next process runs.
    pub installed_version: AtomicU32,
    /// Against the nodes' clocks. The client allows for 5%.
    clock_rate: f64,
    wall_ms: u64,
}

impl Host {
    pub fn new(id: usize, world: &World) -> Arc<Self> {
        let clock_rate = world.pick(&[0.952, 0.97, 1.0, 1.05]);
        let wall_ms = 1_800_000_000_000 + world.roll(0..WALL_SKEW_MS);
        let installed_version = quorlock_core::LATEST_VERSION.into();
        Arc::new(Self { id, disk: Disk::default(), installed_version, clock_rate, wall_ms })
    }
}

pub struct Process {
    pub host: Arc<Host>,
    pub world: Arc<World>,
    pub highest_version: u32,
    /// Whether its state is to differ from what the log says.
    pub has_strayed: AtomicBool,
    tasks: Mutex<Tasks>,
}

#[derive(Default)]
struct Tasks {
    all: Vec<AbortHandle>,
    freezes: usize,
    parked: Vec<Waker>,
    killed: bool,
}

impl Process {
    pub fn new(host: &Arc<Host>, world: &Arc<World>) -> Arc<Self> {
        Arc::new(Self {
            host: host.clone(),
            world: world.clone(),
            highest_version: host.installed_version.load(Relaxed),
            has_strayed: false.into(),
            tasks: Mutex::default(),
        })
    }

    pub fn spawn(
        self: &Arc<Self>,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        host::enter(self.clone(), || host::spawn(task))
    }

    pub async fn freeze(&self, length: Duration) {
        self.tasks.lock().freezes += 1;
        tokio::time::sleep(length).await;
        let mut tasks = self.tasks.lock();
        tasks.freezes -= 1;
        tasks.parked.drain(..).for_each(Waker::wake);
    }

    /// Says whether it was alive.
    pub fn kill(&self) -> bool {
        let dead = Tasks { killed: true, ..Tasks::default() };
        let mut tasks = self.tasks.lock();
        let before = std::mem::replace(&mut *tasks, dead);
        tasks.freezes = before.freezes;
        drop(tasks);
        if !before.killed {
            before.all.iter().for_each(AbortHandle::abort);
            self.world.network.close_ports(self.host.id);
            self.host.disk.crash(&self.world);
        }
        !before.killed
    }
}

impl host::Process for Process {
    fn poll_running(&self, cx: &mut Context) -> Poll<()> {
        let mut tasks = self.tasks.lock();
        if tasks.freezes == 0 {
            return Poll::Ready(());
        }
        tasks.parked.push(cx.waker().clone());
        Poll::Pending
    }

    fn adopt(&self, task: AbortHandle) {
        let mut tasks = self.tasks.lock();
        if tasks.killed {
            return task.abort();
        }
        if tasks.all.len().is_multiple_of(64) {
            tasks.all.retain(|task| !task.is_finished());
        }
        tasks.all.push(task);
    }

    fn clock(&self) -> Duration {
        Duration::from_secs(1000) + self.world.now().mul_f64(self.host.clock_rate)
    }

    fn unix_ms(&self) -> u64 {
        self.host.wall_ms + self.world.now().as_millis() as u64
    }

    fn true_time(&self) -> Duration {
        self.world.now()
    }

    fn random(&self) -> u64 {
        self.world.roll(0..u64::MAX)
    }

    fn call(&self, address: &str, request: Request<Body>) -> Call {
        let address = address.parse().expect("the simulator uses numeric addresses");
        Box::pin(
            Way::new(&self.world, self.host.id, network::host_at(address)).call(address, request),
        )
    }

    fn listen(self: Arc<Self>, address: &str, routes: Option<Routes>) {
        let address = address.parse().expect("the simulator uses numeric addresses");
        self.world.network.listen(address, routes.map(|routes| (self.clone(), routes)));
    }

    fn read_log(&self) -> Vec<Vec<u8>> {
        self.host.disk.read()
    }

    fn append_log(&self, records: Vec<Vec<u8>>) -> Later<()> {
        let (host, world) = (self.host.clone(), self.world.clone());
        Box::pin(async move { host.disk.append(records, &world).await })
    }

    fn applied(&self, index: u64, state: &dyn Any) {
        let state: &quorlock_core::State = state.downcast_ref().expect("a node shows its state");
        self.world.note("replica states compared", format_args!("{index} on {}", self.host.id));
        if state.has_backlog() {
            self.world.note("replica states with a backlog", index);
        }
        self.world.check(|checker| checker.applied(self.host.id, index, state, self.world.now()));
    }

    fn highest_version(&self) -> u32 {
        self.highest_version
    }

    fn takes_wrong_turn(&self) -> bool {
        self.has_strayed.load(Relaxed)
    }

    fn planted(&self) -> Option<&'static str> {
        self.world.bug
    }
}
