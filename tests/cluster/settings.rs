//! Settings files, logs and health checks.

use quorlock_client::Client;
use rustix::process::Signal;
use tonic::transport::Endpoint;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::harness::*;

#[tokio::test]
async fn a_flag_overrides_a_variable_which_overrides_the_file_as_saved() {
    let (cluster, unused) = (Cluster::new(&[]), "192.0.2.1:1");
    let folder = cluster.folder.path().join("etc");
    let text = format!(
        "\u{feff}# Saved on Windows\nid = 7\ndata_dir = 'data'\nlisten = '{unused}'\n\
         peer-listen = \"{unused}\"\nlog-format = 'json'\ninsecure = false\nmax-data = '1 GiB'\n\
         [initial-cluster]\n7 = ' http://{}/ '",
        cluster.peer_address(1)
    );
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("node.toml"), text.replace('\n', "\r\n")).unwrap();
    let mut serve = cluster.command(&["serve", "--listen", &cluster.address(1)]);
    serve.env("QUORLOCK_CONFIG", "etc/node.toml").env("QUORLOCK_LISTEN", unused);
    let node = Running::start(serve.env("QUORLOCK_PEER_LISTEN", cluster.peer_address(1)));

    let as_typed = format!(" grpc://{}/ ,\r\n", cluster.address(1));
    Client::connect_with(as_typed, patient(LONG)).await.unwrap();
    let member = cluster.status(1).await.members.remove(0);
    assert_eq!((member.id, member.peer_address), (7, cluster.peer_address(1)));
    assert!(folder.join("data/identity").exists());
    let log = node.stop(Signal::TERM).await.err;
    let mut lines =
        log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert!(lines.by_ref().any(|line| line["fields"]["message"] == "listening"), "{log}");
    assert!(lines.all(|line| line["level"].is_string()));
}

#[tokio::test]
async fn a_mistake_in_the_file_is_named_with_its_line() {
    let cluster = Cluster::new(&[]);
    for (line, words) in [
        ("lisen = 'a:1'", "there is no setting \"lisen\""),
        ("[tls]", "there is no setting \"tls\""),
        ("config = 'other.toml'", "there is no setting"),
        ("id = 'one'", "id cannot be \"one\""),
        ("id = -1", "id cannot be \"-1\""),
        ("id = 1.5", "id needs a text in quotes, or a number"),
        ("listen = 7181", "listen cannot be \"7181\": write host:port"),
        ("listen = 127.0.0.1:7181", ""),
        ("insecure = 'yes'", "insecure is true or false"),
        ("log-format = 'xml'", "log-format cannot be \"xml\": choose from [\"text\", \"json\"]"),
        ("join = ['a', 'b:c']", "join cannot be \"a,b:c\": \"b:c\" is not an endpoint"),
        ("tls-ca = ''", "tls-ca cannot be \"\": it is empty"),
        ("max_sessions = 2", "max-sessions is set twice"),
        ("max-sessions = 2", "duplicate key"),
    ] {
        let text = format!("\u{feff}max-sessions = 1\r\n# 注释\r\n{line}\r\n");
        std::fs::write(cluster.folder.path().join("node.toml"), text).unwrap();
        let ran = cluster.run(&["serve", "--config", "node.toml"]).await;
        ran.failed(1, &format!("node.toml, line 3: {words}"));
    }
    cluster.run(&["serve", "--config", "missing.toml"]).await.failed(1, "cannot read missing.toml");
    assert!(!cluster.folder.path().join("quorlock-data").exists());
}

#[tokio::test]
async fn health_follows_the_quorum_and_reflection_lists_the_services() {
    let mut cluster = Cluster::start().await;
    let http = &cluster.http_address(1);
    let channel =
        Endpoint::from_shared(format!("http://{}", cluster.address(1))).unwrap().connect_lazy();
    let get = async |path: &str| {
        ask(http, &format!("GET {path} HTTP/1.0\r\n\r\n")).await[9..12].to_owned()
    };
    let health = async || {
        let answer = HealthClient::new(channel.clone())
            .check(tonic_health::pb::HealthCheckRequest::default())
            .await;
        (
            answer.unwrap().into_inner().status(),
            [get("/healthz").await, get("/readyz").await].join(" "),
        )
    };
    until("health", async || health().await == (ServingStatus::Serving, "200 200".into())).await;
    (2..=3).for_each(|id| cluster.kill(id));
    until("sickness", async || health().await == (ServingStatus::NotServing, "200 503".into()))
        .await;

    let message_request = Some(MessageRequest::ListServices(String::new()));
    let request = tokio_stream::once(ServerReflectionRequest { message_request, ..<_>::default() });
    let answers = ServerReflectionClient::new(channel).server_reflection_info(request).await;
    let listed = format!("{:?}", answers.unwrap().into_inner().message().await.unwrap());
    assert!(
        listed.contains("quorlock.v1.Quorlock") && listed.contains("quorlock.v1.Admin"),
        "{listed}"
    );
}
