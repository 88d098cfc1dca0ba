//! The live page: three files, and the JSON that its script asks for each second.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use quorlock_core::{Contender, Deadlock, Holder, Incident, Login, Mode, Phase, Viewer};
use quorlock_proto::{Path, Refusal};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::host::unix_ms;
use crate::service::{Service, credentials};
use crate::transport::Caller;

/// Even if a user's text were taken for markup, it could run nothing and load nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const LOCKS_SHOWN: usize = 10;
const ENTRIES_SHOWN: usize = 50;

pub(super) fn routes() -> Router<Arc<Service>> {
    let file = |kind, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route(
            "/page/script.js",
            file("text/javascript; charset=utf-8", include_str!("page/script.js")),
        )
        .route("/page/style.css", file("text/css; charset=utf-8", include_str!("page/style.css")))
        .route("/page/overview", get(overview))
        .layer(map_response(move |response: Response| {
            std::future::ready((headers.clone(), response))
        }))
}

#[derive(Deserialize)]
struct Focus {
    under: Option<String>,
    /// The most contended one by default.
    lock: Option<String>,
}

async fn overview(
    State(service): State<Arc<Service>>,
    Extension(login): Extension<Login>,
    Query(focus): Query<Focus>,
    Extension(caller): Extension<Caller>,
) -> Response {
    let from = [credentials::address(caller.address)];
    let look = move |state: &quorlock_core::State| {
        locks(Viewer::new(state, &login, &from, unix_ms())?, focus)
    };
    match tokio::join!(service.inspect(look), cluster(&service)) {
        (Ok(locks), cluster) => Json(json!({"cluster": cluster, "locks": locks})).into_response(),
        (Err(refusal), _) => (StatusCode::BAD_REQUEST, refusal.to_string()).into_response(),
    }
}

async fn cluster(service: &Service) -> Value {
    let (as_led, status) = (service.members_as_led().await, service.status());
    let members = as_led.as_ref().unwrap_or(&status.progress.members).iter().map(|(id, member)| {
        let role = match as_led {
            _ if status.leader == Ok(*id) => "leader",
            None => "unknown",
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

fn locks(viewer: Viewer, Focus { under, lock }: Focus) -> Result<Value, Refusal> {
    let under = under.map_or(Ok(Path::root()), |text| text.parse())?;
    let (longest, count) = viewer.longest_queues(&under, LOCKS_SHOWN);
    let lock = lock.map(|text| text.parse::<Path>()).transpose()?;
    let lock = lock.or_else(|| longest.first().map(|summary| summary.head.holder.lock.clone()));
    let mut queue = match &lock {
        Some(lock) => viewer.locks(lock, None, ENTRIES_SHOWN + 1)?.contenders,
        None => Vec::new(),
    };
    queue.retain(|entry| Some(&entry.holder.lock) == lock.as_ref());
    let longest = longest.iter().map(|summary| {
        json!({"head": contender(&summary.head), "waiters": summary.waiters, "waiting_since_ms": summary.waiting_since_ms})
    });
    Ok(json!({
        "count": count,
        "crowds": longest.collect::<Value>(),
        "lock": lock,
        "queue": queue.iter().take(ENTRIES_SHOWN).map(contender).collect::<Value>(),
        "has_more": queue.len() > ENTRIES_SHOWN,
        "deadlocks": viewer.deadlocks(&under, unix_ms()).shown.iter().map(deadlock).collect::<Value>(),
        "history": viewer.history(&under).iter().rev().map(|it| incident(it)).collect::<Value>(),
    }))
}

/// A token can be past the integers of JavaScript.
fn holder(Holder { lock, identity, label, token, since_ms, .. }: &Holder) -> Value {
    json!({"lock": lock, "identity": identity, "label": label, "token": token.to_string(), "since_ms": since_ms})
}

fn contender(entry: &Contender) -> Value {
    let state = match entry.phase {
        Phase::Waiting => "waiting",
        Phase::Granted => "holding",
        Phase::Revoked => "revoked",
        Phase::Gone => "released",
    };
    let mode = match entry.mode {
        Mode::Exclusive => "exclusive".into(),
        Mode::Shared => "shared".into(),
        Mode::Permits { take, of } => format!("{take} of {of}"),
        Mode::Candidate => "candidate".into(),
    };
    json!({"holder": holder(&entry.holder), "number": entry.number, "watches": entry.watches, "state": state, "mode": mode})
}

fn deadlock(Deadlock { waits }: &Deadlock) -> Value {
    let each = waits.iter().map(
        |it| json!({"waiter": holder(&it.waiter.holder), "blocker": holder(&it.blocker.holder)}),
    );
    each.collect()
}

fn incident(Incident { time_ms, who, what, why, holder: loser, .. }: &Incident) -> Value {
    json!({"time_ms": time_ms, "who": who, "what": what, "why": why, "holder": loser.as_ref().map(holder)})
}
