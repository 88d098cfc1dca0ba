//! The other subcommands, and the scripts.

use std::process::Stdio;

use quorlock_client::{Create, Transaction};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::harness::*;

async fn nothing_listens(endpoints: &str) -> bool {
    quorlock_client::status(endpoints).await.unwrap().iter().all(|(_, answer)| answer.is_err())
}

fn endpoints_in(line: &str) -> String {
    line.split_whitespace().next().unwrap().into()
}

#[tokio::test]
async fn the_demo_counts_a_hundred_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let out = run(program(&["demo"]).env("TMPDIR", scratch.path())).await.succeeded();
    let (without, with) = out.split_once("With the lock").unwrap();
    assert!(without.contains("lost updates") && !without.contains(" 0 lost updates"), "{out}");
    for words in ["kill -9 of node", "100 sold, 100 counted: 0 lost updates", "100 releases woke"] {
        assert!(with.contains(words), "{out}");
    }
    assert!(nothing_listens(&endpoints_in(out.lines().nth(1).unwrap())).await);
    assert_eq!(std::fs::read_dir(&scratch).unwrap().count(), 0);
}

#[tokio::test]
async fn a_demo_that_is_killed_takes_its_nodes_with_it() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Running::start(program(&["demo"]).env("TMPDIR", scratch.path()));
    demo.line().await;
    let endpoints = endpoints_in(&demo.line().await);
    demo.stop(Signal::KILL).await;
    until("the nodes stop", async || nothing_listens(&endpoints).await).await;
}

#[tokio::test]
async fn dev_serves_until_it_is_stopped_and_can_keep_its_data() {
    let folder = tempfile::tempdir().unwrap();
    let ports = std::iter::repeat_with(|| {
        let first = Port::free().unwrap().address.port();
        let steps = [0, 100, 200, 300].into_iter().flat_map(|base| base..base + 3);
        steps.map(|step| Port::claim(first + step)).collect::<Option<Vec<_>>>()
    });
    // `dev` claims them for itself.
    let port = ports.flatten().next().unwrap()[0].address.port().to_string();
    let dev = ["dev", "--port", &port, "--data-dir", folder.path().to_str().unwrap()];
    for (command, expected) in [(&["create", "x", "kept"][..], "/x\n"), (&["get", "x"], "kept")] {
        let mut running = Running::start(&mut program(&dev));
        let endpoints = loop {
            if let Some(endpoints) = running.line().await.strip_prefix("QUORLOCK_ENDPOINTS=") {
                break endpoints.to_owned();
            }
        };
        assert_eq!(
            run(program(command).env("QUORLOCK_ENDPOINTS", &endpoints)).await.succeeded(),
            expected
        );
        run(&mut program(&dev)).await.failed(1, "choose another --port");
        running.stop(Signal::TERM).await.succeeded();
        assert!(nothing_listens(&endpoints).await);
    }
}

#[tokio::test]
async fn status_names_the_leader_and_the_node_that_is_down() {
    let mut cluster = Cluster::start().await;
    let (leader, down) = (cluster.leader().await.unwrap(), cluster.follower().await);
    cluster.kill(down);
    let status = cluster.run(&["status", "--json"]).await.json();
    assert_eq!(status["leader"], leader);
    assert_eq!(status["members"].as_array().unwrap().len(), 3);
    assert_eq!(status["nodes"][down as usize - 1]["reachable"], false);
    let table = cluster.run(&["status"]).await.succeeded();
    assert_eq!(
        ["leader", "follower", "unreachable"].map(|word| table.matches(word).count()),
        [1; 3]
    );
}

#[tokio::test]
async fn znodes_are_created_read_set_listed_and_removed() {
    let cluster = Cluster::start().await;
    assert_eq!(cluster.run(&["create", "-p", "app/配置", "one"]).await.succeeded(), "/app/配置\n");
    assert_eq!(
        cluster.run(&["create", "-s", "--json", "app/job-"]).await.json()["path"],
        "/app/job-0000000001"
    );
    assert_eq!(
        cluster.run(&["set", "--json", "--if-version", "0", "app/配置", "-5"]).await.json()["stat"]
            ["version"],
        1
    );
    cluster
        .run(&["set", "--if-version", "0", "app/配置", "late"])
        .await
        .failed(1, "is at version 1, not 0");
    assert_eq!(cluster.run(&["get", "app/配置"]).await.succeeded(), "-5");
    assert_eq!(cluster.run(&["ls", "app"]).await.succeeded(), "job-0000000001\n配置\n");
    assert_eq!(
        cluster.run(&["ls", "--json"]).await.json(),
        json!({"path": "/", "children": ["app", "zookeeper"]})
    );

    let mut set = Running::start(cluster.command(&["set", "app", "-"]).stdin(Stdio::piped()));
    set.child.stdin.take().unwrap().write_all(b"\xff\x00\n").await.unwrap();
    set.wait().await.succeeded();
    let node = cluster.run(&["get", "--json", "app"]).await.json();
    assert_eq!((&node["value"], &node["value_base64"]), (&Value::Null, &json!("/wAK")));

    cluster.run(&["get", "missing"]).await.failed(1, "/missing does not exist");
    cluster.run(&["rm", "app"]).await.failed(1, "has children");
    cluster.run(&["rm", "-r", "/"]).await.failed(1, "/ is built in, and cannot be deleted");
    cluster.run(&["create", "--container", "app/box"]).await.succeeded();
    // More than one request can name.
    let (client, long) = (cluster.client(LONG).await, format!("app/box/{:04000}", 0));
    for _ in 0..2 {
        let many = (0..300).map(|_| Create::new(&long).sequential());
        client.commit(many.fold(Transaction::new(), Transaction::create)).await.unwrap();
    }
    assert_eq!(cluster.run(&["rm", "-r", "--json", "app"]).await.json()["deleted"], 604);
    cluster.until_empty().await;
}

#[tokio::test]
async fn watch_prints_nodes_coming_and_going() {
    let cluster = Cluster::start().await;
    let mut watch = Running::start(&mut cluster.command(&[
        "watch",
        "--children",
        "--json",
        "--count",
        "4",
        "/",
    ]));
    assert_eq!(watch.note().await.unwrap(), "quorlock: watching /");
    let mut ephemeral = Running::start(&mut cluster.command(&["create", "--ephemeral", "here"]));
    ephemeral.line().await;
    ephemeral.stop(Signal::TERM).await.succeeded();
    cluster.run(&["create", "--ttl", "10ms", "brief"]).await.succeeded();

    let out = watch.wait().await.succeeded();
    let events = out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let events: Vec<_> = events.map(|event| json!([event["event"], event["path"]])).collect();
    assert_eq!(
        json!(events),
        json!([
            ["created", "/here"],
            ["deleted", "/here"],
            ["created", "/brief"],
            ["deleted", "/brief"]
        ])
    );
}

#[tokio::test]
async fn elect_campaigns_and_observes() {
    let cluster = Cluster::start().await;
    let mut observer = Running::start(&mut cluster.command(&["elect", "--json", "boss"]));
    let mut leader =
        async || serde_json::from_str::<Value>(&observer.line().await).unwrap()["leader"].clone();
    assert_eq!(leader().await, Value::Null);
    let mut first = Running::start(&mut cluster.command(&["elect", "boss", "a:80"]));
    assert!(first.line().await.starts_with("elected with token "));
    assert_eq!(leader().await["pid"], first.pid());
    let mut second = Running::start(&mut cluster.command(&["elect", "--json", "boss", "b:80"]));
    cluster.until_entries(2).await;

    first.stop(Signal::TERM).await.succeeded();
    let (elected, seen) =
        (serde_json::from_str::<Value>(&second.line().await).unwrap(), leader().await);
    assert_eq!((&seen["value"], &seen["token"]), (&json!("b:80"), &elected["token"]));
}

#[tokio::test]
async fn bench_runs_every_shape_and_tidies_up() {
    let cluster = Cluster::start().await;
    let out = cluster
        .run(&["bench", "--json", "--duration", "1s", "--session-timeout", "1m"])
        .await
        .succeeded();
    let rows: Vec<Value> = out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        rows.iter().map(|row| &row["shape"]).collect::<Vec<_>>(),
        ["solo", "hot", "long-queue", "spread", "shared", "fresh"]
    );
    assert!(rows.iter().all(|row| row["overlaps"] == 0 && row["cycles"] != 0), "{out}");
    cluster.until_empty().await;
}

#[tokio::test]
async fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&mut program(&["completions", shell])).await.succeeded().contains("at-least"));
    }
}

#[tokio::test]
async fn the_scripts_keep_a_cluster_and_its_data() {
    struct Scripts(tempfile::TempDir, [Port; 6]);
    impl Scripts {
        fn command(&self, name: &str) -> std::process::Command {
            let ports = |some: &[Port]| {
                some.iter().map(|port| format!("{} ", port.address.port())).collect::<String>()
            };
            let mut command = std::process::Command::new(format!(
                "{}/cluster-scripts/{name}",
                env!("CARGO_MANIFEST_DIR")
            ));
            command
                .env("QUORLOCK_BIN", PROGRAM)
                .env("QUORLOCK_CLUSTER_DIR", self.0.path().join("with space"));
            command
                .env("QUORLOCK_CLIENT_PORTS", ports(&self.1[..3]))
                .env("QUORLOCK_PEER_PORTS", ports(&self.1[3..]));
            command
        }
    }
    impl Drop for Scripts {
        fn drop(&mut self) {
            _ = self.command("stop").status();
        }
    }
    let scripts = Scripts(tempfile::tempdir().unwrap(), [(); 6].map(|()| Port::free().unwrap()));
    let script = async |name, arguments: &[&str]| {
        run(tokio::process::Command::from(scripts.command(name)).args(arguments)).await
    };
    let second = scripts.1[1].address.to_string();

    assert!(script("start", &[]).await.succeeded().contains("leader"));
    connect(&second, LONG).await.create(Create::new("kept")).await.unwrap();
    script("kill-node", &["2"]).await.succeeded();
    assert!(nothing_listens(&second).await);
    script("kill-node", &["2"]).await.failed(1, "is not running");
    script("restart-node", &["4"]).await.failed(1, "give a node");
    script("restart-node", &["2"]).await.succeeded();
    assert!(!nothing_listens(&second).await);
    script("stop", &[]).await.succeeded();
    script("status", &[]).await.failed(69, "no node is reachable");
    script("start", &[]).await.succeeded();
    assert!(connect(&second, LONG).await.exists("kept").await.unwrap().is_some());
}
