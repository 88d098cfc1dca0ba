//! Opening connections.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint, Uri};

use super::addresses_of;
use crate::address::ClientTls;

type Failure = Box<dyn Error + Send + Sync>;

/// Callers give up by themselves. This frees the sockets that they leave behind.
const PATIENCE: Duration = Duration::from_secs(5);

/// Connects at the first call: to `only`, or else to whichever address of the name answers first.
pub fn connect(endpoint: Endpoint, tls: Option<ClientTls>, only: Option<IpAddr>) -> Channel {
    match tls {
        None => endpoint.connect_with_connector_lazy(tower::service_fn(move |uri| async move {
            open(uri, only).await.map(TokioIo::new)
        })),
        #[cfg(not(feature = "tls"))]
        Some(none) => match none {},
        #[cfg(feature = "tls")]
        Some(tls) => endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: Uri| {
            let (tls, host) = (tls.clone(), uri.host().unwrap_or_default().to_owned());
            async move { tls.connect(&host, || open(uri.clone(), only)).await.map(TokioIo::new) }
        })),
    }
}

async fn open(uri: Uri, only: Option<IpAddr>) -> Result<TcpStream, Failure> {
    let addresses = match only {
        Some(address) => vec![address],
        None => addresses_of(uri.host().unwrap_or_default()).await?,
    };
    let port = uri.port_u16().unwrap_or_default();
    let attempts = addresses.into_iter().map(|at| Box::pin(TcpStream::connect((at, port))));
    let first = tokio::time::timeout(PATIENCE, select_ok(attempts)).await;
    let (socket, _) = first.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))??;
    socket.set_nodelay(true)?;
    Ok(socket)
}
