//! The flags of `quorlock serve` for TLS.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use quorlock_node::{Port, Tls};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "TLS")]
pub struct Args {
    /// The authority to trust. Every port then has TLS, and every client must authenticate
    #[arg(long, env = "QUORLOCK_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// This node's certificate, and any intermediate ones. Renewed files are taken with no restart
    #[arg(long, env = "QUORLOCK_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its key [default: in the same file]
    #[arg(long, env = "QUORLOCK_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// The authority of the members, if it is not that of the users [default: --tls-ca]
    #[arg(long, env = "QUORLOCK_TLS_MEMBER_CA", value_name = "FILE")]
    tls_member_ca: Option<PathBuf>,

    /// Which certificates are members', such as dns:*.locks.example.com [default: cn:node]
    #[arg(long, env = "QUORLOCK_TLS_MEMBER_NAMES", value_name = "PATTERNS")]
    tls_member_names: Option<String>,

    /// Where a certificate has its user's name, such as uri:spiffe://example.com/* [default: cn:*]
    #[arg(long, env = "QUORLOCK_TLS_USER_NAMES", value_name = "PATTERNS")]
    tls_user_names: Option<String>,

    /// While TLS is turned on: the ports that also work without it, of client, peer, zookeeper and http
    #[arg(long, env = "QUORLOCK_ALLOW_PLAIN", value_delimiter = ',', value_parser = str::parse::<Port>, value_name = "PORTS")]
    allow_plain: Vec<Port>,

    /// The user whose grants clients without TLS have. Without it, they can only check the node's health
    #[arg(long, env = "QUORLOCK_PLAIN_USER", value_name = "NAME")]
    plain_user: Option<String>,
}

impl Args {
    pub fn settings(self) -> anyhow::Result<Option<Tls>> {
        let has_others = self.tls_key.is_some()
            || self.tls_member_ca.is_some()
            || self.tls_member_names.is_some()
            || self.tls_user_names.is_some()
            || self.plain_user.is_some()
            || !self.allow_plain.is_empty();
        let mut tls = match (self.tls_ca, self.tls_cert) {
            (Some(ca), Some(cert)) => Tls::new(ca, cert),
            (None, None) if !has_others => return Ok(None),
            _ => bail!("TLS needs both --tls-ca and --tls-cert"),
        };
        ensure!(
            self.plain_user.is_none() || !self.allow_plain.is_empty(),
            "--plain-user needs the ports that it is for; give --allow-plain too"
        );
        tls = self.tls_key.into_iter().fold(tls, Tls::key);
        tls = self.tls_member_ca.into_iter().fold(tls, Tls::member_ca);
        tls = self.tls_member_names.into_iter().fold(tls, Tls::member_names);
        tls = self.tls_user_names.into_iter().fold(tls, Tls::user_names);
        tls = self.allow_plain.into_iter().fold(tls, Tls::allow_plain);
        Ok(Some(self.plain_user.into_iter().fold(tls, Tls::plain_user)))
    }
}
