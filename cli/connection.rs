//! The flags that say how to reach a cluster. No secret is a flag, which a list of processes shows.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use quorlock_client::{Admin, Client, DEFAULT_ENDPOINTS, Options, Settings};

const HEADING: &str = "Connection";

#[derive(clap::Args, Clone)]
pub struct Endpoints {
    /// The nodes' client addresses, with commas between
    #[arg(long, global = true, env = "QUORLOCK_ENDPOINTS", default_value = DEFAULT_ENDPOINTS, value_name = "A,B,C", help_heading = HEADING)]
    pub endpoints: String,

    /// Use only those addresses, and not the ones that the members advertise
    #[arg(long, global = true, env = "QUORLOCK_NO_DISCOVERY", value_parser = BoolishValueParser::new(), help_heading = HEADING)]
    no_discovery: bool,

    /// Connect with TLS, and trust this authority
    #[arg(long, global = true, env = "QUORLOCK_CA", value_name = "FILE", help_heading = HEADING)]
    ca: Option<PathBuf>,

    /// Authenticate with this certificate
    #[arg(long, global = true, env = "QUORLOCK_CERT", value_name = "FILE", help_heading = HEADING)]
    cert: Option<PathBuf>,

    /// Its key [default: in the same file]
    #[arg(long, global = true, env = "QUORLOCK_KEY", value_name = "FILE", help_heading = HEADING)]
    key: Option<PathBuf>,

    /// Authenticate with the user:secret in this file. QUORLOCK_SECRET can have it instead
    #[arg(long, global = true, env = "QUORLOCK_SECRET_FILE", value_name = "FILE", help_heading = HEADING)]
    secret_file: Option<PathBuf>,

    /// What others see as this process's host [default: the system's name]
    #[arg(long, global = true, env = "QUORLOCK_HOST_NAME", value_name = "NAME", help_heading = HEADING)]
    host_name: Option<String>,

    /// How long to keep trying to reach a quorum at the start
    #[arg(long, global = true, env = "QUORLOCK_CONNECT_TIMEOUT", default_value = "5s", value_parser = humantime::parse_duration, value_name = "TIME", help_heading = HEADING)]
    connect_timeout: Duration,
}

impl Endpoints {
    pub fn options(&self) -> anyhow::Result<Options> {
        let mut settings = Settings::default();
        settings.no_discovery = Some(self.no_discovery);
        settings.connect_timeout = Some(self.connect_timeout);
        settings.ca.clone_from(&self.ca);
        settings.cert.clone_from(&self.cert);
        settings.key.clone_from(&self.key);
        settings.secret_file.clone_from(&self.secret_file);
        settings.host_name.clone_from(&self.host_name);
        Ok(settings.or_env()?.options()?)
    }
}

#[derive(clap::Args)]
pub struct Administrator {
    /// Why, for the history and the log
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    nodes: Endpoints,
}

impl Administrator {
    pub fn admin(self) -> anyhow::Result<Admin> {
        let admin = Admin::new(&self.nodes.endpoints, self.nodes.options()?)?;
        Ok(admin.reason(self.reason.unwrap_or_default()))
    }
}

#[derive(clap::Args, Clone)]
pub struct Connection {
    #[command(flatten)]
    pub nodes: Endpoints,

    /// How long the cluster keeps this process's locks without hearing from it (1s to 10m)
    #[arg(long, env = "QUORLOCK_SESSION_TIMEOUT", default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME", help_heading = HEADING)]
    pub session_timeout: Duration,
}

impl Connection {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let options = self.nodes.options()?.session_timeout(self.session_timeout);
        Ok(Client::connect_with(&self.nodes.endpoints, options).await?)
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
