//! TLS, credentials and grants, on every port.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorlock_client::{Access, Admin, Client, Code, Create, Event, NewSecret, Options, Scope, Tls};
use quorlock_proto::wire::Chunk;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic_prost::ProstCodec;
use zookeeper_client::{Acls, CreateMode, Error as ZkError, LockPrefix};

use crate::harness::*;

const SECRET: &str = "0123456789abcdefghijklmn";

/// Certificates that must open nothing: another authority's, one past its end, and a stranger's.
const BAD_CERTIFICATES: [&str; 3] = ["foreign/admin.pem", "expired/admin.pem", "stranger.pem"];

/// A cluster with the users `shop` and `mail`, who may write under their names, and `lapsed`, whose
/// secret has expired.
struct Secured {
    cluster: Cluster,
}

impl Secured {
    async fn start() -> Self {
        let mut cluster = Cluster::new(&[]);
        let folder = cluster.folder.path().to_owned();
        let certs = async |words: &str| {
            run(program(&["certs"]).args(words.split(' ')).current_dir(&folder)).await.succeeded()
        };
        certs(". --node 127.0.0.1 --user shop --user mail --user stranger").await;
        certs("foreign --node 127.0.0.1").await;
        std::fs::create_dir(folder.join("expired")).unwrap();
        for name in ["ca.pem", "ca-key.pem"] {
            std::fs::copy(folder.join(name), folder.join("expired").join(name)).unwrap();
        }
        certs("expired --node 127.0.0.1 --user admin --valid-for 0s").await;
        let expired = tokio::time::sleep(Duration::from_millis(1100));

        let file = |name| folder.join(name).display().to_string();
        cluster.flags = vec![
            format!("--tls-ca={}", file("ca.pem")),
            format!("--tls-cert={}", file("node-127.0.0.1.pem")),
            "--log=debug,openraft=info,sled=off,h2=off,rustls=off".into(),
        ];
        cluster.options = options(&folder, Some("admin.pem"));
        cluster.start_all().await.unwrap();

        let admin = cluster.admin();
        for (name, life) in [("shop", LONG * 60), ("mail", LONG * 60), ("lapsed", Duration::ZERO)] {
            admin.add_user(name).await.unwrap();
            admin.grant(name, name, Some(Access::Write)).await.unwrap();
            admin.set_secret(name, NewSecret::new(SECRET).valid_for(life)).await.unwrap();
        }
        expired.await;
        let secured = Self { cluster };
        for id in 1..=3 {
            // A session's first step is through the log, so that node has the users too.
            let options = secured.options(Some("admin.pem")).discovery(false);
            Client::connect_with(secured.cluster.address(id), options).await.unwrap();
        }
        secured
    }

    fn options(&self, certificate: Option<&str>) -> Options {
        options(self.cluster.folder.path(), certificate)
    }

    async fn client(&self, options: Options) -> Client {
        Client::connect_with(self.cluster.endpoints(), options).await.unwrap()
    }

    async fn dial(&self, address: &str, certificate: Option<&str>) -> TlsStream<TcpStream> {
        let file = |name| self.cluster.folder.path().join(name);
        dial_tls(address, &file("ca.pem"), certificate.map(file).as_deref()).await
    }

    /// All that the node says in answer, which is nothing if it refuses the certificate.
    async fn ask(&self, address: &str, certificate: Option<&str>, request: &str) -> String {
        let (mut stream, mut answer) = (self.dial(address, certificate).await, Vec::new());
        _ = stream.write_all(request.as_bytes()).await;
        _ = soon(stream.read_to_end(&mut answer)).await;
        String::from_utf8_lossy(&answer).into()
    }

    async fn get(
        &self,
        address: &str,
        path: &str,
        certificate: Option<&str>,
        secret: Option<&str>,
    ) -> String {
        let header =
            secret.map(|it| format!("authorization: Basic {}\r\n", BASE64_STANDARD.encode(it)));
        let request = format!("GET {path} HTTP/1.0\r\n{}\r\n", header.unwrap_or_default());
        self.ask(address, certificate, &request).await
    }

    /// A stock client, through a tunnel that adds the TLS.
    async fn zookeeper(
        &self,
        certificate: Option<&str>,
    ) -> Result<zookeeper_client::Client, ZkError> {
        let mut node = self.dial(&self.cluster.zookeeper_address(1), certificate).await;
        let tunnel = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = tunnel.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let (mut client, _) = tunnel.accept().await.unwrap();
            drop(tunnel);
            tokio::io::copy_bidirectional(&mut client, &mut node).await
        });
        let connector = zookeeper_client::Client::connector().with_session_timeout(LONG);
        soon(connector.with_fail_eagerly().connect(&address)).await
    }
}

fn options(folder: &Path, certificate: Option<&str>) -> Options {
    let read = |name| std::fs::read(folder.join(name)).unwrap();
    let tls = Tls::new(read("ca.pem"));
    patient(LONG).tls(certificate.map(read).iter().fold(tls, |tls, pem| tls.identity(pem, pem)))
}

fn bad_secrets() -> [String; 3] {
    [format!("shop:{SECRET}x"), format!("lapsed:{SECRET}"), format!("admin:{SECRET}")]
}

#[tokio::test]
async fn a_missing_wrong_or_expired_credential_is_refused_on_every_port() {
    let secured = Secured::start().await;
    let (cluster, good) = (&secured.cluster, format!("shop:{SECRET}"));

    let native = async |flags: &[&str], secret: Option<&str>| {
        let mut command = cluster.command(&["lock", "--connect-timeout", "1s"]);
        command
            .args(flags)
            .args(["shop/x", "--", "true"])
            .envs(secret.map(|it| ("QUORLOCK_SECRET", it)));
        run(&mut command).await
    };
    let with = |certificate| ["--ca", "ca.pem", "--cert", certificate];
    native(&with("shop.pem"), None).await.succeeded();
    native(&["--ca", "ca.pem"], Some(&good)).await.succeeded();
    native(&["--ca", "ca.pem"], None).await.failed(1, "needs a client certificate or a secret");
    for (secret, words) in bad_secrets().iter().zip(["is wrong", "has expired", "is wrong"]) {
        native(&["--ca", "ca.pem"], Some(secret)).await.failed(1, words);
    }
    native(&with("stranger.pem"), None).await.failed(1, "no user of this cluster");
    native(&with("node-127.0.0.1.pem"), None).await.failed(1, "no user of this cluster");
    native(&with("foreign/admin.pem"), None).await.failed(69, "TLS");
    native(&with("expired/admin.pem"), None).await.failed(69, "renew this client's certificate");
    native(&["--ca", "foreign/ca.pem"], Some(&good)).await.failed(69, "UnknownIssuer");
    native(&[], None).await.failed(69, "TLS");
    native(&[], Some(&good)).await.failed(1, "need TLS");
    cluster.run(&["status", "--ca", "ca.pem"]).await.failed(1, "needs a client certificate");

    let http = &cluster.http_address(1);
    assert!(secured.get(http, "/readyz", None, None).await.ends_with("ready\n"));
    assert!(secured.get(http, "/status", Some("shop.pem"), None).await.contains(r#"{"id":1,"#));
    assert!(secured.get(http, "/status", None, Some(&good)).await.contains(" 200 OK"));
    for secret in bad_secrets().iter().map(|it| Some(it.as_str())).chain([None]) {
        for path in ["/status", "/metrics", "/", "/page/overview"] {
            assert!(secured.get(http, path, None, secret).await.contains(" 401 "), "{secret:?}");
        }
    }
    for (certificate, answer) in
        BAD_CERTIFICATES.into_iter().zip(["", "", "HTTP/1.0 401 Unauthorized"])
    {
        let got = secured.get(http, "/status", Some(certificate), None).await;
        assert_eq!(got.lines().next().unwrap_or_default(), answer);
    }

    let peer = &cluster.peer_address(1);
    assert!(secured.get(peer, "/", Some("node-127.0.0.1.pem"), None).await.starts_with("HTTP/1.0"));
    let others = ["admin.pem", "foreign/node-127.0.0.1.pem", "expired/node-127.0.0.1.pem"];
    for certificate in others.map(Some).into_iter().chain([None]) {
        assert_eq!(secured.get(peer, "/", certificate, None).await, "", "{certificate:?}");
    }

    for certificate in BAD_CERTIFICATES {
        assert!(secured.zookeeper(Some(certificate)).await.is_err(), "{certificate}");
    }
    for secret in bad_secrets() {
        let zk = secured.zookeeper(None).await.unwrap();
        assert_eq!(zk.list_children("/").await, Err(ZkError::NoAuth));
        assert_eq!(zk.auth("digest", secret.as_bytes()).await, Err(ZkError::AuthFailed));
    }
    // A stranger's write stays out of the log, and so does a secret that lacks its user's name.
    let zk = secured.zookeeper(None).await.unwrap();
    assert_eq!(zk.set_data("/shop", SECRET.as_bytes(), None).await, Err(ZkError::NoAuth));
    assert_eq!(zk.auth("digest", SECRET.as_bytes()).await, Err(ZkError::AuthFailed));
    let mut stream = secured.dial(http, Some("shop.pem")).await;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
    _ = soon(stream.read_to_end(&mut Vec::new())).await;
    assert_eq!(stream.get_ref().1.tls13_tickets_received(), 0, "it could resume past its expiry");
    let words = &cluster.zookeeper_address(1);
    assert!(secured.ask(words, None, "mntr").await.contains("needs a user's client certificate"));
    assert!(secured.ask(words, Some("shop.pem"), "mntr").await.contains("zk_version"));

    let mut serve =
        cluster.command(&["serve", "--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0"]);
    for (certificate, words) in
        [("admin.pem", "--tls-member-names"), (others[1], "UnknownIssuer"), (others[2], "expired")]
    {
        run(serve.env("QUORLOCK_TLS_CA", "ca.pem").env("QUORLOCK_TLS_CERT", certificate))
            .await
            .failed(1, words);
    }

    let mut search = tokio::process::Command::new("grep");
    search
        .args(["-rl", "-e", SECRET, "-e", &BASE64_STANDARD.encode(&good)])
        .arg(cluster.folder.path());
    let found = run(&mut search).await;
    assert_eq!(found.status.code(), Some(1), "a log or a data folder has the secret: {found:?}");
}

#[tokio::test]
async fn grants_bind_both_protocols_and_every_administrative_call() {
    let mut secured = Secured::start().await;
    let denied = |outcome: Result<(), _>| refused(outcome, Code::PermissionDenied, "access to");
    let shop = secured.client(secured.options(None).secret(format!("shop:{SECRET}\r\n"))).await;
    let mail = secured.client(secured.options(Some("mail.pem"))).await;
    let guard = shop.lock("shop/x").await.unwrap();
    denied(mail.lock("shop/x").await.map(drop));
    denied(mail.holders("shop/x").await.map(drop));
    denied(mail.watch("/", Scope::Subtree).await.map(drop));
    denied(shop.evict("shop/x", guard.token(), "").await);
    denied(mail.who("shop").await.map(drop));
    assert!(mail.who("/").await.unwrap().locks.is_empty());
    let seen = shop.who("/").await.unwrap();
    assert!(seen.locks[0].holders[0].user.as_deref() == Some("shop") && seen.history.is_empty());
    assert!(mail.sessions().await.unwrap().iter().map(|it| Some(it.id)).eq([mail.session_id()]));

    let impostor =
        Admin::new(secured.cluster.endpoints(), secured.options(Some("shop.pem"))).unwrap();
    denied(impostor.add_member(4, "127.0.0.1:1").await);
    denied(impostor.remove_member(1).await);
    denied(impostor.transfer_leader(None).await.map(drop));
    denied(impostor.backup().await.map(drop));
    denied(impostor.users().await.map(drop));
    denied(impostor.add_user("friend").await);
    denied(impostor.grant("shop", "mail", Some(Access::Read)).await);

    let history =
        secured.client(secured.options(Some("admin.pem"))).await.who("/").await.unwrap().history;
    assert!(history.len() == 9 && history.iter().all(|it| it.who.user.as_deref() == Some("admin")));

    let user = async |words: &str| {
        let mut command =
            secured.cluster.command(&["user", "--ca", "ca.pem", "--cert", "admin.pem"]);
        run(command.args(words.split(' '))).await.succeeded()
    };
    user("grant mail write shop").await;
    assert!(user("list").await.contains("  write  /mail\n  write  /shop\n"));
    let (zk_shop, zk_mail) = (
        secured.zookeeper(None).await.unwrap(),
        secured.zookeeper(Some("mail.pem")).await.unwrap(),
    );
    zk_shop.auth("digest", format!("shop:{SECRET}").as_bytes()).await.unwrap();
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    assert_eq!(zk_shop.create("/mail", b"", &persistent).await, Err(ZkError::NoAuth));
    assert_eq!(
        zk_shop.watch("/", zookeeper_client::AddWatchMode::PersistentRecursive).await.err(),
        Some(ZkError::NoAuth)
    );
    let large = vec![7; 900_000];
    zk_shop.create("/shop/z", &large, &persistent).await.unwrap();
    assert!(zk_mail.get_data("/shop/z").await.unwrap().0 == large);
    let lock =
        zk_shop.lock(LockPrefix::new_curator("/shop/z", "lock-").unwrap(), b"", Acls::anyone_all());
    let lock = lock.await.unwrap();
    assert_eq!(zk_mail.delete(lock.lock_path(), None).await, Err(ZkError::NoAuth));

    // A watch hears nothing of what happens while its grant is gone.
    let mut watch = mail.watch("shop", Scope::Subtree).await.unwrap();
    user("revoke mail shop").await;
    shop.create(Create::new("shop/unseen")).await.unwrap();
    user("grant mail read shop").await;
    shop.create(Create::new("shop/seen")).await.unwrap();
    assert!(
        matches!(soon(watch.next()).await, Some(Event::Change(it)) if it.path.as_str() == "/shop/seen")
    );

    // A revoked secret's lock moves, but only once its guard has lapsed.
    let leaked = secured.options(None).secret(format!("mail:{SECRET}")).session_timeout(T);
    let stolen = secured.client(leaked).await.lock("mail/x").await.unwrap();
    let fresh = user("secret mail").await;
    let _guard = soon(mail.lock("mail/x")).await.unwrap();
    assert!(!stolen.is_held());

    drop(lock);
    secured.cluster.kill_leader().await;
    let mail = secured.client(secured.options(None).secret(fresh)).await;
    denied(mail.set("shop/seen", "x", None).await.map(drop));
    assert!(mail.get("shop/seen").await.is_ok() && guard.is_held());
}

#[tokio::test]
async fn a_strangers_message_is_not_decoded_and_a_stale_node_shows_no_page() {
    let mut secured = Secured::start().await;
    let ca = std::fs::read(secured.cluster.folder.path().join("ca.pem")).unwrap();
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
    let endpoint = Endpoint::from_shared(format!("https://{}", secured.cluster.address(1)));
    let endpoint = endpoint.unwrap().tls_config(tls).unwrap();
    let mut stranger = tonic::client::Grpc::new(endpoint.connect_lazy());
    for path in ["/quorlock.v1.Quorlock/Status", "/quorlock.v1.Admin/TransferLeader"] {
        // Their first field is a number, so decoding this would fail.
        let large = tonic::Request::new(Chunk { data: vec![7; 50_000].into() });
        stranger.ready().await.unwrap();
        let answer =
            stranger.unary(large, path.parse().unwrap(), ProstCodec::<_, Chunk>::default()).await;
        assert_eq!(answer.unwrap_err().code(), tonic::Code::Unauthenticated);
    }

    (2..=3).for_each(|id| secured.cluster.kill(id));
    let (address, shop) = (secured.cluster.http_address(1), Some("shop.pem"));
    until("the page is refused", async || {
        secured
            .get(&address, "/page/overview", shop, None)
            .await
            .contains("cannot tell who may see")
    })
    .await;
    assert!(secured.get(&address, "/metrics", shop, None).await.contains("quorlock_has_quorum 0"));
    let misled = Client::connect_with(
        secured.cluster.address(1),
        Options::new().tls(foreign_authority(&secured)).connect_timeout(T),
    )
    .await;
    assert!(misled.unwrap_err().to_string().contains("TLS failed: invalid peer certificate"));
}

fn foreign_authority(secured: &Secured) -> Tls {
    Tls::new(std::fs::read(secured.cluster.folder.path().join("foreign/ca.pem")).unwrap())
}

#[tokio::test]
async fn certificates_are_made_once_and_never_overwritten_unasked() {
    let cluster = Cluster::new(&[]);
    let made = cluster
        .run(&["certs", "tls", "--node", "a.example, 10.0.0.1", "--node", "[fd00::2]"])
        .await;
    let names = "ca-key ca node-a.example node-fd00::2 admin".split(' ');
    assert_eq!(made.succeeded(), names.map(|name| format!("tls/{name}.pem\n")).collect::<String>());
    let authority = || std::fs::read(cluster.folder.path().join("tls/ca.pem")).unwrap();
    let before = authority();
    for (flags, words) in [
        ("--user admin", "pass --replace"),
        ("--user ca --replace", "choose another name"),
        ("--user node", "kept for the members"),
        ("--user ../x", "ASCII letters"),
        ("--node a.example:7181", "without a port"),
        ("--replace", "give --node or --user"),
    ] {
        run(cluster.command(&["certs", "tls"]).args(flags.split(' '))).await.failed(1, words);
    }
    cluster.run(&["certs", "tls", "--user", "admin", "--replace"]).await.succeeded();
    assert_eq!(authority(), before);
}

#[tokio::test]
async fn a_grant_for_backups_allows_nothing_else() {
    let secured = Secured::start().await;
    let admin = secured.cluster.admin();
    admin.add_user("stranger").await.unwrap();
    let as_saver = async |line| {
        secured.cluster.run_line(&format!("{line} --ca ca.pem --cert stranger.pem")).await
    };
    admin.grant("stranger", "/", Some(Access::Write)).await.unwrap();
    as_saver("snapshot save saved").await.failed(1, "no backup access");
    refused(
        admin.grant("stranger", "shop", Some(Access::Backup)).await,
        Code::InvalidArgument,
        "on /",
    );

    admin.grant("stranger", "/", Some(Access::Backup)).await.unwrap();
    as_saver("snapshot save saved").await.succeeded();
    for line in ["ls /", "who", "create x", "user list", "member transfer-leader", "init"] {
        as_saver(line).await.failed(1, "user stranger has no");
    }
    let history = secured.cluster.run_line("who --ca ca.pem --cert admin.pem").await.succeeded();
    assert_eq!(history.matches("save a backup").count(), 1, "{history}");
}
