//! `quorlock sessions`

use quorlock_client::SessionSummary;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::contenders::{self, party_cells, party_json};
use crate::output::{Format, age, say, table, unix_ms};

/// List the open sessions, and what each holds and waits for
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (mut sessions, own) = args
        .connection
        .session(async |client| Ok((client.sessions().await?, client.session_id())))
        .await?;
    sessions.retain(|session| Some(session.id) != own);
    if args.format.json {
        return Ok(sessions.iter().map(json).try_for_each(say)?);
    }
    let heading = "SESSION\tHOST\tPID\tAGE\tTIMEOUT\tLOCKS".into();
    let rows = std::iter::once(heading).chain(sessions.iter().flat_map(rows));
    Ok(table(rows)?.into_iter().try_for_each(say)?)
}

fn rows(session: &SessionSummary) -> Vec<String> {
    let [host, pid] = party_cells(&session.party);
    let timeout = humantime::format_duration(session.timeout);
    let barred = if session.is_barred { ", not renewed" } else { "" };
    let entries = session.contenders.iter();
    let mut locks = entries
        .map(|entry| format!("{} {}", contenders::state(entry), entry.holder.path.escape_debug()))
        .chain(session.more.then(|| "and more".into()));
    let (id, age, first) = (session.id, age(session.opened), locks.next().unwrap_or("-".into()));
    let first = format!("{id}\t{host}\t{pid}\t{age}\t{timeout}{barred}\t{first}");
    std::iter::once(first).chain(locks.map(|lock| format!("\t\t\t\t\t{lock}"))).collect()
}

fn json(session: &SessionSummary) -> Value {
    let mut json = party_json(&session.party);
    json["session"] = json!(session.id);
    json["opened_ms"] = json!(unix_ms(session.opened));
    json["timeout_ms"] = json!(session.timeout.as_millis() as u64);
    json["barred"] = json!(session.is_barred);
    json["entries"] = session.contenders.iter().map(contenders::json).collect();
    json["more"] = json!(session.more);
    json
}
