//! Front ends. Each translates a protocol to and from the service, and decides nothing.

pub(crate) mod grpc;
