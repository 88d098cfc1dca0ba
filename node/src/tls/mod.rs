//! A node's TLS: its settings, the certificates that it has now, and whom it lets in.

mod door;
mod keys;
mod names;
mod subject;

use std::path::PathBuf;

pub(crate) use self::door::{Door, Doors, Entered};
use crate::Port;

/// The PEM files of a node's TLS, and what their names mean.
///
/// The node looks at the files each second, and takes renewed ones with no restart.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tls {
    ca: PathBuf,
    member_ca: PathBuf,
    certificate: PathBuf,
    key: PathBuf,
    member_names: String,
    user_names: String,
    plain_ports: Vec<Port>,
    plain_user: Option<String>,
}

impl Tls {
    /// The default of [`Tls::member_names`], which fits the files of `quorlock certs`.
    pub const DEFAULT_MEMBER_NAMES: &str = "cn:node";
    /// The default of [`Tls::user_names`].
    pub const DEFAULT_USER_NAMES: &str = "cn:*";

    /// `ca` has the certificates of the authorities to trust. `certificate` has this node's, then any
    /// intermediate ones, and its key too unless [`Tls::key`] says otherwise.
    pub fn new(ca: impl Into<PathBuf>, certificate: impl Into<PathBuf>) -> Self {
        let (ca, certificate) = (ca.into(), certificate.into());
        Self {
            member_ca: ca.clone(),
            ca,
            key: certificate.clone(),
            certificate,
            member_names: Self::DEFAULT_MEMBER_NAMES.into(),
            user_names: Self::DEFAULT_USER_NAMES.into(),
            plain_ports: Vec::new(),
            plain_user: None,
        }
    }

    /// The file that has the private key.
    pub fn key(self, key: impl Into<PathBuf>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// The authorities of the members. Those of [`Tls::new`] then count for users only.
    pub fn member_ca(self, ca: impl Into<PathBuf>) -> Self {
        Self { member_ca: ca.into(), ..self }
    }

    /// Which certificates are members': patterns with commas between, such as `cn:node`,
    /// `dns:*.locks.example.com` or `uri:spiffe://example.com/locks`.
    pub fn member_names(self, patterns: impl Into<String>) -> Self {
        Self { member_names: patterns.into(), ..self }
    }

    /// Which user a certificate names: what the `*` stands for in the first of these patterns that it fits, or
    /// what follows an `=`, as in `uri:spiffe://example.com/shop/*=shop-*`.
    pub fn user_names(self, patterns: impl Into<String>) -> Self {
        Self { user_names: patterns.into(), ..self }
    }

    /// Also takes connections without TLS on this port, for the time of a move. Clients on those can only check
    /// the node's health, unless there is a [`Tls::plain_user`].
    ///
    /// With [`Port::Peer`], whoever reaches that port counts as a member, and this node calls members that have
    /// no TLS without it.
    pub fn allow_plain(mut self, port: Port) -> Self {
        self.plain_ports.push(port);
        self
    }

    /// The user whose grants every client without TLS has.
    pub fn plain_user(self, name: impl Into<String>) -> Self {
        Self { plain_user: Some(name.into()), ..self }
    }

    pub(crate) fn allows_plain(&self, port: Port) -> bool {
        self.plain_ports.contains(&port)
    }
}
