//! The manual's tutorial, deployment, commands, settings, Rust snippets and links. `tests/bindings/` runs its other languages.

use std::path::{Path, PathBuf};

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const OPERATIONS: &str = "docs/operations.md";
const SECURITY: &str = "docs/security.md";

fn read(file: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(file)).unwrap()
}

fn pages_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let files = Path::new(ROOT).join(folder).read_dir().unwrap().map(|file| file.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|it| it == "md"))
}

fn users_pages() -> impl Iterator<Item = PathBuf> {
    pages_in("").chain(pages_in("docs"))
}

fn blocks(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let text = read(page);
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(Into::into)
        .collect()
}

fn bash(script: &str, cluster_folder: &Path) -> Command {
    let programs = Path::new(PROGRAM).parent().unwrap().display();
    let mut command = Command::new("bash");
    command.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
    command.args(["-ec", script]).current_dir(cluster_folder);
    command
}

#[tokio::test]
async fn the_tutorial_does_what_it_says() {
    let cluster = Cluster::start().await;
    let mut command = bash(&blocks("docs/tutorial.md", "sh").concat(), cluster.folder.path());
    let out = run(command.env("QUORLOCK_ENDPOINTS", cluster.endpoints())).await.succeeded();
    let mut rest = out.as_str();
    for words in [
        "leader",
        "with token",
        "sold 10",
        "status 75",
        "nightly backup",
        "my turn",
        "a dead mount",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {out}")).1;
    }
}

/// The three hosts of `operations.md`, each at a loopback address of its own and so with the usual ports.
struct Hosts {
    folder: TempDir,
    network: String,
    /// It keeps another run of this test off those addresses.
    _claim: Port,
}

impl Hosts {
    fn new() -> Self {
        let claim = Port::free().unwrap();
        let [high, low] = claim.address.port().to_be_bytes();
        Self {
            folder: tempfile::tempdir().unwrap(),
            network: format!("127.{high}.{low}."),
            _claim: claim,
        }
    }

    /// The one block of the page that has these words.
    fn block(&self, page: &str, language: &str, words: &str) -> String {
        let found: Vec<_> =
            blocks(page, language).into_iter().filter(|it| it.contains(words)).collect();
        assert_eq!(found.len(), 1, "{words}");
        found[0].replace("10.0.0.", &self.network).replace("/var/lib/quorlock", "data")
    }

    fn start(&self, host: u8) -> Running {
        let (first, own) = (format!("{}1", self.network), format!("{}{host}", self.network));
        let settings = self
            .block(OPERATIONS, "toml", "peer-advertise")
            .replace("0.0.0.0", &own)
            .replace(&format!("\"{first}\""), &format!("{own:?}"))
            .replace(&format!("node-{first}"), &format!("node-{own}"))
            .replace("\"data\"", &format!("\"../data{host}\""));
        let file = self.folder.path().join(format!("tls/{host}.toml"));
        std::fs::write(&file, settings).unwrap();
        Running::start(program(&["serve", "--config"]).arg(file))
    }

    async fn start_all(&self) -> [Running; 3] {
        let nodes = [1, 2, 3].map(|host| self.start(host));
        for address in [1, 2, 3].map(|host| format!("{}{host}:7181", self.network)) {
            until("the node listens", async || TcpStream::connect(&address).await.is_ok()).await;
        }
        nodes
    }

    /// Runs a script in the shell that the page's `export` has set up.
    async fn run(&self, script: &str) -> Ran {
        let deploy = self.block(OPERATIONS, "sh", "export ");
        let export = deploy.lines().find(|line| line.starts_with("export ")).unwrap();
        run(&mut bash(&format!("{export}\n{script}"), self.folder.path())).await
    }

    async fn follow(&self, page: &str, words: &str) -> String {
        let block = self.block(page, "sh", words);
        let lines: Vec<_> =
            block.lines().filter(|line| !line.starts_with("quorlock serve")).collect();
        self.run(&lines.join("\n")).await.succeeded()
    }
}

#[tokio::test]
async fn a_cluster_is_deployed_secured_and_restored_as_the_manual_says() {
    let hosts = Hosts::new();
    hosts.follow(OPERATIONS, "quorlock certs").await;
    let nodes = hosts.start_all().await;
    assert!(hosts.follow(OPERATIONS, "quorlock status").await.contains("leader"));
    assert!(hosts.follow(SECURITY, "user add shop").await.contains("locked"));
    hosts.follow(SECURITY, "--replace").await;
    hosts.follow(SECURITY, "user add legacy").await;
    hosts.follow(OPERATIONS, "snapshot inspect quorlock.backup").await;
    for node in nodes {
        node.stop(Signal::TERM).await.succeeded();
    }

    hosts.run("mv data1 data; rm -r data2 data3").await.succeeded();
    let _nodes = hosts.start_all().await;
    hosts.follow(OPERATIONS, "init --from-backup").await;
    assert!(hosts.run("quorlock user list").await.succeeded().contains("legacy"));

    hosts.run("rm quorlock.backup").await.succeeded();
    hosts.follow(OPERATIONS, "snapshot save --data-dir").await;
}

#[tokio::test]
async fn the_program_takes_every_setting() {
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    let file = folder.path().join("node.toml");
    for settings in users_pages().flat_map(|page| blocks(page, "toml")) {
        // The lines are checked in order, so a mistake in the last shows that the others passed.
        std::fs::write(&file, settings + "the-end = true").unwrap();
        run(program(&["serve", "--config"]).arg(&file)).await.failed(1, "no setting \"the-end\"");
        count += 1;
    }
    assert!(count > 3, "{count}");
}

/// Some need a ZooKeeper, a script or a holder that is not there, so `--help` stops each once it has been read.
#[tokio::test]
async fn the_program_takes_every_command_line() {
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    let only_read = r#"quorlock() {
        local own=(); for word; do [ "$word" = -- ] && break; own+=("$word"); done
        command quorlock "${own[@]}" --help
    }"#;
    for script in users_pages().flat_map(|page| blocks(page, "sh")) {
        for line in script.lines().map(str::trim).filter(|line| line.starts_with("quorlock ")) {
            let script = format!("{only_read}\n{}", line.trim_end_matches('&'));
            let ran = run(&mut bash(&script, folder.path())).await;
            assert!(ran.status.success(), "{line}: {}", ran.err);
            count += 1;
        }
    }
    assert!(count > 25, "{count}");
}

#[test]
fn every_rust_snippet_is_compiled() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let compiled = words(include_str!("manual_snippets.rs"));
    for snippet in users_pages().flat_map(|page| blocks(page, "rust")) {
        assert!(compiled.contains(&words(&snippet)), "manual_snippets.rs lacks:\n{snippet}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |line: &str| {
        let title =
            line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        Some(title.replace(|c: char| !c.is_alphanumeric() && c != '-', ""))
    };
    for page in users_pages().chain(pages_in("docs/maintainers")) {
        let text = read(&page);
        let prose = text.split("```").step_by(2);
        let targets =
            prose.flat_map(|it| it.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|it| !it.starts_with("http")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || read(&file).lines().filter_map(anchor).any(|it| it == heading);
            assert!(
                file.exists() && (heading.is_empty() || has_heading()),
                "{page:?} links to {target}"
            );
        }
    }
}
