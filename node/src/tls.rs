//! Certificates, and the TLS settings that follow from them.
//!
//! One authority signs members and users alike. A certificate's common name says who it is, and a
//! member's is [`MEMBER_NAME`].

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorlock_core::MEMBER_NAME;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::Error;

/// The PEM files of a node's TLS, as `quorlock certs` makes them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tls {
    ca: PathBuf,
    certificate: PathBuf,
    key: PathBuf,
}

/// How one port does TLS.
#[derive(Clone)]
pub(crate) struct Door {
    pub config: Arc<ServerConfig>,
    pub is_for_members: bool,
}

pub(crate) struct Doors {
    pub clients: Door,
    pub zookeeper: Door,
    pub peers: Door,
    pub to_peers: ClientTlsConfig,
}

fn unusable<E: Display>(file: &Path, wanted: &str) -> impl Fn(E) -> Error {
    move |cause| Error::Config(format!("cannot use {} as {wanted}: {cause}", file.display()))
}

impl Tls {
    /// `ca` has the certificates of the authorities to trust. `certificate` has this node's, whose
    /// common name is `node`, and its key too unless [`Tls::key`] says otherwise.
    pub fn new(ca: impl Into<PathBuf>, certificate: impl Into<PathBuf>) -> Self {
        let certificate = certificate.into();
        Self { ca: ca.into(), key: certificate.clone(), certificate }
    }

    /// The file that has the private key.
    pub fn key(self, key: impl Into<PathBuf>) -> Self {
        Self { key: key.into(), ..self }
    }

    pub(crate) fn load(&self) -> Result<Doors, Error> {
        let (ca_pem, authorities) = read_certificates(&self.ca)?;
        let (chain_pem, chain) = read_certificates(&self.certificate)?;
        let key_pem = std::fs::read(&self.key).map_err(unusable(&self.key, "a private key"))?;
        let key = PrivateKeyDer::from_pem_slice(&key_pem)
            .map_err(|_| unusable(&self.key, "a private key")("it has none in PEM form"))?;

        let mut roots = RootCertStore::empty();
        let mut authorities = authorities.into_iter();
        authorities.try_for_each(|it| roots.add(it)).map_err(unusable(&self.ca, "an authority"))?;
        #[allow(
            deprecated,
            reason = "aws-lc has post-quantum key exchange, but takes minutes to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        // A client may show a secret in its place, and the peers' port checks by itself.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated()
            .build()
            .map_err(unusable(&self.ca, "an authority"))?;

        const OURS: &str = "this node's certificate";
        let checked = verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now());
        checked.map_err(unusable(&self.certificate, OURS))?;
        if common_name(&chain).as_deref() != Some(MEMBER_NAME) {
            let problem = format!("its common name is not {MEMBER_NAME:?}");
            return Err(unusable(&self.certificate, OURS)(problem));
        }
        let mut plain = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(unusable(&self.key, "the key of this node's certificate"))?;
        // A resumed connection shows no certificate, so an expired one would go on working.
        plain.session_storage = Arc::new(NoServerSessionStorage {});
        plain.send_tls13_tickets = 0;
        let mut http = plain.clone();
        http.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let clients = Door { config: http.into(), is_for_members: false };
        Ok(Doors {
            peers: Door { is_for_members: true, ..clients.clone() },
            clients,
            zookeeper: Door { config: plain.into(), is_for_members: false },
            to_peers: ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(ca_pem))
                .identity(Identity::from_pem(chain_pem, key_pem)),
        })
    }
}

/// The file, and the certificates in it, of which there is at least one.
fn read_certificates(file: &Path) -> Result<(Vec<u8>, Vec<CertificateDer<'static>>), Error> {
    let pem = std::fs::read(file).map_err(unusable(file, "a certificate"))?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok((pem, certificates)),
        _ => Err(unusable(file, "a certificate")("it has none in PEM form")),
    }
}

/// That of the first certificate, if it has exactly one.
pub(crate) fn common_name(chain: &[CertificateDer]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
    let mut names = certificate.subject().iter_common_name();
    let name = names.next()?.as_str().ok()?;
    names.next().is_none().then(|| name.into())
}
