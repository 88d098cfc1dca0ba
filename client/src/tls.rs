//! Whom a client trusts, and the certificate that it shows.

use std::path::PathBuf;

use quorlock_proto::tls::{ClientTls, Input, Pem};

use crate::options::Hidden;

/// Whom a client trusts, and the certificate that it shows, in PEM form.
///
/// What is given as a file is read again for each new connection, so a renewed certificate or authority needs
/// no restart. A file that cannot be used leaves the old one in use, with a warning through `tracing`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tls {
    ca: Hidden<Input>,
    identity: Hidden<Option<[Input; 2]>>,
}

fn given(name: &str, pem: impl AsRef<[u8]>) -> Input {
    Input::Given(Pem::new(format_args!("the given {name}"), pem.as_ref()))
}

impl Tls {
    /// Trusts the nodes whose certificates this authority has signed, and no others.
    pub fn new(ca: impl AsRef<[u8]>) -> Self {
        Self { ca: Hidden(given("CA", ca)), identity: Hidden(None) }
    }

    /// As [`Tls::new`], from a file that may be renewed.
    pub fn from_file(ca: impl Into<PathBuf>) -> Self {
        Self { ca: Hidden(Input::file(ca)), identity: Hidden(None) }
    }

    /// Authenticates as the user whom the certificate names. One text may have both.
    pub fn identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        let identity = [given("certificate", certificate), given("key", key)];
        Self { identity: Hidden(Some(identity)), ..self }
    }

    /// As [`Tls::identity`], from files that may be renewed.
    pub fn identity_from_files(
        self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        Self { identity: Hidden(Some([Input::file(certificate), Input::file(key)])), ..self }
    }

    pub(crate) fn load(self) -> Result<ClientTls, String> {
        ClientTls::of_client(self.ca.0, self.identity.0)
    }
}
