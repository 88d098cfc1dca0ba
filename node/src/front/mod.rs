//! Front ends. Each translates a protocol to and from the service, and decides nothing.

pub(crate) mod grpc;
#[cfg(not(simulation))]
pub(crate) mod http;
pub(crate) mod zookeeper;

use std::time::Duration;

use quorlock_core::Login;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{Extensions, HeaderMap};

use crate::service::{Denied, Service, credentials};
use crate::transport::Caller;

/// A connection that has not said what it wants by then is closed.
const HELLO_PATIENCE: Duration = Duration::from_secs(10);

/// Who makes an HTTP request, which a gRPC call is too.
fn admit(service: &Service, headers: &HeaderMap, extensions: &Extensions) -> Result<Login, Denied> {
    service.admit(|| {
        let chain = extensions.get().and_then(|caller: &Caller| caller.certificates.as_deref());
        let header = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        credentials::of_call(header, chain)
    })
}
