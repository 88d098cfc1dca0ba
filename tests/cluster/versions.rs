//! The cluster version, and a replica whose state differs. `releases/` has the upgrades.

use std::fs;

use quorlock_client::Create;
use quorlock_core::LATEST_VERSION;

use crate::harness::*;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

async fn until_risen(cluster: &Cluster) {
    for id in 1..=3 {
        until("it knows the version and the builds", async || {
            let node = cluster.status(id).await;
            let builds = node.members.iter().filter(|it| it.version.as_deref() == Some(RELEASE));
            (node.cluster_version, builds.count()) == (LATEST_VERSION, 3)
        })
        .await;
    }
}

#[tokio::test]
async fn the_version_rises_by_itself_and_is_shown_with_each_members_build() {
    let cluster = Cluster::start().await;
    until_risen(&cluster).await;
    for command in [&["status"][..], &["member", "list"]] {
        let json = cluster.run(&[command, &["--json"]].concat()).await.json();
        assert_eq!(json["cluster_version"], LATEST_VERSION);
        assert!(json["members"][2]["lag"].is_u64(), "the members are as the leader sees them");
        assert_eq!(json["members"][2]["version"], RELEASE);
        assert_eq!(json["members"][2]["highest_cluster_version"], LATEST_VERSION);
        let text = cluster.run(command).await.succeeded();
        assert_eq!(text.matches(RELEASE).count(), 3, "{text}");
        assert!(text.ends_with(&format!("\ncluster version {LATEST_VERSION}\n")), "{text}");
    }
    let metrics = cluster.get(1, "/metrics").await;
    let build = format!(r#"member_highest_cluster_version{{member="2",version="{RELEASE}"}}"#);
    for name in ["cluster_version", &build] {
        assert!(metrics.contains(&format!("quorlock_{name} {LATEST_VERSION}\n")), "{metrics}");
    }
}

/// Kills a member, and changes a value in its snapshot. Returns its id.
async fn plant_a_difference(cluster: &mut Cluster) -> u64 {
    let load = Load::start(&cluster.endpoints()).await;
    let (client, stray) = (cluster.client(LONG).await, cluster.follower().await);
    client.create(Create::new("price").value("100 yuan")).await.unwrap();
    let file = cluster.data_dir(stray).join("snapshot");
    let find = |bytes: &[u8]| bytes.windows(8).position(|it| it == b"100 yuan");
    until("a snapshot has it", async || fs::read(&file).is_ok_and(|it| find(&it).is_some())).await;
    load.finish().await;
    // From here on they keep their logs, so that a member that returns makes its own state.
    cluster.flags.clear();
    cluster.crash_and_restart().await;
    until_risen(cluster).await;
    until("no state is an unconfirmed copy", async || {
        client.create(Create::new("news-").sequential()).await.unwrap();
        (1..=3).all(|id| !cluster.data_dir(id).join("copied").exists())
    })
    .await;
    cluster.kill(stray);

    // With a good checksum, as a wrong rule or bad memory would leave it.
    let mut bytes = fs::read(&file).unwrap();
    let at = find(&bytes).unwrap();
    bytes[at] = b'9';
    let (content, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(content).to_le_bytes();
    fs::write(&file, bytes).unwrap();
    stray
}

#[tokio::test]
async fn two_replicas_that_differ_stop_until_the_third_says_which_is_right() {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let stray = plant_a_difference(&mut cluster).await;
    cluster.kill(stray % 3 + 1);
    cluster.start(stray).unwrap();
    // The first to stop takes the quorum with it, so the other may not learn of the last round.
    assert!(cluster.any_exited().await.contains("Start all members"));

    for id in 1..=3 {
        cluster.kill(id);
        cluster.start(id).unwrap();
    }
    assert!(cluster.exited(stray).await.contains("differed from that of the other members"));
    assert_eq!(cluster.client(LONG).await.get("price").await.unwrap().value, "100 yuan");
    let folder = format!("--data-dir=node{stray}");
    cluster.run(&["snapshot", "save", "evidence", &folder]).await.succeeded();
}

#[tokio::test]
async fn a_replica_that_differs_stops_names_the_entry_and_is_replaced() {
    let mut cluster = Cluster::start_with(&["--snapshot-after", "1KiB"]).await;
    let (stray, client) = (plant_a_difference(&mut cluster).await, cluster.client(LONG).await);
    let held = client.lock("kept").await.unwrap();
    let mut last_words = Vec::new();
    for _ in 0..2 {
        cluster.start(stray).unwrap();
        let log = cluster.exited(stray).await;
        let words = log.lines().last().unwrap().split_once("the other members at log entry ");
        last_words.push(words.expect(&log).1.to_owned());
    }
    assert_eq!(last_words[0], last_words[1], "it stays stopped, for the same entry");
    assert!(last_words[0].contains("quorlock member remove"));

    let newcomer = cluster.start_newcomer();
    cluster.admin().remove_member(stray).await.unwrap();
    cluster.admin().add_member(newcomer, cluster.peer_address(newcomer)).await.unwrap();
    until("it agrees", async || cluster.status(newcomer).await.compared_index > 0).await;
    let reader = connect(cluster.address(newcomer), LONG).await;
    assert_eq!(reader.get("price").await.unwrap().value, "100 yuan");
    assert!(held.is_held());
}
