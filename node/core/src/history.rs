//! Who took a lock from its holder or changed the cluster, and why.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::context::Context;
use crate::effect::Effect;
use crate::incident::{Incident, IncidentKind};
use crate::limits::{Limit, Limits};

/// A caller repeats an administrative call until it is done, and that counts once.
const REPEAT_MS: u64 = 60_000;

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

    pub fn record(&mut self, incident: Incident, limits: &Limits, cx: &mut Context) {
        self.last_number += 1;
        let incident =
            Arc::new(Incident { number: self.last_number, time_ms: cx.time_ms, ..incident });
        cx.emit(Effect::Incident(incident.clone()));
        self.keep(incident, limits[Limit::History]);
    }

    /// Whether this administrative call is the last one again.
    pub fn has_just_had(&self, call: &Incident, now_ms: u64) -> bool {
        self.deliberate.back().is_some_and(|last| {
            (&last.who, &last.what, &last.why) == (&call.who, &call.what, &call.why)
                && now_ms.saturating_sub(last.time_ms) < REPEAT_MS
        })
    }
}
