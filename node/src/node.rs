//! Puts the layers together, and takes them apart again.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use quorlock_proto::{DEFAULT_PORT, address};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::budgets::{Budgets, Visitors};
use crate::lifecycle::Lifecycle;
use crate::raft::{Consensus, Surroundings};
use crate::service::{Leading, Replica, Service, Settings};
use crate::threads::{Thread, Threads};
use crate::tls::Doors;
use crate::transport::{Calls, Listener};
use crate::{Config, Error, Port, front, transport};

/// The memory for connections to the peer port that have not shown themselves to be a member's.
const STRANGERS_BYTES: usize = 32 << 20;

/// A running member of a cluster. It runs on threads of its own, so a busy program cannot hold it up.
///
/// Dropping it stops it in the background. [`Node::shutdown`] waits for that.
#[must_use = "the node stops when this is dropped"]
pub struct Node {
    client_address: SocketAddr,
    peer_address: SocketAddr,
    zookeeper_address: Option<SocketAddr>,
    http_address: Option<SocketAddr>,
    #[cfg(test)]
    pub(crate) consensus: Consensus,
    lifecycle: Lifecycle,
    /// Has it hand over, and then stop.
    leave: CancellationToken,
    closed: JoinHandle<()>,
}

impl Node {
    /// Binds the addresses in `config`, opens the data folder and starts to serve.
    ///
    /// It does not wait for the other members. Until a quorum is up, clients are told so.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let clients = transport::bind(&config.listen).await?;
        let peers = transport::bind(&config.peer_listen).await?;
        Self::start_on(config, clients, peers).await
    }

    /// As [`Node::start`], on client and peer sockets that the caller has bound.
    pub async fn start_on(
        config: Config,
        clients: Listener,
        peers: Listener,
    ) -> Result<Self, Error> {
        Self::open_boxed(config, clients, peers).await
    }

    /// An `async fn` is compiled by the crate that awaits it. The box has the node compiled here, once
    /// and with this crate's optimisation, and not again in each program that starts one.
    #[inline(never)]
    fn open_boxed(
        config: Config,
        clients: Listener,
        peers: Listener,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(Self::open(config, clients, peers))
    }

    async fn open(config: Config, clients: Listener, peers: Listener) -> Result<Self, Error> {
        config.check()?;
        let threads = Threads::start().map_err(|it| Error::Threads(it.to_string()))?;
        let ports = Ports {
            clients: Bound::new(clients, Port::Client, &threads.service, &config)?,
            peers: Bound::new(peers, Port::Peer, &threads.consensus, &config)?,
            zookeeper: Bound::bind(
                &config.zookeeper_listen,
                Port::ZooKeeper,
                &threads.service,
                &config,
            )
            .await?,
            http: Bound::bind(&config.http_listen, Port::Http, &threads.service, &config).await?,
        };
        threads.consensus.clone().run(Self::assemble(config, ports, threads)).await
    }

    /// Runs on the consensus thread.
    async fn assemble(config: Config, ports: Ports, threads: Threads) -> Result<Self, Error> {
        let Ports { clients, peers, zookeeper, http } = ports;
        let (client_address, peer_address) = (clients.address, peers.address);
        let [zookeeper_address, http_address] =
            [&zookeeper, &http].map(|port| port.as_ref().map(|it| it.address));
        let advertise = config.advertise.as_ref().map(|it| address::parse(it, DEFAULT_PORT));
        let advertise = advertise.transpose()?;
        let doors = config.tls.as_ref().map(Doors::open).transpose()?;
        let door = |port| doors.as_ref().map(|doors| doors.of(port));

        let super_user = config.super_user_name()?;
        #[cfg(feature = "zookeeper")]
        let zookeeper_settings = front::zookeeper::Settings::of(&config)?;

        let shed = Arc::new(threads.shed());
        // Half of it is for watches, and half for what is on its way in or out.
        let half = usize::try_from(config.max_client_bytes / 2).unwrap_or(usize::MAX);
        let (lifecycle, replica) = (Lifecycle::default(), Arc::new(Replica::new(half)));
        let surroundings = Surroundings {
            peer_address,
            tls: doors.as_ref().map(|doors| doors.to_peers()),
            machine: replica.clone(),
            threads: &threads,
        };
        let (consensus, storage) = Consensus::start(&config, surroundings, &lifecycle).await?;
        let service = threads.service.enter(|| {
            let budgets = Budgets::start(Visitors::Clients, half, &shed, &lifecycle);
            let settings = Settings {
                leading: Leading {
                    quotas: config.quotas,
                    container_linger: config.container_linger,
                },
                super_user,
                client_address,
                advertise,
                doors: doors.clone(),
                budgets: budgets.clone(),
                shed: shed.clone(),
            };
            let service = Service::start(consensus.clone(), replica, settings, &lifecycle);
            #[cfg(feature = "zookeeper")]
            if let Some(Bound { listener, address }) = zookeeper {
                let door = door(Port::ZooKeeper);
                front::zookeeper::serve(
                    listener,
                    address,
                    door,
                    zookeeper_settings,
                    service.clone(),
                    &budgets,
                );
                tracing::info!(%address, "listening for ZooKeeper clients");
            }
            #[cfg(feature = "http")]
            if let Some(Bound { listener, address }) = http {
                let locks = config.http_locks.then(|| front::leases::routes(service.clone()));
                let routes = locks.unwrap_or_default();
                let routes = routes.merge(front::http::routes(service.clone()));
                let routes = (Calls::Http, routes.into());
                transport::serve(listener, door(Port::Http), routes, &budgets);
                tracing::info!(%address, "listening for HTTP");
            }
            let routes = (Calls::Grpc, front::grpc::routes(service.clone(), &lifecycle));
            transport::serve(clients.listener, door(Port::Client), routes, &budgets);
            service
        });
        let budgets = Budgets::start(Visitors::Members, STRANGERS_BYTES, &shed, &lifecycle);
        let routes = (Calls::Grpc, consensus.peer_routes(service));
        transport::serve(peers.listener, door(Port::Peer), routes, &budgets);
        tracing::info!(id = consensus.id(), %client_address, %peer_address, "listening");

        let leave = CancellationToken::new();
        let closed = quorlock_proto::host::spawn({
            let (lifecycle, consensus, leave) =
                (lifecycle.clone(), consensus.clone(), leave.clone());
            async move {
                tokio::select! {
                    biased;
                    () = lifecycle.stopping() => {}
                    _ = async { leave.cancelled().await; consensus.hand_over().await } => {}
                }
                lifecycle.stop();
                lifecycle.stopped().await;
                consensus.stop().await;
                storage.close().await;
                threads.end().await;
            }
        });
        Ok(Self {
            client_address,
            peer_address,
            zookeeper_address,
            http_address,
            #[cfg(test)]
            consensus,
            lifecycle,
            leave,
            closed,
        })
    }

    /// Where clients connect.
    pub fn client_address(&self) -> SocketAddr {
        self.client_address
    }

    /// Where the other members connect.
    pub fn peer_address(&self) -> SocketAddr {
        self.peer_address
    }

    /// Where ZooKeeper clients connect, if they are served.
    pub fn zookeeper_address(&self) -> Option<SocketAddr> {
        self.zookeeper_address
    }

    /// Where HTTP is served, if it is.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Waits for a fault, such as a failed disk write, that has stopped the node.
    pub async fn failed(&self) -> Error {
        self.lifecycle.stopping().await;
        self.lifecycle.fault().expect("only a fault stops a node that is still borrowed")
    }

    /// Hands leadership over if this node has it, stops, and frees the ports and the data folder.
    ///
    /// Sessions and locks live on in the cluster. Returns the fault that stopped the node, if any.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        self.leave.cancel();
        (&mut self.closed).await.map_err(|cause| Error::Raft(cause.to_string()))?;
        self.lifecycle.fault().map_or(Ok(()), Err)
    }
}

struct Ports {
    clients: Bound,
    peers: Bound,
    zookeeper: Option<Bound>,
    http: Option<Bound>,
}

struct Bound {
    listener: Listener,
    address: SocketAddr,
}

impl Bound {
    fn new(
        listener: Listener,
        port: Port,
        thread: &Thread,
        config: &Config,
    ) -> Result<Self, Error> {
        let address = transport::check_exposure(&listener, port, config)?;
        Ok(Self { listener: transport::hand_to(thread, listener)?, address })
    }

    async fn bind(
        address: &Option<String>,
        port: Port,
        thread: &Thread,
        config: &Config,
    ) -> Result<Option<Self>, Error> {
        let Some(address) = address else { return Ok(None) };
        Self::new(transport::bind(address).await?, port, thread, config).map(Some)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.lifecycle.stop();
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node").field("client_address", &self.client_address).finish_non_exhaustive()
    }
}
