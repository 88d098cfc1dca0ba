//! Counts the memory that hyper and tonic keep for a connection.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tonic::body::Body;

use crate::budgets::{Charge, ConnectionBudget};

/// What a client may send ahead of the node's reading.
pub(super) const RECEIVE_WINDOW: u32 = 1 << 20;

/// A response is not asked for more while this much of it is unsent.
pub(super) const SEND_BUFFER: usize = 16 << 10;

/// What any request takes: its tasks, and its buffers at their smallest.
const REQUEST_BYTES: usize = 24 << 10;

/// What has come from the socket since a request last waited for more.
#[derive(Clone)]
pub(super) struct Backlog(Arc<Mutex<Charge>>);

impl Backlog {
    pub fn new(budget: &ConnectionBudget) -> Self {
        Self(Arc::new(budget.charge(0).into()))
    }

    pub fn add(&self, bytes: usize) {
        let mut charge = self.0.lock();
        let total = charge.bytes() + bytes;
        charge.set(total.min(RECEIVE_WINDOW as usize));
    }

    fn clear(&self) {
        self.0.lock().set(0);
    }
}

/// Of one request and its response.
pub(super) struct Meter {
    /// With what has come since its handler last took a message.
    received: Mutex<(Charge, usize)>,
    sent: Mutex<Charge>,
    backlog: Backlog,
}

impl Meter {
    pub fn new(budget: &ConnectionBudget, backlog: &Backlog) -> Arc<Self> {
        backlog.clear();
        let (received, sent) = ((budget.charge(0), 0).into(), budget.charge(REQUEST_BYTES).into());
        Arc::new(Self { received, sent, backlog: backlog.clone() })
    }

    pub fn has_been_read(&self) {
        self.received.lock().1 = 0;
    }

    pub fn incoming(self: &Arc<Self>, body: Incoming) -> Body {
        Body::new(Received(body, self.clone()))
    }

    pub fn outgoing(self: Arc<Self>, body: Body) -> Body {
        Body::new(Sent(body, self))
    }

    fn sending(self: &Arc<Self>, chunk: Bytes) -> Bytes {
        if chunk.len() < SEND_BUFFER / 4 {
            return chunk;
        }
        self.sent.lock().raise_to(REQUEST_BYTES + chunk.len());
        Bytes::from_owner(Unsent { chunk, _meter: self.clone() })
    }
}

/// It still counts when its response has ended, until the socket has taken it.
struct Unsent {
    chunk: Bytes,
    _meter: Arc<Meter>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

struct Received(Incoming, Arc<Meter>);

impl hyper::body::Body for Received {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.0).poll_frame(cx);
        match &polled {
            Poll::Ready(Some(Ok(frame))) => {
                let (charge, unread) = &mut *self.1.received.lock();
                *unread += frame.data_ref().map_or(0, Bytes::len);
                charge.raise_to(*unread);
            }
            _ => self.1.backlog.clear(),
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

/// Unlike a mapped body, it keeps the length that an HTTP/1 response announces.
struct Sent(Body, Arc<Meter>);

impl hyper::body::Body for Sent {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, tonic::Status>>> {
        let polled = Pin::new(&mut self.0).poll_frame(cx);
        polled.map_ok(|frame| frame.map_data(|chunk| self.1.sending(chunk)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
