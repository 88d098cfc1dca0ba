//! Makes the simulator's copy of the source, and builds and runs that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::edits;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// All that the simulator is built from.
const SOURCES: [&str; 6] =
    ["Cargo.toml", "Cargo.lock", "client", "node", "proto", "tests/simulation"];

/// Only there so that the workspace is whole.
const OTHER_MEMBERS: [&str; 4] = ["cli", "tests/benchmarks", "tests/cluster", "tests/faults"];

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn read(root: &Path, folder: &str) -> Result<Files> {
    let mut files = Files::new();
    for entry in
        WalkDir::new(root.join(folder)).into_iter().filter_entry(|it| it.file_name() != "target")
    {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.insert(entry.path().strip_prefix(root)?.into(), fs::read(entry.path())?);
        }
    }
    Ok(files)
}

fn edited_sources(root: &Path) -> Result<Files> {
    let mut files = Files::new();
    for source in SOURCES.into_iter().chain(OTHER_MEMBERS) {
        files.extend(read(root, source)?);
    }
    files.extend(read(&Path::new(HERE).join("stand-ins"), "")?);
    for edit in edits::all() {
        let file =
            files.get_mut(&edit.file).with_context(|| format!("no {}", edit.file.display()))?;
        *file = edit.apply(str::from_utf8(file)?)?.into();
    }
    Ok(files)
}

/// A file that is the same keeps its time, so that cargo does not build it again.
fn write(copy: &Path, files: &Files) -> Result<()> {
    fs::create_dir_all(copy)?;
    let present = read(copy, "")?;
    for gone in present.keys().filter(|name| !files.contains_key(*name)) {
        fs::remove_file(copy.join(gone))?;
    }
    for (name, content) in
        files.iter().filter(|(name, content)| present.get(*name) != Some(content))
    {
        let path = copy.join(name);
        fs::create_dir_all(path.parent().expect("it is in the copy"))?;
        fs::write(path, content)?;
    }
    Ok(())
}

/// The first argument is the profile, and the others are the simulator's.
pub fn build_and_run() -> Result<ExitCode> {
    let mut args = env::args_os().skip(1);
    let profile = args.next().context("run `cargo simulate`")?;
    let root = Path::new(HERE).join("../..");
    let (target, copy) = (root.join("target"), root.join("target/simulation-source"));
    write(&copy, &edited_sources(&root)?)?;
    let status = Command::new(env!("CARGO"))
        .current_dir(copy)
        .args([
            "run",
            "--config",
            "tests/simulation/build.toml",
            "--package",
            "quorlock-simulation",
        ])
        .args(["--profile".into(), profile, "--target-dir".into(), target.into(), "--".into()])
        .args(args)
        .status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[test]
fn every_hook_and_planted_fault_finds_its_place_in_the_source() {
    let root = Path::new(HERE).join("../..");
    let edited = edited_sources(&root).unwrap();
    for name in edits::FAULTS.keys() {
        let switch = format!("planted({name:?})");
        assert!(edited.values().any(|it| String::from_utf8_lossy(it).contains(&switch)), "{name}");
    }
}
