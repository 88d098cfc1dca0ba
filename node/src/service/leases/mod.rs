//! Leases: locks for callers that keep no connection.
//!
//! A lease is a session with one acquisition, and its time is the session's timeout. Its [`Handle`] is
//! what a client needs to resume that session, so any process can renew or release it on any node.
//! Each call is a short connection of the session. So the rules that keep a guard safe keep a lease safe.

mod acquiring;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use quorlock_core::{
    AcquisitionStatus, Attachment, Holder, LEASES_VERSION, Login, Operation, Phase, Principal,
    Reader, Revocation, Secret, Viewer,
};
use quorlock_proto::host::now;
use quorlock_proto::limits::validity;
use quorlock_proto::{Code, Path, Refusal, SessionId};
use tokio::time::{sleep, timeout};

pub(crate) use self::acquiring::Wanted;
use super::{Closed, Hello, Request, Service, SessionChannel};
use crate::budgets::ConnectionBudget;
use crate::host::unix_ms;

/// For how long a call goes on trying, beyond its wait. That covers an election.
const PATIENCE: Duration = Duration::from_secs(5);

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

/// Whoever has it has the lease. With TLS, that must also be the same user.
#[derive(Clone, Copy)]
pub(crate) struct Handle {
    session: SessionId,
    secret: Secret,
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:032x}", self.session, u128::from_be_bytes(self.secret.0))
    }
}

impl FromStr for Handle {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parsed = || {
            let (session, secret) = text.trim().split_once('-').filter(|it| it.1.len() == 32)?;
            let secret = Secret(u128::from_str_radix(secret, 16).ok()?.to_be_bytes());
            Some(Self { session: SessionId::new(session.parse().ok()?), secret })
        };
        let problem = "that is no lease; send the whole text that the acquire returned";
        parsed().ok_or_else(|| Refusal::new(Code::InvalidArgument, problem))
    }
}

pub(crate) struct Lease {
    pub handle: Handle,
    pub status: AcquisitionStatus,
    /// On this node's steady clock.
    pub valid_until: Duration,
}

impl Lease {
    /// The renewal that was `sent` then has been confirmed.
    fn new(attachment: Attachment, status: AcquisitionStatus, sent: Duration) -> Self {
        let Attachment { session, secret, timeout, .. } = attachment;
        Self { handle: Handle { session, secret }, status, valid_until: sent + validity(timeout) }
    }
}

pub(crate) enum Failure {
    Busy(Box<Holder>),
    TimedOut(Option<Box<Holder>>),
    /// With no revocation, it has run out or was released.
    Lost(Option<Revocation>),
    Refused(Refusal),
    /// The call may have taken effect, and is safe to repeat.
    Unavailable(String),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal.code() {
            Code::SessionEnded => Self::Lost(None),
            _ => Self::Refused(refusal),
        }
    }
}

impl From<Closed> for Failure {
    fn from(closed: Closed) -> Self {
        match closed {
            Closed::Unavailable(cause) | Closed::Violation(cause) => Self::Unavailable(cause),
            Closed::Ended(refusal, _) => refusal.into(),
        }
    }
}

fn held(acquisitions: Vec<AcquisitionStatus>) -> Result<AcquisitionStatus, Failure> {
    match acquisitions.into_iter().next() {
        Some(status) if status.phase == Phase::Granted => Ok(status),
        other => Err(Failure::Lost(other.and_then(|status| status.revocation))),
    }
}

/// The calls of one caller.
#[derive(Clone)]
pub(crate) struct Leases {
    pub service: Arc<Service>,
    pub login: Login,
    pub address: Principal,
    pub budget: ConnectionBudget,
}

impl Leases {
    /// Gives the lease its whole time again.
    pub async fn renew(&self, handle: Handle) -> Result<Lease, Failure> {
        let attempt = || async {
            let sent = now();
            let welcome = self.resume(handle, true).await?.welcome;
            Ok(Lease::new(welcome.attachment, held(welcome.acquisitions)?, sent))
        };
        persevere(Duration::ZERO, attempt).await
    }

    /// Says whether this call found it held.
    pub async fn release(&self, handle: Handle) -> Result<bool, Failure> {
        let was_held = std::sync::OnceLock::new();
        let attempt = || async {
            let SessionChannel { welcome, submitter, mut notices } =
                self.resume(handle, false).await?;
            let close = Request::Write(welcome.attachment.applied + 1, Operation::Close);
            was_held.get_or_init(|| held(welcome.acquisitions).is_ok());
            submitter.submit(None, 0, vec![close]).await;
            loop {
                notices.next().await?;
            }
        };
        match persevere::<(), _>(Duration::ZERO, attempt).await {
            Ok(()) | Err(Failure::Lost(_)) => Ok(was_held.get() == Some(&true)),
            Err(other) => Err(other),
        }
    }

    /// It renews nothing.
    pub async fn inspect(
        &self,
        Handle { session, secret }: Handle,
    ) -> Result<AcquisitionStatus, Failure> {
        let state = self.current_state().await?;
        let reader = Reader::on_showing(&state, (session, secret), &self.login, unix_ms())?;
        held(reader.map(Reader::acquisitions).unwrap_or_default())
    }

    pub async fn holders(&self, lock: &Path) -> Result<Vec<Holder>, Failure> {
        let (state, principals) = (self.current_state().await?, [self.address.clone()]);
        Ok(Viewer::new(&state, &self.login, &principals, unix_ms())?.holders(lock)?)
    }

    async fn current_state(&self) -> Result<quorlock_core::State, Failure> {
        self.require_version().await?;
        let attempt = || async { self.service.current_state().await.map_err(Failure::Unavailable) };
        persevere(Duration::ZERO, attempt).await
    }

    /// A node that has no quorum may not know the version.
    async fn require_version(&self) -> Result<(), Failure> {
        let known = self.service.consensus.require_version(LEASES_VERSION, PATIENCE).await;
        known.map_err(|refusal| {
            self.service.route().map_or_else(Failure::Unavailable, |_| refusal.into())
        })
    }

    async fn resume(&self, handle: Handle, renews: bool) -> Result<SessionChannel, Closed> {
        let Handle { session, secret } = handle;
        self.connect(Hello::Resume { session, secret, epoch: None, renews, early_grants: vec![] })
            .await
    }

    async fn connect(&self, hello: Hello) -> Result<SessionChannel, Closed> {
        let (login, principals) = (self.login.clone(), vec![self.address.clone()]);
        self.service.connect(hello, login, principals, &self.budget).await
    }
}

/// Repeats `attempt` while the cluster is unavailable, for `wait` and [`PATIENCE`] at most.
async fn persevere<T, F: Future<Output = Result<T, Failure>>>(
    wait: Duration,
    attempt: impl Fn() -> F,
) -> Result<T, Failure> {
    let mut cause = String::from("the cluster has not answered in time");
    let attempts = async {
        loop {
            match attempt().await {
                Err(Failure::Unavailable(latest)) => cause = latest,
                settled => return settled,
            }
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    };
    let outcome = timeout(wait + PATIENCE, attempts).await;
    outcome.unwrap_or(Err(Failure::Unavailable(cause)))
}
