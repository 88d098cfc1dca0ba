//! The changes that `hooks.toml` and `faults.toml` make to the simulator's copy of the source.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

pub static FAULTS: LazyLock<BTreeMap<String, Fault>> =
    LazyLock::new(|| toml::from_str(include_str!("faults.toml")).expect("faults.toml is valid"));

#[derive(Deserialize)]
pub struct Fault {
    pub seed: u64,
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
struct Hooks {
    edits: Vec<Edit>,
}

#[derive(Clone, Deserialize)]
pub struct Edit {
    pub file: PathBuf,
    #[serde(flatten)]
    place: Place,
    code: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    Before(String),
    After(String),
    InsteadOf(String),
}

pub fn all() -> Vec<Edit> {
    let hooks: Hooks = toml::from_str(include_str!("hooks.toml")).expect("hooks.toml is valid");
    let planted = FAULTS.iter().flat_map(|(name, fault)| {
        let is_on = format!("quorlock_proto::host::planted({name:?})");
        let each = fault.edits.iter().cloned();
        each.map(move |edit| Edit { code: edit.code.replace("PLANTED", &is_on), ..edit })
    });
    hooks.edits.into_iter().chain(planted).collect()
}

impl Edit {
    /// Rust code goes in as one line, so that a panic in the copy names the line of the original.
    pub fn apply(&self, source: &str) -> anyhow::Result<String> {
        let is_rust = self.file.extension().is_some_and(|it| it == "rs");
        let code = match is_rust {
            true => format!(" {} ", self.code.replace('\n', " ")),
            false => self.code.clone(),
        };
        let (text, changed) = match &self.place {
            Place::Before(text) => (text, code + text),
            Place::After(text) => (text, text.clone() + &code),
            Place::InsteadOf(text) => (text, code + &"\n".repeat(text.matches('\n').count())),
        };
        let count = source.matches(text).count();
        anyhow::ensure!(
            count == 1,
            "{} has `{text}` {count} times, and an edit in tests/simulation needs it once",
            self.file.display()
        );
        Ok(source.replace(text, &changed))
    }
}
