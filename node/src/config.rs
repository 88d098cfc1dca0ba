//! What a node is told at its start.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use quorlock_core::Quotas;
use quorlock_proto::limits::{MAX_SESSION_TIMEOUT, MAX_TIMER};
use quorlock_proto::{DEFAULT_PEER_PORT, Refusal, address};

use crate::service::MIN_LASTING_TIMEOUT;
use crate::tls::Tls;
use crate::{Error, Members};

/// The settings of one node.
///
/// ```
/// let config = quorlock_node::Config::new(1, "/var/lib/quorlock")
///     .listen("10.0.0.1:7181")
///     .peer_listen("10.0.0.1:7281")
///     .initial_cluster("1=10.0.0.1:7281,2=10.0.0.2:7281,3=10.0.0.3:7281".parse()?)
///     .tls(quorlock_node::Tls::new("ca.pem", "node.pem"));
/// # Ok::<(), quorlock_node::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) id: Naming,
    pub(crate) data_dir: PathBuf,
    pub(crate) listen: String,
    pub(crate) peer_listen: String,
    pub(crate) zookeeper_listen: Option<String>,
    pub(crate) http_listen: Option<String>,
    pub(crate) http_locks: bool,
    pub(crate) advertise: Option<String>,
    pub(crate) initial_cluster: Option<Members>,
    pub(crate) join: Option<String>,
    pub(crate) tls: Option<Tls>,
    pub(crate) insecure: bool,
    pub(crate) snapshot_after_bytes: u64,
    pub(crate) quotas: Quotas,
    pub(crate) max_client_bytes: u64,
    pub(crate) min_election_timeout: Duration,
    pub(crate) container_linger: Duration,
    pub(crate) super_user: Option<String>,
    pub(crate) zookeeper_jaas: Option<PathBuf>,
    pub(crate) zookeeper_timeouts: RangeInclusive<Duration>,
    pub(crate) zookeeper_frame_bytes: u64,
}

/// Where a node's id comes from.
#[derive(Clone, Debug)]
pub(crate) enum Naming {
    Given(u64),
    /// From its folder, which gets a random one when it is new.
    AmongPeers {
        peers: String,
        own_address: String,
    },
}

impl Config {
    /// Where clients connect unless [`Config::listen`] says otherwise.
    pub const DEFAULT_LISTEN: &str = "127.0.0.1:7181";
    /// Where peers connect unless [`Config::peer_listen`] says otherwise.
    pub const DEFAULT_PEER_LISTEN: &str = "127.0.0.1:7281";
    /// The default of [`Config::snapshot_after_bytes`].
    pub const DEFAULT_SNAPSHOT_AFTER_BYTES: u64 = 8 << 20;
    /// The default of [`Config::max_sessions`].
    pub const DEFAULT_MAX_SESSIONS: u64 = 100_000;
    /// The default of [`Config::max_data_bytes`].
    pub const DEFAULT_MAX_DATA_BYTES: u64 = 2 << 30;
    /// The default of [`Config::max_client_bytes`].
    pub const DEFAULT_MAX_CLIENT_BYTES: u64 = 512 << 20;
    /// The default of [`Config::min_election_timeout`], which is also the least.
    pub const DEFAULT_MIN_ELECTION_TIMEOUT: Duration = Duration::from_millis(550);
    /// The default of [`Config::container_linger`].
    pub const DEFAULT_CONTAINER_LINGER: Duration = Duration::from_secs(60);
    /// The default of [`Config::zookeeper_session_timeouts`], which is also the widest.
    pub const DEFAULT_ZOOKEEPER_SESSION_TIMEOUTS: RangeInclusive<Duration> =
        MIN_LASTING_TIMEOUT..=MAX_SESSION_TIMEOUT;
    /// The default of [`Config::zookeeper_max_frame_bytes`], which is ZooKeeper's.
    pub const DEFAULT_ZOOKEEPER_MAX_FRAME_BYTES: u64 =
        quorlock_proto::jute::DEFAULT_FRAME_BYTES as u64;

    /// A one-node cluster on loopback, which keeps its data in `data_dir`.
    pub fn new(id: u64, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            id: Naming::Given(id),
            data_dir: data_dir.into(),
            listen: Self::DEFAULT_LISTEN.into(),
            peer_listen: Self::DEFAULT_PEER_LISTEN.into(),
            zookeeper_listen: None,
            http_listen: None,
            http_locks: false,
            advertise: None,
            initial_cluster: None,
            join: None,
            tls: None,
            insecure: false,
            snapshot_after_bytes: Self::DEFAULT_SNAPSHOT_AFTER_BYTES,
            quotas: Quotas {
                sessions: Self::DEFAULT_MAX_SESSIONS,
                data_bytes: Self::DEFAULT_MAX_DATA_BYTES,
            },
            max_client_bytes: Self::DEFAULT_MAX_CLIENT_BYTES,
            min_election_timeout: Self::DEFAULT_MIN_ELECTION_TIMEOUT,
            container_linger: Self::DEFAULT_CONTAINER_LINGER,
            super_user: None,
            zookeeper_jaas: None,
            zookeeper_timeouts: Self::DEFAULT_ZOOKEEPER_SESSION_TIMEOUTS,
            zookeeper_frame_bytes: Self::DEFAULT_ZOOKEEPER_MAX_FRAME_BYTES,
        }
    }

    /// A member that looks after itself. `peers` are the peer addresses of the founders, with commas between,
    /// and `own_address` is where the others reach this node. Nothing else need differ between nodes.
    ///
    /// On an empty folder it joins its peers' cluster under a new id, in place of any member that had its address.
    /// If they have none, it waits for `quorlock init`.
    pub fn with_peers(
        peers: impl Into<String>,
        own_address: impl Into<String>,
        data_dir: impl Into<PathBuf>,
    ) -> Self {
        let id = Naming::AmongPeers { peers: peers.into(), own_address: own_address.into() };
        Self { id, ..Self::new(0, data_dir) }
    }

    /// The `host:port` for clients. Port 0 takes a free one.
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen: address.into(), ..self }
    }

    /// The `host:port` for the other members.
    pub fn peer_listen(self, address: impl Into<String>) -> Self {
        Self { peer_listen: address.into(), ..self }
    }

    /// The `host:port` for ZooKeeper clients, which are not served without it.
    #[cfg(feature = "zookeeper")]
    pub fn zookeeper_listen(self, address: impl Into<String>) -> Self {
        Self { zookeeper_listen: Some(address.into()), ..self }
    }

    /// The `host:port` for the live page, metrics and health checks, which are not served without it.
    #[cfg(feature = "http")]
    pub fn http_listen(self, address: impl Into<String>) -> Self {
        Self { http_listen: Some(address.into()), ..self }
    }

    /// Also lets callers take locks at [`Config::http_listen`], through a JSON API.
    #[cfg(feature = "http")]
    pub fn http_locks(self, http_locks: bool) -> Self {
        Self { http_locks, ..self }
    }

    /// The `host:port` that clients are told. By default it is where the node listens, with the
    /// host of its peer address in place of `0.0.0.0` or `[::]`.
    pub fn advertise(self, address: impl Into<String>) -> Self {
        Self { advertise: Some(address.into()), ..self }
    }

    /// The peer addresses of members of a running cluster, with commas between. On an empty folder
    /// the node waits to be added to that cluster, and never founds one.
    ///
    /// Every start in a cluster of several needs this or [`Config::initial_cluster`]. Without them,
    /// a member that has lost its folder would found a rival cluster.
    pub fn join(self, peers: impl Into<String>) -> Self {
        Self { join: Some(peers.into()), ..self }
    }

    /// Serves every port with TLS, and makes every client authenticate.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// The members that found the cluster, this one included, and where they reach each other.
    /// Every founder gets the same list, and keeps it when the members change.
    pub fn initial_cluster(self, members: Members) -> Self {
        Self { initial_cluster: Some(members), ..self }
    }

    /// Allows addresses other than loopback without [`Config::tls`], although traffic is then
    /// neither encrypted nor authenticated.
    pub fn insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Takes a snapshot, and purges the log, each time that the log has grown by this much or by
    /// the size of the last snapshot, whichever is more.
    pub fn snapshot_after_bytes(self, bytes: u64) -> Self {
        Self { snapshot_after_bytes: bytes, ..self }
    }

    /// Refuses new sessions past this many. The leader's setting counts.
    pub fn max_sessions(mut self, sessions: u64) -> Self {
        self.quotas.sessions = sessions;
        self
    }

    /// Refuses new locks and data once they would take more memory than this. Give the node twice as
    /// much, and 150 MB more. The leader's setting counts.
    pub fn max_data_bytes(mut self, bytes: u64) -> Self {
        self.quotas.data_bytes = bytes;
        self
    }

    /// The memory for this node's clients, from 32 MiB up. Half is for their watches, and past that
    /// new ones are refused. Half is for requests and unread replies, and past that the connection
    /// with the most is closed.
    pub fn max_client_bytes(self, bytes: u64) -> Self {
        Self { max_client_bytes: bytes, ..self }
    }

    /// How long this node bears silence from its leader at least, before it asks for an election. It
    /// waits longer by itself if the members are far apart or slow. At most a minute.
    pub fn min_election_timeout(self, timeout: Duration) -> Self {
        Self { min_election_timeout: timeout, ..self }
    }

    /// Removes a ZooKeeper container this long after its last child has gone. The leader's setting counts.
    pub fn container_linger(self, linger: Duration) -> Self {
        Self { container_linger: linger, ..self }
    }

    /// The one whom no access list binds, as a rule would name it: `sasl:NAME`, `digest:USER:HASH` or `x509:SUBJECT`.
    /// Grants still do.
    pub fn super_user(self, name: impl Into<String>) -> Self {
        Self { super_user: Some(name.into()), ..self }
    }

    /// Lets ZooKeeper clients log in with SASL, as the users in the `Server` section of this JAAS file.
    pub fn zookeeper_jaas(self, file: impl Into<PathBuf>) -> Self {
        Self { zookeeper_jaas: Some(file.into()), ..self }
    }

    /// A ZooKeeper client that asks for a timeout outside this range gets the nearest one in it.
    pub fn zookeeper_session_timeouts(self, range: RangeInclusive<Duration>) -> Self {
        Self { zookeeper_timeouts: range, ..self }
    }

    /// The largest request of a ZooKeeper client, from 256 KiB to 2 MiB. A value can have 1 MiB whatever this is.
    pub fn zookeeper_max_frame_bytes(self, bytes: u64) -> Self {
        Self { zookeeper_frame_bytes: bytes, ..self }
    }

    pub(crate) fn super_user_name(&self) -> Result<Option<(String, String)>, Error> {
        let Some(name) = &self.super_user else { return Ok(None) };
        match name.trim().split_once(':') {
            Some((scheme @ "digest", id)) if id.contains(':') && id.ends_with('=') => Ok(Some((scheme.into(), id.into()))),
            Some((scheme @ ("sasl" | "x509"), id)) if !id.is_empty() => Ok(Some((scheme.into(), id.into()))),
            _ => Err(Error::Config("write the --super-user as sasl:NAME, x509:SUBJECT, or digest:USER:HASH with the hash in Base64".into())),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let timeouts = Self::DEFAULT_MIN_ELECTION_TIMEOUT..=Duration::from_secs(60);
        let problem = if !timeouts.contains(&self.min_election_timeout) {
            format!(
                "choose a --min-election-timeout from {:?} to {:?}",
                timeouts.start(),
                timeouts.end()
            )
        } else if self.given_id().is_none()
            && (self.join.is_some() || self.initial_cluster.is_some())
        {
            "--peers takes the place of --initial-cluster and --join; give only one of them".into()
        } else if self.container_linger > MAX_TIMER {
            "choose a shorter --container-linger".into()
        } else if self.zookeeper_jaas.is_some() && self.zookeeper_listen.is_none() {
            "--zookeeper-jaas needs an address; give --zookeeper-listen too".into()
        } else if self.http_locks && self.http_listen.is_none() {
            "--http-locks needs an address; give --http-listen too".into()
        } else if self.max_client_bytes < 32 << 20 {
            "a --max-client-memory below 32 MiB has no room for the largest request and reply"
                .into()
        } else {
            return Ok(());
        };
        Err(Error::Config(problem))
    }

    pub(crate) fn given_id(&self) -> Option<u64> {
        if let Naming::Given(id) = self.id { Some(id) } else { None }
    }

    pub(crate) fn peers_to_join(&self) -> Result<Vec<String>, Error> {
        match (&self.join, &self.initial_cluster) {
            (Some(_), Some(_)) => Err(Error::Config(
                "a node founds a cluster or joins one; give --initial-cluster or --join, not both"
                    .into(),
            )),
            (Some(peers), None) => Ok(address::parse_list(peers, DEFAULT_PEER_PORT)?),
            (None, _) => Ok(Vec::new()),
        }
    }

    /// Whether it would serve by itself if its folder were empty.
    pub(crate) fn would_found_alone(&self) -> bool {
        self.given_id().is_some()
            && self.join.is_none()
            && self.initial_cluster.as_ref().is_none_or(|all| all.0.len() == 1)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Config(refusal.to_string())
    }
}
