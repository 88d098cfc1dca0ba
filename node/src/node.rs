//! Puts the layers together, and takes them apart again.

use std::net::SocketAddr;
use std::sync::Arc;

use quorlock_proto::{DEFAULT_PORT, address};
use tokio::task::JoinHandle;

use crate::lifecycle::Lifecycle;
use crate::raft::Consensus;
use crate::service::{Replica, Service, Settings};
use crate::tls::{Doors, Tls};
use crate::transport::Listener;
use crate::{Config, Error, front, transport};

/// A running member of a cluster. It runs on the tokio runtime that started it.
///
/// Dropping it stops it in the background. [`Node::shutdown`] waits for that.
#[must_use = "the node stops when this is dropped"]
pub struct Node {
    client_address: SocketAddr,
    peer_address: SocketAddr,
    zookeeper_address: Option<SocketAddr>,
    http_address: Option<SocketAddr>,
    pub(crate) consensus: Consensus,
    lifecycle: Lifecycle,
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
        let client_address = transport::check_exposure(&clients, &config)?;
        let peer_address = transport::check_exposure(&peers, &config)?;
        let (zookeeper, zookeeper_address) =
            bind_if_set(&config.zookeeper_listen, &config).await?.unzip();
        let (http, http_address) = bind_if_set(&config.http_listen, &config).await?.unzip();
        let advertise = config.advertise.as_ref().map(|it| address::parse(it, DEFAULT_PORT));
        let settings = Settings {
            quotas: config.quotas,
            client_address,
            advertise: advertise.transpose()?,
            has_tls: config.tls.is_some(),
        };
        let doors = config.tls.as_ref().map(Tls::load).transpose()?;
        let door = |of: fn(&Doors) -> &_| doors.as_ref().map(of).cloned();

        let (lifecycle, replica) = (Lifecycle::default(), Arc::new(Replica::default()));
        let to_peers = doors.as_ref().map(|doors| doors.to_peers.clone());
        let (consensus, storage) =
            Consensus::start(&config, peer_address, to_peers, replica.clone(), &lifecycle).await?;
        let service = Service::start(consensus.clone(), replica, settings, &lifecycle);
        let routes = consensus.peer_routes(service.clone());
        transport::serve(peers, door(|all| &all.peers), routes, &lifecycle);
        #[cfg(not(simulation))]
        if let Some((listener, address)) = zookeeper.zip(zookeeper_address) {
            let door = door(|all| &all.zookeeper);
            front::zookeeper::serve(listener, address, door, &config, service.clone(), &lifecycle);
            tracing::info!(%address, "listening for ZooKeeper clients");
        }
        #[cfg(not(simulation))]
        if let Some((listener, address)) = http.zip(http_address) {
            let routes = front::http::routes(service.clone());
            transport::serve(listener, door(|all| &all.clients), routes, &lifecycle);
            tracing::info!(%address, "listening for HTTP");
        }
        let routes = front::grpc::routes(service, &lifecycle);
        transport::serve(clients, door(|all| &all.clients), routes, &lifecycle);
        tracing::info!(id = config.id, %client_address, %peer_address, "listening");

        let closed = quorlock_proto::host::spawn({
            let (lifecycle, consensus) = (lifecycle.clone(), consensus.clone());
            async move {
                lifecycle.stopped().await;
                consensus.stop().await;
                storage.close().await;
            }
        });
        Ok(Self {
            client_address,
            peer_address,
            zookeeper_address,
            http_address,
            consensus,
            lifecycle,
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
        if self.lifecycle.fault().is_none() {
            self.consensus.hand_over().await;
        }
        self.lifecycle.stop();
        (&mut self.closed).await.map_err(|cause| Error::Raft(cause.to_string()))?;
        self.lifecycle.fault().map_or(Ok(()), Err)
    }
}

async fn bind_if_set(
    address: &Option<String>,
    config: &Config,
) -> Result<Option<(Listener, SocketAddr)>, Error> {
    let Some(address) = address else { return Ok(None) };
    let listener = transport::bind(address).await?;
    transport::check_exposure(&listener, config).map(|address| Some((listener, address)))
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
