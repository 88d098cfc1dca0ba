//! What all the connections of a node may use together: file descriptors, memory and the time of
//! their thread. Past a budget, the newest or the heaviest connection pays.

mod memory;
mod places;
mod turns;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use quorlock_proto::Refusal;

pub(crate) use self::memory::{Charge, TOO_HEAVY};
pub(crate) use self::places::{Occupancy, Visitors};
use crate::lifecycle::Lifecycle;

/// In this time a client that is still reading hears why its connection is closed.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// What the budgets have cost, since the node started.
#[derive(Debug, Default)]
pub(crate) struct Shed {
    /// Refused, or closed while idle, for want of room.
    pub for_room: AtomicU64,
    /// Connections closed for their memory.
    pub for_memory: AtomicU64,
    pub log_lines: Arc<AtomicU64>,
}

/// Those of the ports that one thread serves.
#[derive(Clone)]
pub(crate) struct Budgets {
    memory: Arc<memory::Budget>,
    places: Arc<places::Places>,
    turns: Arc<turns::Turns>,
    lifecycle: Lifecycle,
}

impl Budgets {
    /// Call it on that thread.
    pub fn start(
        visitors: Visitors,
        bytes: usize,
        shed: &Arc<Shed>,
        lifecycle: &Lifecycle,
    ) -> Self {
        let turns = Arc::<turns::Turns>::default();
        lifecycle.spawn(turns.clone().hand_out());
        Self {
            memory: memory::Budget::new(bytes, shed.clone()),
            places: places::Places::new(visitors, shed.clone()),
            turns,
            lifecycle: lifecycle.clone(),
        }
    }

    /// The memory that counts towards the budget now.
    pub fn bytes_used(&self) -> usize {
        self.memory.used()
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// Whether other tasks should run before the next connection is accepted.
    pub fn awaits_closes(&self) -> bool {
        self.places.awaits_closes()
    }

    /// For a new connection that has this file descriptor. None if there is no room.
    pub fn admit(&self, peer: SocketAddr, descriptor: u64) -> Option<ConnectionBudget> {
        let lifecycle = self.lifecycle.part();
        Some(ConnectionBudget(Arc::new(Shares {
            place: Some(self.places.admit(descriptor, lifecycle.clone())?),
            memory: self.memory.account(peer),
            turns: Some(self.turns.account()),
            lifecycle,
        })))
    }
}

/// One connection's share of the budgets.
#[derive(Clone)]
pub(crate) struct ConnectionBudget(Arc<Shares>);

struct Shares {
    place: Option<Arc<places::Place>>,
    memory: Arc<memory::Account>,
    turns: Option<Arc<turns::Account>>,
    lifecycle: Lifecycle,
}

impl ConnectionBudget {
    /// For a connection that has no socket.
    #[cfg(test)]
    pub fn unlimited(lifecycle: &Lifecycle) -> Self {
        let memory = memory::Budget::new(usize::MAX, Arc::default()).account(([0; 4], 0).into());
        Self(Arc::new(Shares { place: None, memory, turns: None, lifecycle: lifecycle.part() }))
    }

    /// Runs the connection's main task. When that ends, all its tasks do.
    pub fn serve(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (budget, work) = (self.clone(), turns::in_turns(self.0.turns.clone(), work));
        self.0.lifecycle.spawn(async move {
            let evicted = async {
                budget.evicted().await;
                tokio::time::sleep(LAST_WORDS).await;
            };
            tokio::select! {
                biased;
                () = work => {}
                () = evicted => {}
            }
            budget.0.lifecycle.stop();
        });
    }

    /// Runs a further task, on the connection's share of the time.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Each async function that is given a future has room for it twice.
        self.0.lifecycle.spawn(turns::in_turns(self.0.turns.clone(), Box::pin(work)));
    }

    /// Counts memory against the connection, until the result is dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        Charge::new(self.0.memory.clone(), bytes)
    }

    /// Whether the connection is being closed for its memory.
    pub fn is_evicted(&self) -> bool {
        self.0.memory.evicted.is_cancelled()
    }

    pub async fn evicted(&self) {
        self.0.memory.evicted.cancelled().await;
    }

    /// Keeps the connection from being closed as idle, until the result is dropped.
    pub fn occupy(&self) -> Option<Occupancy> {
        self.0.place.as_ref().map(places::Place::occupy)
    }

    /// Refuses if the last places would go to a new session. Those are for sessions that resume.
    pub fn check_room_for_session(&self) -> Result<(), Refusal> {
        self.0.place.as_ref().map_or(Ok(()), |place| place.check_room_for_session())
    }

    /// It has proved to be a member's, for which no budget holds.
    pub fn exempt(&self) {
        if self.0.turns.as_ref().is_some_and(|turns| turns.exempt()) {
            self.0.memory.exempt();
            self.0.place.iter().for_each(|place| place.occupy_for_good());
        }
    }
}
