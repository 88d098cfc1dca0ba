//! The two halves of a session's connection, as a front end holds them.

use std::sync::Arc;

use quorlock_core::{Command, ConnectionId, Operation};
use quorlock_proto::{Refusal, SessionId};
use tokio::sync::mpsc;

use super::{Notice, Query, Replica};
use crate::raft::Route;

/// Why a connection is over.
#[derive(Debug)]
pub(crate) enum Closed {
    /// The session may well be alive. Its client should resume it.
    Unavailable(String),
    /// The session is over, or was never granted.
    Ended(Refusal),
    /// The client broke the protocol.
    Violation(String),
}

impl Closed {
    fn route_lost() -> Self {
        Self::Unavailable("the leader changed or there is no quorum; resume the session".into())
    }
}

/// One numbered request.
pub(crate) enum Request {
    /// Goes through the log.
    Write(Operation),
    /// Answered by this node when a barrier in its place has gone through the log.
    Query(Query),
}

/// Sends a hello through the log, and waits for its answer.
pub(super) async fn establish(
    replica: Arc<Replica>,
    route: Route,
    id: ConnectionId,
    hello: Command,
    epoch: u64,
) -> Result<(Submitter, Notices), Closed> {
    let inbox = replica.hub().register(id);
    let mut notices =
        Notices { id, replica: replica.clone(), route: route.clone(), inbox, welcome: None };
    route.send(vec![hello]).await.map_err(|_| Closed::route_lost())?;
    let welcome = notices.next().await?;
    let Notice::Welcome { session, .. } = welcome else {
        unreachable!("the hub sends nothing to a connection before its welcome")
    };
    notices.welcome = Some(welcome);
    Ok((Submitter { id, session, epoch, replica, route }, notices))
}

/// The way in.
pub(crate) struct Submitter {
    id: ConnectionId,
    session: SessionId,
    epoch: u64,
    replica: Arc<Replica>,
    route: Route,
}

impl Submitter {
    /// Passes on what one frame held. It waits while the log is behind, and says whether the
    /// connection is still open.
    pub async fn submit(
        &self,
        keep_alive: Option<u64>,
        acknowledged: u64,
        requests: Vec<(u64, Request)>,
    ) -> bool {
        let Self { session, epoch, .. } = *self;
        #[cfg(simulation)]
        super::planted::renew_without_commit(&self.replica, session, keep_alive);
        let mut commands = Vec::with_capacity(requests.len() + 1);
        commands.extend(keep_alive.map(|ticket| Command::KeepAlive {
            session,
            epoch,
            ticket,
            acknowledged,
        }));
        let mut queries = Vec::new();
        for (number, request) in requests {
            let operation = match request {
                Request::Write(operation) => operation,
                Request::Query(query) => {
                    queries.push((number, query));
                    Operation::Barrier
                }
            };
            commands.push(Command::Request { session, epoch, number, acknowledged, operation });
        }
        let open = self.replica.hub().expect(self.id, queries);
        open && (commands.is_empty() || self.route.send(commands).await.is_ok())
    }

    /// Ends the connection after the notices already due to it.
    pub fn close(self, why: Closed) {
        self.replica.hub().disconnect(self.id, Some(why));
    }
}

/// The way out. Dropping it ends the connection, and leaves the session as it is.
pub(crate) struct Notices {
    id: ConnectionId,
    replica: Arc<Replica>,
    route: Route,
    inbox: mpsc::Receiver<Result<Notice, Closed>>,
    welcome: Option<Notice>,
}

impl Notices {
    pub async fn next(&mut self) -> Result<Notice, Closed> {
        if let Some(ready) = self.ready() {
            return ready;
        }
        tokio::select! {
            biased;
            next = self.inbox.recv() => next.unwrap_or_else(|| {
                Err(Closed::Unavailable("this node or the client fell behind; resume the session".into()))
            }),
            () = self.route.closed() => Err(Closed::route_lost()),
        }
    }

    /// The next notice, if it needs no waiting for.
    pub fn ready(&mut self) -> Option<Result<Notice, Closed>> {
        self.welcome.take().map(Ok).or_else(|| self.inbox.try_recv().ok())
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        self.replica.hub().disconnect(self.id, None);
    }
}
