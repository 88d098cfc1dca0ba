//! Taking a lease. The node renews the session while its caller waits.
//!
//! A repeated call finds the session of the first by its secret, and takes its place. A call that ends
//! without an answer gives the lease up, but **only if it was not granted yet when the call found it**.
//! Otherwise an earlier call may have answered, and somebody may be working under it. A later call can
//! answer only after it has voided this one's connection, and with that its giving up.

use std::time::Duration;

use quorlock_core::{
    Acquire, AcquisitionStatus, Attachment, Command, Holder, Identity, Operation, Outcome, Phase,
    Secret,
};
use quorlock_proto::Code;
use quorlock_proto::host::{now, spawn};
use tokio::time::{Instant, sleep_until};

use super::{Failure, Lease, Leases, persevere};
use crate::service::{Answer, Closed, Hello, Notice, Notices, Request, SessionChannel, Submitter};

/// The number of the request, in every call.
const ACQUIRE: u64 = 1;

pub(crate) struct Wanted {
    pub acquire: Acquire,
    pub wait: Duration,
    pub lease_ms: u32,
    pub identity: Identity,
    /// The same for a repeat of the call, and for no other.
    pub secret: Secret,
}

impl Leases {
    /// Dropping the future leaves the queue.
    pub async fn acquire(&self, wanted: Wanted) -> Result<Lease, Failure> {
        let Wanted { acquire, wait, lease_ms: timeout_ms, identity, secret } = wanted;
        let (hello, wait_ends) =
            (Hello::OpenOnce { timeout_ms, identity, secret }, Instant::now() + wait);
        self.require_version().await?;
        let attempt = || async {
            let mut call = match self.begin(hello.clone()).await {
                // There is no room for a session now, and each try may be a write.
                Err(Closed::Ended(full, _)) if full.code() == Code::LimitExceeded => {
                    return Ok(Err(Failure::Unavailable(full.to_string())));
                }
                begun => begun?,
            };
            match call.run(acquire.clone(), wait_ends).await {
                Ok(Err(again @ Failure::Unavailable(_))) => Err(again),
                Ok(answer) => Ok(answer),
                // The next connection finds the same place in the queue.
                Err(lost @ Closed::Unavailable(_)) if call.submitter.route.is_closed() => {
                    Err(lost.into())
                }
                Err(Closed::Ended(refusal, _)) if refusal.code() == Code::SessionEnded => {
                    Err(Failure::Unavailable(refusal.to_string()))
                }
                // A repeat has taken its place, and the two must not fight for it.
                Err(other) => Ok(Err(other.into())),
            }
        };
        persevere(wait, attempt).await?
    }

    /// A task of its own waits for the welcome. If the caller has hung up by then, the call is dropped
    /// there, and so gives up.
    async fn begin(&self, hello: Hello) -> Result<Call, Closed> {
        let leases = self.clone();
        let begun = spawn(async move { leases.connect(hello).await.map(Call::new) });
        begun.await.unwrap_or_else(|_| Err(Closed::route_lost()))
    }
}

/// An acquire, on one connection of its session.
struct Call {
    submitter: Submitter,
    notices: Notices,
    may_give_up: bool,
    status: Option<AcquisitionStatus>,
    behind: Option<Box<Holder>>,
    renewal: Renewal,
}

/// The latest one.
#[derive(Default)]
struct Renewal {
    ticket: u64,
    sent: Duration,
    is_confirmed: bool,
}

impl Call {
    fn new(SessionChannel { welcome, submitter, notices }: SessionChannel) -> Self {
        let may_give_up = welcome.acquisitions.iter().all(|it| it.phase == Phase::Waiting);
        let (status, behind, renewal) = Default::default();
        Self { submitter, notices, may_give_up, status, behind, renewal }
    }

    /// The outer error says that the connection has ended before there was an answer.
    async fn run(
        &mut self,
        acquire: Acquire,
        wait_ends: Instant,
    ) -> Result<Result<Lease, Failure>, Closed> {
        let attachment = self.submitter.attachment;
        let mut renewal_due = Instant::now() + attachment.timeout / 5;
        self.renew(vec![Request::Write(ACQUIRE, Operation::Acquire(acquire))]).await;
        let failure = loop {
            let phase = self.status.as_ref().map(|status| status.phase);
            match phase {
                Some(Phase::Granted) if self.renewal.is_confirmed => {
                    self.may_give_up = false;
                    let status = self.status.take().expect("it has a phase");
                    return Ok(Ok(Lease::new(attachment, status, self.renewal.sent)));
                }
                Some(Phase::Gone) => {
                    break Failure::Unavailable("an earlier call has just given up".into());
                }
                Some(Phase::Revoked) => {
                    break Failure::Lost(self.status.take().and_then(|status| status.revocation));
                }
                _ => {}
            }
            tokio::select! {
                biased;
                notice = self.notices.next() => if let Some(failure) = self.hear(notice?).await {
                    break failure;
                },
                () = sleep_until(wait_ends), if phase == Some(Phase::Waiting) => {
                    break Failure::TimedOut(self.behind.take());
                }
                () = sleep_until(renewal_due), if self.renewal.is_confirmed => {
                    renewal_due = Instant::now() + attachment.timeout / 5;
                    self.renew(Vec::new()).await;
                }
            }
        };
        // The caller hears of the failure only when nothing is left of the call.
        if self.may_give_up {
            self.give_up();
            loop {
                match self.notices.next().await {
                    Ok(_) => {}
                    Err(Closed::Ended(..)) => break,
                    Err(other) => return Err(other),
                }
            }
        }
        Ok(Err(failure))
    }

    async fn hear(&mut self, notice: Notice) -> Option<Failure> {
        match notice {
            Notice::Alive { ticket, .. } => {
                self.renewal.is_confirmed = ticket == self.renewal.ticket
            }
            Notice::Reply { answer: Answer::Outcome(outcome), .. } => match outcome {
                Outcome::Acquisition(status, behind) => {
                    (self.status, self.behind) = (Some(status), behind)
                }
                Outcome::Busy(holder) => return Some(Failure::Busy(holder)),
                Outcome::Refused(refusal) => return Some(refusal.into()),
                Outcome::Done | Outcome::Committed(_) => {}
            },
            Notice::Update(status, _) => {
                self.status = Some(status);
                // So that the lease starts with its whole time.
                self.renew(Vec::new()).await;
            }
            _ => {}
        }
        None
    }

    async fn renew(&mut self, requests: Vec<Request>) {
        self.renewal =
            Renewal { ticket: self.renewal.ticket + 1, sent: now(), is_confirmed: false };
        // If the connection has closed, its notices say so.
        self.submitter.submit(Some(self.renewal.ticket), 0, requests).await;
    }

    /// If the route loses this, nobody renews the session, and it expires.
    fn give_up(&mut self) {
        if !std::mem::take(&mut self.may_give_up) {
            return;
        }
        let Attachment { session, epoch, .. } = self.submitter.attachment;
        // A close alone would leave a minimum hold behind.
        let cancel = Operation::Release { acquisition: ACQUIRE, cancel: true, hands_off: false };
        // The barrier stands in for an acquire that was not sent.
        let requests = (ACQUIRE..).zip([Operation::Barrier, cancel, Operation::Close]).map(
            |(number, operation)| Command::Request {
                session,
                epoch,
                number,
                acknowledged: 0,
                operation,
            },
        );
        _ = self.submitter.route.send(requests.collect());
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.give_up();
    }
}
