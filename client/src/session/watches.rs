//! Watches last as long as a connection, so each is set again on the next, from its cursor.

use std::collections::BTreeMap;

use quorlock_proto::wire;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use tokio::sync::mpsc;

use super::requests::{Call, Requests};
use super::{Key, Waiter};
use crate::clock::Moment;
use crate::{Error, Event};

struct Subscription {
    /// Its `after` is the cursor up to which the changes have come.
    request: wire::Watch,
    events: mpsc::Sender<Event>,
    /// Its request has been answered, and will not be sent again by itself.
    confirmed: bool,
    /// Changes were missed since it was last confirmed.
    missed: bool,
    /// The last event in the channel is a gap.
    ends_in_gap: bool,
}

impl Subscription {
    /// The channel's last place is kept for a gap, which stands for whatever does not fit.
    fn send(&mut self, event: Event) {
        let is_full = self.events.capacity() <= 1;
        if !(is_full && self.ends_in_gap) {
            let event = if is_full { Event::Gap } else { event };
            self.ends_in_gap = event == Event::Gap;
            _ = self.events.try_send(event);
        }
    }
}

#[derive(Default)]
pub(super) struct Watches(BTreeMap<Key, Subscription>);

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(
        &mut self,
        request: wire::Watch,
        events: mpsc::Sender<Event>,
        waiter: Waiter<Outcome>,
        requests: &mut Requests,
        now: Moment,
    ) {
        requests.push(Call {
            waiter: Some(waiter),
            ..Call::own(Operation::Watch(request.clone()), now)
        });
        let new =
            Subscription { request, events, confirmed: false, missed: false, ends_in_gap: false };
        self.0.insert(new.request.id, new);
    }

    pub fn remove(&mut self, id: Key, requests: &mut Requests, now: Moment) {
        if self.0.remove(&id).is_some() {
            requests.push(Call::own(Operation::Unwatch(wire::Unwatch { id }), now));
        }
    }

    pub fn resume(&mut self, requests: &mut Requests, now: Moment) {
        for watch in self.0.values_mut().filter(|watch| watch.confirmed) {
            watch.confirmed = false;
            requests.push(Call::own(Operation::Watch(watch.request.clone()), now));
        }
    }

    pub fn answered(&mut self, id: Key, outcome: &Result<Outcome, Error>) {
        let Some(watch) = self.0.get_mut(&id) else { return };
        let Ok(Outcome::Watching(wire::Watching { cursor, gap })) = outcome else {
            self.0.remove(&id);
            return;
        };
        (watch.request.after, watch.confirmed) = (Some(*cursor), true);
        if std::mem::take(&mut watch.missed) || *gap {
            watch.send(Event::Gap);
        }
    }

    pub fn changed(&mut self, change: wire::Change) {
        if let Some(watch) = self.0.get_mut(&change.watch) {
            watch.request.after = Some(change.cursor);
            watch.send(change.into());
        }
    }

    /// Keeps a quiet watch's cursor within the history that nodes remember.
    pub fn advance(&mut self, cursor: u64) {
        for watch in self.0.values_mut().filter(|watch| watch.confirmed) {
            watch.request.after = Some(cursor);
        }
    }

    /// The next session may be in a restored cluster, where the old cursors mean something else.
    pub fn session_ended(&mut self) {
        for watch in self.0.values_mut() {
            watch.missed |= watch.request.after.take().is_some();
        }
    }
}
