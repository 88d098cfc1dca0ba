//! From each release to this build, under load.

use quorlock_client::{Code, Create, Lock};
use quorlock_core::LATEST_VERSION;

use super::load::MixedLoad;
use super::{Release, command, restart_as, start_as};
use crate::harness::*;

async fn lead(cluster: &mut Cluster, id: u64, load: &mut MixedLoad) {
    until("it leads", async || {
        cluster.admin().transfer_leader(Some(id)).await.unwrap();
        cluster.leader().await.unwrap() == id
    })
    .await;
    load.goes_on().await;
}

/// Waits until all three have the latest version, and have each found that a majority agrees.
async fn until_upgraded(cluster: &mut Cluster) {
    let leader = cluster.leader().await.unwrap();
    let now = cluster.status(leader).await.applied_index;
    cluster.client(LONG).await.create(Create::new("a-change")).await.unwrap();
    for id in 1..=3 {
        until("the version has risen, and the states agree", async || {
            cluster.check_running().unwrap();
            let node = cluster.status(id).await;
            node.cluster_version == LATEST_VERSION && node.compared_index > now
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs the released programs; .ci/upgrade builds them"]
async fn a_node_at_a_time_with_each_version_leading_and_kills_in_the_middle() {
    for release in Release::all() {
        let (mut cluster, old) = (release.cluster(&[]).await, release.program());
        let mut load = MixedLoad::start(&release, &cluster).await;
        let old_version = cluster.status(1).await.cluster_version;
        for upgraded in 1..=2 {
            restart_as(&mut cluster, upgraded, PROGRAM).await;
            for (leader, program) in [(upgraded, PROGRAM.into()), (3, old.clone())] {
                lead(&mut cluster, leader, &mut load).await;
                cluster.kill(leader);
                load.goes_on().await;
                start_as(&mut cluster, leader, program);
            }
        }
        // Until the version rises, and while it has written no snapshot, a node can go back.
        lead(&mut cluster, 1, &mut load).await;
        restart_as(&mut cluster, 2, &old).await;
        lead(&mut cluster, 2, &mut load).await;
        restart_as(&mut cluster, 2, PROGRAM).await;
        lead(&mut cluster, 1, &mut load).await;
        let has_new_version = old_version < LATEST_VERSION;
        let list = cluster.run(&["member", "list"]).await.succeeded();
        assert!(list.contains(&format!("cluster version {old_version}")), "{list}");
        assert_eq!(list.contains("; upgrade node 3\n"), has_new_version, "{list}");
        if old_version == 1 {
            let client = connect(cluster.address(1), LONG).await;
            let guard = client.acquire(Lock::exclusive("capped").at_most(10 * LONG)).await.unwrap();
            refused(guard.extend(LONG).await, Code::UpgradeNeeded, "node 3 runs 0.1.0");
            guard.release().await.unwrap();
        }

        // The leader dies about when it raises the version.
        restart_as(&mut cluster, 3, PROGRAM).await;
        let dead = cluster.kill_leader().await;
        load.goes_on().await;
        cluster.start(dead).unwrap();
        until_upgraded(&mut cluster).await;
        if has_new_version {
            check_is_refused(&release, &mut cluster).await;
        }
        load.finish().await;
    }
}

/// With the third node down, the successor needs the leader's own vote. That comes at once only if the
/// leader knows the campaign for a transfer, and otherwise takes a second election.
#[tokio::test]
#[ignore = "needs the released programs; .ci/upgrade builds them"]
async fn each_version_hands_over_to_the_other_in_one_election() {
    for release in Release::all() {
        let mut cluster = release.cluster(&[]).await;
        restart_as(&mut cluster, 1, PROGRAM).await;
        cluster.kill(3);
        // A leader that does not know it is sometimes unseated in time anyway, so one is not enough.
        until("twenty in a row take one term each", async || {
            let mut terms = Vec::new();
            for id in [1, 2].into_iter().cycle().take(21) {
                cluster.admin().transfer_leader(Some(id)).await.unwrap();
                terms.push(cluster.status(id).await.term);
            }
            terms[20] == terms[0] + 20
        })
        .await;
    }
}

async fn check_is_refused(release: &Release, cluster: &mut Cluster) {
    cluster.kill(3);
    start_as(cluster, 3, release.program());
    let log = cluster.exited(3).await;
    assert!(log.lines().last().unwrap().contains("from a later quorlock"), "{log}");
    let newcomer = cluster.start_newcomer();
    let added = cluster.admin().add_member(newcomer, cluster.peer_address(newcomer)).await;
    refused(added, Code::InvalidArgument, "install quorlock");
    start_as(cluster, 3, PROGRAM);
    cluster.kill(newcomer);
    cluster.leader().await.unwrap();
}

#[tokio::test]
#[ignore = "needs the released programs; .ci/upgrade builds them"]
async fn all_nodes_at_once_from_snapshots_and_logs() {
    for release in Release::all() {
        let mut cluster = release.cluster(&["--snapshot-after", "16KiB"]).await;
        let mut load = MixedLoad::start(&release, &cluster).await;
        for id in 1..=3 {
            until("a snapshot", async || cluster.status(id).await.snapshot_index > 0).await;
        }
        cluster.program = PROGRAM.into();
        cluster.crash_and_restart().await;
        load.goes_on().await;
        until_upgraded(&mut cluster).await;
        cluster.crash_and_restart().await;
        load.finish().await;
    }
}

/// Kills `node`, and waits until the others have purged what it lacks.
async fn leave_behind(cluster: &mut Cluster, node: u64) {
    cluster.kill(node);
    let leader = cluster.leader().await.unwrap();
    let last = cluster.status(leader).await.applied_index;
    for id in (1..=3).filter(|id| *id != node) {
        until("a purge", async || cluster.status(id).await.purged_index > last + 10).await;
    }
}

#[tokio::test]
#[ignore = "needs the released programs; .ci/upgrade builds them"]
async fn a_new_node_takes_an_old_snapshot_and_an_old_node_is_not_harmed_by_a_new_one() {
    for release in Release::all() {
        let mut cluster = release.cluster(&["--snapshot-after", "16KiB"]).await;
        let mut load = MixedLoad::start(&release, &cluster).await;
        leave_behind(&mut cluster, 1).await;
        start_as(&mut cluster, 1, PROGRAM);
        cluster.leader().await.unwrap();
        until("it has one", async || cluster.status(1).await.counters.snapshots_received > 0).await;
        restart_as(&mut cluster, 2, PROGRAM).await;

        leave_behind(&mut cluster, 3).await;
        start_as(&mut cluster, 3, release.program());
        until("it has a snapshot, or a leader says why not", async || {
            let logs = [1, 2].map(|id| std::fs::read_to_string(cluster.log_file(id)).unwrap());
            let answers = quorlock_client::status(cluster.address(3)).await.unwrap();
            answers[0].1.as_ref().is_ok_and(|node| {
                node.counters.snapshots_received > 0
                    || logs.concat().contains("node 3 needs a snapshot, which its quorlock")
            })
        })
        .await;
        load.goes_on().await;
        restart_as(&mut cluster, 3, PROGRAM).await;
        until_upgraded(&mut cluster).await;
        load.finish().await;
    }
}

#[tokio::test]
#[ignore = "needs the released programs; .ci/upgrade builds them"]
async fn an_old_clusters_backup_is_restored_by_either_version_whichever_saved_it() {
    for release in Release::all() {
        let (mut cluster, old) = (release.cluster(&[]).await, release.program());
        let client = cluster.client(LONG).await;
        client.create(Create::new("kept").value("第二")).await.unwrap();
        let token = client.lock("fence").await.unwrap().token();
        for (program, file) in [(old.clone(), "by-old"), (PROGRAM.into(), "by-new")] {
            run(&mut command(program, &cluster, &["snapshot", "save", file])).await.succeeded();
        }
        (1..=3).for_each(|id| cluster.kill(id));

        let (address, peer) = (cluster.address(1), cluster.peer_address(1));
        for (program, file) in [(PROGRAM.into(), "by-old"), (old, "by-new")] {
            let folder = format!("--data-dir=from-{file}");
            let restore = ["snapshot", "restore", file, &folder, "--no-holder-left"];
            let mut restore = command(&program, &cluster, &restore);
            run(restore.args(["--id", "1", "--peer-address", &peer])).await.succeeded();
            let serve = ["serve", &folder, "--listen", &address, "--peer-listen", &peer];
            let mut node = Running::start(&mut command(&program, &cluster, &serve));
            let client = connect(&address, LONG).await;
            assert_eq!(client.get("kept").await.unwrap().value, "第二");
            assert!(client.lock("fence").await.unwrap().token() > token);
            if file == "by-old" {
                let version = async || cluster.status(1).await.cluster_version;
                until("the version rises", async || version().await == LATEST_VERSION).await;
            }
            node.child.kill().await.unwrap();
        }
    }
}
