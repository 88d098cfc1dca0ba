//! Each mistake gets an error that names its cause and its remedy, and harms nobody else.

use std::time::Duration;

use quorlock_client::limits::MAX_VALUE_BYTES;
use quorlock_client::{Client, Code, Create, Lock, Options, Transaction};
use quorlock_proto::wire::client_frame::Hello;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::server_message::Kind as Message;
use quorlock_proto::wire::{self, request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

#[tokio::test]
async fn bad_paths_and_oversized_values_are_refused_and_the_session_goes_on() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let guard = client.lock("x".repeat(4095)).await.unwrap();
    refused(client.lock("a//b").await, Code::InvalidPath, "doubled or trailing slash");
    refused(client.lock("x".repeat(4096)).await, Code::InvalidPath, "shorten it to 4096");
    refused(client.lock("x".repeat(5 << 20)).await, Code::LimitExceeded, "shorten it");
    refused(client.lock("/").await, Code::InvalidPath, "the root cannot be locked");
    refused(
        client.get("a/\u{1b}[2J").await,
        Code::InvalidPath,
        r#""a/\u{1b}[2J": remove or encode"#,
    );
    refused(
        client.acquire(Lock::exclusive("x").label("l".repeat(1025))).await,
        Code::LimitExceeded,
        "the label",
    );
    for size in [MAX_VALUE_BYTES + 1, 20 << 20] {
        refused(
            client.create(Create::new("v").value(vec![0; size])).await,
            Code::LimitExceeded,
            "shorten it",
        );
    }
    let long = (0..10_001).fold(Transaction::new(), |all, _| all.check("/", None));
    refused(client.commit(long).await, Code::LimitExceeded, "up to 10000 steps");

    client.create(Create::new("v").value(vec![7; MAX_VALUE_BYTES])).await.unwrap();
    assert_eq!(client.get("v").await.unwrap().value, vec![7; MAX_VALUE_BYTES]);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_broken_protocol_ends_that_connection_only() {
    let cluster = Cluster::start().await;
    let address = cluster.address(1);
    let bystander = connect(&address, LONG).await;
    let guard = bystander.lock("x").await.unwrap();
    let violation = |next: Result<Message, tonic::Status>, words| {
        let status = next.unwrap_err();
        assert!(
            status.code() == tonic::Code::InvalidArgument && status.message().contains(words),
            "{status}"
        );
    };

    violation(
        Raw::connect(&address, None).await.next().await,
        "start with a frame that has only open",
    );
    let hasty = Raw::connect(&address, Some(Hello::Open(wire::Open::default()))).await.next().await;
    assert!(
        matches!(hasty, Ok(Message::Ended(why)) if why.message.contains("choose from 1s to 600s"))
    );
    for session in [bystander.session_id().unwrap().get(), u64::MAX] {
        let guessed = wire::Welcome { session, secret: vec![0; 16].into(), ..Default::default() };
        let next = Raw::resume(&address, &guessed, 1).await.next().await;
        assert!(
            matches!(next, Ok(Message::Ended(why)) if why.message.contains("unknown or has expired; open a new"))
        );
    }

    let (mut raw, welcome) = Raw::open(&address).await;
    assert!(
        matches!(raw.call(1, None).await, Outcome::Refusal(why) if why.message.contains("no operation"))
    );
    raw.send(u64::MAX, Some(request::Operation::Barrier(wire::Empty {})));
    violation(raw.next().await, "the next number is 2");
    let mut raw = Raw::resume(&address, &welcome, 1).await;
    raw.next().await.unwrap();
    raw.send(2, Some(Raw::acquire(&"x".repeat(5 << 20))));
    violation(raw.next().await, "too large");
    let mut raw = Raw::resume(&address, &welcome, 2).await;
    raw.next().await.unwrap();
    raw.send_all(vec![wire::Request::default(); 5000]);
    violation(raw.next().await, "at most 4096 requests in a frame");

    // A message whose first field has the wrong type.
    let channel = tonic::transport::Endpoint::from_shared(format!("http://{address}"))
        .unwrap()
        .connect_lazy();
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await.unwrap();
    let wrong = tonic::Request::new(tokio_stream::once(wire::Unwatch { id: 7 }));
    let path = "/quorlock.v1.Quorlock/Session".parse().unwrap();
    let mut answers =
        grpc.streaming(wrong, path, tonic_prost::ProstCodec::default()).await.unwrap().into_inner();
    violation(
        answers.message().await.map(|frame: Option<wire::ServerFrame>| panic!("{frame:?}")),
        "malformed frame",
    );

    for port in [&cluster.members[0].client, &cluster.members[0].peer] {
        let mut socket = tokio::net::TcpStream::connect(port.address).await.unwrap();
        socket.write_all(&[0xff; 100]).await.unwrap();
        _ = soon(socket.read_to_end(&mut Vec::new())).await;
    }
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_client_that_reaches_no_node_says_which_it_tried() {
    let cluster = Cluster::start().await;
    let (nobody, peer_port) = (Port::free().unwrap(), cluster.members[0].peer.address);
    let options = Options::new().connect_timeout(Duration::from_secs(1));
    let error =
        Client::connect_with(format!("{},{peer_port}", nobody.address), options).await.unwrap_err();
    for words in [
        "check the endpoints",
        &format!("{}: the connection failed: Connection refused", nobody.address),
        "not the client port",
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
    let some = format!(" {} , http://{}/ ,", nobody.address, cluster.address(2));
    assert!(connect(some, LONG).await.try_lock("x").await.is_ok());

    let nowhere = nobody.address.to_string();
    cluster
        .run(&["lock", "--endpoints", &nowhere, "--connect-timeout", "1s", "x", "--", "true"])
        .await
        .failed(69, "no node is reachable");
    cluster.run(&["status", "--endpoints", &nowhere]).await.failed(69, "no node is reachable");
    cluster.run(&["ls", "--endpoints", "a:b"]).await.failed(1, "write host:port");
    cluster.run(&["ls", "--session-timeout", "10ms"]).await.failed(1, "choose from 1s");
}

#[tokio::test]
async fn a_node_refuses_a_port_or_a_folder_that_is_not_its_own() {
    let mut cluster = Cluster::start().await;
    let guard = cluster.client(LONG).await.lock("x").await.unwrap();
    let folder = cluster.data_dir(1).display().to_string();
    let serve = |flags: &[&str]| {
        let mut command = program(&["serve"]);
        command.args(flags).env("QUORLOCK_DATA_DIR", &folder);
        command.envs([("QUORLOCK_LISTEN", "127.0.0.1:0"), ("QUORLOCK_PEER_LISTEN", "127.0.0.1:0")]);
        async move { run(&mut command).await }
    };

    serve(&["--listen", &cluster.address(2)]).await.failed(1, "free that port or choose another");
    serve(&["--listen", "0.0.0.0:0"]).await.failed(1, "pass --insecure");
    serve(&[]).await.failed(1, "is in use; stop the node that has it");
    cluster.kill(1);
    serve(&[]).await.failed(1, "give that as the initial cluster at every start");
    serve(&["--id", "2"]).await.failed(1, "belongs to node 1, not 2");
    serve(&["--initial-cluster", "1=127.0.0.1:1,2=127.0.0.1:2"])
        .await
        .failed(1, "belongs to another cluster");
    serve(&["--initial-cluster", "2=127.0.0.1:2"]).await.failed(1, "is not in the initial cluster");
    serve(&["--data-dir", &cluster.folder.path().display().to_string()])
        .await
        .failed(1, "choose an empty folder");
    serve(&["--data-dir", &cluster.log_file(1).display().to_string()])
        .await
        .failed(1, "cannot use");

    cluster.start(1).unwrap();
    assert_eq!(
        connect(cluster.address(1), LONG).await.holders("x").await.unwrap()[0].token,
        guard.token()
    );
}

#[tokio::test]
async fn a_member_on_an_emptied_folder_or_an_earlier_clusters_exits_and_never_votes() {
    let mut cluster = Cluster::start().await;
    let (folder, earlier) = (cluster.data_dir(1), cluster.folder.path().join("earlier"));
    (1..=3).for_each(|id| cluster.kill(id));
    std::fs::rename(&folder, &earlier).unwrap();
    let refuses = async |cluster: &mut Cluster, words: &str| {
        cluster.start(1).unwrap();
        let mut last_words = Ok(());
        until("node 1 exits", async || {
            last_words = cluster.check_running();
            last_words.is_err()
        })
        .await;
        let last_words = last_words.unwrap_err().to_string();
        assert!(
            last_words.contains("exit status: 1") && last_words.contains(words),
            "{last_words}"
        );
    };

    // Its vote would make a majority.
    cluster.start(2).unwrap();
    refuses(&mut cluster, "quorlock member remove").await;
    assert_eq!(cluster.status(2).await.leader, None);

    cluster.kill(2);
    (1..=3).for_each(|id| std::fs::remove_dir_all(cluster.data_dir(id)).unwrap());
    cluster.start_all().await.unwrap();
    cluster.kill(1);
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::rename(&earlier, &folder).unwrap();
    refuses(&mut cluster, "belongs to another cluster than the other members").await;
    assert!(cluster.client(LONG).await.try_lock("x").await.is_ok());
}
