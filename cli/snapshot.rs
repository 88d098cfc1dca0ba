//! `quorlock snapshot`

use std::path::PathBuf;
use std::time::Duration;

use quorlock_node::{Backup, BackupDraft, Config, Restore};
use serde_json::json;

use crate::connection::Administrator;
use crate::output::{Format, unix_ms};

/// Save, import, inspect and restore backups
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a backup of the running cluster
    Save {
        file: PathBuf,

        /// Take it from this stopped node's folder instead, as when a majority is lost
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,

        /// How long it may take
        #[arg(long, default_value = "10m", value_parser = humantime::parse_duration, value_name = "TIME")]
        timeout: Duration,

        #[command(flatten)]
        nodes: Administrator,
    },
    /// Write a backup from the files of a ZooKeeper server that has stopped
    Import(crate::import::Args),
    /// Check a backup, and say what is in it
    Inspect { file: PathBuf },
    /// Make the first node of a new cluster from a backup. The old cluster must have stopped for good
    Restore {
        file: PathBuf,

        /// The new node's id
        #[arg(long, default_value_t = 1)]
        id: u64,

        /// Its folder, which must be empty or missing
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,

        /// Where the other members will reach it
        #[arg(long, default_value = Config::DEFAULT_PEER_LISTEN, value_name = "ADDR")]
        peer_address: String,

        #[command(flatten)]
        precautions: Precautions,
    },
}

#[derive(clap::Args)]
pub struct Precautions {
    /// No client of the old cluster still holds a lock, so skip the wait of ten minutes
    #[arg(long)]
    pub no_holder_left: bool,

    /// Go ahead although the old members' addresses answer, for a drill with other clients
    #[arg(long)]
    pub ignore_old_addresses: bool,
}

pub const QUARANTINE: &str =
    "It admits no lock or ephemeral node until it has served for ten minutes.";

pub async fn run(Args { action, format }: Args) -> anyhow::Result<()> {
    match action {
        Action::Save { file, data_dir, timeout, nodes } => {
            let backup = match data_dir {
                Some(folder) => {
                    let backup = Backup::from_data_dir(folder).await?;
                    backup.write(file)?;
                    backup
                }
                None => {
                    let draft = BackupDraft::new(file)?;
                    nodes.admin()?.timeout(timeout).backup_to(draft.path()).await?;
                    draft.finish()?
                }
            };
            describe(&backup, format)
        }
        Action::Import(args) => crate::import::run(args, format),
        Action::Inspect { file } => describe(&Backup::read(file)?, format),
        Action::Restore {
            file,
            id,
            data_dir,
            peer_address,
            precautions: Precautions { no_holder_left, ignore_old_addresses },
        } => {
            let restore = Restore::new(id, &data_dir)
                .peer_address(peer_address)
                .no_holder_left(no_holder_left)
                .ignore_old_addresses(ignore_old_addresses);
            let cluster = Backup::read(file)?.restore(restore)?;
            let done = format!("{} is node {id} of the new cluster {cluster}", data_dir.display());
            let lines = std::iter::once(&*done).chain((!no_holder_left).then_some(QUARANTINE));
            Ok(format.print(json!({"cluster": cluster, "id": id}), lines)?)
        }
    }
}

fn describe(backup: &Backup, format: Format) -> anyhow::Result<()> {
    let (term, index) = backup.last_entry();
    let json = json!({
        "cluster": backup.cluster(),
        "cluster_version": backup.cluster_version(),
        "taken_ms": unix_ms(backup.taken()),
        "term": term,
        "index": index,
        "zxid": backup.zxid().get(),
        "znodes": backup.znodes(),
        "sessions": backup.sessions(),
        "peer_addresses": backup.peer_addresses(),
    });
    let lines = [
        format!("cluster     {}", backup.cluster()),
        format!("taken       {}", humantime::format_rfc3339_seconds(backup.taken())),
        format!("last entry  term {term}, index {index}"),
        format!("zxid        {}", backup.zxid()),
        format!("znodes      {}", backup.znodes()),
        format!("sessions    {}", backup.sessions()),
        format!("members     {}", backup.peer_addresses().join(", ")),
    ];
    Ok(format.print(json, lines)?)
}
