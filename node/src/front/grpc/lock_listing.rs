//! The answers of `who` and `sessions` on the wire.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use quorlock_core::{
    Bookmark, Contender, Deadlock, Incident, IncidentKind, LockListing, Mode, Party,
    SessionSummary, Wait,
};
use quorlock_proto::{Refusal, SessionId, wire};

use super::outbound::{holder, phase};

/// A bookmark has a user's text in it, and people paste it into shells. So it is encoded.
pub(super) fn bookmark(text: &str) -> Result<Bookmark, Refusal> {
    String::from_utf8_lossy(&BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default()).parse()
}

pub(super) fn page(LockListing { contenders, next, history }: LockListing) -> wire::Survey {
    wire::Survey {
        contenders: contenders.into_iter().map(contender).collect(),
        next: next.map(|next| BASE64_URL_SAFE_NO_PAD.encode(next.to_string())).unwrap_or_default(),
        history: history.iter().map(|each| incident(each)).collect(),
    }
}

pub(super) fn sessions(page: Vec<SessionSummary>, next: Option<SessionId>) -> wire::Sessions {
    let sessions = page.into_iter().map(|session| wire::SessionSummary {
        id: session.id.get(),
        party: Some(party(&session.party)),
        timeout_ms: session.timeout_ms,
        opened_ms: session.opened_ms,
        barred: session.is_blocked,
        contenders: session.contenders.into_iter().map(contender).collect(),
        has_more: session.has_more,
    });
    wire::Sessions { sessions: sessions.collect(), next: next.unwrap_or_default().get() }
}

pub(super) fn deadlocks(all: Vec<Deadlock>) -> wire::Deadlocks {
    let wait = |Wait { waiter, blocker }| wire::Wait {
        waiter: Some(contender(waiter)),
        blocker: Some(contender(blocker)),
    };
    let each = all
        .into_iter()
        .map(|it| wire::Deadlock { waits: it.waits.into_iter().map(wait).collect() });
    wire::Deadlocks { deadlocks: each.collect() }
}

fn contender(entry: Contender) -> wire::Contender {
    use wire::claim::Mode as Wire;
    let mode = match entry.mode {
        Mode::Exclusive => None,
        Mode::Shared => Some(Wire::Shared(wire::Empty {})),
        Mode::Permits { take, of } => Some(Wire::Permits(wire::Permits { take, of })),
        Mode::Candidate => Some(Wire::Candidate(wire::Empty {})),
    };
    wire::Contender {
        zookeeper: entry.holder.identity.is_zookeeper,
        holder: Some(holder(entry.holder)),
        number: entry.number,
        claim: Some(wire::Claim { path: String::new(), mode }),
        phase: phase(entry.phase).into(),
        watches: entry.watches,
        session: entry.session.unwrap_or_default().get(),
        user: entry.user.unwrap_or_default(),
    }
}

fn party(Party { user, identity }: &Party) -> wire::Party {
    wire::Party {
        user: user.clone().unwrap_or_default(),
        host: identity.host.clone(),
        pid: identity.pid,
        zookeeper: identity.is_zookeeper,
    }
}

fn incident(incident: &Incident) -> wire::Incident {
    let kind = match incident.kind {
        IncidentKind::Eviction => wire::IncidentKind::Eviction,
        IncidentKind::Expiry => wire::IncidentKind::Expiry,
        IncidentKind::MaximumHold => wire::IncidentKind::MaximumHold,
        IncidentKind::Administration => wire::IncidentKind::Administration,
    };
    wire::Incident {
        number: incident.number,
        time_ms: incident.time_ms,
        kind: kind.into(),
        who: Some(party(&incident.who)),
        what: incident.what.clone(),
        why: incident.why.clone(),
        holder: incident.holder.clone().map(holder),
    }
}
