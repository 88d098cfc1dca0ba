//! `quorlock snapshot import`

mod folder;
mod log;
mod snapshot;
mod tree;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use bytesize::ByteSize;
use quorlock_core::{ForeignNode, Lifetime, Rule, Stat};
use quorlock_node::{Backup, BackupDraft};
use quorlock_proto::{Zxid, jute};
use serde_json::json;

use self::tree::{Life, Listed};
use crate::output::{Format, note};

const PROBLEMS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The backup to write
    file: PathBuf,

    /// ZooKeeper's dataDir, which has its snapshots
    #[arg(long, value_name = "DIR")]
    zookeeper_dir: PathBuf,

    /// Its dataLogDir, which has its transaction logs [default: the same]
    #[arg(long, value_name = "DIR")]
    zookeeper_log_dir: Option<PathBuf>,
}

pub fn run(
    Args { file, zookeeper_dir, zookeeper_log_dir }: Args,
    format: Format,
) -> anyhow::Result<()> {
    // A folder that cannot be written is better found now.
    drop(BackupDraft::new(&file)?);
    let (tree, zxid) =
        folder::load(&zookeeper_dir, zookeeper_log_dir.as_ref().unwrap_or(&zookeeper_dir))?;
    let (sessions, ephemerals) = (tree.sessions(), tree.ephemerals());
    let nodes = tree.finish()?;
    note(format_args!("checking {} nodes", nodes.len()));
    let state = quorlock_core::import(foreign(nodes), Zxid::new(zxid)).map_err(|problems| {
        let each = problems.iter().take(PROBLEMS_SHOWN).map(|(path, why)| format!("\n  {path:.300}: {why}"));
        anyhow!(
            "nothing was written, since quorlock cannot take {} of the nodes; change or delete them in ZooKeeper{}",
            problems.len(),
            each.collect::<String>()
        )
    })?;
    let (znodes, data_bytes) = (state.counters().znodes, state.counters().data_bytes);
    note(format_args!("writing {}", file.display()));
    Backup::of_state(state).write(&file)?;
    let json = json!({
        "zxid": zxid,
        "znodes": znodes,
        "data_bytes": data_bytes,
        "sessions_left_out": sessions,
        "ephemerals_left_out": ephemerals,
    });
    let lines = [
        format!("last zxid   {zxid:#x}"),
        format!("znodes      {znodes}, which need a --max-data above {}", ByteSize(data_bytes)),
        format!("left out    {sessions} sessions, and their {ephemerals} ephemeral nodes"),
    ];
    Ok(format.print(json, lines)?)
}

fn foreign(nodes: Vec<Listed>) -> Vec<ForeignNode> {
    let mut last: Option<(tree::Acl, Arc<[Rule]>)> = None;
    let convert = |Listed { path, node, children }| {
        let rule = |(permissions, scheme, id): &(u32, String, String)| Rule {
            permissions: *permissions,
            scheme: scheme.clone(),
            id: id.clone(),
        };
        // Neighbours mostly have the same.
        last.take_if(|(acl, _)| *acl != node.acl);
        let (_, acl) =
            last.get_or_insert_with(|| (node.acl.clone(), node.acl.iter().map(rule).collect()));
        let children_created = u64::from(node.children_created);
        let stat = Stat {
            created_zxid: Zxid::new(node.created.zxid),
            modified_zxid: Zxid::new(node.modified.zxid),
            children_zxid: Zxid::new(node.children_zxid),
            created_ms: node.created.time_ms,
            modified_ms: node.modified.time_ms,
            version: node.version.into(),
            children_version: (2 * children_created).saturating_sub(children),
            children_created,
            acl_version: node.acl_version.into(),
            owner: None,
            value_length: 0,
            children,
        };
        let lifetime = match node.life {
            Life::Container => Lifetime::LingeringContainer,
            Life::Ttl(ttl_ms) => Lifetime::Ttl(ttl_ms),
            Life::Persistent | Life::Ephemeral(_) => Lifetime::Persistent,
        };
        ForeignNode { path, lifetime, value: node.value, acl: acl.clone(), stat }
    };
    nodes.into_iter().map(convert).collect()
}
