//! How to connect.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use quorlock_proto::address::ClientTls;

#[cfg(feature = "tls")]
use crate::Tls;

/// How to connect.
///
/// ```no_run
/// use quorlock_client::{Options, Tls};
///
/// let options = Options::new().tls(Tls::from_file("ca.pem").identity_from_files("shop.pem", "shop.pem"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) session_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) digests: Hidden<Vec<Bytes>>,
    pub(crate) secret: Hidden<Option<String>>,
    pub(crate) tls: Hidden<Option<Result<ClientTls, String>>>,
    pub(crate) host_name: Option<String>,
    pub(crate) discovery: bool,
}

// Renewed certificates are swapped in whole, so a panic leaves nothing half changed.
impl std::panic::UnwindSafe for Options {}
impl std::panic::RefUnwindSafe for Options {}

/// Keeps a credential out of logs.
#[derive(Clone, Default)]
pub(crate) struct Hidden<T>(pub T);

impl<T> fmt::Debug for Hidden<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("hidden")
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            session_timeout: Duration::from_secs(10),
            connect_timeout: Duration::from_secs(5),
            digests: Hidden::default(),
            secret: Hidden::default(),
            tls: Hidden::default(),
            host_name: None,
            discovery: true,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long the cluster keeps this client's locks without hearing from it: 1 s to 10 min, and
    /// 10 s by default.
    ///
    /// A dead holder blocks others for this long, and an outage of over three quarters of it can
    /// lose a lock.
    pub fn session_timeout(self, timeout: Duration) -> Self {
        Self { session_timeout: timeout, ..self }
    }

    /// How long connecting keeps trying: 5 s by default.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: timeout, ..self }
    }

    /// What others see as this client's host, in place of the system's name for it. In a container that
    /// can be the name of a service or a pod.
    pub fn host_name(self, name: impl Into<String>) -> Self {
        Self { host_name: Some(name.into()), ..self }
    }

    /// Connects with TLS. Such a cluster also needs [`Tls::identity`] or [`Options::secret`].
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Hidden(Some(tls.load())), ..self }
    }

    /// Authenticates with `user:secret`, as `quorlock user secret` prints it. It needs TLS.
    pub fn secret(self, credentials: impl AsRef<str>) -> Self {
        let credentials = credentials.as_ref().trim_start_matches('\u{feff}').trim();
        Self { secret: Hidden(Some(credentials.into())), ..self }
    }

    /// Whether the client also uses the addresses that the members advertise, which it does by
    /// default. Turn that off to keep it to a tunnel or a proxy.
    pub fn discovery(self, discovery: bool) -> Self {
        Self { discovery, ..self }
    }

    /// Adds `user:password`, for nodes whose ZooKeeper access list has a digest rule. Without TLS,
    /// it crosses the network as it is.
    pub fn digest(mut self, credentials: impl AsRef<[u8]>) -> Self {
        self.digests.0.push(Bytes::copy_from_slice(credentials.as_ref()));
        self
    }
}
