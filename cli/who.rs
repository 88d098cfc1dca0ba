//! `quorlock who`

use std::io::{self, IsTerminal, Write};
use std::iter::once;
use std::num::NonZeroUsize;
use std::time::Duration;

use quorlock_client::{
    Client, Code, Contender, Deadlock, Error, Incident, IncidentKind, Mode, Path, Queue, Survey,
    Wait, readable,
};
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
    async fn read(&self, client: &Client) -> Result<(Survey, Vec<Deadlock>), Error> {
        let limit = if self.all { usize::MAX } else { self.limit.get() };
        let listing = client.who_page(&self.path, self.from.as_deref(), limit).await?;
        match client.deadlocks(&self.path).await {
            // A node of release 0.1.0 does not know the question.
            Err(error) if error.code() == Some(Code::InvalidArgument) => Ok((listing, Vec::new())),
            deadlocks => Ok((listing, deadlocks?)),
        }
    }

    async fn follow(&self, client: &Client) -> anyhow::Result<()> {
        let (redraws, mut shown) = (io::stdout().is_terminal() && !self.format.json, None);
        loop {
            match self.read(client).await {
                Ok(listing) if redraws || shown.as_ref() != Some(&listing) => {
                    if !self.format.json {
                        io::stdout().write_all(if redraws { CLEAR_SCREEN } else { b"\n" })?;
                    }
                    self.print(shown.insert(listing))?;
                }
                Ok(_) => {}
                Err(outage @ Error::Unavailable(_)) => note(outage),
                Err(other) => return Err(other.into()),
            }
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }

    fn print(&self, (listing, deadlocks): &(Survey, Vec<Deadlock>)) -> io::Result<()> {
        let Survey { locks, history, next, .. } = listing;
        if self.format.json {
            let each =
                |entries: &[Contender]| entries.iter().map(contenders::json).collect::<Value>();
            let lock = |it: &Queue| json!({"path": it.path, "reads_as": readable(&it.path), "rival_recipes": has_rival_holders(it), "holders": each(&it.holders), "waiters": each(&it.waiters)});
            let locks: Value = locks.iter().map(lock).collect();
            let history: Value = history.iter().map(incident_json).collect();
            let deadlocks: Value = deadlocks.iter().map(deadlock_json).collect();
            return say(
                json!({"locks": locks, "deadlocks": deadlocks, "history": history, "next": next}),
            );
        }
        let heading = "LOCK\tSTATE\tMODE\tHOST\tPID\tAGE\tTOKEN\tSESSION\tLABEL".into();
        let mut lines = table(once(heading).chain(locks.iter().flat_map(rows)))?;
        if locks.is_empty() {
            lines = vec![format!("No lock is held at or below {:?}.", self.path)];
        }
        let escaped: Vec<_> = locks.iter().filter_map(escaped_row).collect();
        if !escaped.is_empty() {
            lines.extend(table(once("\nLOCK\tREADS AS".into()).chain(escaped))?);
        }
        let leaders =
            locks.iter().flat_map(|it| &it.holders).filter(|it| matches!(it.mode, Mode::Candidate));
        let leaders: Vec<_> = leaders.map(leader_row).collect();
        if !leaders.is_empty() {
            lines.extend(table(once("\nELECTION\tLEADER'S VALUE".into()).chain(leaders))?);
        }
        for Queue { path, .. } in locks.iter().filter(|it| has_rival_holders(it)) {
            lines.push(format!("\nSeveral hold {path}, because their recipes do not exclude each other. Use only one."));
        }
        for Deadlock { waits, .. } in deadlocks {
            lines.push("\nPossible deadlock: these clients wait for one another.".into());
            let heading = "HOST\tPID\tWAITS FOR\tAGE\tBEHIND HOST\tPID\tTOKEN".into();
            lines.extend(table(once(heading).chain(waits.iter().map(wait_row)))?);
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

fn has_rival_holders(lock: &Queue) -> bool {
    lock.holders.len() > 1 && lock.holders.iter().any(|it| matches!(it.mode, Mode::Exclusive))
}

/// Each names its lock, so that `grep` finds whole rows.
fn rows(lock: &Queue) -> impl Iterator<Item = String> {
    lock.holders.iter().chain(&lock.waiters).map(|entry @ Contender { holder, .. }| {
        let mode = match contenders::mode(entry) {
            (_, Some((take, of))) => format!("{take} of {of}"),
            (name, None) => name.into(),
        };
        let [host, pid] = process_of(entry);
        let (path, state, label) =
            (lock.path.escape_debug(), contenders::state(entry), holder.label.escape_debug());
        let (age, token, session) = (age(holder.since), holder.token, or_dash(entry.session));
        format!("{path}\t{state}\t{mode}\t{host}\t{pid}\t{age}\t{token}\t{session}\t{label}")
    })
}

fn process_of(entry @ Contender { holder, .. }: &Contender) -> [String; 2] {
    process(entry.user.as_deref(), &holder.host, holder.pid, entry.is_zookeeper)
}

/// The main table has the name as other commands take it.
fn escaped_row(lock: &Queue) -> Option<String> {
    let shown = readable(&lock.path)?;
    let is_plain = |c: &char| "\"'\\".contains(*c);
    let each =
        shown.chars().map(|c| if is_plain(&c) { c.into() } else { c.escape_debug().to_string() });
    Some(format!("{}\t{}", lock.path.escape_debug(), each.collect::<String>()))
}

fn leader_row(Contender { holder, .. }: &Contender) -> String {
    format!(
        "{}\t{}",
        holder.path.escape_debug(),
        String::from_utf8_lossy(&holder.value).escape_debug()
    )
}

fn wait_row(Wait { waiter, blocker, .. }: &Wait) -> String {
    let ([host, pid], [other_host, other_pid]) = (process_of(waiter), process_of(blocker));
    let (lock, age) = (waiter.holder.path.escape_debug(), age(waiter.holder.since));
    format!("{host}\t{pid}\t{lock}\t{age}\t{other_host}\t{other_pid}\t{}", blocker.holder.token)
}

fn deadlock_json(deadlock: &Deadlock) -> Value {
    let wait = |it: &Wait| json!({"waiter": contenders::json(&it.waiter), "blocker": contenders::json(&it.blocker)});
    json!({"waits": deadlock.waits.iter().map(wait).collect::<Value>()})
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
