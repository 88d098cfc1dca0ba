//! The one API that every front end calls: connect a session, submit its requests, and receive its
//! notices in commit order.
//!
//! Requests go to the leader by the present [`Route`]. Answers do not come back that way: every
//! member applies every command, and the one that has the session's connection passes the effects
//! on. So a follower never answers on its own, and a client sees one order on any node.
//!
//! Nothing is retried here. When a route may have lost a command it closes, and its connections
//! close with it. Their clients resume and send again, and the core ignores what it has seen.

mod admin;
mod batcher;
pub(crate) mod credentials;
mod hub;
mod leader;
mod lock_metrics;
mod outbox;
#[cfg(simulation)]
#[path = "../simulated/planted.rs"]
mod planted;
mod reads;
mod replica;
mod routing;
mod session_channel;
mod watches;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use quorlock_core::{
    Command, ConnectionId, Counters, Directory, Identity, Login, Pass, Principal, Quotas, Secret,
    State,
};
use quorlock_proto::{SessionId, Zxid};
use tokio::sync::{Semaphore, watch};
use tokio_stream::wrappers::WatchStream;

pub(crate) use self::admin::Denied;
pub(crate) use self::hub::WakeupsSent;
pub(crate) use self::lock_metrics::LockMetrics;
pub(crate) use self::outbox::{Answer, Notice};
pub(crate) use self::reads::{Awaited, Found, Read, locate};
pub(crate) use self::replica::Replica;
use self::routing::Routing;
pub(crate) use self::session_channel::{
    Closed, Notices, Request, SessionChannel, Submitter, Welcome,
};
pub(crate) use self::watches::{Event, EventKind, Scope, Trigger, Watch};
use crate::host::{blocking, random};
use crate::lifecycle::Lifecycle;
use crate::raft::{Consensus, Intake, Machine, Member, Progress, Route};

/// How long a new connection waits for an election to end before it is sent away.
const ROUTE_PATIENCE: Duration = Duration::from_millis(500);

const CATCHING_UP: Duration = Duration::from_millis(20);

/// How a connection gets its session.
pub(crate) enum Hello {
    Open {
        timeout_ms: u32,
        identity: Identity,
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
    pub progress: Progress,
    pub directory: Arc<Directory>,
    pub counters: Counters,
    pub cluster_version: u32,
    pub zxid: Zxid,
    pub wakeups_sent: WakeupsSent,
    pub watches: u64,
}

pub(crate) struct Settings {
    pub quotas: Quotas,
    pub client_address: SocketAddr,
    pub advertise: Option<String>,
    pub has_tls: bool,
}

pub(crate) struct Service {
    has_tls: bool,
    consensus: Consensus,
    replica: Arc<Replica>,
    routing: watch::Receiver<Routing>,
    /// However many watch the page, they take one core at most.
    inspection: Arc<Semaphore>,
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
            settings.quotas,
            publish,
        ));
        let service = Arc::new(Self {
            has_tls: settings.has_tls,
            consensus,
            replica,
            routing,
            inspection: Semaphore::new(1).into(),
        });
        lifecycle.spawn(service.clone().advertise(settings));
        lifecycle.spawn(service.clone().audit());
        service
    }

    /// A digest that finds no route is dropped, and the leader asks again if it lacks a majority.
    async fn audit(self: Arc<Self>) {
        let report = |digest| _ = self.route().map(|(_, route)| route.send(vec![digest]));
        self.consensus.audit(report).await;
    }

    /// Tells each leader where clients find this node, since the last may have lost that.
    async fn advertise(self: Arc<Self>, Settings { client_address, advertise, .. }: Settings) {
        let (id, mut readiness) = (self.consensus.id(), self.readiness());
        let address = || match &advertise {
            Some(given) => Some(given.clone()),
            None if client_address.ip().is_unspecified() => {
                let me = self.consensus.members().remove(&id)?;
                Some(format!("{}:{}", me.peer_address.rsplit_once(':')?.0, client_address.port()))
            }
            None => Some(client_address.to_string()),
        };
        while readiness.next().await.is_some() {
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

    /// Whether this node can serve: now, and after each change of its route.
    pub fn readiness(&self) -> impl Stream<Item = bool> + Unpin + use<> {
        WatchStream::new(self.routing.clone()).map(|now| matches!(now, Routing::Open { .. }))
    }

    /// Returns once the log has given this connection its session.
    pub async fn connect(
        &self,
        hello: Hello,
        login: Login,
        principals: Vec<Principal>,
    ) -> Result<SessionChannel, Closed> {
        let mut routing = self.routing.clone();
        let open = routing.wait_for(|now| matches!(now, Routing::Open { .. }));
        _ = tokio::time::timeout(ROUTE_PATIENCE, open).await;
        let (_, route) = self.route().map_err(Closed::Unavailable)?;

        let connection = ConnectionId(random());
        let command = match hello {
            Hello::Open { timeout_ms, identity } => {
                let (secret, identity) = (Secret(random()), identity.into());
                Command::Open { connection, secret, timeout_ms, identity, login, principals }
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
        SessionChannel::establish(self.replica.clone(), route, connection, command).await
    }

    pub fn status(&self) -> Status {
        let (counters, zxid, wakeups_sent, watches) = self.replica.counts();
        let state = self.replica.state();
        Status {
            id: self.consensus.id(),
            leader: self.route().map(|(leader, _)| leader),
            progress: self.consensus.progress(),
            directory: state.directory().clone(),
            cluster_version: state.version(),
            counters,
            zxid,
            wakeups_sent,
            watches,
        }
    }

    pub fn lock_metrics(&self) -> LockMetrics {
        self.replica.lock_metrics()
    }

    /// The members with their lag, which only the leader knows. None if it does not tell.
    pub async fn members_as_led(&self) -> Option<BTreeMap<u64, Member>> {
        self.consensus.members_as_seen_by(self.route().ok()?.0).await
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
    fn leading_route(&self) -> Option<Route> {
        let (leader, route) = self.route().ok()?;
        (leader == self.consensus.id()).then_some(route)
    }

    fn has_clients(&self) -> bool {
        !self.replica.hub().is_empty()
    }
}
