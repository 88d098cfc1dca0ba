//! Which step of a call has failed: the name, the connection or TLS.

use std::error::Error;
use std::io;

use tonic::Status;

/// A host name has no address.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the name {name} was not found: {cause}")]
pub struct NameNotFound {
    pub(crate) name: String,
    pub(crate) cause: String,
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |cause| (*cause).source())
}

fn has_kind(status: &Status, kind: io::ErrorKind) -> bool {
    causes(status).any(|cause| cause.downcast_ref().is_some_and(|it: &io::Error| it.kind() == kind))
}

/// The step that failed and why, or else what the other end said.
pub fn explain(status: &Status) -> String {
    match causes(status).last() {
        None => status.message().into(),
        Some(cause) if cause.is::<NameNotFound>() => cause.to_string(),
        // rustls reports all its faults under this kind.
        Some(cause) if has_kind(status, io::ErrorKind::InvalidData) => {
            format!("TLS failed: {cause}")
        }
        Some(cause) => format!("the connection failed: {cause}"),
    }
}

/// Whether the host is up, and nothing listens on the port.
pub fn was_refused(status: &Status) -> bool {
    has_kind(status, io::ErrorKind::ConnectionRefused)
}
