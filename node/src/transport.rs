//! Listening sockets, their TLS, and HTTP servers on them that end with the node.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{Stream, StreamExt, future};
use quorlock_core::MEMBER_NAME;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::lifecycle::Lifecycle;
use crate::tls::{Door, common_name};
use crate::{Config, Error};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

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
pub(crate) fn check_exposure(listener: &TcpListener, config: &Config) -> Result<SocketAddr, Error> {
    let address = listener.local_addr().map_err(|cause| Error::Listen {
        address: "a given socket".into(),
        cause: cause.to_string(),
    })?;
    if address.ip().to_canonical().is_loopback() || config.tls.is_some() || config.insecure {
        return Ok(address);
    }
    Err(Error::Config(format!(
        "{address} is not a loopback address, and whoever reaches it can take or break any lock; \
         give --tls-ca and --tls-cert, or pass --insecure if the network is trusted"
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

/// None if the caller is turned away.
pub(crate) async fn shake_hands(door: Door, socket: TcpStream) -> Option<TlsStream<TcpStream>> {
    let caller = socket.peer_addr().ok()?;
    let accepted = TlsAcceptor::from(door.config).accept(socket);
    let problem = match tokio::time::timeout(HANDSHAKE_PATIENCE, accepted).await.ok()? {
        Ok(stream) => {
            let name = || common_name(stream.get_ref().1.peer_certificates()?);
            if !door.is_for_members || name().as_deref() == Some(MEMBER_NAME) {
                return Some(stream);
            }
            "it shows no member's certificate".into()
        }
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => cause.to_string(),
        // It has hung up, as a check of the port does.
        Err(_) => return None,
    };
    tracing::warn!(%caller, "refused a TLS connection: {problem}");
    None
}

pub(crate) fn serve(
    listener: TcpListener,
    door: Option<Door>,
    routes: Routes,
    lifecycle: &Lifecycle,
) {
    let server = Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(PING_PERIOD))
        .http2_keepalive_timeout(Some(PING_PERIOD))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .add_routes(routes);
    let (sockets, stopping) = (accept(listener), lifecycle.stopping());
    // Dropping this future closes the listener and tells each connection to finish.
    lifecycle.spawn(async {
        let served = match door {
            None => server.serve_with_incoming_shutdown(sockets, stopping).await,
            Some(door) => {
                let handshakes = sockets.map(move |socket| {
                    let door = door.clone();
                    async move { shake_hands(door, socket.ok()?).await.map(io::Result::Ok) }
                });
                // With a limit, a few idle callers could keep everyone else out.
                let streams = handshakes.buffer_unordered(usize::MAX).filter_map(future::ready);
                server.serve_with_incoming_shutdown(streams, stopping).await
            }
        };
        if let Err(cause) = served {
            tracing::error!("a server stopped: {cause}");
        }
    });
}
