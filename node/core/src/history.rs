//! Who took a lock from its holder or changed the cluster, and why.

use std::collections::VecDeque;
use std::sync::Arc;

use quorlock_proto::SessionId;
use serde::{Deserialize, Serialize};

use crate::queues::Entry;
use crate::state::Context;
use crate::{Access, Acl, Effect, Holder, Identity, Limit, Login, State};

/// A caller repeats an administrative call until it is done, and that counts once.
const REPEAT_MS: u64 = 60_000;

/// What kind of thing happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub enum IncidentKind {
    Eviction,
    Expiry,
    MaximumHold,
    Administration,
}

impl IncidentKind {
    /// In the order of their discriminants.
    pub const ALL: [Self; 4] =
        [Self::Eviction, Self::Expiry, Self::MaximumHold, Self::Administration];

    /// Its name in logs, metrics and the page.
    pub fn name(self) -> &'static str {
        ["eviction", "expiry", "maximum_hold", "administration"][self as usize]
    }
}

/// A client, and the user that it has logged in as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Party {
    pub user: Option<String>,
    pub identity: Arc<Identity>,
}

/// One line of the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "explained in quorlock.proto")]
pub struct Incident {
    pub number: u64,
    pub time_ms: u64,
    pub kind: IncidentKind,
    pub who: Party,
    pub what: String,
    pub why: String,
    pub holder: Option<Holder>,
    /// That of the lock, which may be gone by the time that somebody reads this.
    pub(crate) acl: Acl,
}

impl Incident {
    pub(crate) fn new(kind: IncidentKind, who: Party, what: String, why: String) -> Self {
        Self { number: 0, time_ms: 0, kind, who, what, why, holder: None, acl: Acl::default() }
    }
}

/// What people did and what timers did are kept apart, so that a mass expiry hides no eviction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct History {
    deliberate: VecDeque<Arc<Incident>>,
    timed: VecDeque<Arc<Incident>>,
    pub last_number: u64,
}

impl History {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Incident>> {
        self.deliberate.iter().chain(&self.timed)
    }

    /// Keeps up to `most` of each sort. An expiry that freed no lock is not kept.
    pub fn keep(&mut self, incident: Arc<Incident>, most: u64) {
        let kept = match incident.kind {
            IncidentKind::Eviction | IncidentKind::Administration => &mut self.deliberate,
            _ if incident.holder.is_some() => &mut self.timed,
            _ => return,
        };
        kept.push_back(incident);
        kept.drain(..(kept.len() as u64).saturating_sub(most) as usize);
    }
}

impl State {
    pub(crate) fn record(&mut self, incident: Incident, cx: &mut Context) {
        let history = Arc::make_mut(&mut self.history);
        history.last_number += 1;
        let incident =
            Arc::new(Incident { number: history.last_number, time_ms: cx.time_ms, ..incident });
        cx.emit(Effect::Incident(incident.clone()));
        history.keep(incident, self.limits[Limit::History]);
    }

    /// `incident`, as one that befell the holder of `entry`.
    pub(crate) fn concerning(&self, entry: &Entry, incident: Incident) -> Incident {
        let holder = Holder { value: <_>::default(), ..self.holder(entry) };
        let acl = self.tree.get(&holder.lock).map(|lock| lock.acl.clone()).unwrap_or_default();
        Incident { holder: Some(holder), acl, ..incident }
    }

    pub(crate) fn party(&self, session: SessionId) -> Party {
        self.sessions.get(&session).map_or_else(Party::default, |session| Party {
            user: session.ownership.user().map(Into::into),
            identity: session.identity.clone(),
        })
    }

    pub(crate) fn record_expiry(&mut self, id: SessionId, cx: &mut Context) {
        let Some(session) = self.sessions.get(&id) else { return };
        let why = match &session.bar {
            Some(bar) => bar.cause().into(),
            None if session.ownership.is_anonymous() => "it never logged in".into(),
            None => format!("it was not renewed for {} ms", session.timeout_ms),
        };
        let expiry = Incident::new(
            IncidentKind::Expiry,
            self.party(id),
            format!("session {id} expired"),
            why,
        );
        let entries = self.places_of(id).map(|place| self.queues.get(place));
        let most = self.limits[Limit::LocksPerExpiry] as usize;
        let held = entries.filter(|entry| self.is_granted(entry)).take(most);
        let mut incidents: Vec<_> =
            held.map(|entry| self.concerning(entry, expiry.clone())).collect();
        if incidents.is_empty() {
            incidents.push(expiry);
        }
        incidents.into_iter().for_each(|incident| self.record(incident, cx));
    }

    /// Records a call that needs no session, if `login` may make it.
    pub(crate) fn record_call(
        &mut self,
        login: &Login,
        host: String,
        what: String,
        why: String,
        cx: &mut Context,
    ) {
        let Ok(rights) = self.users.admit(login, cx.time_ms) else { return };
        let identity = Identity { host, ..Identity::default() }.into();
        let who = Party { user: rights.user().map(Into::into), identity };
        let is_repeat = self.history.deliberate.back().is_some_and(|last| {
            (&last.who, &last.what, &last.why) == (&who, &what, &why)
                && cx.time_ms.saturating_sub(last.time_ms) < REPEAT_MS
        });
        if rights.allow("/", Access::Admin) && !is_repeat {
            self.record(Incident::new(IncidentKind::Administration, who, what, why), cx);
        }
    }
}
