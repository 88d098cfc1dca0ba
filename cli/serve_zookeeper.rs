//! The flags of `quorlock serve` that stand for ZooKeeper's settings.

use std::path::PathBuf;

use bytesize::ByteSize;
use humantime::Duration;
use quorlock_node::Config;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "ZooKeeper")]
pub struct Args {
    /// Let clients log in with SASL, as the users in the Server section of this JAAS file
    #[arg(long, env = "QUORLOCK_ZOOKEEPER_JAAS", value_name = "FILE")]
    zookeeper_jaas: Option<PathBuf>,

    /// The one whom no access list binds: sasl:NAME, digest:USER:HASH or x509:SUBJECT
    #[arg(long, env = "QUORLOCK_SUPER_USER", hide_env_values = true, value_name = "NAME")]
    super_user: Option<String>,

    /// The shortest session timeout that a client gets
    #[arg(long, env = "QUORLOCK_ZOOKEEPER_MIN_SESSION_TIMEOUT", default_value_t = (*Config::DEFAULT_ZOOKEEPER_SESSION_TIMEOUTS.start()).into(), value_name = "TIME")]
    zookeeper_min_session_timeout: Duration,

    /// The longest
    #[arg(long, env = "QUORLOCK_ZOOKEEPER_MAX_SESSION_TIMEOUT", default_value_t = (*Config::DEFAULT_ZOOKEEPER_SESSION_TIMEOUTS.end()).into(), value_name = "TIME")]
    zookeeper_max_session_timeout: Duration,

    /// The largest request, as jute.maxbuffer, from 256KiB to 2MiB [default: a byte under 1MiB]
    #[arg(long, env = "QUORLOCK_ZOOKEEPER_MAX_FRAME", value_name = "SIZE")]
    zookeeper_max_frame: Option<ByteSize>,

    /// Remove a container this long after its last child. The leader's setting counts
    #[arg(long, env = "QUORLOCK_CONTAINER_LINGER", default_value_t = Config::DEFAULT_CONTAINER_LINGER.into(), value_name = "TIME")]
    container_linger: Duration,
}

impl Args {
    pub fn apply(self, mut config: Config) -> Config {
        config = self.zookeeper_jaas.into_iter().fold(config, Config::zookeeper_jaas);
        config = self.super_user.into_iter().fold(config, Config::super_user);
        config = self
            .zookeeper_max_frame
            .map(|it| it.as_u64())
            .into_iter()
            .fold(config, Config::zookeeper_max_frame_bytes);
        config
            .zookeeper_session_timeouts(
                *self.zookeeper_min_session_timeout..=*self.zookeeper_max_session_timeout,
            )
            .container_linger(*self.container_linger)
    }
}
