//! Stands in for `transport.rs`.

use std::net::SocketAddr;

use quorlock_proto::host::{self, process};
use tonic::service::Routes;

use crate::lifecycle::Lifecycle;
use crate::tls::Door;
use crate::{Config, Error};

pub(crate) type Listener = SocketAddr;

pub(crate) async fn bind(address: &str) -> Result<Listener, Error> {
    Ok(address.parse().expect("the simulator uses numeric addresses"))
}

pub(crate) fn check_exposure(listener: &Listener, _: &Config) -> Result<SocketAddr, Error> {
    Ok(*listener)
}

pub(crate) fn serve(listener: Listener, _: Option<Door>, routes: Routes, lifecycle: &Lifecycle) {
    let stopping = lifecycle.stopping();
    process().listen(&listener.to_string(), Some(routes));
    host::spawn(async move {
        stopping.await;
        process().listen(&listener.to_string(), None);
    });
}
