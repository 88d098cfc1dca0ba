//! Opening TCP connections.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint, Uri};

use super::addresses_of;

/// Callers give up by themselves. This frees the sockets that they leave behind.
const PATIENCE: Duration = Duration::from_secs(5);

/// Connects at the first call: to `only`, or else to whichever address of the name answers first.
pub fn connect(endpoint: Endpoint, only: Option<IpAddr>) -> Channel {
    endpoint.connect_with_connector_lazy(tower::service_fn(move |uri| open(uri, only)))
}

async fn open(
    uri: Uri,
    only: Option<IpAddr>,
) -> Result<TokioIo<TcpStream>, Box<dyn Error + Send + Sync>> {
    let addresses = match only {
        Some(address) => vec![address],
        None => addresses_of(uri.host().unwrap_or_default()).await?,
    };
    let port = uri.port_u16().unwrap_or_default();
    let attempts = addresses.into_iter().map(|at| Box::pin(TcpStream::connect((at, port))));
    let first = tokio::time::timeout(PATIENCE, select_ok(attempts)).await;
    let (socket, _) = first.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))??;
    socket.set_nodelay(true)?;
    Ok(TokioIo::new(socket))
}
