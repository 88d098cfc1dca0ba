//! Locks over plain HTTP, as `proto/openapi.yaml` describes them.

mod inbound;
mod outbound;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::header::ORIGIN;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use quorlock_core::Login;
use quorlock_proto::host::now;
use quorlock_proto::{Code, Refusal};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::inbound::{AcquireBody, LeaseBody, LockBody};
use self::outbound::Problem;
use crate::service::leases::Leases;
use crate::service::{Service, credentials};
use crate::transport::Caller;

/// Far more than the longest name and label take.
const MAX_BODY_BYTES: usize = 64 << 10;

type Answer = Result<Json<Value>, Problem>;

pub(crate) fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route("/v1/acquire", post(acquire))
        .route("/v1/renew", post(renew))
        .route("/v1/release", post(release))
        .route("/v1/inspect", post(inspect))
        .route("/v1/holders", post(holders))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(service)
}

/// A request that has been let in, with its caller's address.
struct Call<T>(Leases, T, std::net::IpAddr);

impl<T: DeserializeOwned> FromRequest<Arc<Service>> for Call<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, Problem> {
        let login = match admit(service, &request) {
            Ok(login) => login,
            Err(problem) => {
                // An answer before the body has come resets an HTTP/2 stream, and curl then drops the answer.
                _ = Bytes::from_request(request, service).await;
                return Err(problem);
            }
        };
        let caller = request.extensions().get().cloned();
        let Caller { address, budget, .. } = caller.expect("every call has come over a connection");
        let Json(body) = Json::from_request(request, service).await?;
        let (service, ip) = (service.clone(), address.ip().to_canonical());
        Ok(Self(
            Leases { service, login, address: credentials::address(address), budget },
            body,
            ip,
        ))
    }
}

fn admit(service: &Service, request: &Request) -> Result<Login, Problem> {
    // A browser sends this with every POST, even to a name that has been rebound to this host, and
    // would add the credentials that it has for the live page. Nor can a form send JSON.
    if request.headers().contains_key(ORIGIN) {
        let problem = "a web page may not call this; call it from a server, with no Origin header";
        return Err(Refusal::new(Code::PermissionDenied, problem).into());
    }
    Ok(super::admit(service, request.headers(), request.extensions())?)
}

async fn acquire(Call(leases, body, from): Call<AcquireBody>) -> Answer {
    let (arrived, wanted) = (now(), body.wanted(&leases.login, from)?);
    Ok(outbound::lease(&leases.acquire(wanted).await?, arrived).into())
}

async fn renew(Call(leases, body, _): Call<LeaseBody>) -> Answer {
    let arrived = now();
    Ok(outbound::lease(&leases.renew(body.lease.parse()?).await?, arrived).into())
}

async fn release(Call(leases, body, _): Call<LeaseBody>) -> Answer {
    Ok(json!({"was_held": leases.release(body.lease.parse()?).await?}).into())
}

async fn inspect(Call(leases, body, _): Call<LeaseBody>) -> Answer {
    Ok(outbound::grant(&leases.inspect(body.lease.parse()?).await?).into())
}

async fn holders(Call(leases, body, _): Call<LockBody>) -> Answer {
    let holders = leases.holders(&body.lock.path()?).await?;
    Ok(json!({"holders": holders.iter().map(outbound::holder).collect::<Value>()}).into())
}
