//! What scripts rely on: JSON, flags, settings, routes and metrics. This build may only add to them.

use std::collections::BTreeSet;
use std::path::Path;

use quorlock_client::Create;
use serde_json::Value;
use tokio::process::Command;

use super::{Release, command};
use crate::harness::*;

/// Each says that something exists, such as a key of some output, with its type.
type Facts = BTreeSet<String>;

/// In an order in which each works. `$N` is the peer address of node N.
const JSON_COMMANDS: [&str; 24] = [
    "status",
    "create made value",
    "create made/job- --sequential --ttl 1h",
    "set made other",
    "get made",
    "get binary",
    "ls made",
    "rm made --recursive",
    "who",
    "evict busy --no-wait --reason why",
    "who busy",
    "sessions",
    "user add ann",
    "user grant ann write /made",
    "user secret ann",
    "user list",
    "user revoke ann /made",
    "user remove ann",
    "member list",
    "member transfer-leader",
    "member add 3 $3",
    "snapshot save backup",
    "snapshot inspect backup",
    "bench --shape solo --duration 200ms",
];

fn add_shape(facts: &mut Facts, at: &str, value: &Value) {
    let kind = match value {
        // Whether a value is known can differ from run to run, so only its key counts.
        Value::Null => None,
        Value::Bool(_) => Some("boolean"),
        Value::Number(_) => Some("number"),
        Value::String(_) => Some("string"),
        Value::Array(items) => {
            items.iter().for_each(|item| add_shape(facts, &format!("{at}[]"), item));
            Some("array")
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| add_shape(facts, &format!("{at}.{key}"), it));
            Some("object")
        }
    };
    facts.insert(at.into());
    facts.extend(kind.map(|kind| format!("{at} is of type {kind}")));
}

fn add_json(facts: &mut Facts, at: &str, lines: &str) {
    assert!(!lines.is_empty(), "{at} printed nothing");
    lines.lines().for_each(|line| add_shape(facts, at, &serde_json::from_str(line).unwrap()));
}

/// What `program` prints about `cluster`, and what the cluster's HTTP port answers.
async fn outputs(program: &Path, mut cluster: Cluster) -> Facts {
    let (mut facts, client) = (Facts::new(), cluster.client(LONG).await);
    let start = |cluster: &Cluster, line: &str| {
        let line = line.replace("$3", &cluster.peer_address(3));
        let arguments: Vec<_> = line.split(' ').chain(["--json"]).collect();
        Running::start(&mut command(program, cluster, &arguments))
    };
    client.create(Create::new("binary").value(vec![255])).await.unwrap();
    let _holder = client.lock("busy").await.unwrap();
    let other = client.clone();
    let _waiter = tokio::spawn(async move { other.lock("busy").await });
    cluster.until_entries(2).await;
    for line in JSON_COMMANDS {
        add_json(&mut facts, line, &start(&cluster, line).wait().await.succeeded());
    }

    let mut followers = Vec::new();
    for line in ["elect leader me", "elect leader"] {
        let mut running = start(&cluster, line);
        add_json(&mut facts, line, &running.line().await);
        followers.push(running);
    }
    let mut watch = start(&cluster, "watch binary --count 1");
    until("it sees a change", async || {
        client.set("binary", "", None).await.unwrap();
        watch.child.try_wait().unwrap().is_some()
    })
    .await;
    add_json(&mut facts, "watch", &watch.wait().await.succeeded());

    let leader = cluster.leader().await.unwrap();
    for route in ["/", "/healthz", "/readyz", "/status", "/metrics"] {
        let response = cluster.get(leader, route).await;
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        facts.insert(format!("{route} answers {}", head.lines().next().unwrap()));
        if route == "/status" {
            add_json(&mut facts, route, body);
        }
        facts.extend(body.lines().filter(|line| line.starts_with("# TYPE")).map(String::from));
    }

    let gone = cluster.follower().await;
    cluster.kill(gone);
    add_json(&mut facts, "status", &start(&cluster, "status").wait().await.succeeded());
    let removal = start(&cluster, &format!("member remove {gone}"));
    add_json(&mut facts, "member remove", &removal.wait().await.succeeded());
    let restore = "snapshot restore backup --data-dir new --ignore-old-addresses";
    add_json(&mut facts, restore, &start(&cluster, restore).wait().await.succeeded());
    facts
}

/// Every command, with its flags and environment variables, from the help.
async fn spellings(program: &Path) -> Facts {
    let (mut facts, mut commands) = (Facts::new(), vec![String::new()]);
    while let Some(name) = commands.pop() {
        let help = run(Command::new(program).args(name.split_whitespace()).arg("-h")).await;
        let help = help.succeeded();
        let words = help.split(|c: char| !(c.is_ascii_alphanumeric() || "-_".contains(c)));
        let settings = words.filter(|word| word.starts_with("--") || word.starts_with("QUORLOCK_"));
        facts.extend(settings.chain([""]).map(|setting| format!("quorlock{name} {setting}")));
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let below = listed.map_while(|line| line.split_whitespace().next());
        commands.extend(below.filter(|it| *it != "help").map(|it| format!("{name} {it}")));
    }
    facts
}

#[track_caller]
fn assert_kept(released: &Facts, now: &Facts, least: usize) {
    assert!(released.len() > least, "too little was found: {released:#?}");
    let lost: Vec<_> = released.difference(now).collect();
    assert!(lost.is_empty(), "these no longer hold: {lost:#?}");
}

#[tokio::test]
#[ignore = "needs the released programs; .ci/upgrade builds them"]
async fn every_json_key_route_and_metric_stays_with_its_type() {
    let now = outputs(PROGRAM.as_ref(), Cluster::start().await).await;
    for release in Release::all() {
        let released = outputs(&release.program(), release.cluster(&[]).await).await;
        assert_kept(&released, &now, 400);
    }
}

#[tokio::test]
#[ignore = "needs the released programs; .ci/upgrade builds them"]
async fn every_command_flag_and_variable_stays() {
    let now = spellings(PROGRAM.as_ref()).await;
    for release in Release::all() {
        assert_kept(&spellings(&release.program()).await, &now, 400);
    }
}
