//! The handle that applications hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::{SessionId, limits, wire};
use tokio::sync::{mpsc, oneshot, watch};

use crate::dial::Dialer;
use crate::session::{Intent, Key, Presence, Session, Waiter};
use crate::{Error, Options, Settings, clock, driver};

/// One session with a cluster. Clones share it, and any number of tasks can use it at once.
///
/// A task on the runtime that connected keeps the session alive, so blocking that runtime for long
/// loses its locks. If the session expires, the client opens another and stays usable.
///
/// The session is closed when the last clone and the last guard are dropped. A program that is about
/// to exit should call [`Client::close`], or its locks may stay taken for the session timeout.
///
/// ```no_run
/// # use quorlock_client::*;
/// # async fn run() -> Result<(), Error> {
/// let client = Client::connect("10.0.0.1,10.0.0.2,10.0.0.3").await?;
/// match client.try_lock("jobs/nightly").await {
///     Ok(guard) => println!("running with token {}", guard.token()),
///     Err(Error::Busy(holder)) => println!("it is already run by {holder}"),
///     Err(other) => return Err(other),
/// }
/// client.close().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Unbounded, so that a `Drop` can always send. Each intent stands for something a caller holds.
    intents: mpsc::UnboundedSender<Intent>,
    presence: watch::Receiver<Presence>,
    last_key: AtomicU64,
}

impl Client {
    /// Opens a session. `endpoints` lists some or all nodes, as `host:port,host:port`. The client
    /// learns of the others.
    pub async fn connect(endpoints: impl AsRef<str>) -> Result<Self, Error> {
        Self::connect_with(endpoints, Options::new()).await
    }

    /// As [`Client::connect`], with the endpoints and options of the `QUORLOCK_*` variables. See
    /// [`Settings`].
    pub async fn connect_from_env() -> Result<Self, Error> {
        Settings::default().or_env()?.connect().await
    }

    /// As [`Client::connect`], with options.
    pub async fn connect_with(endpoints: impl AsRef<str>, options: Options) -> Result<Self, Error> {
        Self::open(Dialer::new(endpoints.as_ref(), &options)?.into(), options).await
    }

    pub(crate) async fn open(dialer: Arc<Dialer>, options: Options) -> Result<Self, Error> {
        limits::check_session_timeout(options.session_timeout)?;
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let host = options.host_name.unwrap_or(host);
        let timeout_ms = options.session_timeout.as_millis() as u32;
        let pid = std::process::id();
        let open = wire::Open { timeout_ms, host, pid, digests: options.digests.0 };
        let session = Session::new(open, clock::now());
        let (intents, queue) = mpsc::unbounded_channel();
        let mut presence = session.presence();
        let client =
            Self(Arc::new(Shared { intents, presence: presence.clone(), last_key: 0.into() }));
        quorlock_proto::host::spawn(driver::run(session, dialer, queue));

        let settled = presence.wait_for(|now| !matches!(now, Presence::Absent(_)));
        _ = tokio::time::timeout(options.connect_timeout, settled).await;
        match &*presence.borrow() {
            Presence::Open(_) => Ok(client),
            Presence::Absent(cause) => Err(Error::Unavailable(cause.clone())),
            Presence::Refused(refusal) => Err(refusal.clone()),
        }
    }

    /// The present session, which owns this client's ephemeral nodes. None between two sessions.
    pub fn session_id(&self) -> Option<SessionId> {
        match *self.0.presence.borrow() {
            Presence::Open(session) => Some(session),
            Presence::Absent(_) | Presence::Refused(_) => None,
        }
    }

    /// Waits until the client learns that `session` is over, and its ephemeral nodes are gone.
    ///
    /// It can learn that only from the cluster. To know in time while cut off, hold a lock.
    pub async fn session_ended(&self, session: SessionId) {
        let is_over = |now: &Presence| !matches!(now, Presence::Open(open) if *open == session);
        _ = self.0.presence.clone().wait_for(is_over).await;
    }

    /// Ends the session for every clone. Its guards turn invalid, and then its locks are released.
    pub async fn close(&self) -> Result<(), Error> {
        match self.ask(|waiter| Intent::Close(Some(waiter))).await {
            Err(Error::Closed) => Ok(()),
            other => other,
        }
    }

    pub(crate) fn new_key(&self) -> Key {
        self.0.last_key.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn tell(&self, intent: Intent) {
        _ = self.0.intents.send(intent);
    }

    /// Sends the intent at once, and returns the wait for its answer.
    pub(crate) fn ask<T, F>(&self, intent: F) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        F: FnOnce(Waiter<T>) -> Intent,
    {
        let (waiter, answer) = oneshot::channel();
        self.tell(intent(waiter));
        async { answer.await.unwrap_or(Err(Error::Closed)) }
    }

    pub(crate) async fn call(
        &self,
        operation: Operation,
        needs: Option<Key>,
    ) -> Result<Outcome, Error> {
        check_size(operation.encoded_len())?;
        self.ask(|waiter| Intent::Call { operation, needs, waiter }).await
    }
}

/// A node drops a connection that carries too large a frame, and resending would repeat that.
pub(crate) fn check_size(bytes: usize) -> Result<(), Error> {
    Ok(limits::check_size("the request", bytes, limits::MAX_REQUEST_BYTES)?)
}
