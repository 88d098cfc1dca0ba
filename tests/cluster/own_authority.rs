//! Certificates as a company issues them: from openssl, under an intermediate authority, with separate keys.

use std::fs;

use tokio::process::Command;

use crate::harness::*;

const AUTHORITY: &str = "basicConstraints=critical,CA:true keyUsage=critical,keyCertSign";
const MEMBER: &str = "extendedKeyUsage=serverAuth,clientAuth \
                      subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:one.locks.example";
const USER: &str = "extendedKeyUsage=clientAuth";

/// Makes NAME.key, NAME.crt, and NAME.pem with the issuer's certificate after it.
async fn issue(
    cluster: &Cluster,
    name: &str,
    subject: &str,
    issuer: Option<&str>,
    extensions: &str,
) {
    let kind = if name == "member" { "rsa:2048" } else { "ec -pkeyopt ec_paramgen_curve:P-256" };
    let line = format!(
        "req -x509 -config /dev/null -days 2 -nodes -newkey {kind} -subj {subject} -keyout {name}.key -out {name}.crt"
    );
    let mut openssl = Command::new("openssl");
    openssl.args(line.split(' ')).args(extensions.split(' ').flat_map(|it| ["-addext", it]));
    if let Some(issuer) = issuer {
        openssl.args(["-CA", &format!("{issuer}.crt"), "-CAkey", &format!("{issuer}.key")]);
    }
    run(openssl.current_dir(&cluster.folder)).await.succeeded();
    let read = |name| fs::read_to_string(cluster.file(&format!("{name}.crt"))).unwrap();
    fs::write(
        cluster.file(&format!("{name}.pem")),
        read(name) + &issuer.map(read).unwrap_or_default(),
    )
    .unwrap();
}

/// A root, and below it the authorities of our members, of our users, and of another department.
async fn company() -> Cluster {
    let cluster = Cluster::new(&[]);
    issue(&cluster, "root", "/CN=root", None, AUTHORITY).await;
    for name in ["members", "users", "others"] {
        issue(&cluster, name, &format!("/CN={name}"), Some("root"), AUTHORITY).await;
    }
    issue(&cluster, "member", "/O=example", Some("members"), MEMBER).await;
    issue(&cluster, "admin", "/CN=admin", Some("users"), USER).await;
    issue(&cluster, "impostor", "/CN=admin", Some("others"), USER).await;
    cluster
}

fn serve_with(cluster: &mut Cluster, flags: &str) {
    let own = "--tls-cert member.pem --tls-key member.key --tls-member-names dns:*.locks.example";
    let is_file = |word: &str| [".pem", ".key", ".crt"].iter().any(|end| word.ends_with(end));
    let words = own.split(' ').chain(flags.split(' '));
    cluster.flags =
        words.map(|it| if is_file(it) { cluster.file(it) } else { it.into() }).collect();
    (1..=3).for_each(|node| cluster.kill(node));
    (1..=3).for_each(|node| cluster.start(node).unwrap());
}

async fn run_as(cluster: &Cluster, name: &str, patience: &str, line: &str) -> Ran {
    let connection =
        format!("--ca root.crt --cert {name}.pem --key {name}.key --connect-timeout {patience}");
    cluster.run_line(&format!("{line} {connection}")).await
}

#[tokio::test]
#[ignore = "needs openssl; .ci/run has that"]
async fn trusting_the_root_admits_any_department_and_trusting_our_own_authorities_does_not() {
    let mut cluster = company().await;
    serve_with(&mut cluster, "--tls-ca root.crt");
    run_as(&cluster, "impostor", "60s", "user list").await.succeeded();
    assert!(cluster.log(1).contains("trust only the one that signs"));

    serve_with(&mut cluster, "--tls-ca users.crt --tls-member-ca members.crt");
    run_as(&cluster, "admin", "60s", "user list").await.succeeded();
    assert_eq!(cluster.log(1).matches("trust only the one that signs").count(), 1);
    issue(&cluster, "members-admin", "/CN=admin", Some("members"), USER).await;
    for name in ["impostor", "members-admin"] {
        run_as(&cluster, name, "1s", "user list").await.failed(69, "no node is reachable");
    }

    // Only a member's name from the members' authority gets an answer at the peer port.
    issue(&cluster, "users-member", "/O=example", Some("users"), MEMBER).await;
    for (name, is_member) in [("member", true), ("users-member", false), ("members-admin", false)] {
        let read = |end| fs::read_to_string(cluster.file(&format!("{name}.{end}"))).unwrap();
        fs::write(cluster.file("both"), read("key") + &read("pem")).unwrap();
        let answer = https_get(
            &cluster.peer_address(1),
            &cluster.file("root.crt"),
            &cluster.file("both"),
            "/",
        )
        .await;
        assert_eq!(answer.contains("this port speaks gRPC"), is_member, "{name}: {answer}");
    }
}

#[tokio::test]
#[ignore = "needs openssl; .ci/run has that"]
async fn a_user_is_named_by_a_uri_or_a_dns_name_if_the_settings_say_so() {
    let mut cluster = company().await;
    for (name, other) in [
        ("operator", "URI:spiffe://example/operations"),
        ("till", "URI:spiffe://example/shop/admin"),
        ("mailer", "DNS:Mail.users.example"),
    ] {
        issue(
            &cluster,
            name,
            "/CN=admin",
            Some("users"),
            &format!("{USER} subjectAltName={other}"),
        )
        .await;
    }
    let names = "uri:spiffe://example/operations=admin,uri:spiffe://example/shop/*=shop-*,dns:*.users.example";
    serve_with(
        &mut cluster,
        &format!("--tls-ca users.crt --tls-member-ca members.crt --tls-user-names {names}"),
    );
    for (name, user) in [("till", "shop-admin"), ("mailer", "mail")] {
        run_as(&cluster, "operator", "60s", &format!("user add {user}")).await.succeeded();
        run_as(&cluster, name, "60s", "user list")
            .await
            .failed(1, &format!("user {user} has no admin access"));
    }
    run_as(&cluster, "admin", "60s", "ls").await.failed(1, r#"["cn:admin"] do not fit"#);
}

#[tokio::test]
#[ignore = "needs openssl; .ci/run has that"]
async fn a_certificate_that_cannot_be_this_members_is_refused_at_the_start_and_as_a_renewal() {
    let mut cluster = company().await;
    let flags = "--tls-ca users.crt --tls-member-ca members.crt";
    serve_with(&mut cluster, flags);
    run_as(&cluster, "admin", "60s", "ls").await.succeeded();
    let elsewhere = MEMBER.replace("127.0.0.1", "127.0.0.9");
    issue(&cluster, "elsewhere", "/O=example", Some("members"), &elsewhere).await;
    let read = |end| fs::read_to_string(cluster.file(&format!("elsewhere.{end}"))).unwrap();
    let other = read("key") + &read("pem");
    // One file for both, so that no node sees a mixture.
    let [key, chain] =
        ["member.key", "member.pem"].map(|it| fs::read_to_string(cluster.file(it)).unwrap());
    fs::write(cluster.file("own.pem"), key + &chain).unwrap();
    cluster.flags[1] = cluster.file("own.pem");
    cluster.flags[3] = cluster.file("own.pem");
    cluster.restart(1).await;
    let at_first = format!("ls --endpoints {}", cluster.address(1));
    run_as(&cluster, "admin", "60s", &at_first).await.succeeded();
    fs::write(cluster.file("draft"), other).unwrap();
    fs::rename(cluster.file("draft"), cluster.file("own.pem")).unwrap();
    until("it is refused", async || cluster.log(1).contains("it is not valid for 127.0.0.1")).await;
    run_as(&cluster, "admin", "60s", &at_first).await.succeeded();

    for (extensions, words) in [
        (MEMBER.replace("serverAuth,", ""), "server authentication"),
        (MEMBER.replace(",clientAuth", ""), "client authentication"),
        (MEMBER.replace("one.locks", "one.other"), "fits --tls-member-names"),
    ] {
        issue(&cluster, "member", "/O=example", Some("members"), &extensions).await;
        serve_with(&mut cluster, flags);
        let log = cluster.exited(1).await;
        assert!(log.lines().last().unwrap().contains(words), "{log}");
    }
}
