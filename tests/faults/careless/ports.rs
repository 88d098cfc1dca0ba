//! Ways into one node's ports, with or without TLS.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use quorlock_client::{Options, Tls};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use crate::rig::{CLIENT_PORT, PEER_PORT, address};

pub const ZOOKEEPER_PORT: u16 = 2181;
pub const HTTP_PORT: u16 = 7381;
pub const ALL: [u16; 4] = [CLIENT_PORT, PEER_PORT, ZOOKEEPER_PORT, HTTP_PORT];

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// The administrator's certificate, as each library wants it.
pub struct Credentials {
    pub options: Options,
    grpc: ClientTlsConfig,
    plain: TlsConnector,
}

impl Credentials {
    pub fn read(folder: &Path) -> Result<Self> {
        let (ca, pem) =
            (std::fs::read(folder.join("ca.pem"))?, std::fs::read(folder.join("admin.pem"))?);
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&ca)?)?;
        let (chain, key) =
            (vec![CertificateDer::from_pem_slice(&pem)?], PrivateKeyDer::from_pem_slice(&pem)?);
        #[allow(deprecated, reason = "the build has one provider")]
        let config = rustls::ClientConfig::builder().with_root_certificates(roots);
        Ok(Self {
            options: Options::new().tls(Tls::new(&ca).identity(&pem, &pem)),
            grpc: ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(&ca))
                .identity(Identity::from_pem(&pem, &pem)),
            plain: Arc::new(config.with_client_auth_cert(chain, key)?).into(),
        })
    }
}

#[derive(Clone)]
pub struct Ports {
    pub node: u64,
    pub tls: Option<Arc<Credentials>>,
}

impl Ports {
    pub async fn tcp(&self, port: u16) -> Result<TcpStream> {
        let socket = TcpStream::connect((address(self.node), port)).await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    pub async fn socket(&self, port: u16) -> Result<Box<dyn Socket>> {
        let socket = self.tcp(port).await?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.plain.connect(address(self.node).try_into()?, socket).await?),
            None => Box::new(socket),
        })
    }

    pub async fn channel(&self, port: u16) -> Result<Channel> {
        let at = |scheme| Channel::from_shared(format!("{scheme}://{}:{port}", address(self.node)));
        let endpoint = match &self.tls {
            Some(tls) => at("https")?.tls_config(tls.grpc.clone())?,
            None => at("http")?,
        };
        Ok(endpoint.connect().await?)
    }
}
