//! Plain HTTP, for supervisors and load balancers. The health checks need no credential.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use tonic::service::Routes;

use crate::service::{Denied, Service};

pub(crate) fn routes(service: Arc<Service>) -> Routes {
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/status", get(status));
    router.with_state(service).into()
}

async fn readiness(State(service): State<Arc<Service>>) -> impl IntoResponse {
    match service.status().leader {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "no quorum\n"),
    }
}

#[derive(Serialize)]
struct Summary {
    id: u64,
    cluster: Option<String>,
    leader: Option<u64>,
    problem: Option<String>,
    version: &'static str,
}

async fn status(
    State(service): State<Arc<Service>>,
    request: Request,
) -> Result<Json<Summary>, Denied> {
    super::admit(&service, request.headers(), request.extensions())?;
    let status = service.status();
    Ok(Json(Summary {
        id: status.id,
        cluster: status.progress.cluster,
        leader: status.leader.as_ref().ok().copied(),
        problem: status.leader.err(),
        version: env!("CARGO_PKG_VERSION"),
    }))
}

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        match self {
            Self::Refused(refusal) => {
                let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="quorlock""#)];
                (StatusCode::UNAUTHORIZED, challenge, format!("{refusal}\n")).into_response()
            }
            Self::Unavailable(cause) => {
                (StatusCode::SERVICE_UNAVAILABLE, cause + "\n").into_response()
            }
        }
    }
}
