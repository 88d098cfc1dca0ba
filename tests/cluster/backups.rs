//! Backups, restores, and the data of earlier versions.

use std::path::Path;

use quorlock_client::{Access, Admin, Client, Code, Create, Loss, Token};
use tokio::process::Command;

use crate::harness::*;

/// Into node `id`'s place, with a folder called `name`.
async fn restore(cluster: &Cluster, id: u64, name: &str, flags: &[&str]) -> Ran {
    let mut command =
        cluster.command(&["snapshot", "restore", "backup", "--json", "--data-dir", name]);
    run(command
        .args(["--id", &id.to_string(), "--peer-address", &cluster.peer_address(id)])
        .args(flags))
    .await
}

async fn highest_token(client: &Client, grants: usize) -> Token {
    let mut token = Token::default();
    for _ in 0..grants {
        token = soon(client.lock("fence")).await.unwrap().token();
    }
    token
}

fn serve_in_first_place(cluster: &Cluster, name: &str) -> Running {
    let mut command =
        cluster.command(&["serve", "--data-dir", name, "--listen", &cluster.address(1)]);
    Running::start(command.args(["--peer-listen", &cluster.peer_address(1)]))
}

#[tokio::test]
async fn tokens_after_a_restore_exceed_all_since_the_backup_however_often_it_is_restored() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    client.create(Create::new("before").value(vec![7; 1 << 20])).await.unwrap();
    client.create(Create::new("mine").ephemeral()).await.unwrap();
    let held = client.lock("held").await.unwrap();
    let saved = cluster.run(&["snapshot", "save", "backup", "--json"]).await.json();
    assert_eq!(saved, cluster.run(&["snapshot", "inspect", "backup", "--json"]).await.json());
    assert_eq!([&saved["znodes"], &saved["sessions"]], [4, 1]);
    client.create(Create::new("after")).await.unwrap();
    let mut highest = highest_token(&client, 50).await;

    (2..=3).for_each(|id| cluster.kill(id));
    restore(&cluster, 1, "early", &[]).await.failed(1, "stop every old node first");
    cluster.kill(1);
    restore(&cluster, 1, "node1", &[]).await.failed(1, "restore into an empty folder");
    let mut clusters = vec![saved["cluster"].clone()];
    for name in ["once", "twice"] {
        let new = restore(&cluster, 1, name, &["--no-holder-left"]).await.json()["cluster"].clone();
        assert!(!clusters.contains(&new));
        clusters.push(new);
        let (session, mut node) =
            (client.session_id().unwrap(), serve_in_first_place(&cluster, name));
        soon(client.session_ended(session)).await;
        assert_eq!(soon(held.lost()).await, Loss::SessionEnded);
        assert_eq!(soon(client.children("/")).await.unwrap(), ["before", "zookeeper"]);
        assert!(highest_token(&client, 1).await > highest);
        highest = highest_token(&client, 50).await;
        node.child.kill().await.unwrap();
    }

    restore(&cluster, 1, "careful", &[]).await.succeeded();
    let _node = serve_in_first_place(&cluster, "careful");
    let client = connect(cluster.address(1), LONG).await;
    refused(client.lock("held").await, Code::Recovering, "try again in");
    refused(client.create(Create::new("mine").ephemeral()).await, Code::Recovering, "restored");
    client.set("before", "written", None).await.unwrap();
    let status = async || run(&mut program(&["status", "--endpoints", &cluster.address(1)])).await;
    assert!(status().await.succeeded().contains("Node 1 is not ready: it refuses locks"));
}

#[tokio::test]
async fn the_last_survivor_becomes_a_new_cluster_that_others_join() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    client.create(Create::new("kept").value("yes")).await.unwrap();
    let highest = highest_token(&client, 3).await;
    let survivor = cluster.leader().await.unwrap();
    let save = ["snapshot", "save", "backup", "--data-dir", &format!("node{survivor}")];
    cluster.run(&save).await.failed(1, "is in use");
    (1..=3).for_each(|id| cluster.kill(id));
    cluster.run(&save).await.succeeded();

    let first = cluster.start_newcomer();
    cluster.kill(first);
    _ = std::fs::remove_dir_all(cluster.data_dir(first));
    restore(&cluster, first, "node4", &["--no-holder-left"]).await.succeeded();
    cluster.start(first).unwrap();
    for _ in 0..2 {
        let id = cluster.start_newcomer();
        cluster.admin().add_member(id, cluster.peer_address(id)).await.unwrap();
    }
    cluster.kill(first);
    let client = cluster.client(LONG).await;
    assert_eq!(client.get("kept").await.unwrap().value, "yes");
    assert!(highest_token(&client, 1).await > highest);
}

fn fixture(name: &str) -> String {
    format!("{}/tests/cluster/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[tokio::test]
async fn a_file_that_is_no_whole_backup_of_a_known_format_restores_nothing() {
    let (cluster, whole) = (Cluster::new(&[]), std::fs::read(fixture("format-1/backup")).unwrap());
    let (magic, mut flipped, mut later) =
        (b"quorlock backup\n", whole.clone(), b"\x63\0\0\0\x059.1.0*".to_vec());
    flipped[100] ^= 1;
    later.extend(crc32fast::hash(&later).to_le_bytes());
    for (bytes, words) in [
        (&b""[..], "is not a quorlock backup"),
        (&whole[..whole.len() - 1], "is damaged"),
        (&flipped, "is damaged"),
        (
            &[magic, &later[..]].concat(),
            "has format 99, from a later quorlock; install quorlock 9.1.0",
        ),
    ] {
        std::fs::write(cluster.folder.path().join("backup"), bytes).unwrap();
        cluster.run(&["snapshot", "inspect", "backup"]).await.failed(1, words);
        restore(&cluster, 1, "node1", &[]).await.failed(1, words);
        assert!(!cluster.data_dir(1).exists());
    }
    cluster
        .run(&["snapshot", "save", "x", "--data-dir", "node1"])
        .await
        .failed(1, "no cluster's data");
}

/// What `fixtures/README.md` says was stored.
async fn check_fixture(cluster: &Cluster, name: &str, holders: usize) {
    let _node = serve_in_first_place(cluster, name);
    let client = connect(cluster.address(1), LONG).await;
    let (config, late) =
        (client.get("shop/config").await.unwrap(), client.get("shop/late").await.unwrap());
    assert_eq!((&config.value[..], config.stat.version), ("第二".as_bytes(), 1));
    assert_eq!(late.value, "in the log only");
    assert_eq!(client.children("shop/jobs").await.unwrap(), ["job-0000000000"]);
    assert_eq!(client.holders("shop/stock").await.unwrap().len(), holders);
    assert!(highest_token(&client, 1).await.get() > late.stat.modified_zxid.get());
    let users = Admin::new(cluster.address(1), patient(LONG)).unwrap().users().await.unwrap();
    assert!(
        users[1].has_secret && users[1].grants == [("/shop".into(), Access::Write)],
        "{users:?}"
    );
}

#[tokio::test]
async fn the_folder_and_the_backup_of_every_format_open_whole() {
    let formats = std::fs::read_dir(fixture("")).unwrap().map(|entry| entry.unwrap().path());
    let formats: Vec<_> = formats.filter(|path| Path::is_dir(path)).collect();
    assert!(!formats.is_empty());
    for format in formats {
        let [for_folder, for_backup] = [(); 2].map(|()| Cluster::new(&[]));
        for cluster in [&for_folder, &for_backup] {
            run(Command::new("cp").arg("-R").arg(format.join(".")).arg(cluster.folder.path()))
                .await
                .succeeded();
        }
        check_fixture(&for_folder, "folder", 1).await;
        restore(&for_backup, 1, "new", &["--no-holder-left", "--ignore-old-addresses"])
            .await
            .succeeded();
        check_fixture(&for_backup, "new", 0).await;
    }
}
