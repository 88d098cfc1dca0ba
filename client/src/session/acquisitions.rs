//! The session's acquisitions: from an acquire, through the queue, to a guard and its end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use quorlock_proto::Token;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::{self, Empty, Phase};

use super::lease::{Hold, Lease};
use super::requests::{Call, Requests};
use super::{Key, Outage, Waiter};
use crate::clock::Moment;
use crate::{Error, Loss};

/// What a guard is made of.
#[derive(Debug)]
pub(crate) struct Grant {
    pub token: Token,
    pub slots: Vec<u32>,
    pub hold: Arc<Hold>,
}

struct Acquisition {
    /// That of its acquire, once it has been sent in this session.
    number: Option<u64>,
    /// Until its guard takes them.
    names: Vec<String>,
    at_most: Option<Duration>,
    has_minimum: bool,
    stage: Stage,
}

impl Acquisition {
    fn may_outlast_session(&self) -> bool {
        self.has_minimum && self.number.is_some()
    }
}

pub(super) enum Stage {
    /// With the latest that the cluster has said of it, if anything.
    Wanted(Waiter<Grant>, Option<wire::Acquisition>),
    Held(Arc<Hold>),
}

#[derive(Default)]
pub(super) struct Acquisitions {
    all: BTreeMap<Key, Acquisition>,
    by_number: BTreeMap<u64, Key>,
    /// Shared by every guard now held. None from a lapse until the next renewal.
    lease: Option<Arc<Lease>>,
    /// Of the early grants that the cluster may not have recorded, by number.
    passes: BTreeMap<u64, u64>,
}

impl Acquisitions {
    pub fn begin(
        &mut self,
        key: Key,
        request: wire::Acquire,
        waiter: Waiter<Grant>,
        requests: &mut Requests,
        now: Moment,
    ) {
        let request = wire::Acquire { accepts_early_grant: true, ..request };
        let at_most = request.at_most_ms.map(Duration::from_millis);
        let (has_minimum, stage) = (request.at_least_ms > 0, Stage::Wanted(waiter, None));
        let names = request.claims.iter().map(|claim| claim.path.clone()).collect();
        self.all.insert(key, Acquisition { number: None, names, at_most, has_minimum, stage });
        requests.push(Call { key: Some(key), ..Call::own(Operation::Acquire(request), now) });
    }

    pub fn are_all_held(&self) -> bool {
        self.all.values().rev().all(|it| matches!(it.stage, Stage::Held(_)))
    }

    /// Decides whether a call is still to be sent, and fills in the acquisition that it needs.
    pub fn admit(&mut self, number: u64, call: &mut Call, now: Moment) -> bool {
        let Some(key) = call.key else { return true };
        let held = match self.all.get_mut(&key) {
            Some(acquisition) if matches!(call.operation, Operation::Acquire(_)) => {
                acquisition.number = Some(number);
                self.by_number.insert(number, key);
                return true;
            }
            Some(Acquisition { number: Some(held), stage: Stage::Held(hold), .. }) => {
                hold.loss(now).map_or(Ok(*held), Err)
            }
            _ => Err(Loss::Lapsed),
        };
        match (&mut call.operation, held) {
            (Operation::Transaction(transaction), Ok(held)) => transaction.guard = Some(held),
            (Operation::Downgrade(downgrade), Ok(held)) => downgrade.acquisition = held,
            (Operation::Extend(extend), Ok(held)) => extend.acquisition = held,
            (_, Err(loss)) => call.finish(Err(Error::Lost(loss))),
            _ => {}
        }
        held.is_ok()
    }

    pub fn answered(
        &mut self,
        key: Key,
        outcome: Result<Outcome, Error>,
        requests: &mut Requests,
        now: Moment,
    ) {
        match outcome {
            Ok(Outcome::Acquisition(news)) => self.update(news, requests, now),
            Err(nothing_changed @ (Error::Busy(_) | Error::Refused(_))) => {
                if let Some(Stage::Wanted(waiter, _)) = self.forget(key).map(|gone| gone.stage) {
                    _ = waiter.send(Err(nothing_changed));
                }
            }
            _ => self.fail(key, Error::unexpected_reply(), requests, now),
        }
    }

    pub fn update(&mut self, mut news: wire::Acquisition, requests: &mut Requests, now: Moment) {
        let Some(&key) = self.by_number.get(&news.id) else { return };
        let Some(acquisition) = self.all.get_mut(&key) else { return };
        if news.pass != 0 {
            self.passes.insert(news.id, news.pass);
        }
        match (&mut acquisition.stage, news.phase()) {
            // The reply to a resent acquire can be older than an early grant.
            (_, Phase::Waiting) if self.passes.contains_key(&news.id) => {}
            (Stage::Wanted(_, known), Phase::Waiting | Phase::Granted) => {
                news.behind = news.behind.or_else(|| known.take()?.behind);
                *known = Some(news);
                self.deliver(key, now);
            }
            (Stage::Wanted(..), _) => self.fail(key, Error::Lost(Loss::Revoked), requests, now),
            (Stage::Held(_), Phase::Granted) => {}
            // The entry stays until the guard is dropped, since the work under it may still run.
            (Stage::Held(hold), _) => hold.revoke(news.revocation()),
        }
    }

    /// For a resume, which makes the cluster record them.
    pub fn early_grants(&self) -> Vec<wire::EarlyGrant> {
        let each = self.passes.iter();
        each.map(|(&acquisition, &pass)| wire::EarlyGrant { acquisition, pass }).collect()
    }

    /// The cluster has answered the release of this acquisition.
    pub fn released(&mut self, number: u64) {
        self.passes.remove(&number);
    }

    /// Takes in a welcome's list. What the cluster once had and no longer lists is gone.
    pub fn reconcile(
        &mut self,
        listed: Vec<wire::Acquisition>,
        requests: &mut Requests,
        now: Moment,
    ) {
        self.passes.clear();
        let spoken_of =
            self.all.values().filter(|each| !matches!(each.stage, Stage::Wanted(_, None)));
        let gone = |id| (id, wire::Acquisition { id, ..Default::default() });
        let mut news: BTreeMap<_, _> = spoken_of.filter_map(|each| each.number).map(gone).collect();
        news.extend(listed.into_iter().map(|each| (each.id, each)));
        news.into_values().for_each(|each| self.update(each, requests, now));
    }

    /// Makes a guard of a grant, which counts only under a valid lease.
    fn deliver(&mut self, key: Key, now: Moment) {
        let Some(lease) = self.lease.as_ref().filter(|lease| lease.is_valid(now)) else { return };
        let Some(Acquisition { names, at_most, stage, .. }) = self.all.get_mut(&key) else {
            return;
        };
        if !matches!(stage, Stage::Wanted(_, Some(news)) if news.phase() == Phase::Granted) {
            return;
        }
        let ends_at = at_most.map(|length| now.saturating_add(length));
        let hold = Arc::new(Hold::new(std::mem::take(names), lease.clone(), ends_at));
        if let Stage::Wanted(waiter, Some(news)) =
            std::mem::replace(stage, Stage::Held(hold.clone()))
        {
            // If the caller has gone, its cancel is on the way.
            _ = waiter.send(Ok(Grant { token: Token::new(news.token), slots: news.slots, hold }));
        }
    }

    pub fn renew(&mut self, deadline: Moment, requests: &mut Requests, now: Moment) {
        if self.lease.as_ref().is_some_and(|lease| lease.extend(deadline, now)) {
            return;
        }
        self.check_lease(requests, now);
        self.lease = (deadline > now).then(|| Arc::new(Lease::until(deadline)));
        for key in self.keys(|stage| matches!(stage, Stage::Wanted(_, Some(_)))) {
            self.deliver(key, now);
        }
    }

    pub fn valid_until(&self) -> Option<Moment> {
        self.lease.as_ref().map(|lease| lease.deadline())
    }

    /// Lost is final. If the session turns out to have survived, the lost guards' entries must go.
    pub fn check_lease(&mut self, requests: &mut Requests, now: Moment) {
        if self.lease.take_if(|lease| !lease.is_valid(now)).is_some() {
            self.lose_all(Loss::Lapsed);
            for key in self.keys(|stage| matches!(stage, Stage::Held(_))) {
                self.release(key, true, None, requests, now);
            }
        }
    }

    pub fn lose_all(&self, loss: Loss) {
        for acquisition in self.all.values() {
            if let Stage::Held(hold) = &acquisition.stage {
                hold.end(loss);
            }
        }
    }

    /// There is an `outage` if there is no connection.
    pub fn stop_waiting(
        &mut self,
        key: Key,
        outage: Option<Outage>,
        requests: &mut Requests,
        now: Moment,
    ) {
        let Some(acquisition) = self.all.get_mut(&key) else { return };
        let may_outlast_session = acquisition.may_outlast_session();
        let Stage::Wanted(_, known) = &mut acquisition.stage else { return };
        let error = match (known.take(), outage) {
            // The session may expire before the cancel gets through.
            (None, Some(Outage { cause, .. })) if may_outlast_session => {
                Error::OutcomeUnknown(format!("a minimum hold may have begun, and {cause}"))
            }
            (None, Some(outage)) => outage.error(),
            (known, _) => {
                Error::TimedOut(known.and_then(|news| news.behind).map(|h| Box::new(h.into())))
            }
        };
        self.fail(key, error, requests, now);
    }

    /// Answers the caller with `error`, and cancels the acquisition.
    pub fn fail(&mut self, key: Key, error: Error, requests: &mut Requests, now: Moment) {
        if let Some(Stage::Wanted(waiter, _)) = self.release(key, false, None, requests, now) {
            _ = waiter.send(Err(error));
        }
    }

    /// Forgets an acquisition, and tells the cluster if that may know of it.
    pub fn release(
        &mut self,
        key: Key,
        used: bool,
        waiter: Option<Waiter<Outcome>>,
        requests: &mut Requests,
        now: Moment,
    ) -> Option<Stage> {
        let gone = self.forget(key);
        let mut call = Call { waiter, ..Call::own(Operation::Barrier(Empty {}), now) };
        match gone.as_ref().and_then(|gone| gone.number) {
            Some(acquisition) => {
                call.operation = Operation::Release(wire::Release {
                    acquisition,
                    cancel: !used,
                    hands_off: false,
                });
                requests.push(call);
            }
            None => call.finish(Ok(Outcome::Done(Empty {}))),
        }
        gone.map(|gone| gone.stage)
    }

    /// Before a close, which releases what is held but would not waive an unused minimum hold.
    pub fn give_up_all(&mut self, requests: &mut Requests, now: Moment) {
        self.lose_all(Loss::Closed);
        for key in self.keys(|stage| matches!(stage, Stage::Wanted(..))) {
            self.fail(key, Error::Closed, requests, now);
        }
    }

    /// Acquires that the cluster never spoke of go on to the next session, under new numbers.
    pub fn session_ended(&mut self) {
        self.lose_all(Loss::SessionEnded);
        for (key, acquisition) in std::mem::take(self).all {
            let may_outlast_session = acquisition.may_outlast_session();
            match acquisition.stage {
                // Sent again, it could find itself in the way and take that for another holder.
                Stage::Wanted(waiter, None) if may_outlast_session => {
                    let problem =
                        "the session ended before the reply, and a minimum hold may have begun";
                    _ = waiter.send(Err(Error::OutcomeUnknown(problem.into())));
                }
                Stage::Wanted(_, None) => {
                    _ = self.all.insert(key, Acquisition { number: None, ..acquisition })
                }
                Stage::Wanted(waiter, Some(_)) => _ = waiter.send(Err(Error::SessionExpired)),
                Stage::Held(_) => {}
            }
        }
    }

    fn forget(&mut self, key: Key) -> Option<Acquisition> {
        let acquisition = self.all.remove(&key)?;
        if let Some(number) = acquisition.number {
            self.by_number.remove(&number);
        }
        Some(acquisition)
    }

    fn keys(&self, wanted: impl Fn(&Stage) -> bool) -> Vec<Key> {
        self.all.iter().filter(|(_, each)| wanted(&each.stage)).map(|(key, _)| *key).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.by_number.is_empty() && self.passes.is_empty()
    }
}
