//! What this node has seen happen since it started, for the metrics, the page and the log.

use std::collections::VecDeque;

use prometheus_client::metrics::histogram::Histogram;
use quorlock_core::{Effect, Incident, IncidentKind};

/// How far back the page's plot goes.
const SECONDS_KEPT: usize = 120;

/// The leader's stamps are in milliseconds, and a job can take hours.
const BUCKETS: [f64; 14] =
    [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3600.0];

/// A busy lock can get its second recipe anew in each cycle.
const RIVALRY_LOG_PAUSE_MS: u64 = 10_000;

/// The grants of one second.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub(crate) struct Second {
    pub unix: u64,
    pub grants: u64,
    pub waited_ms: u64,
}

#[derive(Clone)]
pub(crate) struct LockMetrics {
    pub grants: u64,
    pub waits: Histogram,
    pub holds: Histogram,
    /// By [`IncidentKind`].
    pub incidents: [u64; IncidentKind::ALL.len()],
    /// How often a lock has got entries of a second recipe.
    pub rivalries: u64,
    rivalry_logged_ms: u64,
    /// Only seconds that had a grant.
    pub recent: VecDeque<Second>,
}

impl Default for LockMetrics {
    fn default() -> Self {
        let [waits, holds] = [BUCKETS; 2].map(Histogram::new);
        Self {
            grants: 0,
            waits,
            holds,
            incidents: <_>::default(),
            rivalries: 0,
            rivalry_logged_ms: 0,
            recent: VecDeque::new(),
        }
    }
}

impl LockMetrics {
    pub(super) fn observe(&mut self, effect: &Effect, now_ms: u64) {
        match effect {
            Effect::Waited(time) => {
                self.grants += 1;
                self.waits.observe(time.as_secs_f64());
                let second = self.second(now_ms / 1000);
                second.grants += 1;
                second.waited_ms += time.as_millis() as u64;
            }
            Effect::Held(time) => self.holds.observe(time.as_secs_f64()),
            Effect::Incident(incident) => {
                self.incidents[incident.kind as usize] += 1;
                log(incident);
            }
            Effect::RivalRecipes(lock) => {
                self.rivalries += 1;
                if now_ms >= self.rivalry_logged_ms + RIVALRY_LOG_PAUSE_MS {
                    self.rivalry_logged_ms = now_ms;
                    tracing::warn!(
                        lock = lock.as_str(),
                        "two recipes that do not exclude each other share this lock, so both can hold it; use only one"
                    );
                }
            }
            _ => {}
        }
    }

    fn second(&mut self, unix: u64) -> &mut Second {
        if self.recent.back().is_none_or(|last| last.unix != unix) {
            self.recent.drain(..(self.recent.len() + 1).saturating_sub(SECONDS_KEPT));
            self.recent.push_back(Second { unix, ..Second::default() });
        }
        self.recent.back_mut().expect("there is one now")
    }
}

/// Users' text goes into fields only, which the formatters escape.
fn log(Incident { number, kind, who, what, why, holder, .. }: &Incident) {
    let holder = holder.as_ref();
    tracing::info!(
        target: "quorlock::history",
        number,
        what,
        why,
        user = who.user,
        host = who.identity.host,
        pid = who.identity.pid,
        lock = holder.map(|it| it.lock.as_str()),
        token = holder.map(|it| it.token.get()),
        holder_host = holder.map(|it| &it.identity.host),
        holder_pid = holder.map(|it| it.identity.pid),
        label = holder.map(|it| &it.label),
        "{}",
        kind.name()
    );
}
