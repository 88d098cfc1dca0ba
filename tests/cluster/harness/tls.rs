//! Callers with TLS.

use std::path::Path;
use std::sync::Arc;

use quorlock_client::{Options, Tls};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::{LONG, patient, soon};

/// The certificate's file has its key too. Both files may be renewed.
pub fn tls_options(ca: &str, certificate: &str) -> Options {
    patient(LONG).tls(Tls::from_file(ca).identity_from_files(certificate, certificate))
}

pub async fn dial_tls(
    address: &str,
    ca: &Path,
    certificate: Option<&Path>,
) -> TlsStream<TcpStream> {
    let all = |file| CertificateDer::pem_file_iter(file).unwrap().map(Result::unwrap);
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(all(ca));
    #[allow(deprecated, reason = "the build has one provider")]
    let config = rustls::ClientConfig::builder().with_root_certificates(roots);
    let config = match certificate {
        Some(pem) => config
            .with_client_auth_cert(all(pem).collect(), PrivateKeyDer::from_pem_file(pem).unwrap())
            .unwrap(),
        None => config.with_no_client_auth(),
    };
    let socket = TcpStream::connect(address).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    connector.connect("localhost".try_into().unwrap(), socket).await.unwrap()
}

/// The whole response, which is empty if the node refuses the certificate.
pub async fn https_get(address: &str, ca: &str, certificate: &str, path: &str) -> String {
    let mut stream = dial_tls(address, ca.as_ref(), Some(certificate.as_ref())).await;
    let mut answer = Vec::new();
    _ = stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await;
    _ = soon(stream.read_to_end(&mut answer)).await;
    String::from_utf8_lossy(&answer).into()
}
