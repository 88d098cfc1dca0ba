//! This node's connections, and which effects go to which.
//!
//! A connection gets every notice of its session in commit order, or it is closed. None is ever
//! skipped: a client that missed a revocation but saw the next renewal would think that it held on.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use quorlock_core::{
    Change, ConnectionId, Effect, Holder, Outcome, Page, Phase, Secret, Standing, Stat, State,
};
use quorlock_proto::limits::MAX_OWNED_PER_SESSION;
use quorlock_proto::{Path, Refusal, SessionId};
use tokio::sync::mpsc;

use super::Closed;
use super::watches::{Scope, Watches};

/// Notices that a client has not read. One command can grant every entry of a session, or show a
/// watch every node of one going. A connection further behind than that is closed.
const OUTBOX: usize = 4 * MAX_OWNED_PER_SESSION;

/// A request that changes no replicated state.
pub(crate) enum Query {
    Get {
        path: Path,
        stat_only: bool,
    },
    Children {
        path: Path,
        after: String,
        limit: usize,
    },
    Holders(Path),
    Watch {
        id: u64,
        path: Path,
        scope: Scope,
        after: Option<u64>,
    },
    Unwatch(u64),
    /// The front end could not make sense of the request. It still uses up its number.
    Refuse(Refusal),
}

pub(crate) enum Answer {
    Outcome(Outcome),
    Node(Bytes, Box<Stat>),
    Children(Page),
    Holders(Vec<Holder>),
    Watching { cursor: u64, gap: bool },
}

pub(crate) enum Notice {
    Welcome { session: SessionId, secret: Secret, acquisitions: Vec<Standing> },
    Alive { ticket: u64, cursor: u64 },
    Reply { number: u64, answer: Answer },
    Update(Standing),
    Change { watch: u64, change: Change },
}

struct Connection {
    outbox: mpsc::Sender<Result<Notice, Closed>>,
    session: Option<SessionId>,
    /// In the order of their barriers.
    queries: VecDeque<(u64, Query)>,
}

#[derive(Default)]
pub(super) struct Hub {
    connections: HashMap<ConnectionId, Connection>,
    sessions: HashMap<SessionId, ConnectionId>,
    watches: Watches,
    wakeups_sent: u64,
}

impl Hub {
    pub fn register(&mut self, id: ConnectionId) -> mpsc::Receiver<Result<Notice, Closed>> {
        let (outbox, inbox) = mpsc::channel(OUTBOX);
        self.connections.insert(id, Connection { outbox, session: None, queries: VecDeque::new() });
        inbox
    }

    /// Keeps queries until their barriers are applied. False if the connection has been closed.
    pub fn expect(&mut self, id: ConnectionId, queries: Vec<(u64, Query)>) -> bool {
        self.connections.get_mut(&id).map(|connection| connection.queries.extend(queries)).is_some()
    }

    pub fn disconnect(&mut self, id: ConnectionId, why: Option<Closed>) {
        let Some(connection) = self.connections.remove(&id) else { return };
        if let Some(session) = connection.session {
            self.sessions.remove(&session);
        }
        self.watches.remove_all(id);
        if let Some(why) = why {
            _ = connection.outbox.try_send(Err(why));
        }
    }

    pub fn disconnect_all(&mut self) {
        *self = Self { wakeups_sent: self.wakeups_sent, ..Self::default() };
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn wakeups_sent(&self) -> u64 {
        self.wakeups_sent
    }

    pub fn watches(&self) -> u64 {
        self.watches.len() as u64
    }

    /// `state` is as the effect's command left it.
    pub fn deliver(&mut self, effect: Effect, state: &State) {
        match effect {
            Effect::Attached { connection, session, secret } => {
                self.end(session, || {
                    Closed::Unavailable("the session has a newer connection".into())
                });
                if let Some(local) = self.connections.get_mut(&connection) {
                    local.session = Some(session);
                    self.sessions.insert(session, connection);
                    let acquisitions = state.standings(session);
                    self.send(connection, Notice::Welcome { session, secret, acquisitions });
                }
            }
            Effect::Rejected { connection, refusal } => {
                self.disconnect(connection, Some(Closed::Ended(refusal)));
            }
            Effect::Alive { session, ticket } => {
                if let Some(&id) = self.sessions.get(&session) {
                    self.send(id, Notice::Alive { ticket, cursor: state.cursor() });
                }
            }
            Effect::Reply { session, number, outcome } => {
                if let Some(&id) = self.sessions.get(&session) {
                    self.reply(id, number, outcome, state);
                }
            }
            Effect::Update { session, standing } => {
                if let Some(&id) = self.sessions.get(&session) {
                    self.wakeups_sent += u64::from(standing.phase == Phase::Granted);
                    self.send(id, Notice::Update(standing));
                }
            }
            Effect::Misnumbered { session, problem } => {
                self.end(session, || Closed::Violation(problem))
            }
            Effect::Ended { session, refusal } => self.end(session, || Closed::Ended(refusal)),
            Effect::Change(change) => {
                for (id, watch) in self.watches.matching(&change) {
                    self.send(id, Notice::Change { watch, change: change.clone() });
                }
                self.watches.remember(&change);
            }
            Effect::StartTimer(..) | Effect::StopTimer(_) => {}
        }
    }

    fn reply(&mut self, id: ConnectionId, number: u64, outcome: Outcome, state: &State) {
        let waiting = self.connections.get_mut(&id).map(|connection| &mut connection.queries);
        let query = waiting.and_then(|queries| queries.pop_front_if(|(next, _)| *next == number));
        let mut missed = Vec::new();
        let answer = match query.map(|(_, query)| query) {
            None => Ok(Answer::Outcome(outcome)),
            Some(Query::Get { path, stat_only }) => state.get(&path).map(|(value, stat)| {
                Answer::Node(if stat_only { Bytes::new() } else { value }, stat.into())
            }),
            Some(Query::Children { path, after, limit }) => {
                state.children(&path, &after, limit).map(Answer::Children)
            }
            Some(Query::Holders(path)) => Ok(Answer::Holders(state.holders(&path))),
            Some(Query::Watch { id: watch, path, scope, after }) => {
                let now = state.cursor();
                let replay = after.and_then(|after| self.watches.replay(&path, scope, after, now));
                let cursor = after.filter(|_| replay.is_some()).unwrap_or(now);
                let gap = after.is_some() && replay.is_none();
                self.watches.add(id, watch, path, scope).map(|()| {
                    missed.extend(
                        replay.into_iter().flatten().map(|change| Notice::Change { watch, change }),
                    );
                    Answer::Watching { cursor, gap }
                })
            }
            Some(Query::Unwatch(watch)) => {
                self.watches.remove(id, watch);
                Ok(Answer::Outcome(Outcome::Done))
            }
            Some(Query::Refuse(refusal)) => Err(refusal),
        };
        let answer = answer.unwrap_or_else(|refusal| Answer::Outcome(Outcome::Refused(refusal)));
        self.send(id, Notice::Reply { number, answer });
        for notice in missed {
            self.send(id, notice);
        }
    }

    fn send(&mut self, id: ConnectionId, notice: Notice) {
        if self.connections.get(&id).is_some_and(|to| to.outbox.try_send(Ok(notice)).is_err()) {
            self.disconnect(id, None);
        }
    }

    fn end(&mut self, session: SessionId, why: impl FnOnce() -> Closed) {
        if let Some(&id) = self.sessions.get(&session) {
            self.disconnect(id, Some(why()));
        }
    }
}
