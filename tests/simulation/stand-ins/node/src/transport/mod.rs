//! Stands in for `transport`.

use std::net::SocketAddr;

use quorlock_proto::host::process;
use tonic::service::Routes;

use crate::budgets::{Budgets, ConnectionBudget};
use crate::shown::Shown;
use crate::threads::Thread;
use crate::tls::Door;
use crate::{Config, Error, Port};

pub(crate) type Listener = SocketAddr;

#[derive(PartialEq)]
pub(crate) enum Calls {
    Grpc,
    Http,
}

/// No simulated gRPC call has one.
#[derive(Clone)]
pub(crate) struct Caller {
    pub address: SocketAddr,
    pub shown: Shown,
    pub budget: ConnectionBudget,
}

impl Caller {
    pub fn has_been_read(&self) {}
}

pub(crate) async fn bind(address: &str) -> Result<Listener, Error> {
    Ok(address.parse().expect("the simulator uses numeric addresses"))
}

pub(crate) fn check_exposure(
    listener: &Listener,
    _: Port,
    _: &Config,
) -> Result<SocketAddr, Error> {
    Ok(*listener)
}

pub(crate) fn hand_to(_: &Thread, listener: Listener) -> Result<Listener, Error> {
    Ok(listener)
}

pub(crate) fn serve(
    listener: Listener,
    _: Option<Door>,
    (calls, mut routes): (Calls, Routes),
    budgets: &Budgets,
) {
    if calls == Calls::Http {
        let budget = ConnectionBudget::unlimited(budgets.lifecycle());
        let caller = Caller { address: listener, shown: Shown::Nothing, budget };
        routes = routes.into_axum_router().layer(axum::Extension(caller)).into();
    }
    let stopping = budgets.lifecycle().stopping();
    process().listen(&listener.to_string(), Some(routes));
    quorlock_proto::host::spawn(async move {
        stopping.await;
        process().listen(&listener.to_string(), None);
    });
}
