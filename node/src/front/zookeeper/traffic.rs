//! Counts requests and replies, for the four-letter words.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorlock_core::Attachment;
use quorlock_proto::SessionId;

use crate::host::unix_ms;

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub received: u64,
    /// Replies and events.
    pub sent: u64,
    pub outstanding: u64,
    /// Of one connection: its session, the timeout in milliseconds, and the Unix time at which it got that.
    pub session: Option<(SessionId, u64, u64)>,
}

#[derive(Clone, Default)]
pub(super) struct Totals {
    pub all: Tally,
    pub clients: BTreeMap<SocketAddr, Tally>,
    pub replies: u64,
    pub latency: Duration,
    /// The lowest and the highest.
    pub latency_range: Option<(Duration, Duration)>,
}

#[derive(Clone, Default)]
pub(super) struct Traffic(Arc<Mutex<Totals>>);

impl Traffic {
    pub fn totals(&self) -> Totals {
        self.0.lock().clone()
    }

    pub fn register(&self, peer: SocketAddr) -> ConnectionTraffic {
        self.0.lock().clients.insert(peer, Tally::default());
        ConnectionTraffic { peer, traffic: self.clone() }
    }
}

/// One connection's part. It is listed until this is dropped.
pub(super) struct ConnectionTraffic {
    pub peer: SocketAddr,
    traffic: Traffic,
}

impl ConnectionTraffic {
    fn count(&self, totals: &mut Totals, change: impl Fn(&mut Tally)) {
        totals.clients.get_mut(&self.peer).into_iter().chain([&mut totals.all]).for_each(change);
    }

    pub fn attach(&self, Attachment { session, timeout, .. }: Attachment) {
        let known = Some((session, timeout.as_millis() as u64, unix_ms()));
        self.traffic.0.lock().clients.entry(self.peer).and_modify(|tally| tally.session = known);
    }

    pub fn received(&self, requests: usize) {
        self.count(&mut self.traffic.0.lock(), |tally| {
            tally.received += requests as u64;
            tally.outstanding += requests as u64;
        });
    }

    /// An event has no latency.
    pub fn sent(&self, latency: Option<Duration>) {
        let totals = &mut *self.traffic.0.lock();
        self.count(totals, |tally| {
            tally.sent += 1;
            tally.outstanding = tally.outstanding.saturating_sub(latency.is_some().into());
        });
        let Some(latency) = latency else { return };
        let (lowest, highest) = totals.latency_range.unwrap_or((latency, latency));
        totals.latency_range = Some((lowest.min(latency), highest.max(latency)));
        totals.latency += latency;
        totals.replies += 1;
    }
}

impl Drop for ConnectionTraffic {
    fn drop(&mut self) {
        let Totals { all, clients, .. } = &mut *self.traffic.0.lock();
        let unanswered = clients.remove(&self.peer).map_or(0, |tally| tally.outstanding);
        all.outstanding = all.outstanding.saturating_sub(unanswered);
    }
}
