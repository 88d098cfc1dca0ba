//! Certificates and keys in PEM form. Each error is a sentence that names the file.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

/// The cryptography that all use.
#[allow(deprecated, reason = "aws-lc has post-quantum key exchange, but takes minutes to build")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The content of a file.
#[derive(Clone, PartialEq)]
pub struct Pem {
    name: String,
    bytes: Vec<u8>,
}

impl Pem {
    /// Errors call it by `name`.
    pub fn new(name: impl Display, bytes: &[u8]) -> Self {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        Self { name: name.to_string(), bytes: bytes.into() }
    }

    pub(super) fn read(file: &Path) -> Result<Self, String> {
        let unreadable = |cause| format!("cannot read {}: {cause}", file.display());
        Ok(Self::new(file.display(), &std::fs::read(file).map_err(unreadable)?))
    }

    /// Says why it cannot serve as what is `wanted`.
    pub fn unusable(&self, wanted: &str, cause: impl Display) -> String {
        format!("cannot use {} as {wanted}: {cause}", self.name)
    }

    fn all<T: PemObject>(&self, wanted: &str) -> Result<Vec<T>, String> {
        let cause = match T::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>() {
            Ok(all) if !all.is_empty() => return Ok(all),
            Ok(_) if self.bytes.windows(9).any(|it| it == b"ENCRYPTED") => "it is encrypted",
            Err(pem::Error::MissingSectionEnd { .. }) => "it is cut short",
            _ => "it has none in PEM form",
        };
        Err(self.unusable(wanted, cause))
    }

    /// All its certificates, as those to trust.
    pub fn authorities(&self) -> Result<Authorities, String> {
        let unusable = |cause: &dyn Display| self.unusable("an authority", cause);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.all("a certificate")?);
        let roots = Arc::new(roots);
        // A client may show a secret in its place, and the peers' port checks by itself.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let of_clients = verifier.allow_unauthenticated().build().map_err(|it| unusable(&it))?;
        Ok(Authorities { roots, of_clients })
    }

    /// Its certificate, with the intermediate ones that follow.
    pub fn identity(&self, key: &Self) -> Result<Identity, String> {
        let chain = self.all::<CertificateDer>("a certificate")?;
        let private = key.all::<PrivateKeyDer>("a private key")?.swap_remove(0);
        match CertifiedKey::from_der(chain, private, &provider()) {
            Ok(identity) => Ok(identity.into()),
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(key.unusable("a private key", format!("it is not that of {}", self.name)))
            }
            Err(cause @ rustls::Error::InvalidCertificate(_)) => {
                Err(self.unusable("a certificate", cause))
            }
            Err(cause) => Err(key.unusable("a private key", cause)),
        }
    }
}

/// A chain of at least one certificate, with the key of the first.
pub type Identity = Arc<CertifiedKey>;

/// Those whose signatures are trusted.
#[derive(Clone)]
pub struct Authorities {
    /// For checking servers.
    pub roots: Arc<RootCertStore>,
    /// For checking clients.
    pub of_clients: Arc<dyn ClientCertVerifier>,
}

impl Authorities {
    /// Whether a server that trusts them would take this chain from a client now.
    pub fn check_client(&self, chain: &[CertificateDer]) -> Result<(), rustls::Error> {
        self.of_clients.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map(drop)
    }
}
