//! Nodes that run with `--peers`, and `quorlock init`.

use std::collections::BTreeSet;
use std::fs;

use quorlock_client::{Code, Create};

use crate::harness::*;

fn start_empty() -> Cluster {
    let mut cluster = Cluster::new(&[]);
    cluster.has_peers = true;
    (1..=3).for_each(|node| cluster.start(node).unwrap());
    cluster
}

async fn start() -> Cluster {
    let cluster = start_empty();
    cluster.run(&["init"]).await.succeeded();
    until_voters_are(&cluster, &[1, 2, 3]).await;
    cluster
}

/// Returns their ids, once the change has committed.
async fn until_voters_are(cluster: &Cluster, nodes: &[u64]) -> BTreeSet<u64> {
    let (admin, mut voters) = (cluster.admin(), Vec::new());
    until("just those vote", async || {
        let answers = quorlock_client::status(cluster.endpoints()).await.unwrap();
        let ids = nodes.iter().map(|node| Some(answers[*node as usize - 1].1.as_ref().ok()?.id));
        voters = admin.status().await.unwrap().members;
        voters.iter().map(|it| (!it.is_learner).then_some(it.id)).collect::<BTreeSet<_>>()
            == ids.collect()
    })
    .await;
    admin.add_member(voters[0].id, &voters[0].peer_address).await.unwrap();
    voters.iter().map(|it| it.id).collect()
}

fn lose_folder(cluster: &mut Cluster, node: u64) {
    cluster.kill(node);
    fs::remove_dir_all(cluster.data_dir(node)).unwrap();
    cluster.start(node).unwrap();
}

async fn until_it_says(cluster: &Cluster, node: u64, words: &str) {
    until(words, async || {
        let answer = quorlock_client::status(cluster.address(node)).await.unwrap().remove(0).1;
        answer.is_ok_and(|it| it.problem.is_some_and(|problem| problem.contains(words)))
    })
    .await;
}

#[tokio::test]
async fn each_folder_is_lost_in_turn_and_the_cluster_grows_to_five_and_back() {
    let mut cluster = start().await;
    let load = Load::start(&cluster.endpoints()).await;
    let first = until_voters_are(&cluster, &[1, 2, 3]).await;
    for node in 1..=3 {
        lose_folder(&mut cluster, node);
        until_voters_are(&cluster, &[1, 2, 3]).await;
        load.goes_on().await;
    }
    assert!(first.is_disjoint(&until_voters_are(&cluster, &[1, 2, 3]).await));
    let history = cluster.run(&["who"]).await.succeeded();
    assert!(first.iter().all(|id| history.contains(&format!("remove node {id}"))), "{history}");

    let newcomers = [cluster.start_newcomer(), cluster.start_newcomer()];
    until_voters_are(&cluster, &[1, 2, 3, 4, 5]).await;
    // It finds a leader that is not among its peers.
    cluster.admin().transfer_leader(Some(cluster.status(5).await.id)).await.unwrap();
    lose_folder(&mut cluster, 1);
    until_voters_are(&cluster, &[1, 2, 3, 4, 5]).await;
    for node in newcomers {
        let id = cluster.status(node).await.id;
        cluster.run_line(&format!("member remove {id}")).await.succeeded();
        assert!(cluster.exited(node).await.contains("was removed from its cluster"));
    }
    cluster.start(4).unwrap();
    assert_eq!(cluster.exited(4).await.matches("was removed from its cluster").count(), 2);
    until_voters_are(&cluster, &[1, 2, 3]).await;
    load.finish().await;
}

#[tokio::test]
async fn a_member_that_is_only_down_stays_and_a_replacement_needs_a_majority_of_the_old() {
    let mut cluster = start().await;
    let load = Load::start(&cluster.endpoints()).await;
    let kept = cluster.status(1).await.id;
    cluster.kill(1);
    cluster.kill(2);
    let (folder, old_folder) = (cluster.data_dir(2), cluster.file("old"));
    fs::rename(&folder, &old_folder).unwrap();
    cluster.start(2).unwrap();
    until("it has asked", async || cluster.log(2).matches("no member yet").count() > 0).await;
    let again =
        cluster.run_line(&format!("init --timeout 1s --endpoints {}", cluster.address(2))).await;
    assert!(!again.out.contains("founded") && !again.status.success(), "{again:?}");
    assert!(cluster.status(2).await.cluster.is_none() && cluster.status(3).await.leader.is_none());

    cluster.start(1).unwrap();
    let voters = until_voters_are(&cluster, &[1, 2, 3]).await;
    assert!(voters.contains(&kept));

    // The old folder comes back at its address, and must not take its successor's place.
    cluster.kill(2);
    fs::rename(&folder, cluster.file("new")).unwrap();
    fs::rename(&old_folder, &folder).unwrap();
    cluster.start(2).unwrap();
    assert!(cluster.exited(2).await.contains("was removed from its cluster"));
    let members = cluster.admin().status().await.unwrap().members;
    assert_eq!(members.iter().map(|it| it.id).collect::<BTreeSet<_>>(), voters);
    load.finish().await;
}

#[tokio::test]
async fn init_founds_one_cluster_however_often_it_runs_and_only_with_every_peer() {
    let mut cluster = start_empty();
    cluster.kill(3);
    until_it_says(&cluster, 1, "run `quorlock init`").await;
    cluster.run_line("init --timeout 1s").await.failed(69, &cluster.peer_address(3));

    cluster.start(3).unwrap();
    let at = async |node| {
        cluster.run_line(&format!("init --json --endpoints {}", cluster.address(node))).await.json()
    };
    let all = futures_util::future::join_all([1, 2, 3, 1].map(at)).await;
    assert!(all.iter().all(|it| it["cluster"] == all[0]["cluster"]), "{all:?}");
    assert_eq!(all.iter().filter(|it| it["founded"] == true).count(), 1, "{all:?}");
    assert!(cluster.run(&["init"]).await.succeeded().contains("nothing has changed"));
}

#[tokio::test]
async fn losing_the_majority_or_all_founds_nothing_and_a_backup_is_restored_with_the_same_arguments()
 {
    let mut cluster = start().await;
    let client = cluster.client(LONG).await;
    for number in 0..3 {
        client
            .create(Create::new(format!("large{number}")).value(vec![7; 1_000_000]))
            .await
            .unwrap();
    }
    let token = client.lock("stock").await.unwrap().token();
    cluster.run_line("snapshot save first").await.succeeded();
    cluster.run_line("snapshot save second").await.succeeded();
    cluster.run_line("init --from-backup first").await.failed(1, "nothing was restored");

    (1..=3).for_each(|node| cluster.kill(node));
    cluster.start(3).unwrap();
    lose_folder(&mut cluster, 1);
    lose_folder(&mut cluster, 2);
    until_it_says(&cluster, 1, "a majority of the old members must take this node").await;
    cluster.run_line("init --from-backup first").await.failed(1, &cluster.peer_address(3));
    lose_folder(&mut cluster, 3);
    for node in 1..=3 {
        until_it_says(&cluster, node, "If the data was lost, run `quorlock init --from-backup")
            .await;
    }
    let whole = fs::read(cluster.file("first")).unwrap();
    fs::write(cluster.file("cut"), &whole[..whole.len() / 2]).unwrap();
    let cut = cluster
        .admin()
        .init_from_backup(quorlock_client::Restoring::new(cluster.file("cut")))
        .await;
    refused(cut, Code::InvalidArgument, "is damaged");

    assert!(cluster.run_line("init --from-backup first").await.succeeded().contains("ten minutes"));
    refused(cluster.client(LONG).await.lock("stock").await, Code::Recovering, "restored");
    (1..=3).for_each(|node| cluster.kill(node));
    (1..=3).for_each(|node| lose_folder(&mut cluster, node));
    for is_new in [true, false] {
        let restored = cluster.run_line("init --from-backup first --no-holder-left --json").await;
        assert_eq!(restored.json()["founded"], is_new);
    }
    cluster.run_line("init --from-backup second").await.failed(1, "nothing was restored");
    until_voters_are(&cluster, &[1, 2, 3]).await;
    cluster.leader().await.unwrap();
    cluster.kill_leader().await;
    until("the old client follows", async || client.get("large2").await.is_ok()).await;
    assert!(client.lock("stock").await.unwrap().token() > token);
}

#[tokio::test]
async fn init_founds_nothing_while_a_member_that_is_not_among_the_peers_lives() {
    let mut cluster = start().await;
    let survivor = cluster.start_newcomer();
    until_voters_are(&cluster, &[1, 2, 3, survivor]).await;
    until("all answer", async || cluster.run_line("member check").await.status.success()).await;
    (1..=3).for_each(|node| cluster.kill(node));
    (1..=3).for_each(|node| lose_folder(&mut cluster, node));
    for node in 1..=3 {
        until_it_says(&cluster, node, "a member of a cluster calls this node").await;
    }
    let at_first = format!("init --timeout 1s --endpoints {}", cluster.address(1));
    cluster.run_line(&at_first).await.failed(69, "stop every old node");
}

#[tokio::test]
async fn a_cluster_with_an_initial_list_moves_to_peers_a_node_at_a_time() {
    let mut cluster = Cluster::start().await;
    let load = Load::start(&cluster.endpoints()).await;
    cluster.has_peers = true;
    let newcomer = cluster.start_newcomer();
    until_it_says(&cluster, newcomer, "it has no --peers").await;
    cluster.kill(newcomer);
    for node in 1..=3 {
        cluster.restart(node).await;
        cluster.leader().await.unwrap();
    }
    assert_eq!(until_voters_are(&cluster, &[1, 2, 3]).await, [1, 2, 3].into());
    assert!(cluster.run(&["init"]).await.succeeded().contains("nothing has changed"));
    lose_folder(&mut cluster, 2);
    assert!(!until_voters_are(&cluster, &[1, 2, 3]).await.contains(&2));
    load.finish().await;
}

#[tokio::test]
async fn settings_that_contradict_are_refused_with_their_remedy() {
    let cluster = Cluster::new(&[]);
    for (flags, remedy) in [
        ("--peers a,b,c", "give both --peers and --peer-advertise"),
        ("--peer-advertise a", "give both --peers and --peer-advertise"),
        ("--peers a,b,c --peer-advertise a --id 1", "leave --id out"),
        ("--peers a,b,c --peer-advertise a --join b", "give only one of them"),
    ] {
        let line = format!("serve --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 {flags}");
        cluster.run_line(&line).await.failed(1, remedy);
    }
    cluster.run_line("init --no-holder-left").await.failed(2, "--from-backup");
}
