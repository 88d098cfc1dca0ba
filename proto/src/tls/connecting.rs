//! The client's side of a TLS connection.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::{Authorities, Identity, Input, Pem, Renewable, provider};

/// A file system that hangs must not keep a client from its session.
const FILE_PATIENCE: Duration = Duration::from_millis(50);

/// Has the settings for the next connection.
pub trait Source: Send + Sync {
    /// Or why none can work.
    fn config(self: Arc<Self>) -> BoxFuture<'static, Result<Arc<ClientConfig>, String>>;
}

/// How to connect with TLS.
#[derive(Clone)]
pub struct ClientTls {
    /// It is asked for each connection.
    pub source: Arc<dyn Source>,
    /// Whether to do without, if the other end does not speak TLS.
    pub or_plain: bool,
}

impl ClientTls {
    /// From its authority, and perhaps its certificate and its key.
    pub fn of_client(ca: Input, identity: Option<[Input; 2]>) -> Result<Self, String> {
        let inputs = std::iter::once(ca).chain(identity.into_iter().flatten()).collect();
        Ok(Self { source: Arc::new(Renewable::new(inputs, Credentials::new)?), or_plain: false })
    }

    pub(crate) async fn connect<F>(
        self,
        host: &str,
        open: impl Fn() -> F,
    ) -> Result<Either<TlsStream<TcpStream>, TcpStream>, Box<dyn Error + Send + Sync>>
    where
        F: Future<Output = Result<TcpStream, Box<dyn Error + Send + Sync>>>,
    {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let socket = open().await?;
        let config = self.source.config().await;
        let config =
            config.map_err(|problem| io::Error::new(io::ErrorKind::InvalidData, problem))?;
        match TlsConnector::from(config).connect(name, socket).await {
            Ok(stream) => Ok(Either::Left(stream)),
            Err(cause) if self.or_plain && !shows_tls(&cause) => Ok(Either::Right(open().await?)),
            Err(cause) => Err(cause.into()),
        }
    }
}

/// A server without TLS hangs up, or answers with what is no TLS message.
fn shows_tls(failure: &io::Error) -> bool {
    let cause = failure.get_ref().and_then(|it| it.downcast_ref());
    cause.is_some_and(|it| !matches!(it, rustls::Error::InvalidMessage(_)))
}

/// For gRPC.
pub fn client_config(trusted: &Authorities, identity: Option<Identity>) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_root_certificates(trusted.roots.clone());
    let mut config = match identity {
        Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into()];
    config.into()
}

/// What a client trusts and shows.
struct Credentials {
    trusted: Authorities,
    identity: Option<Identity>,
    config: Arc<ClientConfig>,
}

impl Credentials {
    /// `files` are the authority's, and then perhaps a certificate's and its key's.
    fn new(files: &[Pem]) -> Result<Self, String> {
        let trusted = files[0].authorities()?;
        let identity = files.get(1).map(|chain| chain.identity(&files[2])).transpose()?;
        let config = client_config(&trusted, identity.clone());
        Ok(Self { trusted, identity, config })
    }

    /// The users may have an authority that only the nodes know. So an unknown one is taken for a mistake only
    /// while the old certificate is valid, and from a known one.
    fn renewed(files: &[Pem], old: &Self) -> Result<Self, String> {
        let new = Self::new(files)?;
        match new.check() {
            Err(cause) if old.check().is_ok() || !is_of_unknown_issuer(&cause) => {
                Err(files[1].unusable("this client's certificate", cause))
            }
            _ => Ok(new),
        }
    }

    fn check(&self) -> Result<(), rustls::Error> {
        self.identity.as_ref().map_or(Ok(()), |it| self.trusted.check_client(&it.cert))
    }

    /// A node's refusal of an expired certificate comes after the handshake, and may look like any break.
    fn config_unless_expired(&self) -> Result<Arc<ClientConfig>, String> {
        match self.check() {
            Err(rustls::Error::InvalidCertificate(
                cause @ CertificateError::ExpiredContext { .. },
            )) => Err(format!("renew this client's certificate: {cause}")),
            _ => Ok(self.config.clone()),
        }
    }
}

fn is_of_unknown_issuer(cause: &rustls::Error) -> bool {
    *cause == CertificateError::UnknownIssuer.into()
}

impl Source for Renewable<Credentials> {
    fn config(self: Arc<Self>) -> BoxFuture<'static, Result<Arc<ClientConfig>, String>> {
        Box::pin(async move {
            if self.can_renew_now() {
                let files = self.clone();
                let renewal =
                    tokio::task::spawn_blocking(move || files.renew(Credentials::renewed));
                _ = tokio::time::timeout(FILE_PATIENCE, renewal).await;
            }
            self.get().config_unless_expired().map_err(|expired| match self.problem() {
                Some(problem) => format!("{expired}; {problem}"),
                None => expired,
            })
        })
    }
}
