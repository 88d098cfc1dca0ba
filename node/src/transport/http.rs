//! HTTP and gRPC servers whose connections keep to the budgets, which tonic's own cannot do.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use super::meter::{Backlog, Meter, RECEIVE_WINDOW, SEND_BUFFER};
use super::{Listener, accept};
use crate::budgets::{Budgets, ConnectionBudget};
use crate::shown::Shown;
use crate::tls::Door;
#[cfg(feature = "tls")]
use crate::tls::Entered;

/// A connection that answers no ping for this long is closed, which frees what a vanished host held.
const PING_PERIOD: Duration = Duration::from_secs(10);

const STREAMS_PER_CONNECTION: u32 = 1024;

/// What a port serves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Calls {
    Grpc,
    Http,
}

/// Who makes a request. Each has this among its extensions.
#[derive(Clone)]
pub(crate) struct Caller {
    pub address: SocketAddr,
    pub shown: Shown,
    pub budget: ConnectionBudget,
    meter: Arc<Meter>,
}

impl Caller {
    /// Says that all that the request has brought so far has been taken from its buffer.
    pub fn has_been_read(&self) {
        self.meter.has_been_read();
    }
}

pub(crate) fn serve(
    listener: Listener,
    door: Option<Door>,
    (calls, routes): (Calls, Routes),
    budgets: &Budgets,
) {
    let routes = routes.prepare();
    accept(listener, budgets, move |socket, address, budget| {
        let (door, routes) = (door.clone(), routes.clone());
        #[cfg(target_os = "linux")]
        if calls == Calls::Http {
            probe_when_silent(&socket);
        }
        async move {
            let connection = Connection { calls, routes, address, shown: Shown::Nothing, budget };
            let Some(door) = door else { return Box::pin(connection.serve(socket)).await };
            #[cfg(feature = "tls")]
            if let Some((entered, shown)) = Box::pin(door.enter(socket)).await {
                let connection = Connection { shown, ..connection };
                match entered {
                    Entered::Plain(socket) => Box::pin(connection.serve(socket)).await,
                    Entered::Tls(stream) => Box::pin(connection.serve(stream)).await,
                }
            }
        }
    });
}

/// HTTP/1 has no ping, and a caller whose host has died must not keep its place in a lock's queue.
#[cfg(target_os = "linux")]
fn probe_when_silent(socket: &tokio::net::TcpStream) {
    let probes = socket2::TcpKeepalive::new().with_time(PING_PERIOD).with_interval(PING_PERIOD / 5);
    _ = socket2::SockRef::from(socket).set_tcp_keepalive(&probes.with_retries(5));
}

struct Connection {
    calls: Calls,
    routes: Routes,
    address: SocketAddr,
    shown: Shown,
    budget: ConnectionBudget,
}

impl Connection {
    async fn serve(self, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut builder = Builder::new(Executor(self.budget.clone()));
        builder.http1().timer(TokioTimer::new()).max_buf_size(4 * SEND_BUFFER);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_PERIOD)
            .keep_alive_timeout(PING_PERIOD)
            .initial_connection_window_size(RECEIVE_WINDOW)
            .max_send_buf_size(SEND_BUFFER)
            .max_concurrent_streams(STREAMS_PER_CONNECTION);
        let backlog = Backlog::new(&self.budget);
        let arrivals = backlog.clone();
        let socket = InspectReader::new(socket, move |bytes| arrivals.add(bytes.len()));
        let service = hyper::service::service_fn(move |request| self.answer(request, &backlog));
        _ = builder.serve_connection(TokioIo::new(socket), service).await;
    }

    fn answer(
        &self,
        mut request: Request<Incoming>,
        backlog: &Backlog,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + use<> {
        let kind = request.headers().get(CONTENT_TYPE);
        let is_grpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let routes = (is_grpc || self.calls == Calls::Http).then(|| self.routes.clone());
        let meter = Meter::new(&self.budget, backlog);
        request.extensions_mut().insert(Caller {
            address: self.address,
            shown: self.shown.clone(),
            budget: self.budget.clone(),
            meter: meter.clone(),
        });
        async move {
            let Some(routes) = routes else { return Ok(not_for_http()) };
            let response = routes.oneshot(request.map(|body| meter.incoming(body))).await?;
            Ok(response.map(|body| meter.outgoing(body)))
        }
    }
}

/// gRPC would say "unimplemented" under the status 200, which a health check takes for "ready".
fn not_for_http() -> Response<Body> {
    let text = "this port speaks gRPC; the page and the health checks are on --http-listen\n";
    let mut response = Response::new(Body::new(String::from(text)));
    *response.status_mut() = StatusCode::NOT_FOUND;
    response
}

#[derive(Clone)]
struct Executor(ConnectionBudget);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}
