//! Stands in for `transport.rs`.

use std::net::SocketAddr;

use quorlock_proto::host::{self, process};
use tonic::service::Routes;

use crate::Error;
use crate::lifecycle::Lifecycle;

pub(crate) type Listener = SocketAddr;

pub(crate) async fn bind(address: &str) -> Result<Listener, Error> {
    Ok(address.parse().expect("the simulator uses numeric addresses"))
}

pub(crate) fn check_exposure(listener: &Listener, _: bool) -> Result<SocketAddr, Error> {
    Ok(*listener)
}

pub(crate) fn serve(listener: Listener, routes: Routes, lifecycle: &Lifecycle) {
    let stopping = lifecycle.stopping();
    process().listen(&listener.to_string(), Some(routes));
    host::spawn(async move {
        stopping.await;
        process().listen(&listener.to_string(), None);
    });
}
