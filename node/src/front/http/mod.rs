//! Plain HTTP, for supervisors, Prometheus and browsers. It changes nothing, and only the health
//! checks need no credential.

mod metrics;
mod page;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use serde::Serialize;

use crate::service::{Denied, Readiness, Service};

pub(crate) fn routes(service: Arc<Service>) -> Router {
    let router = page::routes()
        .route_layer(from_fn_with_state(service.clone(), require_current_users))
        .route("/status", get(status))
        .route("/metrics", get(metrics::scrape))
        .route_layer(from_fn_with_state(service.clone(), admit))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/v1/{*call}", any(no_such_call));
    router.with_state(service)
}

/// Passes the caller's login on to the handler.
async fn admit(
    State(service): State<Arc<Service>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Denied> {
    let login = super::admit(&service, request.headers(), request.extensions())?;
    request.extensions_mut().insert(login);
    Ok(next.run(request).await)
}

/// The status and the metrics go without, since they are needed most in an outage. They then name nothing.
async fn require_current_users(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Result<Response, Denied> {
    service.check_users_are_current()?;
    Ok(next.run(request).await)
}

async fn no_such_call() -> impl IntoResponse {
    let text = "there is no such call here; a node serves locks over HTTP only with --http-locks\n";
    (StatusCode::NOT_FOUND, text)
}

async fn readiness(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let now = service.readiness();
    let code =
        if now == Readiness::Ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{}\n", now.explanation()))
}

#[derive(Serialize)]
struct Summary {
    id: u64,
    cluster: Option<String>,
    leader: Option<u64>,
    problem: Option<String>,
    readiness: &'static str,
    version: &'static str,
    cluster_version: u32,
}

async fn status(State(service): State<Arc<Service>>) -> Json<Summary> {
    let status = service.status();
    Json(Summary {
        id: status.id,
        cluster: status.progress.cluster,
        leader: status.leader.as_ref().ok().copied(),
        problem: status.leader.err(),
        readiness: status.readiness.name(),
        version: env!("CARGO_PKG_VERSION"),
        cluster_version: status.cluster_version,
    })
}

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        match self {
            Self::Refused(refusal) => {
                (StatusCode::UNAUTHORIZED, super::CHALLENGE, format!("{refusal}\n")).into_response()
            }
            Self::Unavailable(cause) => {
                (StatusCode::SERVICE_UNAVAILABLE, cause + "\n").into_response()
            }
        }
    }
}
