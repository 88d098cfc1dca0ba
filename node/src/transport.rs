//! Listening sockets, and gRPC servers on them that end with the node.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::Error;
use crate::lifecycle::Lifecycle;

/// A connection that answers no ping for this long is closed, which frees what a vanished host held.
const PING_PERIOD: Duration = Duration::from_secs(10);

/// Each can make the node hold a frame.
const STREAMS_PER_CONNECTION: u32 = 1024;

pub(crate) type Listener = TcpListener;

/// An accept fails at once while the process is out of file descriptors.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub(crate) async fn bind(address: &str) -> Result<TcpListener, Error> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|cause| Error::Listen { address: address.into(), cause: cause.to_string() })
}

/// The address of `listener`, if the node may serve there.
pub(crate) fn check_exposure(listener: &TcpListener, insecure: bool) -> Result<SocketAddr, Error> {
    let address = listener.local_addr().map_err(|cause| Error::Listen {
        address: "a given socket".into(),
        cause: cause.to_string(),
    })?;
    if address.ip().is_loopback() || insecure {
        return Ok(address);
    }
    Err(Error::Config(format!(
        "{address} is not a loopback address, and whoever reaches it can take or break any lock; \
         pass --insecure if the network is trusted"
    )))
}

pub(crate) fn accept(listener: TcpListener) -> impl Stream<Item = io::Result<TcpStream>> {
    TcpIncoming::from(listener).with_nodelay(Some(true)).then(|accepted| async {
        if let Err(cause) = &accepted {
            tracing::warn!("cannot accept a connection: {cause}");
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
        }
        accepted
    })
}

pub(crate) fn serve(listener: TcpListener, routes: Routes, lifecycle: &Lifecycle) {
    // Dropping this future closes the listener and tells each connection to finish.
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_PERIOD))
        .http2_keepalive_timeout(Some(PING_PERIOD))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .add_routes(routes)
        .serve_with_incoming_shutdown(accept(listener), lifecycle.stopping());
    lifecycle.spawn(async {
        if let Err(cause) = server.await {
            tracing::error!("a server stopped: {cause}");
        }
    });
}
