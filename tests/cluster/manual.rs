//! The manual's tutorial, commands, Rust snippets and links. `tests/bindings/` runs its other languages.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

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

/// Most of them need hosts that a test does not have, so `--help` stops each once it has been read.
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
