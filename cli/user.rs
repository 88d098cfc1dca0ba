//! `quorlock user`

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use quorlock_client::{Access, NewSecret, Path, User};
use serde_json::{Map, json};

use crate::connection::Administrator;
use crate::output::{Format, unix_ms};

/// List and change who may connect to a cluster with TLS, and what each may do
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    nodes: Administrator,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each user's grants
    List,
    /// Add a user, who can do nothing until a grant
    Add { name: String },
    /// Remove a user, whose sessions are cut off and expire
    Remove { name: String },
    /// Allow a user something at a path and below it
    Grant { name: String, access: Level, prefix: Path },
    /// Take back the grant on a path
    Revoke { name: String, prefix: Path },
    /// Make a new secret, and print it this once
    Secret {
        name: String,

        /// After this long it opens no further connection [default: for ever]
        #[arg(long, value_parser = humantime::parse_duration, value_name = "TIME")]
        valid_for: Option<Duration>,

        /// How long the last secret goes on working. With 0s, its sessions are cut off
        #[arg(long, default_value = "0s", value_parser = humantime::parse_duration, value_name = "TIME")]
        keep_old: Duration,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    /// Read and watch
    Read,
    /// Also lock and write
    Write,
    /// Also grant, and take what is another's. On /, also run the cluster
    Admin,
    /// Save backups, and nothing else. Only on /
    Backup,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.nodes.admin()?;
    let json = match args.action {
        Action::List => {
            return Ok(admin
                .users()
                .await?
                .iter()
                .try_for_each(|user| print(user, args.format))?);
        }
        Action::Add { name } => admin.add_user(&name).await.map(|()| json!({"added": name}))?,
        Action::Remove { name } => {
            admin.remove_user(&name).await.map(|()| json!({"removed": name}))?
        }
        Action::Grant { name, access, prefix } => {
            let access = match access {
                Level::Read => Access::Read,
                Level::Write => Access::Write,
                Level::Admin => Access::Admin,
                Level::Backup => Access::Backup,
            };
            admin.grant(&name, prefix.as_str(), Some(access)).await?;
            json!({"name": name, "prefix": prefix, "access": access.to_string()})
        }
        Action::Revoke { name, prefix } => {
            admin.grant(&name, prefix.as_str(), None).await?;
            json!({"name": name, "prefix": prefix, "access": null})
        }
        Action::Secret { name, valid_for, keep_old } => {
            let secret = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>());
            let new = NewSecret::new(&secret).keep_old_for(keep_old);
            admin.set_secret(&name, valid_for.into_iter().fold(new, NewSecret::valid_for)).await?;
            let credentials = format!("{name}:{secret}");
            return Ok(args.format.print(json!({"secret": credentials}), [&credentials])?);
        }
    };
    Ok(args.format.print(json, None::<&str>)?)
}

fn print(user: &User, format: Format) -> std::io::Result<()> {
    let grants = user.grants.iter().map(|(prefix, it)| (prefix, it.to_string()));
    let json = json!({
        "name": user.name,
        "grants": grants.clone().map(|(at, level)| (at.clone(), level.into())).collect::<Map<_, _>>(),
        "has_secret": user.has_secret,
        "secret_expires_ms": user.secret_expires.map(unix_ms),
    });
    let secret = match user.secret_expires {
        Some(end) => format!(" (has a secret until {})", humantime::format_rfc3339_seconds(end)),
        None if user.has_secret => " (has a secret)".into(),
        None => String::new(),
    };
    let grants = grants.map(|(prefix, level)| format!("  {level:5}  {prefix}"));
    format.print(json, std::iter::once(format!("{}{secret}", user.name)).chain(grants))
}
