//! `quorlock status`

use std::collections::BTreeSet;

use quorlock_client::{Counters, Error, NodeStatus, Readiness};
use serde_json::{Value, json};

use crate::connection::Endpoints;
use crate::output::{Format, table};

/// Show each node's view of the cluster. Exits with 69 if there is no leader
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    nodes: Endpoints,
    #[command(flatten)]
    format: Format,
}

type Answer = (String, Result<NodeStatus, Error>);

pub async fn run(args: Args) -> anyhow::Result<()> {
    let answers =
        quorlock_client::status_with(&args.nodes.endpoints, &args.nodes.options()?).await?;
    let reached: Vec<_> = answers.iter().flat_map(|(_, answer)| answer).collect();
    // For a moment after an election, a node that is cut off may still name the old leader. Only the
    // leader itself knows the members' lag.
    let newest = reached.iter().max_by_key(|node| {
        (node.leader.is_some(), node.term, node.leader == Some(node.id), node.applied_index)
    });
    let leader = newest.and_then(|node| node.leader);
    let members = newest.into_iter().flat_map(|node| &node.members);
    let json = json!({
        "leader": leader,
        "cluster": newest.map(|node| &node.cluster),
        "cluster_version": reached.iter().map(|node| node.cluster_version).max(),
        "members": members.map(crate::member::json).collect::<Value>(),
        "nodes": answers.iter().map(node_json).collect::<Value>(),
    });
    let heading = "ENDPOINT\tNODE\tROLE\tTERM\tAPPLIED\tSESSIONS\tENTRIES\tWAITERS\tVERSION".into();
    // A short row would split the table, so those come last.
    let (up, down): (Vec<_>, Vec<_>) = answers.iter().partition(|(_, answer)| answer.is_ok());
    let rows = std::iter::once(heading).chain(up.into_iter().chain(down).map(row));
    // A node of the first release knows no member's build, so another is asked if there is one.
    let knows_builds = |node: &NodeStatus| node.members.iter().any(|it| it.version.is_some());
    let informed = reached.iter().max_by_key(|node| (node.cluster_version, knows_builds(node)));
    let version = informed.map(|node| crate::member::version_line(node));
    let unready = reached
        .iter()
        .filter_map(|node| Some(format!("Node {} is not ready: {}.", node.id, readiness(node).1?)));
    args.format.print(json, table(rows.chain(unready).chain(version))?)?;

    let clusters: BTreeSet<_> = reached.iter().flat_map(|node| &node.cluster).collect();
    anyhow::ensure!(
        clusters.len() <= 1,
        "these nodes are in different clusters, whose locks do not exclude each other"
    );
    let problem = match (leader, newest) {
        (Some(_), _) => return Ok(()),
        (None, Some(node)) => node.problem.clone().unwrap_or_default(),
        (None, None) => {
            let mut errors = answers.iter().filter_map(|(_, answer)| answer.as_ref().err());
            if let Some(refusal) = errors.find(|error| error.code().is_some()) {
                return Err(refusal.clone().into());
            }
            "no node is reachable; check the endpoints and TLS, and that the nodes run".into()
        }
    };
    Err(Error::Unavailable(problem).into())
}

fn role(node: &NodeStatus) -> &'static str {
    match node.leader {
        Some(leader) if leader == node.id => "leader",
        Some(_) => "follower",
        None => "no quorum",
    }
}

/// Its name, and what a reader needs to know beside the node's role.
fn readiness(node: &NodeStatus) -> (&'static str, Option<&'static str>) {
    match node.readiness {
        Readiness::Ready => ("ready", None),
        Readiness::NoQuorum => ("no_quorum", None),
        Readiness::CannotCommit => {
            ("cannot_commit", Some("it cannot commit; look at the members' disks"))
        }
        Readiness::Behind => ("behind", Some("it is behind the others")),
        Readiness::Recovering => {
            ("recovering", Some("it refuses locks for a while after a restore"))
        }
        Readiness::CertificateExpired => {
            ("certificate_expired", Some("its certificate has expired"))
        }
        _ => ("other", Some("a later quorlock can tell why")),
    }
}

fn cause(error: &Error) -> String {
    if let Error::Unavailable(cause) = error { cause.clone() } else { error.to_string() }
}

fn row((endpoint, answer): &Answer) -> String {
    match answer {
        Ok(node @ NodeStatus { id, term, applied_index, counters, version, .. }) => {
            let Counters { sessions, entries, waiters, .. } = counters;
            format!(
                "{endpoint}\t{id}\t{}\t{term}\t{applied_index}\t{sessions}\t{entries}\t{waiters}\t{version}",
                role(node)
            )
        }
        Err(error) => format!("{endpoint}\t-\tunreachable: {}", cause(error)),
    }
}

fn node_json((endpoint, answer): &Answer) -> Value {
    let node = match answer {
        Ok(node) => node,
        Err(error) => {
            return json!({"endpoint": endpoint, "reachable": false, "problem": cause(error)});
        }
    };
    json!({
        "endpoint": endpoint,
        "reachable": true,
        "id": node.id,
        "role": role(node),
        "leader": node.leader,
        "problem": node.problem,
        "readiness": readiness(node).0,
        "version": node.version,
        "cluster_version": node.cluster_version,
        "term": node.term,
        "applied_index": node.applied_index,
        "snapshot_index": node.snapshot_index,
        "purged_index": node.purged_index,
        "compared_index": node.compared_index,
        "sessions": node.counters.sessions,
        "znodes": node.counters.znodes,
        "data_bytes": node.counters.data_bytes,
        "entries": node.counters.entries,
        "waiters": node.counters.waiters,
        "releases": node.counters.releases,
        "wakeups": node.counters.wakeups,
        "wakeups_sent": node.counters.wakeups_sent,
        "early_grants_sent": node.counters.early_grants_sent,
        "watches": node.counters.watches,
        "snapshots_received": node.counters.snapshots_received,
    })
}
