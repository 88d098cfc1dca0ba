//! The flags that say how to reach a cluster.

use std::time::Duration;

use quorlock_client::{Client, DEFAULT_ENDPOINTS, Error, Options};

#[derive(clap::Args, Clone)]
pub struct Endpoints {
    /// The nodes' client addresses, with commas between
    #[arg(long, env = "QUORLOCK_ENDPOINTS", default_value = DEFAULT_ENDPOINTS, value_name = "A,B,C")]
    pub endpoints: String,
}

#[derive(clap::Args, Clone)]
pub struct Connection {
    #[command(flatten)]
    pub nodes: Endpoints,

    /// How long the cluster keeps this process's locks without hearing from it (1s to 10m)
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub session_timeout: Duration,

    /// How long to keep trying to reach a quorum at the start
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration, value_name = "TIME")]
    connect_timeout: Duration,
}

impl Connection {
    pub async fn connect(&self) -> Result<Client, Error> {
        let mut options = Options::new()
            .session_timeout(self.session_timeout)
            .connect_timeout(self.connect_timeout);
        // It has no flag, which a list of processes would show.
        if let Some(credentials) = std::env::var_os("QUORLOCK_DIGEST") {
            options = options.digest(credentials.as_encoded_bytes());
        }
        Client::connect_with(&self.nodes.endpoints, options).await
    }

    /// Does `work` in a session, which is then closed whatever came of it.
    pub async fn session<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let client = self.connect().await?;
        let outcome = work(&client).await;
        // A session that cannot be closed expires.
        _ = client.close().await;
        outcome
    }
}
