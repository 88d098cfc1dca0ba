//! Printing. `println!` panics on a closed pipe, so nothing here uses it.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::SystemTime;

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

/// A line of the result, on standard output.
pub fn say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// A line for the person, on standard error.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "quorlock: {line}");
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
