//! `quorlock who`

use std::io::{self, IsTerminal, Write};
use std::iter::once;
use std::num::NonZeroUsize;
use std::time::Duration;

use quorlock_client::{Client, Contender, Error, Incident, IncidentKind, Path, Queue, Survey};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::contenders::{self, party_cells, party_json, process};
use crate::output::{Format, age, holder_json, note, or_dash, say, table, unix_ms};
use crate::signals::Signals;

const WATCH_PERIOD: Duration = Duration::from_millis(500);

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";

/// Show who holds each lock at and below a path, who waits, and the recent history
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "/")]
    path: Path,

    /// Show up to this many holders and waiters
    #[arg(long, default_value = "200", value_name = "N")]
    limit: NonZeroUsize,

    /// Show all of them
    #[arg(long, conflicts_with = "limit")]
    all: bool,

    /// Go on where an earlier page ended
    #[arg(long, value_name = "NEXT")]
    from: Option<String>,

    /// Show it again when it has changed, until interrupted
    #[arg(long)]
    watch: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let work = async |client: &Client| match args.watch {
        true => Signals::catch()?.or(args.follow(client)).await.unwrap_or(Ok(())),
        false => Ok(args.print(&args.read(client).await?)?),
    };
    args.connection.session(work).await
}

impl Args {
    async fn read(&self, client: &Client) -> Result<Survey, Error> {
        let limit = if self.all { usize::MAX } else { self.limit.get() };
        client.who_page(&self.path, self.from.as_deref(), limit).await
    }

    async fn follow(&self, client: &Client) -> anyhow::Result<()> {
        let (redraws, mut shown) = (io::stdout().is_terminal() && !self.format.json, None);
        loop {
            match self.read(client).await {
                Ok(survey) if redraws || shown.as_ref() != Some(&survey) => {
                    if !self.format.json {
                        io::stdout().write_all(if redraws { CLEAR_SCREEN } else { b"\n" })?;
                    }
                    self.print(shown.insert(survey))?;
                }
                Ok(_) => {}
                Err(outage @ Error::Unavailable(_)) => note(outage),
                Err(other) => return Err(other.into()),
            }
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }

    fn print(&self, Survey { locks, history, next, .. }: &Survey) -> io::Result<()> {
        if self.format.json {
            let each =
                |entries: &[Contender]| entries.iter().map(contenders::json).collect::<Value>();
            let lock = |it: &Queue| json!({"path": it.path, "holders": each(&it.holders), "waiters": each(&it.waiters)});
            let locks: Value = locks.iter().map(lock).collect();
            let history: Value = history.iter().map(incident_json).collect();
            return say(json!({"locks": locks, "history": history, "next": next}));
        }
        let heading = "LOCK\tSTATE\tMODE\tHOST\tPID\tAGE\tTOKEN\tSESSION\tLABEL".into();
        let mut lines = table(once(heading).chain(locks.iter().flat_map(rows)))?;
        if locks.is_empty() {
            lines = vec![format!("No lock is held at or below {:?}.", self.path)];
        }
        if !history.is_empty() {
            let heading = "\nWHEN\tWHAT\tLOCK\tTOKEN\tWHO\tPID\tWHY".into();
            lines.extend(table(once(heading).chain(history.iter().map(incident_row)))?);
        }
        lines.into_iter().try_for_each(say)?;
        if let Some(next) = next {
            note(format_args!("there may be more; pass --all, or --from {next}"));
        }
        Ok(())
    }
}

/// Each names its lock, so that `grep` finds whole rows.
fn rows(lock: &Queue) -> impl Iterator<Item = String> {
    lock.holders.iter().chain(&lock.waiters).map(|entry @ Contender { holder, .. }| {
        let mode = match contenders::mode(entry) {
            (_, Some((take, of))) => format!("{take} of {of}"),
            (name, None) => name.into(),
        };
        let [host, pid] =
            process(entry.user.as_deref(), &holder.host, holder.pid, entry.is_zookeeper);
        let (path, state, label) =
            (lock.path.escape_debug(), contenders::state(entry), holder.label.escape_debug());
        let (age, token, session) = (age(holder.since), holder.token, or_dash(entry.session));
        format!("{path}\t{state}\t{mode}\t{host}\t{pid}\t{age}\t{token}\t{session}\t{label}")
    })
}

fn incident_row(Incident { time, who, what, why, holder, .. }: &Incident) -> String {
    let [host, pid] = party_cells(who);
    let lock = or_dash(holder.as_ref().map(|it| it.path.escape_debug()));
    let (when, token) =
        (humantime::format_rfc3339_seconds(*time), or_dash(holder.as_ref().map(|it| it.token)));
    format!(
        "{when}\t{}\t{lock}\t{token}\t{host}\t{pid}\t{}",
        what.escape_debug(),
        why.escape_debug()
    )
}

fn incident_json(incident: &Incident) -> Value {
    let kind = match incident.kind {
        IncidentKind::Eviction => "eviction",
        IncidentKind::Expiry => "expiry",
        IncidentKind::MaximumHold => "maximum_hold",
        IncidentKind::Administration => "administration",
        _ => "other",
    };
    json!({
        "number": incident.number,
        "time_ms": unix_ms(incident.time),
        "kind": kind,
        "who": party_json(&incident.who),
        "what": incident.what,
        "why": incident.why,
        "path": incident.holder.as_ref().map(|holder| &holder.path),
        "holder": incident.holder.as_ref().map(holder_json),
    })
}
