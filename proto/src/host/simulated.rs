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
    fn planted(&self) -> Option<Bug>;
}

pub type Call = Later<Result<http::Response<Body>, Status>>;

/// Broken rules, to show that the checker notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A guard's validity counts from the confirmation of a keep-alive, not from its sending.
    ValidFromReply,
    /// A node confirms a keep-alive before it has committed.
    RenewedWithoutCommit,
    /// An expiry that one leader decided is handed to the next.
    ExpiryForwarded,
    /// A new leader gives sessions half their timeout.
    ShortGrace,
    /// A request that is sent again takes effect again.
    NoDeduplication,
    /// A waiter's cancel hands the lock off, as a holder's release does.
    HandOffByAWaiter,
    /// A release hands the lock off while a write of its session is unanswered.
    HandOffPastAWrite,
    /// A resume does not show the passes of its early grants.
    PassNotShown,
    /// The version rises although a member has not answered.
    SilenceTakenForSupport,
    /// A member agrees to a version, and leaves its folder open to older builds.
    FolderNotMarked,
    /// A newcomer is added whatever its build.
    OldNewcomerAdded,
    /// A replica goes on although its digest differs.
    DigestIgnored,
    /// A state that came in a snapshot counts as a second witness for its source.
    CopyCounted,
    /// A leader confirms reads without asking a majority.
    ReadWithoutQuorum,
    /// A node answers reads before it has applied the entry that the leader named.
    ReadBeforeApplied,
    /// A read does not wait for the early grants that came before it.
    ReadPastEarlyGrant,
    /// A waiter that has come to the head waits for the backlog, although it may have an early grant.
    HeadLeftWaiting,
    /// The end of a session stops where its entry's work runs out.
    EndLeftUnfinished,
    /// A snapshot leaves the backlog out.
    BacklogNotStored,
    /// A new leader starts only the first slice of the timers.
    TimersLeftUnloaded,
    /// A node sends to a ZooKeeper client although no recent renewal is confirmed.
    SendDeadlineIgnored,
    /// The time in which it may send counts from the confirmation of a renewal.
    SendDeadlineFromReply,
    /// The reply to a write that a node has sent twice is taken for that of the next.
    SecondReplyPassedOn,
    /// A node goes on renewing a silent ZooKeeper client for as long as it has events for it.
    RenewedForEver,
    /// A lease's validity counts from the confirmation of its renewal.
    LeaseFromReply,
    /// A repeated acquire whose caller hangs up gives up the lease that an earlier call has granted.
    RepeatGivesLeaseUp,
    /// A node founds a cluster although one of its peers has not answered.
    FoundedWithoutAll,
    /// A node founds a cluster while a peer is doing the same.
    FoundedAtOnce,
    /// A node with an emptied folder votes in place of the member that had its address.
    EmptyFolderVotes,
    /// A newcomer replaces a member that is silent, wherever that is.
    SilentMemberReplaced,
}

pub fn planted(bug: Bug) -> bool {
    process().planted() == Some(bug)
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
