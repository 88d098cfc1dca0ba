//! The protocol between members: gRPC calls that carry the project's own [`messages`].

mod link;
mod messages;
mod network;
mod pipeline;
mod relay;
mod server;
mod strain;
mod thrift;
mod transfer;

pub(super) use self::link::Dialer;
pub(super) use self::network::Network;
pub(crate) use self::relay::{Intake, NoRelay, Relay};
pub(super) use self::server::routes;
pub(crate) use self::strain::Strains;

mod wire {
    tonic::include_proto!("quorlock.peer");
}
