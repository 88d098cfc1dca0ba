//! Stands in for `tls.rs` in a build without TLS. No value of these types can exist.

use quorlock_proto::address::ClientTls;
use rustls_pki_types::CertificateDer;

use crate::Error;

#[derive(Clone, Debug)]
pub(crate) enum Tls {}

#[derive(Clone)]
pub(crate) enum Door {}

pub(crate) struct Doors {
    pub clients: Door,
    pub peers: Door,
    pub to_peers: ClientTls,
}

impl Tls {
    pub fn load(&self) -> Result<Doors, Error> {
        match *self {}
    }
}

pub(crate) fn common_name(_: &[CertificateDer]) -> Option<String> {
    None
}
