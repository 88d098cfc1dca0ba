//! Stands in for `front/zookeeper/socket.rs`. The two directions are the bodies of one call, and
//! each write begins with the true time, for the checker.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::StreamExt;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use quorlock_proto::host::{self, process};
use tokio::sync::mpsc::{self, error::TryRecvError};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::service::Routes;

use crate::budgets::{Budgets, ConnectionBudget};
use crate::shown::Shown;
use crate::tls::Door;
use crate::transport::{self, Calls, Listener};

pub(super) fn listen<F>(
    listener: Listener,
    door: Option<Door>,
    budgets: &Budgets,
    converse: impl Fn(Socket, SocketAddr, ConnectionBudget) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let lifecycle = budgets.lifecycle().clone();
    let accept = move |socket| {
        let budget = ConnectionBudget::unlimited(&lifecycle);
        budget.serve(converse(socket, listener, budget.clone()));
    };
    transport::serve(listener, door, (Calls::Grpc, Routes::new(Acceptor(accept))), budgets);
}

#[derive(Clone)]
struct Acceptor<A>(A);

impl<A> NamedService for Acceptor<A> {
    const NAME: &str = "zookeeper";
}

impl<A: Fn(Socket)> Service<http::Request<Body>> for Acceptor<A> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = std::future::Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let ((arrive, incoming), (outgoing, sent)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let mut chunks = request.into_body().into_data_stream();
        host::spawn(async move {
            while let Some(Ok(chunk)) = chunks.next().await
                && arrive.send(chunk).is_ok()
            {}
        });
        self.0(Socket { incoming, first: None, outgoing });
        let frames = UnboundedReceiverStream::new(sent).map(Frame::data).map(Ok::<_, Infallible>);
        std::future::ready(Ok(http::Response::new(Body::new(StreamBody::new(frames)))))
    }
}

pub(super) struct Socket {
    incoming: mpsc::UnboundedReceiver<Bytes>,
    first: Option<Bytes>,
    outgoing: mpsc::UnboundedSender<Bytes>,
}

impl Socket {
    pub fn shown(&self) -> &Shown {
        &Shown::Nothing
    }

    pub async fn ready(&mut self, to_read: bool, to_write: bool) {
        match (to_read, to_write) {
            (_, true) => {}
            (true, _) if self.first.is_some() => {}
            (true, _) => self.first = self.incoming.recv().await,
            _ => std::future::pending().await,
        }
    }

    pub fn try_read(&mut self, input: &mut BytesMut) -> io::Result<usize> {
        match self.first.take().map_or_else(|| self.incoming.try_recv(), Ok) {
            Ok(chunk) => {
                input.put_slice(&chunk);
                Ok(chunk.len())
            }
            Err(TryRecvError::Empty) => Err(ErrorKind::WouldBlock.into()),
            Err(TryRecvError::Disconnected) => Ok(0),
        }
    }

    pub fn try_write(&mut self, output: &mut BytesMut) -> io::Result<()> {
        let time = (process().true_time().as_micros() as u64).to_be_bytes();
        let chunk = [&time[..], &output.split()].concat().into();
        self.outgoing.send(chunk).map_err(|_| ErrorKind::BrokenPipe.into())
    }

    pub async fn read(&mut self, input: &mut BytesMut) -> Option<()> {
        self.ready(true, false).await;
        self.try_read(input).ok().filter(|count| *count > 0).map(drop)
    }

    pub async fn write_all(&mut self, mut output: BytesMut) -> Option<()> {
        self.try_write(&mut output).ok()
    }

    pub async fn close(self) {}
}
