//! `quorlock member`

use std::time::Duration;

use quorlock_client::{Error, Member, NodeStatus};
use serde_json::{Value, json};

use crate::connection::Administrator;
use crate::output::{Format, or_dash, table};

/// List and change the members. A change that was cut off is safe to run again
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// How long to wait for a change, which includes a newcomer's catching up
    #[arg(long, global = true, default_value = "60s", value_parser = humantime::parse_duration, value_name = "TIME")]
    timeout: Duration,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    nodes: Administrator,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the members as the leader sees them
    List,
    /// Exit with 69 unless one member can be stopped now: there are three or more, and all vote and answer
    Check,
    /// Add a node that runs with `serve --join`, or change a member's peer address
    Add {
        /// An id that the cluster has never had
        id: u64,
        /// Where the other members reach it
        peer_address: String,
    },
    /// Remove a member, dead or alive, unless that would lose the quorum
    Remove { id: u64 },
    /// Make another member the leader
    TransferLeader {
        /// [default: the follower that has most of the log]
        id: Option<u64>,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.nodes.admin()?.timeout(args.timeout);
    let (json, line) = match args.action {
        Action::List => return Ok(list(&admin.status().await?, args.format)?),
        Action::Check => {
            let count = check(&admin.status().await?).map_err(Error::Unavailable)?;
            (json!({"members": count}), format!("all {count} members vote and answer"))
        }
        Action::Add { id, peer_address } => {
            admin.add_member(id, peer_address).await?;
            (json!({"added": id}), format!("node {id} is a voting member"))
        }
        Action::Remove { id } => {
            admin.remove_member(id).await?;
            (json!({"removed": id}), format!("node {id} is removed"))
        }
        Action::TransferLeader { id } => {
            let leader = admin.transfer_leader(id).await?;
            (json!({"leader": leader}), format!("node {leader} leads"))
        }
    };
    Ok(args.format.print(json, [line])?)
}

/// Many heartbeats.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

fn check(NodeStatus { id, leader, members, .. }: &NodeStatus) -> Result<usize, String> {
    let is_silent = |member: &&Member| member.silence.is_none_or(|it| it > LONGEST_SILENCE);
    if *leader != Some(*id) {
        Err("the leader is out of reach".into())
    } else if let Some(Member { id, peer_address, .. }) = members.iter().find(is_silent) {
        Err(format!("node {id} at {peer_address} does not answer the leader"))
    } else if let Some(Member { id, peer_address, .. }) = members.iter().find(|it| it.is_learner) {
        Err(format!("node {id} at {peer_address} does not vote yet"))
    } else if members.len() < 3 {
        Err("with fewer than three members, a majority needs them all".into())
    } else {
        Ok(members.len())
    }
}

pub fn json(member: &Member) -> Value {
    json!({
        "id": member.id,
        "peer_address": member.peer_address,
        "client_address": member.client_address,
        "learner": member.is_learner,
        "lag": member.lag,
        "silence_ms": member.silence.map(|silence| silence.as_millis() as u64),
        "version": member.version,
        "highest_cluster_version": member.highest_cluster_version,
    })
}

/// The cluster version, and which members keep it from rising.
pub fn version_line(NodeStatus { cluster_version, members, .. }: &NodeStatus) -> String {
    let highest = members.iter().map(|member| member.highest_cluster_version).max().flatten();
    let Some(highest) = highest.filter(|highest| highest > cluster_version) else {
        return format!("cluster version {cluster_version}");
    };
    let behind = members.iter().filter(|member| member.highest_cluster_version < Some(highest));
    let behind: Vec<_> = behind.map(|member| format!("node {}", member.id)).collect();
    let to_do =
        if behind.is_empty() { String::new() } else { format!("; upgrade {}", behind.join(", ")) };
    format!(
        "cluster version {cluster_version}, which rises to {highest} once all members are up and \
         support that{to_do}"
    )
}

fn list(status: &NodeStatus, format: Format) -> std::io::Result<()> {
    let NodeStatus { leader, members, cluster_version, .. } = status;
    let rows = members.iter().map(|member @ Member { id, peer_address, .. }| {
        let role = match member.is_learner {
            true => "learner",
            false if Some(*id) == *leader => "leader",
            false => "follower",
        };
        let heard = or_dash(member.silence.map(|ago| format!("{:.1}s ago", ago.as_secs_f64())));
        let (lag, client_address) = (or_dash(member.lag), or_dash(member.client_address.as_ref()));
        let version = or_dash(member.version.as_ref());
        format!("{id}\t{role}\t{lag}\t{heard}\t{peer_address}\t{client_address}\t{version}")
    });
    let heading = "NODE\tROLE\tLAG\tHEARD\tPEER ADDRESS\tCLIENT ADDRESS\tVERSION".into();
    let json = json!({
        "leader": leader,
        "cluster_version": cluster_version,
        "members": members.iter().map(json).collect::<Value>(),
    });
    format.print(json, table(std::iter::once(heading).chain(rows).chain([version_line(status)]))?)
}
