//! Turning TLS on in a cluster that serves, and what clients without it may do meanwhile.

use quorlock_client::{Access, Client, Code, Create};
use zookeeper_client::{Acls, CreateMode, EventType};

use crate::harness::*;

const ALL_PORTS: &str = "--allow-plain=client,peer,zookeeper,http";

async fn with_tls(cluster: &mut Cluster, more: &[&str]) {
    if !std::fs::exists(cluster.file("ca.pem")).unwrap() {
        cluster.run_line("certs . --node 127.0.0.1").await.succeeded();
    }
    let (ca, own) = (cluster.file("ca.pem"), cluster.file("node-127.0.0.1.pem"));
    cluster.flags =
        ["--tls-ca", &ca, "--tls-cert", &own].iter().chain(more).map(|it| it.to_string()).collect();
}

fn as_admin(cluster: &Cluster) -> quorlock_client::Options {
    tls_options(&cluster.file("ca.pem"), &cluster.file("admin.pem"))
}

#[tokio::test]
async fn tls_is_turned_on_a_node_at_a_time_and_no_lock_is_lost() {
    let mut cluster = Cluster::start().await;
    for line in ["user add legacy", "user grant legacy write /"] {
        cluster.run_line(line).await.succeeded();
    }
    until("version 2", async || cluster.admin().status().await.unwrap().cluster_version >= 2).await;
    let load = Load::start(&cluster.endpoints()).await;
    let native = cluster.client(LONG).await;
    let stock = zookeeper(&cluster.zookeeper_hosts()).await;
    stock.create("/mine", b"", &CreateMode::Ephemeral.with_acls(Acls::anyone_all())).await.unwrap();

    with_tls(&mut cluster, &[ALL_PORTS, "--plain-user=legacy"]).await;
    for node in 1..=3 {
        cluster.restart(node).await;
        cluster.leader().await.unwrap();
        // Each leads once, so sessions go from nodes with TLS to nodes without, and back.
        for leader in [node, 3].into_iter().filter(|_| node < 3) {
            let at = cluster.leader().await.unwrap();
            let options = if at <= node { as_admin(&cluster) } else { patient(LONG) };
            let admin = quorlock_client::Admin::new(cluster.address(at), options.discovery(false));
            admin.unwrap().transfer_leader(Some(leader)).await.unwrap();
            load.goes_on().await;
        }
    }
    until("it is back", async || stock.check_stat("/mine").await.is_ok_and(|it| it.is_some()))
        .await;
    refused(
        native.evict("held", native.holders("held").await.unwrap()[0].token, "x").await,
        Code::PermissionDenied,
        "legacy",
    );
    let plain_to = async |port: &str| {
        let mut open = 0.0;
        for node in 1..=3 {
            open += cluster.scrape(node).await[&format!("plain_connections{{port=\"{port}\"}}")];
        }
        open
    };
    assert!(plain_to("client").await > 0.0 && plain_to("zookeeper").await > 0.0);
    until("members use TLS", async || plain_to("peer").await == 0.0).await;
    load.finish().await;

    cluster.options = as_admin(&cluster);
    let secure = Client::connect_with(cluster.endpoints(), cluster.options.clone()).await.unwrap();
    let guard = secure.lock("secure").await.unwrap();
    with_tls(&mut cluster, &[]).await;
    for node in 1..=3 {
        cluster.restart(node).await;
        cluster.leader().await.unwrap();
    }
    assert!(secure.holders("secure").await.unwrap()[0].token == guard.token() && guard.is_held());
    cluster.run_line("ls --connect-timeout 1s").await.failed(69, "TLS");
}

#[tokio::test]
async fn a_plain_client_can_do_nothing_unless_the_settings_name_its_user() {
    let mut cluster = Cluster::new(&[]);
    with_tls(&mut cluster, &["--allow-plain=client, ZooKeeper,http"]).await;
    cluster.options = as_admin(&cluster);
    cluster.start_all().await.unwrap();
    cluster.run(&["ls"]).await.failed(1, "connect with TLS");
    until("it is ready", async || cluster.get(1, "/readyz").await.contains(" 200 ")).await;
    assert!(cluster.get(1, "/metrics").await.contains(" 401 "));
    let connector = zookeeper_client::Client::connector().with_fail_eagerly();
    assert!(soon(connector.connect(&cluster.zookeeper_address(1))).await.is_err());
    let mut peer = tokio::net::TcpStream::connect(cluster.peer_address(1)).await.unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut peer, b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    until("it is refused", async || cluster.log(1).contains("refused a TLS connection")).await;

    with_tls(&mut cluster, &["--allow-plain=client", "--plain-user=legacy"]).await;
    cluster.crash_and_restart().await;
    cluster.run(&["ls"]).await.failed(1, "--plain-user legacy is no user");

    let serve = "serve --tls-ca ca.pem --tls-cert node-127.0.0.1.pem --listen 127.0.0.1:0";
    cluster.run_line(&format!("{serve} --plain-user x")).await.failed(1, "give --allow-plain too");
    cluster
        .run_line(&format!("{serve} --allow-plain all"))
        .await
        .failed(2, "choose from client, peer");
    cluster
        .run_line(&format!("{serve} --allow-plain peer --peer-listen 0.0.0.0:0"))
        .await
        .failed(1, "--insecure");
}

#[tokio::test]
async fn a_lock_moves_on_when_its_holder_and_its_waiter_lose_their_grant() {
    let mut cluster = Cluster::new(&[]);
    with_tls(&mut cluster, &[ALL_PORTS, "--plain-user=legacy"]).await;
    cluster.options = as_admin(&cluster);
    cluster.start_all().await.unwrap();
    let admin = cluster.admin();
    admin.add_user("legacy").await.unwrap();
    admin.grant("legacy", "/", Some(Access::Write)).await.unwrap();
    let other = Client::connect_with(cluster.endpoints(), cluster.options.clone()).await.unwrap();
    other.create(Create::new("stock")).await.unwrap();
    until("version 2", async || admin.status().await.unwrap().cluster_version >= 2).await;

    let (holder, waiter) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let held = holder.lock("native").await.unwrap();
    let waiting = tokio::spawn(async move { waiter.lock("native").await.unwrap().release().await });
    let follower = cluster.follower().await;
    let (watching, moving) = (
        zookeeper(&cluster.zookeeper_address(follower % 3 + 1)).await,
        zookeeper(&cluster.zookeeper_address(follower)).await,
    );
    watching
        .create("/stock/mine", b"", &CreateMode::Ephemeral.with_acls(Acls::anyone_all()))
        .await
        .unwrap();
    let (_, _, of_children) = watching.get_and_watch_children("/stock").await.unwrap();
    let (_, _, across_a_restart) = moving.get_and_watch_data("/stock").await.unwrap();
    until("it waits", async || admin.status().await.unwrap().counters.waiters == 1).await;

    admin.grant("legacy", "/", None).await.unwrap();
    held.release().await.unwrap();
    finished(waiting).await.unwrap();
    drop(soon(other.lock("native")).await.unwrap());
    watching.delete("/stock/mine", None).await.unwrap();
    assert_eq!(soon(of_children.changed()).await.event_type, EventType::NodeChildrenChanged);
    cluster.restart(follower).await;
    assert_eq!(soon(across_a_restart.changed()).await.event_type, EventType::NodeDataChanged);
}
