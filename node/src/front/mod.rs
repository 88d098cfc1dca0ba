//! Front ends. Each translates a protocol to and from the service, and decides nothing.

pub(crate) mod grpc;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(feature = "http")]
pub(crate) mod leases;
#[cfg(feature = "zookeeper")]
pub(crate) mod zookeeper;

use std::time::Duration;

use quorlock_core::Login;
use tonic::codegen::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use tonic::codegen::http::{Extensions, HeaderMap, HeaderName};

use crate::service::{Denied, Service, credentials};
use crate::shown::Shown;
use crate::transport::Caller;

/// A connection that has not said what it wants by then is closed.
const HELLO_PATIENCE: Duration = Duration::from_secs(10);

/// Asks an HTTP client for a user's name and secret.
const CHALLENGE: [(HeaderName, &str); 1] = [(WWW_AUTHENTICATE, r#"Basic realm="quorlock""#)];

/// Who makes an HTTP request, which a gRPC call is too.
fn admit(service: &Service, headers: &HeaderMap, extensions: &Extensions) -> Result<Login, Denied> {
    let shown = extensions.get().map_or(&Shown::Nothing, |caller: &Caller| &caller.shown);
    let header = || headers.get(AUTHORIZATION).map(|value| value.as_bytes());
    service.admit_from(shown, || credentials::of_call(header(), shown))
}
