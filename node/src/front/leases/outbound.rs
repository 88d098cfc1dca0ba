//! The bodies of the answers. A token is a text, since it can be past the integers of JavaScript and jq.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use quorlock_core::{AcquisitionStatus, Holder, Revocation};
use quorlock_proto::host::now;
use quorlock_proto::{Code, Refusal};
use serde_json::{Value, json};

use crate::service::Denied;
use crate::service::leases::{Failure, Lease};

pub(super) fn grant(status: &AcquisitionStatus) -> Value {
    json!({"token": status.token.to_string(), "slots": status.slots})
}

pub(super) fn lease(lease: &Lease, arrived: Duration) -> Value {
    let (mut body, answered) = (grant(&lease.status), now().min(lease.valid_until));
    // This node's clock and the caller's may each be 5% off.
    let waited = answered.saturating_sub(arrived) * 9 / 10;
    body["lease"] = lease.handle.to_string().into();
    body["waited_ms"] = (waited.as_millis() as u64).into();
    body["valid_ms"] = ((lease.valid_until - answered).as_millis() as u64).into();
    body
}

pub(super) fn holder(Holder { lock, identity, label, token, since_ms, .. }: &Holder) -> Value {
    json!({
        "lock": lock,
        "host": identity.host,
        "pid": identity.pid,
        "label": label,
        "token": token.to_string(),
        "since_ms": since_ms,
    })
}

pub(super) struct Problem(StatusCode, Value);

impl Problem {
    fn new(status: StatusCode, error: &str, message: &str, is_retryable: bool) -> Self {
        Self(status, json!({"error": error, "message": message, "retryable": is_retryable}))
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.1[field] = value;
        self
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some(crate::front::CHALLENGE);
        (self.0, challenge, Json(self.1)).into_response()
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let taken = |error, message, by: Option<Box<Holder>>| {
            Self::new(StatusCode::CONFLICT, error, message, true)
                .with("holder", by.as_deref().map(holder).into())
        };
        let lost = |reason: &str, message| {
            Self::new(StatusCode::GONE, "lost", message, false).with("reason", reason.into())
        };
        match failure {
            Failure::Busy(by) => {
                taken("busy", "the lock is taken; give wait_ms to wait for it", Some(by))
            }
            Failure::TimedOut(by) => taken("timed_out", "the wait for the lock ran out", by),
            Failure::Lost(Some(Revocation::Eviction)) => {
                lost("evicted", "the holder was evicted; stop the work, and then release the lease")
            }
            Failure::Lost(_) => {
                lost("ended", "the lease has run out or was released; stop the work")
            }
            Failure::Refused(refusal) => refusal.into(),
            Failure::Unavailable(cause) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", &cause, true)
            }
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code() {
            Code::InvalidArgument | Code::InvalidPath => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::Recovering | Code::UpgradeNeeded => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, &refusal.code().name(), refusal.message(), refusal.is_retryable())
    }
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Refused(refusal) => refusal.into(),
            Denied::Unavailable(cause) => Failure::Unavailable(cause).into(),
        }
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        let status = match rejection.status() {
            StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
            other => other,
        };
        Self::new(status, &Code::InvalidArgument.name(), &rejection.body_text(), false)
    }
}
