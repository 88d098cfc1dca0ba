//! What an operator is told of queues, sessions and the history.

use std::time::{Duration, SystemTime};

use quorlock_proto::{SessionId, wire};

use crate::Holder;
use crate::clock::from_unix_ms;

/// The locks at and below a path, or one page of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// Shallow paths first, and then in byte order.
    pub locks: Vec<Queue>,
    /// The latest 20 incidents there, oldest first. Only the first page has them.
    pub history: Vec<Incident>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<String>,
}

/// One lock. A long queue goes on in the next page, under the same path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queue {
    /// Its name.
    pub path: String,
    /// Those that keep others out.
    pub holders: Vec<Contender>,
    /// In the order of their turns.
    pub waiters: Vec<Contender>,
}

/// An entry of a lock's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contender {
    /// Who it is. A waiter's `since` is when it asked. A ZooKeeper client's `host` is its address, its
    /// `pid` is zero, and its `label` is the start of its node's data.
    pub holder: Holder,
    /// Its sequence number in the queue.
    pub number: u64,
    /// How far it has come.
    pub phase: Phase,
    /// How much room it needs.
    pub mode: Mode,
    /// The number of the entry that blocks it. A waiter without one waits for permits, or for
    /// another lock of its multi-lock.
    pub watches: Option<u64>,
    /// None for a persistent node.
    pub session: Option<SessionId>,
    /// None on a cluster without TLS.
    pub user: Option<String>,
    /// Whether it came by ZooKeeper's protocol.
    pub is_zookeeper: bool,
}

/// Clients, each of which waits for another of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deadlock {
    /// Up to 16.
    pub waits: Vec<Wait>,
}

/// One link of a [`Deadlock`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// The entry that waits.
    pub waiter: Contender,
    /// Another client's entry, which keeps it out of the same lock.
    pub blocker: Contender,
}

/// The life of a [`Contender`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// It is not granted yet.
    Waiting,
    /// It has the lock.
    Holding,
    /// It has been told to stop, and may not have yet.
    Revoked,
    /// It has stopped, and stays for its minimum hold.
    Released,
    /// One that this version does not know.
    Other,
}

/// The kind of a [`Contender`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// A mutex or a write lock.
    Exclusive,
    /// A read lock.
    Shared,
    /// Some of a semaphore's permits.
    #[non_exhaustive]
    Permits {
        /// How many it asks for.
        take: u32,
        /// How many there are.
        of: u32,
    },
    /// A place in an election.
    Candidate,
}

/// A client, as it describes itself, and the user that it has proved to be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Party {
    /// None on a cluster without TLS.
    pub user: Option<String>,
    /// Its host name, or its address if it gives none.
    pub host: String,
    /// Zero if it gives none.
    pub pid: u32,
    /// Whether it came by ZooKeeper's protocol.
    pub is_zookeeper: bool,
}

/// A line of the cluster's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incident {
    /// Counts the cluster's incidents.
    pub number: u64,
    /// By the leader's clock.
    pub time: SystemTime,
    /// What happened, for programs.
    pub kind: IncidentKind,
    /// Who asked for it, or whose time ran out.
    pub who: Party,
    /// What happened, for people.
    pub what: String,
    /// The reason that was given, or the cause.
    pub why: String,
    /// Who lost which lock by it.
    pub holder: Option<Holder>,
}

/// The kinds of [`Incident`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IncidentKind {
    /// Somebody called [`Client::evict`](crate::Client::evict).
    Eviction,
    /// A session expired while it held the lock.
    Expiry,
    /// A maximum hold ran out.
    MaximumHold,
    /// Somebody made a call of [`Admin`](crate::Admin).
    Administration,
    /// One that this version does not know.
    Other,
}

/// An open session.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionSummary {
    /// Its number.
    pub id: SessionId,
    /// Whose it is.
    pub party: Party,
    /// How long it lasts without a renewal.
    pub timeout: Duration,
    /// By the leader's clock.
    pub opened: SystemTime,
    /// Whether it is left to expire, after an eviction or the revocation of its credential.
    pub is_barred: bool,
    /// What it holds and waits for, up to 1,000 entries.
    pub contenders: Vec<Contender>,
    /// Whether it has further entries.
    pub more: bool,
}

pub(super) fn unless_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

impl From<wire::Contender> for Contender {
    fn from(entry: wire::Contender) -> Self {
        use wire::claim::Mode as Wire;
        Self {
            phase: match entry.phase.try_into() {
                Ok(wire::Phase::Waiting) => Phase::Waiting,
                Ok(wire::Phase::Granted) => Phase::Holding,
                Ok(wire::Phase::Revoked) => Phase::Revoked,
                Ok(wire::Phase::Gone) => Phase::Released,
                Err(_) => Phase::Other,
            },
            mode: match entry.claim.and_then(|claim| claim.mode) {
                None => Mode::Exclusive,
                Some(Wire::Shared(_)) => Mode::Shared,
                Some(Wire::Permits(wire::Permits { take, of })) => Mode::Permits { take, of },
                Some(Wire::Candidate(_)) => Mode::Candidate,
            },
            holder: entry.holder.unwrap_or_default().into(),
            number: entry.number,
            watches: entry.watches,
            session: (entry.session != 0).then_some(SessionId::new(entry.session)),
            user: unless_empty(entry.user),
            is_zookeeper: entry.zookeeper,
        }
    }
}

impl From<wire::Deadlock> for Deadlock {
    fn from(deadlock: wire::Deadlock) -> Self {
        let wait = |wire::Wait { waiter, blocker }| Wait {
            waiter: waiter.unwrap_or_default().into(),
            blocker: blocker.unwrap_or_default().into(),
        };
        Self { waits: deadlock.waits.into_iter().map(wait).collect() }
    }
}

impl From<wire::Party> for Party {
    fn from(wire::Party { user, host, pid, zookeeper }: wire::Party) -> Self {
        Self { user: unless_empty(user), host, pid, is_zookeeper: zookeeper }
    }
}

impl From<wire::Incident> for Incident {
    fn from(incident: wire::Incident) -> Self {
        Self {
            kind: match incident.kind() {
                wire::IncidentKind::Eviction => IncidentKind::Eviction,
                wire::IncidentKind::Expiry => IncidentKind::Expiry,
                wire::IncidentKind::MaximumHold => IncidentKind::MaximumHold,
                wire::IncidentKind::Administration => IncidentKind::Administration,
                wire::IncidentKind::Other => IncidentKind::Other,
            },
            number: incident.number,
            time: from_unix_ms(incident.time_ms),
            who: incident.who.unwrap_or_default().into(),
            what: incident.what,
            why: incident.why,
            holder: incident.holder.map(Into::into),
        }
    }
}

impl From<wire::SessionSummary> for SessionSummary {
    fn from(session: wire::SessionSummary) -> Self {
        Self {
            id: SessionId::new(session.id),
            party: session.party.unwrap_or_default().into(),
            timeout: Duration::from_millis(session.timeout_ms),
            opened: from_unix_ms(session.opened_ms),
            is_barred: session.barred,
            contenders: session.contenders.into_iter().map(Into::into).collect(),
            more: session.has_more,
        }
    }
}
