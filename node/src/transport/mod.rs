//! Listening sockets.

mod http;
mod meter;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

pub(crate) use self::http::{Caller, Calls, serve};
use crate::budgets::{Budgets, ConnectionBudget};
use crate::threads::Thread;
use crate::{Config, Error, Port};

/// The thread then turns to its other work, which includes closing those that made room.
const ACCEPTS_PER_ROUND: usize = 16;

pub(crate) type Listener = TcpListener;

/// An accept fails at once while the process is out of file descriptors.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub(crate) async fn bind(address: &str) -> Result<TcpListener, Error> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|cause| Error::Listen { address: address.into(), cause: cause.to_string() })
}

/// The address of `listener`, if the node may serve there.
pub(crate) fn check_exposure(
    listener: &TcpListener,
    port: Port,
    config: &Config,
) -> Result<SocketAddr, Error> {
    let address = listener.local_addr().map_err(unusable)?;
    let remedy = match &config.tls {
        _ if address.ip().to_canonical().is_loopback() || config.insecure => return Ok(address),
        Some(tls) if port == Port::Peer && tls.allows_plain(port) => {
            "take peer out of --allow-plain"
        }
        Some(_) => return Ok(address),
        None => "give --tls-ca and --tls-cert",
    };
    Err(Error::Config(format!(
        "{address} is not a loopback address, and whoever reaches it can take or break any lock; \
         {remedy}, or pass --insecure if the network is trusted"
    )))
}

/// Moves `listener` from the runtime on which it was made.
pub(crate) fn hand_to(thread: &Thread, listener: TcpListener) -> Result<TcpListener, Error> {
    let moved = listener.into_std().and_then(|it| thread.enter(|| TcpListener::from_std(it)));
    moved.map_err(unusable)
}

fn unusable(cause: io::Error) -> Error {
    Error::Listen { address: "a given socket".into(), cause: cause.to_string() }
}

#[cfg(unix)]
fn descriptor(socket: &TcpStream) -> u64 {
    std::os::fd::AsRawFd::as_raw_fd(socket) as u64
}

#[cfg(not(unix))]
fn descriptor(_: &TcpStream) -> u64 {
    0
}

/// Runs `serve` for each connection that there is room for, until the node stops.
pub(crate) fn accept<F>(
    listener: TcpListener,
    budgets: &Budgets,
    serve: impl Fn(TcpStream, SocketAddr, ConnectionBudget) -> F + Send + 'static,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let admitting = budgets.clone();
    budgets.lifecycle().spawn(async move {
        for count in (1..=ACCEPTS_PER_ROUND).cycle() {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    if let Some(budget) = admitting.admit(peer, descriptor(&socket)) {
                        _ = socket.set_nodelay(true);
                        budget.serve(Box::pin(serve(socket, peer, budget.clone())));
                    }
                }
                Err(cause) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
            if count == ACCEPTS_PER_ROUND || admitting.awaits_closes() {
                tokio::task::yield_now().await;
            }
        }
    });
}
