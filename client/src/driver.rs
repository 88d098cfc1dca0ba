//! The one task behind a client. It gives the [`Session`] its clock and its connections.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use quorlock_proto::wire::server_message::Kind;
use quorlock_proto::wire::{ClientFrame, ServerFrame, Welcome};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::Error;
use crate::clock::{self, Moment};
use crate::dial::{self, Dialer, Node, Patience};
use crate::search::{self, LONGEST_PAUSE, jittered};
use crate::session::{Intent, Session};

const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// Intents taken before the next frame is sent or read.
const INTENTS_PER_TURN: usize = 1024;

pub(crate) async fn run(
    session: Session,
    dialer: Arc<Dialer>,
    intents: mpsc::UnboundedReceiver<Intent>,
) {
    let mut driver = Driver {
        session,
        intents: Some(intents),
        taken: Vec::new(),
        alarm: Box::pin(sleep(Duration::ZERO)),
        alarm_at: Moment::ZERO,
    };
    driver.run(&dialer).await;
}

struct Driver {
    session: Session,
    /// None once every handle and guard has been dropped.
    intents: Option<mpsc::UnboundedReceiver<Intent>>,
    taken: Vec<Intent>,
    alarm: Pin<Box<Sleep>>,
    alarm_at: Moment,
}

impl Driver {
    /// Returns when the session is closed.
    async fn run(&mut self, dialer: &Dialer) -> Option<()> {
        let (mut pause, mut next, timing) = (FIRST_PAUSE, None, *self.session.timing());
        // The first round is not kept waiting, so that a caller soon has a reason to show.
        let mut patience = Patience::from(timing.connecting);
        loop {
            let chosen = match next.take() {
                Some(node) => Ok(node),
                None => self.during(dialer.choose(patience)).await?,
            };
            patience = search::patience(&timing);
            let was_chosen = chosen.is_ok();
            let failure = chosen.as_ref().err();
            self.session
                .searched(failure.filter(|it| !matches!(it, Error::Unavailable(_))).cloned());
            let cause = match chosen {
                Ok(node) => {
                    let (name, started) = (node.name.clone(), Instant::now());
                    let ending = self.converse(dialer, node).await?;
                    if started.elapsed() > 10 * LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                    next = ending.as_ref().ok().cloned();
                    format!(
                        "{name}: {}",
                        ending.err().unwrap_or("moving to another connection".into())
                    )
                }
                Err(Error::Unavailable(cause)) => cause,
                Err(refused) => refused.to_string(),
            };
            match was_chosen {
                true => tracing::info!("disconnected from {cause}"),
                false => tracing::debug!("not connected: {cause}"),
            }
            self.session.disconnected(cause, clock::now());
            if next.is_none() && was_chosen {
                next = self.search_at_leisure(dialer).await?;
            }
            if next.is_none() {
                self.during(sleep(jittered(pause))).await?;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
    }

    /// It gives up as soon as a caller wants something.
    async fn search_at_leisure(&mut self, dialer: &Dialer) -> Option<Option<Node>> {
        let (timing, spare) = (*self.session.timing(), self.session.time_to_spare(clock::now()));
        let mut search = pin!(search::at_leisure(dialer, timing, spare));
        // The timer of the search stands still during a suspend.
        while !self.session.time_to_spare(clock::now()).is_zero() && self.session.is_resting() {
            if let Some(found) = self.turn(search.as_mut()).await? {
                return Some(found);
            }
        }
        Some(None)
    }

    /// Uses one connection until it fails, or until there is a better one.
    async fn converse(&mut self, dialer: &Dialer, node: Node) -> Option<Result<Node, String>> {
        let timing = *self.session.timing();
        // The session's window of unanswered requests bounds this.
        let (outgoing, frames) = mpsc::unbounded_channel::<ClientFrame>();
        _ = outgoing.send(self.session.hello(clock::now()));
        let mut client = dial::client(node.channel.clone());
        let opening = client.session(dialer.request(UnboundedReceiverStream::new(frames)));
        let opening = tokio::time::timeout(timing.connecting, opening);
        let mut incoming = match self.during(opening).await? {
            Ok(Ok(response)) => response.into_inner(),
            Ok(Err(status)) => return Some(Err(dial::explain(&status))),
            Err(_) => {
                dialer.forget_connections();
                return Some(Err("no answer; it may have no quorum".into()));
            }
        };
        tracing::info!("connected to {}", node.name);
        let (mut better, mut replacement) = (pin!(search::leader(dialer, timing, &node)), None);
        // Only a client that has work for the leader gains by moving there.
        let mut has_worked = false;
        loop {
            let now = clock::now();
            if let Err(cause) = self.session.check_link(now) {
                dialer.forget_connections();
                return Some(Err(cause));
            }
            if !self.session.is_silent(now) {
                replacement = None;
            } else if replacement.is_none() {
                replacement = Some(Box::pin(search::replacement(dialer, timing, &node)));
            }
            has_worked = has_worked || !self.session.is_resting();
            while let Some(frame) = self.session.next_frame(clock::now()) {
                _ = outgoing.send(frame);
            }
            let heard = async {
                tokio::select! {
                    biased;
                    frame = incoming.message() => Ok(frame),
                    leader = &mut better, if has_worked => Err(leader),
                    Some(other) = OptionFuture::from(replacement.as_mut()) => Err(other),
                }
            };
            match self.turn(pin!(heard)).await? {
                None => {}
                Some(Ok(Ok(Some(frame)))) => {
                    learn_members(dialer, &node.status.cluster, &frame);
                    self.session.receive(frame, clock::now());
                }
                Some(Ok(ended)) => {
                    let cause = ended.err().map(|status| dial::explain(&status));
                    let cause = cause.unwrap_or("the node ended the connection".into());
                    self.session.broken(&cause, clock::now());
                    return Some(Err(cause));
                }
                Some(Err(other)) => return Some(Ok(other)),
            }
        }
    }

    /// Keeps the session's callers and timers served until `work` is done.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            if let Some(result) = self.turn(work.as_mut()).await? {
                return Some(result);
            }
        }
    }

    /// Waits for `work`, an intent or a timer. The outer `None` says that the session is closed.
    async fn turn<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> Option<Option<T>> {
        if self.session.is_closed() {
            return None;
        }
        // An alarm that is early does no harm, so it is seldom moved.
        let due = self.session.next_tick();
        if due < self.alarm_at {
            self.set_alarm(due);
        }
        let intents = async {
            match &mut self.intents {
                Some(intents) => intents.recv_many(&mut self.taken, INTENTS_PER_TURN).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            result = work => return Some(Some(result)),
            count = intents => {
                if count == 0 {
                    self.intents = None;
                    self.taken.push(Intent::Close(None));
                }
                let now = clock::now();
                self.taken.drain(..).for_each(|intent| self.session.take(intent, now));
            }
            () = &mut self.alarm => {
                self.session.tick(clock::now());
                self.set_alarm(self.session.next_tick());
            }
        }
        Some(None)
    }

    fn set_alarm(&mut self, due: Moment) {
        // tokio's timers stand still during a suspend, so none is trusted for long.
        let now = clock::now();
        let wait = due.saturating_sub(now).min(Duration::from_secs(1));
        self.alarm_at = now + wait;
        self.alarm.as_mut().reset(Instant::now() + wait);
    }
}

fn learn_members(dialer: &Dialer, cluster: &str, frame: &ServerFrame) {
    for kind in frame.messages.iter().flat_map(|message| &message.kind) {
        if let Kind::Endpoints(members) | Kind::Welcome(Welcome { endpoints: Some(members), .. }) =
            kind
        {
            dialer.learn(cluster, members.addresses.iter().cloned());
        }
    }
}
