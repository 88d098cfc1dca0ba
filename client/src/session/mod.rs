//! The client's half of the session protocol. It does no I/O and reads no clock: the driver passes
//! in callers' [`Intent`]s, the node's frames and the time, and takes frames out.
//!
//! This file keeps the session and its connection. [`requests`] numbers and resends,
//! [`acquisitions`] turns grants into guards, [`watches`] resumes watches, and [`lease`] says for
//! how long guards are valid.

mod acquisitions;
mod lease;
mod requests;
mod timing;
mod watches;

#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use quorlock_proto::wire::client_frame::Hello;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::server_message::Kind;
use quorlock_proto::{Code, Refusal, SessionId, wire};
use tokio::sync::{mpsc, oneshot, watch};

use self::acquisitions::Acquisitions;
pub(crate) use self::acquisitions::Grant;
pub(crate) use self::lease::Hold;
use self::requests::{Call, Requests};
pub(crate) use self::timing::Timing;
use self::watches::Watches;
use crate::clock::Moment;
use crate::{Error, Event, Loss};

/// The client's own name for an acquisition or a watch. It is known before any request is numbered.
pub(crate) type Key = u64;

pub(crate) type Waiter<T> = oneshot::Sender<Result<T, Error>>;

/// What a caller wants.
pub(crate) enum Intent {
    /// A read or a write. One that needs a lock is sent only while that is held.
    Call {
        operation: Operation,
        needs: Option<Key>,
        waiter: Waiter<Outcome>,
    },
    Acquire {
        key: Key,
        request: wire::Acquire,
        waiter: Waiter<Grant>,
    },
    /// The acquire's time is up. It is answered with a grant or with the reason why not.
    StopWaiting(Key),
    /// The guard, or the acquire's future, is gone. If it was never `used`, it is a cancel.
    Release {
        key: Key,
        used: bool,
        waiter: Option<Waiter<Outcome>>,
    },
    Watch {
        request: wire::Watch,
        events: mpsc::Sender<Event>,
        waiter: Waiter<Outcome>,
    },
    Unwatch(Key),
    Close(Option<Waiter<()>>),
}

/// How the session stands, for the client's handles.
#[derive(Clone, Debug)]
pub(crate) enum Presence {
    Open(SessionId),
    /// With the reason why no new one is open yet.
    Absent(String),
    /// The cluster has turned a new one down. The client keeps asking.
    Refused(Error),
}

enum Link {
    Down {
        since: Moment,
        cause: String,
        hello_sent: Option<Moment>,
    },
    /// With when the latest confirmed renewal was sent, if this connection has had one.
    Up {
        heard: Moment,
        renewed: Option<Moment>,
        keep_alive: Option<(u64, Moment)>,
    },
}

/// Why there is no connection.
#[derive(Clone, Copy)]
struct Outage<'a> {
    cause: &'a str,
    /// If nodes answer, and waiting will not help.
    refusal: Option<&'a Error>,
}

impl Outage<'_> {
    /// For a call that has had no effect.
    fn error(self) -> Error {
        self.refusal.cloned().unwrap_or_else(|| Error::Unavailable(self.cause.into()))
    }
}

struct Credentials {
    session: u64,
    secret: Bytes,
    epoch: u64,
    /// Whether the latest hello asked for a renewal.
    hello_renews: bool,
}

pub(crate) struct Session {
    timing: Timing,
    open: wire::Open,
    credentials: Option<Credentials>,
    presence: watch::Sender<Presence>,
    link: Link,
    /// What came of the latest search for a node, if that was a refusal.
    refusal: Option<Error>,
    last_keep_alive: u64,
    requests: Requests,
    acquisitions: Acquisitions,
    watches: Watches,
    /// When to give up on a clean close, and who waits for it.
    closing: Option<(Moment, Vec<Waiter<()>>)>,
    last_tick: Moment,
}

impl Session {
    pub fn new(open: wire::Open, now: Moment) -> Self {
        let cause = String::from("no node has answered yet; check the endpoints");
        Self {
            timing: Timing::of(Duration::from_millis(open.timeout_ms.into())),
            open,
            credentials: None,
            presence: watch::Sender::new(Presence::Absent(cause.clone())),
            link: Link::Down { since: now, cause, hello_sent: None },
            refusal: None,
            last_keep_alive: 0,
            requests: Requests::default(),
            acquisitions: Acquisitions::default(),
            watches: Watches::default(),
            closing: None,
            last_tick: now,
        }
    }

    pub fn timing(&self) -> &Timing {
        &self.timing
    }

    pub fn presence(&self) -> watch::Receiver<Presence> {
        self.presence.subscribe()
    }

    /// Whether there is nothing left to do.
    pub fn is_closed(&self) -> bool {
        self.closing.is_some() && self.credentials.is_none()
    }

    /// Whether it has a session, and no caller waits for anything.
    pub fn is_resting(&self) -> bool {
        self.credentials.is_some()
            && self.requests.is_empty()
            && self.watches.is_empty()
            && self.acquisitions.are_all_held()
    }

    /// How long it can do without a connection, and still have ample time to find one.
    pub fn time_to_spare(&self, now: Moment) -> Duration {
        self.acquisitions.valid_until().unwrap_or(now).saturating_sub(now + self.timing.reserve)
    }

    pub fn take(&mut self, intent: Intent, now: Moment) {
        // Dropping an intent drops its waiter, which its caller sees as `Error::Closed`.
        if let Some((_, waiters)) = &mut self.closing {
            if let Intent::Close(waiter) = intent {
                waiters.extend(waiter);
            }
            return;
        }
        let requests = &mut self.requests;
        match intent {
            Intent::Call { operation, needs, waiter } => {
                requests.push(Call { operation, key: needs, waiter: Some(waiter), since: now });
            }
            Intent::Acquire { key, request, waiter } => {
                self.acquisitions.begin(key, request, waiter, requests, now);
            }
            Intent::StopWaiting(key) => {
                let cause = match &self.link {
                    Link::Down { cause, .. } => Some(cause.as_str()),
                    Link::Up { .. } => self.is_silent(now).then_some("its node has fallen silent"),
                };
                let outage = cause.map(|cause| Outage { cause, refusal: self.refusal.as_ref() });
                self.acquisitions.stop_waiting(key, outage, &mut self.requests, now);
            }
            Intent::Release { key, used, waiter } => {
                self.acquisitions.release(key, used, waiter, requests, now);
            }
            Intent::Watch { request, events, waiter } => {
                self.watches.add(request, events, waiter, requests, now);
            }
            Intent::Unwatch(key) => self.watches.remove(key, requests, now),
            Intent::Close(waiter) => {
                self.acquisitions.give_up_all(requests, now);
                self.watches = Watches::default();
                requests.push(Call::own(Operation::Close(wire::Empty {}), now));
                self.closing = Some((now + self.timing.closing, waiter.into_iter().collect()));
                if self.credentials.is_none() {
                    self.finish_closing(&Ok(()));
                }
            }
        }
    }

    /// The first frame of a new connection.
    pub fn hello(&mut self, now: Moment) -> wire::ClientFrame {
        if let Link::Down { hello_sent, .. } = &mut self.link {
            *hello_sent = Some(now);
        }
        let hello = match &mut self.credentials {
            Some(Credentials { session, secret, epoch, hello_renews }) => {
                *epoch += 1;
                // Lapsed guards are released only after a welcome. If none ever comes, the session
                // must be left to expire.
                *hello_renews = self.acquisitions.valid_until().is_some_and(|end| now < end);
                Hello::Resume(wire::Resume {
                    session: *session,
                    secret: secret.clone(),
                    epoch: *epoch,
                    digests: self.open.digests.clone(),
                    without_renewal: !*hello_renews,
                    early_grants: self.acquisitions.early_grants(),
                })
            }
            None => Hello::Open(self.open.clone()),
        };
        wire::ClientFrame { hello: Some(hello), ..Default::default() }
    }

    pub fn disconnected(&mut self, cause: String, now: Moment) {
        let since = match self.link {
            Link::Down { since, .. } => since,
            Link::Up { .. } => self.silent_at().map_or(now, |silent| silent.min(now)),
        };
        if self.credentials.is_none() && !matches!(*self.presence.borrow(), Presence::Refused(_)) {
            self.presence.send_replace(Presence::Absent(cause.clone()));
        }
        self.link = Link::Down { since, cause, hello_sent: None };
    }

    /// The connection was ended from the other side. A proxy may do that to every connection that
    /// carries some large request or reply, and the session would then never get past it.
    pub fn broken(&mut self, cause: &str, now: Moment) {
        if matches!(self.link, Link::Up { .. })
            && let Some((key, error)) = self.requests.blame_for_break(cause)
        {
            self.acquisitions.fail(key, error, &mut self.requests, now);
        }
    }

    /// A search for a node has ended.
    pub fn searched(&mut self, refusal: Option<Error>) {
        refusal.iter().for_each(|why| self.refused(why.clone()));
        self.refusal = refusal;
    }

    /// The cluster has turned this client down.
    fn refused(&mut self, why: Error) {
        if self.credentials.is_none() {
            self.presence.send_replace(Presence::Refused(why));
        }
    }

    /// Fails if the connection should be given up.
    pub fn check_link(&self, now: Moment) -> Result<(), String> {
        match &self.link {
            Link::Down { hello_sent: None, cause, .. } => Err(cause.clone()),
            _ if self.link_given_up_at().is_some_and(|limit| now >= limit) => {
                Err("it has fallen silent; it may have no quorum".into())
            }
            _ => Ok(()),
        }
    }

    /// Whether to look for another connection. Meanwhile this one gets keep-alives, and no requests.
    pub fn is_silent(&self, now: Moment) -> bool {
        self.silent_at().is_some_and(|silent| now >= silent)
    }

    fn link_given_up_at(&self) -> Option<Moment> {
        self.silent_at().map(|silent| match self.link {
            Link::Down { .. } => silent,
            Link::Up { .. } => silent + self.timing.keeping_silent_link,
        })
    }

    /// When the node will have owed an answer, and sent nothing, for too long.
    fn silent_at(&self) -> Option<Moment> {
        match self.link {
            Link::Down { hello_sent, .. } => Some(hello_sent? + self.timing.connecting),
            Link::Up { heard, keep_alive, .. } => {
                let renewing = keep_alive.map(|(_, sent)| sent);
                let asked = renewing.into_iter().chain(self.requests.asked_at()).min()?;
                // Other traffic buys time, but a node can send events and still pass nothing on.
                let latest = renewing.map_or(Moment::MAX, |sent| sent + self.timing.silence);
                Some(asked.max(heard).min(latest) + self.timing.silence)
            }
        }
    }

    /// None while there is no connection, or one is on its way.
    fn keep_alive_due(&self) -> Option<Moment> {
        let Link::Up { renewed, keep_alive: None, .. } = self.link else { return None };
        // Any write may have made an ephemeral node.
        let is_idle =
            self.acquisitions.is_empty() && self.is_resting() && !self.requests.has_written();
        let period = if is_idle { self.timing.idle_keep_alive } else { self.timing.keep_alive };
        Some(renewed.map_or(Moment::ZERO, |sent| sent + period))
    }

    pub fn next_frame(&mut self, now: Moment) -> Option<wire::ClientFrame> {
        let (is_silent, keep_alive_due) = (self.is_silent(now), self.keep_alive_due());
        let Link::Up { keep_alive, .. } = &mut self.link else { return None };
        let mut frame = wire::ClientFrame::default();
        if keep_alive_due.is_some_and(|due| now >= due) {
            self.last_keep_alive += 1;
            frame.keep_alive = self.last_keep_alive;
            *keep_alive = Some((self.last_keep_alive, now));
        }
        if !is_silent {
            let acquisitions = &mut self.acquisitions;
            frame.requests =
                self.requests.transmit(now, |number, call| acquisitions.admit(number, call, now));
        }
        frame.acknowledged = self.requests.acknowledged();
        (frame.keep_alive != 0 || !frame.requests.is_empty()).then_some(frame)
    }

    pub fn receive(&mut self, frame: wire::ServerFrame, now: Moment) {
        if let Link::Up { heard, .. } = &mut self.link {
            *heard = now;
        }
        for kind in frame.messages.into_iter().filter_map(|message| message.kind) {
            match kind {
                Kind::Welcome(welcome) => self.welcomed(welcome, now),
                Kind::Alive(alive) => self.confirmed(alive, now),
                Kind::Reply(reply) => self.answered(reply, now),
                Kind::Update(news) => self.acquisitions.update(news, &mut self.requests, now),
                Kind::Change(change) => self.watches.changed(change),
                // Those are for the driver.
                Kind::Endpoints(_) => {}
                Kind::Ended(refusal) => self.ended(refusal.into(), now),
            }
        }
    }

    fn welcomed(&mut self, welcome: wire::Welcome, now: Moment) {
        let Link::Down { hello_sent: Some(sent), .. } = self.link else { return };
        let wire::Welcome { session, secret, acquisitions, .. } = welcome;
        if self.credentials.is_none() {
            self.credentials = Some(Credentials { session, secret, epoch: 0, hello_renews: true });
            self.presence.send_replace(Presence::Open(SessionId::new(session)));
        }
        self.requests.rewind();
        self.watches.resume(&mut self.requests, now);
        // News of revocations comes before the renewal that would extend their guards.
        self.acquisitions.reconcile(acquisitions, &mut self.requests, now);
        if self.credentials.as_ref().is_some_and(|known| known.hello_renews) {
            self.renewed(sent, now);
        } else {
            self.link = Link::Up { heard: now, renewed: None, keep_alive: None };
        }
    }

    fn confirmed(&mut self, alive: wire::Alive, now: Moment) {
        if let Link::Up { keep_alive: Some((ticket, sent)), .. } = self.link
            && ticket == alive.keep_alive
        {
            self.watches.advance(alive.cursor);
            self.renewed(sent, now);
        }
    }

    /// Validity counts from when the renewal was sent, since the leader's count started later.
    fn renewed(&mut self, sent: Moment, now: Moment) {
        self.link = Link::Up { heard: now, renewed: Some(sent), keep_alive: None };
        self.acquisitions.renew(sent + self.timing.validity, &mut self.requests, now);
    }

    fn answered(&mut self, reply: wire::Reply, now: Moment) {
        let Some(mut call) = self.requests.answered(reply.number) else { return };
        let outcome = match reply.outcome {
            Some(Outcome::Refusal(refusal)) => Err(Error::Refused(refusal.into())),
            Some(Outcome::Busy(holder)) => Err(Error::Busy(Box::new(holder.into()))),
            Some(outcome) => Ok(outcome),
            None => Err(Error::unexpected_reply()),
        };
        match (&call.operation, call.key) {
            (Operation::Acquire(_), Some(key)) => {
                return self.acquisitions.answered(key, outcome, &mut self.requests, now);
            }
            (Operation::Release(release), _) => self.acquisitions.released(release.acquisition),
            (Operation::Watch(request), _) => self.watches.answered(request.id, &outcome),
            _ => {}
        }
        call.finish(outcome);
    }

    fn ended(&mut self, refusal: Refusal, now: Moment) {
        if refusal.code() == Code::SessionEnded {
            if self.closing.is_none() {
                tracing::warn!("{refusal}");
            }
            self.credentials = None;
            self.acquisitions.session_ended();
            self.requests.start_over();
            self.watches.session_ended();
            self.finish_closing(&Ok(()));
        } else {
            self.refused(refusal.clone().into());
        }
        self.disconnected(refusal.to_string(), now);
    }

    /// The time by which [`Session::tick`] must be called.
    pub fn next_tick(&self) -> Moment {
        let link = match self.link {
            Link::Down { .. } if !self.is_resting() => {
                Some(self.last_tick + Timing::TICK_IN_OUTAGE)
            }
            _ => self.keep_alive_due(),
        };
        let closing = self.closing.as_ref().map(|(give_up, _)| *give_up);
        let (silent, given_up) = (self.silent_at(), self.link_given_up_at());
        let times = [link, closing, silent, given_up, self.acquisitions.valid_until()];
        // One that has passed is the driver's to act on, and must not make it spin.
        times.into_iter().flatten().filter(|due| *due > self.last_tick).min().unwrap_or(Moment::MAX)
    }

    pub fn tick(&mut self, now: Moment) {
        self.last_tick = now;
        self.acquisitions.check_lease(&mut self.requests, now);
        if let Link::Down { since, cause, .. } = &self.link
            && let Some(cutoff) =
                now.checked_sub(self.timing.outage).filter(|cutoff| since <= cutoff)
        {
            let outage = Outage { cause, refusal: self.refusal.as_ref() };
            for key in self.requests.give_up(cutoff, outage) {
                self.acquisitions.stop_waiting(key, Some(outage), &mut self.requests, now);
            }
        }
        if self.closing.as_ref().is_some_and(|(give_up, _)| now >= *give_up) {
            self.credentials = None;
            let problem = "the close was not confirmed; at worst the session expires by itself";
            self.finish_closing(&Err(Error::Unavailable(problem.into())));
        }
    }

    fn finish_closing(&mut self, result: &Result<(), Error>) {
        for waiter in self.closing.iter_mut().flat_map(|(_, waiters)| waiters.drain(..)) {
            _ = waiter.send(result.clone());
        }
    }
}

/// The runtime can drop the driver at any time, and nothing renews the session after that.
impl Drop for Session {
    fn drop(&mut self) {
        self.acquisitions.lose_all(Loss::Closed);
    }
}
