//! Certificates that are renewed on disk, as in a mounted secret, and some that expire.

use std::fs;
use std::os::unix::fs::symlink;

use quorlock_client::{Client, Readiness};

use crate::harness::*;

const NODE: &str = "node-127.0.0.1.pem";
const EXPIRY: &str = "certificate_expiry_timestamp_seconds";

/// Nodes and clients have their files in `live`, which is a symlink.
struct Mounted {
    cluster: Cluster,
    generation: u32,
}

impl Mounted {
    async fn start() -> Self {
        let mut mounted = Self { cluster: Cluster::new(&[]), generation: 0 };
        mounted.renew("old", "100days", &["old"]).await;
        let cluster = &mut mounted.cluster;
        let (ca, own) = (cluster.file("live/ca.pem"), cluster.file(&format!("live/{NODE}")));
        cluster.options = tls_options(&ca, &cluster.file("live/admin.pem"));
        cluster.flags = ["--tls-ca", &ca, "--tls-cert", &own].map(String::from).into();
        cluster.start_all().await.unwrap();
        mounted
    }

    async fn issue(&self, authority: &str, life: &str) {
        let line =
            format!("certs {authority} --node 127.0.0.1 --user admin --replace --valid-for {life}");
        self.cluster.run_line(&line).await.succeeded();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.cluster.file(name)).unwrap()
    }

    /// Swaps in the authority's, the node's and the client's file.
    fn mount(&mut self, contents: [String; 3]) {
        self.generation += 1;
        let (folder, link) = (
            self.cluster.file(&format!("generation{}", self.generation)),
            self.cluster.file("link"),
        );
        fs::create_dir(&folder).unwrap();
        for (name, content) in ["ca.pem", NODE, "admin.pem"].into_iter().zip(contents) {
            fs::write(format!("{folder}/{name}"), content).unwrap();
        }
        symlink(folder, &link).unwrap();
        fs::rename(link, self.cluster.file("live")).unwrap();
    }

    fn files(&self, authority: &str, trusted: &[&str]) -> [String; 3] {
        let bundle = trusted.iter().map(|it| self.read(&format!("{it}/ca.pem"))).collect();
        [
            bundle,
            self.read(&format!("{authority}/{NODE}")),
            self.read(&format!("{authority}/admin.pem")),
        ]
    }

    async fn renew(&mut self, authority: &str, life: &str, trusted: &[&str]) {
        self.issue(authority, life).await;
        self.mount(self.files(authority, trusted));
    }

    /// Over new connections, for a caller that trusts `trusted` and shows the certificate from `authority`.
    async fn until_all(
        &self,
        [trusted, authority]: [&str; 2],
        metric: &str,
        holds: impl Fn(f64) -> bool,
    ) {
        let [ca, own] =
            [trusted, &format!("{authority}/admin.pem")].map(|it| self.cluster.file(it));
        for node in 1..=3 {
            let scrape = async || {
                samples(&https_get(&self.cluster.http_address(node), &ca, &own, "/metrics").await)
            };
            until(metric, async || scrape().await.get(metric).is_some_and(|it| holds(*it))).await;
        }
    }

    /// Every client and every link between members must then connect anew, and two nodes have not restarted.
    async fn fail_over(&mut self) {
        let leader = self.cluster.kill_leader().await;
        self.cluster.start(leader).unwrap();
        self.cluster.leader().await.unwrap();
    }
}

fn expires_after(days: u64) -> impl Fn(f64) -> bool {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    move |expiry| ((expiry - now) / 86_400.0).round() as u64 == days
}

#[tokio::test]
async fn three_generations_and_a_new_authority_need_no_restart_and_cost_no_lock() {
    let mut mounted = Mounted::start().await;
    let load =
        Load::start_with(&mounted.cluster.endpoints(), mounted.cluster.options.clone()).await;
    mounted.issue("new", "1day").await;
    fs::write(
        mounted.cluster.file("both"),
        mounted.read("old/ca.pem") + &mounted.read("new/ca.pem"),
    )
    .unwrap();
    let steps: [(_, &[_]); 4] =
        [("old", &["old"]), ("old", &["old", "new"]), ("new", &["old", "new"]), ("new", &["new"])];
    for (days, (authority, trusted)) in (1..).zip(steps) {
        mounted.renew(authority, &format!("{days}days"), trusted).await;
        mounted.until_all(["both", authority], EXPIRY, expires_after(days)).await;
        if days % 2 == 0 {
            mounted.fail_over().await;
        }
        load.goes_on().await;
    }
    let cluster = &mounted.cluster;
    cluster.run_line("ls --connect-timeout 1s --ca both --cert old/admin.pem").await.failed(69, "");
    cluster.run_line("ls --ca new/ca.pem --cert new/admin.pem").await.succeeded();
    load.finish().await;
}

#[tokio::test]
async fn a_half_written_or_wrong_file_leaves_the_old_one_in_use_and_is_reported() {
    let mut mounted = Mounted::start().await;
    let good = mounted.files("old", &["old"]);
    let client = Client::connect_with(mounted.cluster.endpoints(), mounted.cluster.options.clone());
    let (client, key_of) =
        (client.await.unwrap(), |pem: &str| pem.split("-----BEGIN C").next().unwrap().to_owned());
    mounted.issue("foreign", "1day").await;
    let foreign = mounted.files("foreign", &["foreign"]);
    let with_other_key = |at: usize| good[at].replace(&key_of(&good[at]), &key_of(&foreign[at]));
    for (files, words) in [
        (good.clone().map(|it| it[..it.len() - 100].to_owned()), "it is cut short"),
        ([good[0].clone(), with_other_key(1), with_other_key(2)], "it is not that of"),
        ([good[0].clone(), foreign[1].clone(), foreign[2].clone()], "UnknownIssuer"),
    ] {
        mounted.mount(files);
        mounted
            .until_all(["old/ca.pem", "old"], "certificate_files_unusable", |it| it == 1.0)
            .await;
        until(words, async || mounted.cluster.log(1).contains(words)).await;
        // The leader hangs up on its clients, and this one comes back with its old files.
        let options = tls_options(
            &mounted.cluster.file("old/ca.pem"),
            &mounted.cluster.file("old/admin.pem"),
        );
        let admin = quorlock_client::Admin::new(mounted.cluster.endpoints(), options).unwrap();
        admin.transfer_leader(None).await.unwrap();
        soon(client.lock("x")).await.unwrap().release().await.unwrap();
        mounted.mount(good.clone());
        mounted
            .until_all(["old/ca.pem", "old"], "certificate_files_unusable", |it| it == 0.0)
            .await;
    }
}

#[tokio::test]
async fn an_expired_certificate_shows_in_readiness_and_to_clients_until_it_is_renewed() {
    let mut mounted = Mounted::start().await;
    let [ca, _, admins] = mounted.files("old", &["old"]);
    // Its connection stays open.
    let (admin, client) = (mounted.cluster.admin(), mounted.cluster.options.clone());
    let client = Client::connect_with(mounted.cluster.endpoints(), client).await.unwrap();
    let guard = client.lock("held").await.unwrap();
    admin.status().await.unwrap();
    // A busy node may look at a file only when it has expired, and then leaves it.
    let has_taken = |mounted: &Mounted| {
        (1..=3).all(|it| mounted.cluster.log(it).contains("the new ones are in use"))
    };
    until("all have a short-lived one", async || {
        mounted.issue("old", "4s").await;
        mounted.mount([ca.clone(), mounted.read(&format!("old/{NODE}")), admins.clone()]);
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        has_taken(&mounted)
    })
    .await;
    until("all have expired", async || {
        (1..=3).all(|it| mounted.cluster.log(it).contains("has expired"))
    })
    .await;
    assert_eq!(admin.status().await.unwrap().readiness, Readiness::CertificateExpired);
    let newcomer = "ls --connect-timeout 2s --ca live/ca.pem --cert live/admin.pem";
    mounted.cluster.run_line(newcomer).await.failed(69, "certificate expired");

    mounted.renew("old", "1day", &["old"]).await;
    until("it is ready", async || admin.status().await.unwrap().readiness == Readiness::Ready)
        .await;
    until("new clients get in", async || mounted.cluster.run_line(newcomer).await.status.success())
        .await;
    assert!(guard.is_held());
}

#[tokio::test]
async fn files_can_come_through_pipes() {
    let mounted = Mounted::start().await;
    let mut shell = tokio::process::Command::new("bash");
    shell.args(["-c", r#""$0" ls --ca <(cat live/ca.pem) --cert <(cat live/admin.pem)"#, PROGRAM]);
    shell
        .env("QUORLOCK_ENDPOINTS", mounted.cluster.endpoints())
        .current_dir(&mounted.cluster.folder);
    run(&mut shell).await.succeeded();
}
