//! What the simulator provides to the code that it runs.

#![allow(missing_docs)]

use std::any::Any;
use std::cell::RefCell;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::{AbortHandle, JoinHandle};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::service::Routes;
use tonic::transport::Endpoint;

use crate::address::ClientTls;
use crate::failure::NameNotFound;

pub type Later<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// One run of a client or a node.
pub trait Process: Send + Sync {
    /// Pending while the process is frozen.
    fn poll_running(&self, cx: &mut Context) -> Poll<()>;
    /// The task is to end when the process is killed.
    fn adopt(&self, task: AbortHandle);
    /// A steady clock, which may drift.
    fn clock(&self) -> Duration;
    fn unix_ms(&self) -> u64;
    /// The simulator's own clock, for the checker.
    fn true_time(&self) -> Duration;
    fn random(&self) -> u64;
    fn call(&self, address: &str, request: http::Request<Body>) -> Call;
    /// Serves `routes` at `address`, or stops serving there.
    fn listen(self: Arc<Self>, address: &str, routes: Option<Routes>);
    fn read_log(&self) -> Vec<Vec<u8>>;
    /// Ready when the records would survive a crash.
    fn append_log(&self, records: Vec<Vec<u8>>) -> Later<()>;
    /// Shows the checker a node's state as of a log entry.
    fn applied(&self, index: u64, state: &dyn Any);
    /// The highest cluster version that a node's build supports.
    fn highest_version(&self) -> u32;
    /// Whether a node is to change its state now, as no entry has told it to.
    fn takes_wrong_turn(&self) -> bool;
    /// The name of the fault of `faults.toml` that is switched on.
    fn planted(&self) -> Option<&'static str>;
}

pub type Call = Later<Result<http::Response<Body>, Status>>;

pub fn planted(fault: &str) -> bool {
    process().planted() == Some(fault)
}

pub fn now() -> Duration {
    process().clock()
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Process>>> = const { RefCell::new(None) };
}

pub fn process() -> Arc<dyn Process> {
    CURRENT.with_borrow(Clone::clone).expect("simulated code runs in a process")
}

pub fn enter<T>(process: Arc<dyn Process>, work: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(Some(process));
    let result = work();
    CURRENT.set(outer);
    result
}

pub fn spawn<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
    let (owner, inner) = (process(), process());
    let handle = tokio::spawn(async move {
        let mut task = pin!(task);
        std::future::poll_fn(|cx| {
            std::task::ready!(inner.poll_running(cx));
            enter(inner.clone(), || task.as_mut().poll(cx))
        })
        .await
    });
    owner.adopt(handle.abort_handle());
    handle
}

#[derive(Clone, Debug)]
pub struct Channel(Arc<str>);

pub async fn addresses_of(host: &str) -> Result<Vec<IpAddr>, NameNotFound> {
    Ok(vec![host.parse().expect("the simulator uses numeric addresses")])
}

pub fn connect(endpoint: Endpoint, _: Option<ClientTls>, _: Option<IpAddr>) -> Channel {
    Channel(endpoint.uri().authority().map_or("", |address| address.as_str()).into())
}

impl Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = Call;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Call {
        process().call(&self.0, request)
    }
}
