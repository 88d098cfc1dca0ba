//! What a connection has shown of its caller, before any request.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quorlock_proto::Refusal;

#[derive(Clone, Default)]
pub(crate) enum Shown {
    /// No certificate. It may still send a secret.
    #[default]
    Nothing,
    /// A valid certificate, with the user that it names and its subject.
    Certificate(Arc<(Result<String, Refusal>, String)>),
    /// It has no TLS, although its node has.
    Plain(Arc<PlainConnection>),
}

pub(crate) struct PlainConnection {
    /// Whom the node takes it for.
    pub user: Option<String>,
    open: Arc<AtomicU64>,
}

impl PlainConnection {
    /// It counts in `open` until it is dropped.
    pub fn new(user: Option<String>, open: Arc<AtomicU64>) -> Arc<Self> {
        open.fetch_add(1, Relaxed);
        Arc::new(Self { user, open })
    }
}

impl Drop for PlainConnection {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Relaxed);
    }
}
