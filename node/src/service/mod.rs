//! The one API that every front end calls: connect a session, submit its requests, and receive its
//! notices in commit order.
//!
//! Requests go to the leader by the present [`Route`]. Answers do not come back that way: every
//! member applies every command, and the one that has the session's connection passes the effects
//! on. So a follower never answers on its own, and a client sees one order on any node.
//!
//! When a route may have lost a command it closes, and the core ignores what is then sent twice. A
//! native client does that sending: its [`SessionChannel`] closes with the route, and it resumes. A
//! ZooKeeper client cannot, so its [`LastingChannel`] does.

mod admin;
mod batcher;
mod certificates;
mod confirmation;
pub(crate) mod credentials;
mod fair_queue;
mod health;
mod hub;
mod lasting_channel;
mod leader;
pub(crate) mod leases;
mod lock_metrics;
mod outbox;
mod pacing;
mod read_numbers;
mod reads;
mod replica;
mod routing;
mod send_deadline;
mod session_channel;
mod watches;
mod window;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use quorlock_core::{
    Command, ConnectionId, Counters, Directory, Identity, Login, Pass, Principal, Secret, State,
};
use quorlock_proto::{SessionId, Zxid};
use tokio::sync::{Semaphore, watch};

pub(crate) use self::admin::Denied;
use self::confirmation::SessionlessRounds;
use self::health::Health;
pub(crate) use self::health::Readiness;
pub(crate) use self::hub::{WakeupsSent, Watchers};
pub(crate) use self::lasting_channel::LastingChannel;
pub(crate) use self::leader::Leading;
pub(crate) use self::lock_metrics::LockMetrics;
pub(crate) use self::outbox::{Answer, Notice};
pub(crate) use self::reads::{Awaited, Found, Read, locate};
pub(crate) use self::replica::Replica;
use self::routing::Routing;
pub(crate) use self::send_deadline::MIN_TIMEOUT as MIN_LASTING_TIMEOUT;
pub(crate) use self::session_channel::{
    Closed, Notices, Request, SessionChannel, Submitter, Welcome,
};
pub(crate) use self::watches::{Event, EventKind, Scope, Trigger, Watch};
use self::window::SharedWindow;
use crate::budgets::{Budgets, ConnectionBudget, Shed};
use crate::host::{blocking, poll_sockets, random};
use crate::lifecycle::Lifecycle;
use crate::raft::{Consensus, Intake, Machine, Member, Progress, Route, Strains};
use crate::tls::Doors;

/// How long a new connection waits for an election to end before it is sent away.
const ROUTE_PATIENCE: Duration = Duration::from_millis(500);

const CATCHING_UP: Duration = Duration::from_millis(20);

const TIDYING_PERIOD: Duration = Duration::from_millis(500);

/// How a connection gets its session.
#[derive(Clone)]
pub(crate) enum Hello {
    Open {
        timeout_ms: u32,
        identity: Identity,
    },
    /// Opens the session that has this secret, or else resumes it with no renewal.
    OpenOnce {
        timeout_ms: u32,
        identity: Identity,
        secret: Secret,
    },
    Resume {
        session: SessionId,
        secret: Secret,
        epoch: Option<u64>,
        renews: bool,
        early_grants: Vec<(u64, Pass)>,
    },
}

/// This node's view, for an operator or for a client that seeks the leader.
pub(crate) struct Status {
    pub id: u64,
    /// Or why this node cannot serve.
    pub leader: Result<u64, String>,
    pub readiness: Readiness,
    pub progress: Progress,
    pub directory: Arc<Directory>,
    pub counters: Counters,
    pub cluster_version: u32,
    pub zxid: Zxid,
    pub wakeups_sent: WakeupsSent,
    pub watches: u64,
    /// What counts towards the budget for clients.
    pub client_bytes: u64,
    pub shed: Arc<Shed>,
}

pub(crate) struct Settings {
    pub leading: Leading,
    /// Its scheme and its id.
    pub super_user: Option<(String, String)>,
    pub client_address: SocketAddr,
    pub advertise: Option<String>,
    pub doors: Option<Arc<Doors>>,
    pub budgets: Budgets,
    pub shed: Arc<Shed>,
}

pub(crate) struct Service {
    settings: Settings,
    consensus: Consensus,
    replica: Arc<Replica>,
    routing: watch::Receiver<Routing>,
    window: SharedWindow,
    health: Mutex<Health>,
    /// However many watch the page, they take one core at most.
    inspection: Arc<Semaphore>,
    sessionless_rounds: SessionlessRounds,
}

impl Service {
    pub fn start(
        consensus: Consensus,
        replica: Arc<Replica>,
        settings: Settings,
        lifecycle: &Lifecycle,
    ) -> Arc<Self> {
        let (publish, routing) = watch::channel(Routing::leaderless());
        lifecycle.spawn(routing::maintain(
            consensus.clone(),
            replica.clone(),
            settings.leading,
            publish,
        ));
        let service = Arc::new(Self {
            settings,
            consensus,
            replica,
            routing,
            window: SharedWindow::default(),
            health: Mutex::default(),
            inspection: Semaphore::new(1).into(),
            sessionless_rounds: SessionlessRounds::default(),
        });
        lifecycle.spawn(service.clone().advertise());
        lifecycle.spawn(service.clone().watch_health());
        lifecycle.spawn(service.clone().renew_certificates());
        lifecycle.spawn(service.clone().tidy());
        lifecycle.spawn(service.clone().audit());
        service
    }

    /// A digest that finds no route is dropped, and the leader asks again if it lacks a majority.
    async fn audit(self: Arc<Self>) {
        let report = |digest| _ = self.route().map(|(_, route)| route.send(vec![digest]));
        self.consensus.audit(report).await;
    }

    async fn tidy(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TIDYING_PERIOD).await;
            while self.replica.hub().remove_some_orphans() {
                poll_sockets().await;
            }
        }
    }

    /// Tells each leader where clients find this node, since the last may have lost that.
    async fn advertise(self: Arc<Self>) {
        let Settings { client_address, advertise, .. } = &self.settings;
        let (id, mut routing) = (self.consensus.id(), self.routing.clone());
        let address = || match advertise {
            Some(given) => Some(given.clone()),
            None if client_address.ip().is_unspecified() => {
                let me = self.consensus.members().remove(&id)?;
                Some(format!("{}:{}", me.peer_address.rsplit_once(':')?.0, client_address.port()))
            }
            None => Some(client_address.to_string()),
        };
        while routing.changed().await.is_ok() {
            while let Ok((_, route)) = self.route() {
                if let Some(address) = address() {
                    _ = route.send(vec![Command::Advertise(id, address)]);
                    break;
                }
                // A newcomer can follow a leader before it has the entry that adds it.
                tokio::time::sleep(CATCHING_UP).await;
            }
        }
    }

    /// Waits for an election to end, if one is on.
    pub async fn wait_for_route(&self, patience: Duration) {
        let mut routing = self.routing.clone();
        let open = routing.wait_for(|now| matches!(now, Routing::Open { .. }));
        _ = tokio::time::timeout(patience, open).await;
    }

    /// Returns once the log has given this connection its session.
    pub async fn connect(
        self: &Arc<Self>,
        hello: Hello,
        login: Login,
        principals: Vec<Principal>,
        budget: &ConnectionBudget,
    ) -> Result<SessionChannel, Closed> {
        if !matches!(hello, Hello::Resume { .. }) {
            budget.check_room_for_session().map_err(|refusal| Closed::Ended(refusal, None))?;
        }
        self.wait_for_route(ROUTE_PATIENCE).await;
        let (_, route) = self.route().map_err(Closed::Unavailable)?;

        let principals = principals.into_iter().filter_map(|it| self.for_the_log(it)).collect();
        let connection = ConnectionId(random());
        let command = match hello {
            Hello::Open { timeout_ms, identity } => {
                let (secret, identity) = (Secret(random()), identity.into());
                Command::Open { connection, secret, timeout_ms, identity, login, principals }
            }
            Hello::OpenOnce { timeout_ms, identity, secret } => {
                let identity = identity.into();
                Command::OpenOnce { connection, secret, timeout_ms, identity, login, principals }
            }
            Hello::Resume { session, secret, epoch, renews, early_grants } => Command::Resume {
                connection,
                session,
                secret,
                epoch,
                renews,
                login,
                principals,
                early_grants,
            },
        };
        SessionChannel::establish(self, budget, route, connection, command).await
    }

    pub fn status(&self) -> Status {
        let (counters, zxid, wakeups_sent, (watches, watch_bytes)) = self.replica.counts();
        let state = self.replica.state();
        Status {
            id: self.consensus.id(),
            leader: self.route().map(|(leader, _)| leader),
            readiness: self.readiness(),
            progress: self.consensus.progress(),
            directory: state.directory().clone(),
            cluster_version: state.version(),
            counters,
            zxid,
            wakeups_sent,
            watches: watches as u64,
            client_bytes: (watch_bytes + self.settings.budgets.bytes_used()) as u64,
            shed: self.settings.shed.clone(),
        }
    }

    pub fn watchers(&self, limit: usize) -> Watchers {
        self.replica.hub().watchers(limit)
    }

    pub fn lock_metrics(&self) -> LockMetrics {
        self.replica.lock_metrics()
    }

    /// The members with their lag, which only the leader knows. None if it does not tell.
    pub async fn members_as_led(&self) -> Option<BTreeMap<u64, Member>> {
        self.consensus.members_as_seen_by(self.route().ok()?.0).await
    }

    pub async fn reachable_members(&self, patience: Duration) -> Vec<u64> {
        self.consensus.reachable_members(patience).await
    }

    /// Runs `work` on a copy of this node's state, which may be stale, while the node goes on.
    pub async fn inspect<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State) -> T + Send + 'static,
    ) -> T {
        let turn = self.inspection.clone().acquire_owned().await;
        let state = self.replica.state();
        blocking(move || (work(&state), drop(turn)).0).await
    }

    fn route(&self) -> Result<(u64, Route), String> {
        match &*self.routing.borrow() {
            Routing::Open { leader, route } => Ok((*leader, route.clone())),
            Routing::Closed(cause) => Err(match self.consensus.outside() {
                Some(cause) => format!("no quorum: {cause}"),
                None => {
                    format!("no quorum: {cause}; a majority of members must be up and in touch")
                }
            }),
        }
    }
}

impl Intake for Service {
    fn leading_route(&self, patience: Duration) -> BoxFuture<'_, Option<Route>> {
        Box::pin(async move {
            self.wait_for_route(patience).await;
            let (leader, route) = self.route().ok()?;
            (leader == self.consensus.id()).then_some(route)
        })
    }

    fn read_index(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async move {
            self.route().ok().filter(|(leader, _)| *leader == self.consensus.id())?;
            confirmation::read_index(&self.consensus, &self.replica).await
        })
    }

    fn has_clients(&self) -> bool {
        self.replica.has_clients()
    }

    fn strains(&self) -> Strains {
        self.replica.strains.clone()
    }
}
