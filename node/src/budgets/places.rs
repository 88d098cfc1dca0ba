//! Room for connections. Each takes a file descriptor, and a node that cannot open a file must stop.
//!
//! A new descriptor has the lowest free number. So its number tells how many the whole process
//! has open at least, even in a program that embeds the node. No client keeps one of the highest
//! numbers, which leaves those to the rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quorlock_proto::{Code, Refusal};

use super::Shed;
use crate::lifecycle::Lifecycle;

/// A quarter of the descriptors, and this many at most, are kept for storage and the other members.
const RESERVE: u64 = 4096;

/// Past this many connections of clients that have no session, the oldest are closed. At twice as
/// many, new ones are.
const IDLE_CLIENTS: usize = 4096;

/// Time enough for a client to ask for a session.
const GRACE: Duration = Duration::from_secs(1);

/// A number that fills a gap tells too little, so the most that the numbers have told counts this long.
const MEMORY: Duration = Duration::from_secs(10);

/// Who comes to a port.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Visitors {
    Clients,
    /// A new connection may be a member's, so it is always let in, at the cost of the oldest that
    /// has not shown whose it is.
    Members,
}

pub(super) struct Places {
    visitors: Visitors,
    count: Mutex<Count>,
    shed: Arc<Shed>,
}

#[derive(Default)]
struct Count {
    /// Oldest first.
    idle: BTreeMap<u64, (Instant, Lifecycle)>,
    last_key: u64,
    occupied: u64,
    /// With the connections that have been told to close, and have not yet.
    sockets: u64,
    /// The descriptors that the rest of the process had, and when.
    other_uses: Option<(u64, Instant)>,
}

impl Count {
    fn connections(&self) -> u64 {
        self.occupied + self.idle.len() as u64
    }

    fn estimate_other_uses(&mut self, descriptor: u64) -> u64 {
        let at_least = descriptor.saturating_sub(self.sockets);
        self.other_uses.take_if(|(seen, at)| *seen <= at_least || at.elapsed() > MEMORY);
        self.other_uses.get_or_insert((at_least, Instant::now())).0
    }

    fn add_idle(&mut self, connection: Lifecycle) -> u64 {
        self.last_key += 1;
        self.idle.insert(self.last_key, (Instant::now(), connection));
        self.last_key
    }

    /// Says whether there was one so old.
    fn close_oldest(&mut self, age: Duration) -> bool {
        let oldest = self.idle.first_entry().filter(|it| it.get().0.elapsed() >= age);
        oldest.map(|it| it.remove().1.stop()).is_some()
    }
}

#[cfg(unix)]
fn file_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX)
}

#[cfg(not(unix))]
fn file_limit() -> u64 {
    u64::MAX
}

impl Places {
    pub fn new(visitors: Visitors, shed: Arc<Shed>) -> Arc<Self> {
        Arc::new(Self { visitors, count: Mutex::default(), shed })
    }

    pub fn admit(self: &Arc<Self>, descriptor: u64, connection: Lifecycle) -> Option<Arc<Place>> {
        let (limit, mut count) = (file_limit(), self.count.lock());
        let reserve = RESERVE.min(limit / 4);
        let (usable, idle) = (limit - reserve, count.idle.len());
        let for_new_sessions = usable - usable / 10;
        let for_other_uses = count.estimate_other_uses(descriptor);
        let open = for_other_uses + count.connections();
        let (excess, is_full, age) = match self.visitors {
            Visitors::Members => (usize::from(idle as u64 >= reserve / 4), false, Duration::ZERO),
            // Two go for each that comes, so that a crowd thins out.
            Visitors::Clients => (
                if open >= for_new_sessions || idle >= IDLE_CLIENTS { 2 } else { 0 },
                descriptor >= usable || idle >= 2 * IDLE_CLIENTS,
                GRACE,
            ),
        };
        let shed = (0..excess).filter(|_| count.close_oldest(age)).count() + usize::from(is_full);
        if shed > 0 {
            self.shed.for_room.fetch_add(shed as u64, Relaxed);
            let what = if is_full { "refused a" } else { "closed an idle" };
            tracing::warn!(
                "{what} connection: {idle} are idle, {} are in use, and the limit of open files is {limit}",
                count.occupied
            );
        }
        (!is_full).then(|| {
            count.sockets += 1;
            Arc::new(Place {
                places: self.clone(),
                state: Mutex::new(Use::Idle(count.add_idle(connection.clone()))),
                connection,
                most_sessions: for_new_sessions.saturating_sub(for_other_uses),
            })
        })
    }

    /// Whether closed connections should give their descriptors back before another comes in.
    /// Nothing else keeps a flood on the members' port from taking the whole reserve.
    pub fn awaits_closes(&self) -> bool {
        let count = self.count.lock();
        self.visitors == Visitors::Members && count.sockets > count.connections()
    }
}

enum Use {
    /// With its key among the idle ones.
    Idle(u64),
    /// By this many sessions and calls.
    Occupied(usize),
}

pub(super) struct Place {
    places: Arc<Places>,
    connection: Lifecycle,
    state: Mutex<Use>,
    most_sessions: u64,
}

impl Place {
    pub fn occupy(self: &Arc<Self>) -> Occupancy {
        self.occupy_for_good();
        Occupancy(self.clone())
    }

    pub fn occupy_for_good(&self) {
        let (mut count, state) = (self.places.count.lock(), &mut *self.state.lock());
        match state {
            Use::Occupied(users) => *users += 1,
            Use::Idle(key) => {
                count.idle.remove(key);
                count.occupied += 1;
                *state = Use::Occupied(1);
            }
        }
    }

    pub fn check_room_for_session(&self) -> Result<(), Refusal> {
        let occupied = self.places.count.lock().occupied;
        if occupied < self.most_sessions {
            return Ok(());
        }
        self.places.shed.for_room.fetch_add(1, Relaxed);
        let message = format!(
            "this node serves {occupied} connections, which is all that its limit of {} open files \
             allows; close some, or raise that limit",
            file_limit()
        );
        Err(Refusal::new(Code::LimitExceeded, message))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut count = self.places.count.lock();
        count.sockets -= 1;
        match self.state.get_mut() {
            Use::Idle(key) => _ = count.idle.remove(key),
            Use::Occupied(_) => count.occupied -= 1,
        }
    }
}

/// A session or a call, for which its connection is kept.
pub(crate) struct Occupancy(Arc<Place>);

impl Drop for Occupancy {
    fn drop(&mut self) {
        let Place { places, connection, state, .. } = &*self.0;
        let (mut count, state) = (places.count.lock(), &mut *state.lock());
        if let Use::Occupied(users @ 2..) = state {
            *users -= 1;
        } else {
            count.occupied -= 1;
            *state = Use::Idle(count.add_idle(connection.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_that_are_closing_do_not_count_as_other_uses_and_hold_up_the_members_port() {
        for visitors in [Visitors::Clients, Visitors::Members] {
            let places = Places::new(visitors, Arc::default());
            let admit = |descriptor| places.admit(descriptor, Lifecycle::default()).unwrap();
            let closing = admit(10);
            assert!(places.count.lock().close_oldest(Duration::ZERO));
            assert_eq!(admit(11).most_sessions, closing.most_sessions);
            assert_eq!(places.awaits_closes(), visitors == Visitors::Members);
            drop(closing);
            assert!(!places.awaits_closes());
        }
    }
}
