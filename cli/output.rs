//! Printing. `println!` panics on a closed pipe, so nothing here uses it.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use quorlock_client::{Holder, Stat};
use serde_json::{Value, json};

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `json` if that was asked for, and otherwise each line of `text`.
    pub fn print(
        self,
        json: Value,
        text: impl IntoIterator<Item = impl Display>,
    ) -> io::Result<()> {
        if self.json { say(json) } else { text.into_iter().try_for_each(say) }
    }
}

/// Lines up the columns, which have tabs between them. Users' text must be escaped first.
pub fn table(rows: impl IntoIterator<Item = String>) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    let mut aligned = tabwriter::TabWriter::new(&mut bytes);
    rows.into_iter().try_for_each(|row| writeln!(aligned, "{row}"))?;
    aligned.flush()?;
    Ok(String::from_utf8_lossy(&bytes).lines().map(|line| line.trim_end().into()).collect())
}

pub fn or_dash(cell: Option<impl Display>) -> String {
    cell.map_or("-".into(), |cell| cell.to_string())
}

/// The time since then, in whole seconds.
pub fn age(since: SystemTime) -> impl Display {
    humantime::format_duration(Duration::from_secs(since.elapsed().unwrap_or_default().as_secs()))
}

/// A line of the result, on standard output.
pub fn say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", harmless(line))
}

/// A line for the person, on standard error.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "quorlock: {}", harmless(line));
}

/// Spells out what would command a terminal or reorder its text, in a form that JSON reads back.
fn harmless(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match reorders || c.is_control() && !matches!(c, '\n' | '\t') {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

pub fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn stat_json(stat: &Stat) -> Value {
    json!({
        "version": stat.version,
        "children_version": stat.children_version,
        "created_zxid": stat.created_zxid.get(),
        "modified_zxid": stat.modified_zxid.get(),
        "children_zxid": stat.children_zxid.get(),
        "created_ms": unix_ms(stat.created),
        "modified_ms": unix_ms(stat.modified),
        "owner_session": stat.owner.map(|session| session.get()),
        "value_length": stat.value_length,
        "children": stat.children,
    })
}

pub fn holder_json(holder: &Holder) -> Value {
    let json = json!({
        "host": holder.host,
        "pid": holder.pid,
        "label": holder.label,
        "token": holder.token.get(),
        "since_ms": unix_ms(holder.since),
    });
    crate::value::add_to_json(json, &holder.value)
}
