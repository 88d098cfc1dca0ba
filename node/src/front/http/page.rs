//! The live page: a few files, and the JSON that its script asks for each second.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use quorlock_core::{Contender, Deadlock, Excerpt, Holder, Incident, Login, Mode, Phase, Viewer};
use quorlock_proto::{Path, Refusal, readable, words};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::host::unix_ms;
use crate::service::{Service, credentials};
use crate::transport::Caller;

/// Even if a user's text were taken for markup, it could run nothing and load nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The rows of a list that are shown at once.
const ROWS: usize = 20;

/// How long a node without a leader waits for the other members.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn routes() -> Router<Arc<Service>> {
    let file = |kind, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    let script = |text| file("text/javascript; charset=utf-8", text);
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page/script.js", script(include_str!("page/script.js")))
        .route("/page/elements.js", script(include_str!("page/elements.js")))
        .route("/page/style.css", file("text/css; charset=utf-8", include_str!("page/style.css")))
        .route("/page/overview", get(overview))
        .layer(map_response(move |response: Response| {
            std::future::ready((headers.clone(), response))
        }))
}

/// What the page's address asks for. Each number is the first row of a list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Focus {
    search: String,
    lock: Option<String>,
    locks: usize,
    holders: usize,
    waiters: usize,
}

async fn overview(
    State(service): State<Arc<Service>>,
    Extension(login): Extension<Login>,
    Query(focus): Query<Focus>,
    Extension(caller): Extension<Caller>,
) -> Response {
    let from = [credentials::address(caller.address)];
    let look = move |state: &quorlock_core::State| {
        Viewer::new(state, &login, &from, unix_ms()).map(|viewer| locks(viewer, &focus))
    };
    match tokio::join!(service.inspect(look), cluster(&service)) {
        (Ok(locks), cluster) => Json(json!({"cluster": cluster, "locks": locks})).into_response(),
        (Err(refusal), _) => (StatusCode::BAD_REQUEST, refusal.to_string()).into_response(),
    }
}

async fn cluster(service: &Service) -> Value {
    let (as_led, status) = (service.members_as_led().await, service.status());
    let reachable =
        if as_led.is_some() { Vec::new() } else { service.reachable_members(PATIENCE).await };
    let members = as_led.as_ref().unwrap_or(&status.progress.members).iter().map(|(id, member)| {
        let role = match as_led {
            None if reachable.contains(id) => "up",
            None => "silent",
            Some(_) if status.leader == Ok(*id) => "leader",
            Some(_) if !member.is_answering() => "silent",
            Some(_) if member.is_learner => "learner",
            Some(_) => "follower",
        };
        let address = status.directory.members.get(id).cloned().flatten();
        let version = status.progress.builds.get(id).map(|build| &build.release);
        json!({"id": id.to_string(), "role": role, "lag": member.lag, "address": address, "version": version})
    });
    json!({
        "id": status.progress.cluster,
        "node": status.id.to_string(),
        "version": env!("CARGO_PKG_VERSION"),
        "cluster_version": status.cluster_version,
        "problem": status.leader.as_ref().err(),
        "now_ms": unix_ms(),
        "members": members.collect::<Value>(),
        "sessions": status.counters.sessions,
        "waiters": status.counters.waiters,
        "recent": service.lock_metrics().recent,
    })
}

fn rows_from(first: usize) -> std::ops::Range<usize> {
    first..first.saturating_add(ROWS)
}

fn list<T>(excerpt: &Excerpt<T>, first: usize, item: impl Fn(&T) -> Value) -> Value {
    json!({"first": first, "step": ROWS, "total": excerpt.total, "items": excerpt.items.iter().map(item).collect::<Value>()})
}

fn locks(viewer: Viewer, focus: &Focus) -> Value {
    let part = focus.search.to_lowercase();
    let has_part = |name: &str| name.to_lowercase().contains(&part);
    let matches = |lock: &Path| {
        part.is_empty()
            || has_part(lock.as_str())
            || readable(lock.as_str()).is_some_and(|it| has_part(&it))
    };
    let summary = |lock: &&Path| {
        let lists = viewer.queue(lock, [0..1, 0..1]).ok();
        let [holders, waiters] =
            [0, 1].map(|side| lists.as_ref().map(|it| list(&it[side], 0, contender)));
        json!({"lock": name(lock), "holders": holders, "waiters": waiters})
    };
    let chosen = |text: &String| {
        chosen(viewer, text, focus).unwrap_or_else(|refusal| json!({"problem": refusal.message()}))
    };
    let root = Path::root();
    json!({
        "found": list(&viewer.longest_queues(matches, rows_from(focus.locks)), focus.locks, summary),
        "chosen": focus.lock.as_ref().map(chosen),
        "deadlocks": viewer.deadlocks(&root, unix_ms()).shown.iter().map(deadlock).collect::<Value>(),
        "history": history(viewer, &root),
    })
}

fn chosen(viewer: Viewer, text: &str, focus: &Focus) -> Result<Value, Refusal> {
    let lock: Path = text.parse()?;
    let [holders, waiters] = viewer.queue(&lock, [focus.holders, focus.waiters].map(rows_from))?;
    Ok(json!({
        "lock": name(&lock),
        "holders": list(&holders, focus.holders, contender),
        "waiters": list(&waiters, focus.waiters, contender),
        "history": history(viewer, &lock),
    }))
}

fn name(lock: &Path) -> Value {
    json!({"path": lock, "reads_as": readable(lock.as_str())})
}

/// A token can be past the integers of JavaScript.
fn holder(Holder { lock, identity, label, token, since_ms, value }: &Holder) -> Value {
    let value = String::from_utf8_lossy(value);
    json!({"lock": name(lock), "identity": identity, "label": label, "token": token.to_string(), "since_ms": since_ms, "value": value})
}

fn contender(entry: &Contender) -> Value {
    let state = match entry.phase {
        Phase::Waiting => words::WAITING,
        Phase::Granted => words::HOLDING,
        Phase::Revoked => words::REVOKED,
        Phase::Gone => words::RELEASED,
    };
    let mode = match entry.mode {
        Mode::Exclusive => words::EXCLUSIVE.into(),
        Mode::Shared => words::SHARED.into(),
        Mode::Permits { take, of } => format!("{take} of {of}"),
        Mode::Candidate => words::CANDIDATE.into(),
    };
    json!({"holder": holder(&entry.holder), "number": entry.number, "watches": entry.watches, "state": state, "mode": mode, "user": entry.user})
}

fn deadlock(Deadlock { waits }: &Deadlock) -> Value {
    let each = waits
        .iter()
        .map(|it| json!({"waiter": contender(&it.waiter), "blocker": contender(&it.blocker)}));
    each.collect()
}

fn history(viewer: Viewer, path: &Path) -> Value {
    let incident = |Incident { number, time_ms, who, what, why, holder: loser, .. }: &Incident| json!({"number": number, "time_ms": time_ms, "who": who, "what": what, "why": why, "holder": loser.as_ref().map(holder)});
    viewer.history(path).iter().rev().map(|it| incident(it)).collect()
}
