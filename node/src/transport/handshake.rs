//! The start of a TLS connection.

use std::io;
use std::time::Duration;

use quorlock_core::MEMBER_NAME;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::tls::{Door, common_name};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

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
