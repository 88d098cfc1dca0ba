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
use crate::session::{Intent, Session, Timing};

const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// Short next to the shortest session timeout.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How long a client stays with a follower before it looks for the leader again. It doubles.
const LEADER_SEARCH: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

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
        let (mut pause, mut next, mut for_a_leader) = (FIRST_PAUSE, None, Duration::ZERO);
        loop {
            let patience = self.session.timing().connecting;
            let chosen = match next.take() {
                Some(leader) => Ok(leader),
                None => {
                    let patience = Patience { for_an_answer: patience, for_a_leader };
                    self.during(dialer.choose(patience)).await?
                }
            };
            // The first round is not kept waiting, so that a caller soon has a reason to show.
            for_a_leader = patience / 2;
            let cause = match chosen {
                Ok(node) => {
                    let (name, started) = (node.name.clone(), Instant::now());
                    let better = find_leader(dialer, patience, node.clone());
                    let ending = self.converse(dialer, node, better).await?;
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
                Err(refused) => {
                    self.session.refused(refused.clone());
                    refused.to_string()
                }
            };
            tracing::debug!("not connected: {cause}");
            self.session.disconnected(cause, clock::now());
            if next.is_none() {
                self.during(sleep(jittered(pause))).await?;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
    }

    /// Uses one connection until it fails, or until there is a better one.
    async fn converse(
        &mut self,
        dialer: &Dialer,
        node: Node,
        better: impl Future<Output = Node>,
    ) -> Option<Result<Node, String>> {
        // The session's window of unanswered requests bounds this.
        let (outgoing, frames) = mpsc::unbounded_channel::<ClientFrame>();
        _ = outgoing.send(self.session.hello(clock::now()));
        let mut client = dial::client(node.channel.clone());
        let opening = client.session(dialer.request(UnboundedReceiverStream::new(frames)));
        let opening = tokio::time::timeout(self.session.timing().connecting, opening);
        let mut incoming = match self.during(opening).await? {
            Ok(Ok(response)) => response.into_inner(),
            Ok(Err(status)) => return Some(Err(dial::explain(&status))),
            Err(_) => {
                dialer.forget_connections();
                return Some(Err("no answer; it may have no quorum".into()));
            }
        };
        let (mut better, mut replacement) = (pin!(better), None);
        loop {
            let now = clock::now();
            if let Err(cause) = self.session.check_link(now) {
                dialer.forget_connections();
                return Some(Err(cause));
            }
            if !self.session.is_silent(now) {
                replacement = None;
            } else if replacement.is_none() {
                replacement = Some(Box::pin(replace_silent(dialer, *self.session.timing(), &node)));
            }
            while let Some(frame) = self.session.next_frame(clock::now()) {
                _ = outgoing.send(frame);
            }
            let heard = async {
                tokio::select! {
                    biased;
                    frame = incoming.message() => Ok(frame),
                    leader = &mut better => Err(leader),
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

/// Clients that have lost their node together must not all come back together.
fn jittered(pause: Duration) -> Duration {
    #[cfg(not(simulation))]
    let share: u8 = rand::random();
    #[cfg(simulation)]
    let share = quorlock_proto::host::process().random() as u8;
    pause / 2 + pause * u32::from(share) / 256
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

/// A new connection to the same node only helps if the old one is dead. On a node that is merely
/// slow, a resume would queue behind the keep-alive that it made void.
async fn replace_silent(dialer: &Dialer, timing: Timing, present: &Node) -> Node {
    let patience =
        Patience { for_an_answer: timing.connecting, for_a_leader: timing.connecting / 2 };
    dialer.forget_connections();
    loop {
        let pause = match dialer.choose(patience).await {
            Ok(node) if node.status.id != present.status.id => return node,
            Ok(node) if !dialer.reaches(present, timing.silence).await => return node,
            Ok(_) => timing.silence / 2,
            Err(_) => LONGEST_PAUSE,
        };
        sleep(jittered(pause)).await;
    }
}

/// A follower serves too, at the cost of two more hops.
async fn find_leader(dialer: &Dialer, patience: Duration, present: Node) -> Node {
    if present.leads() {
        return std::future::pending().await;
    }
    let [mut pause, longest] = LEADER_SEARCH;
    loop {
        sleep(jittered(pause)).await;
        let has_choice = dialer.addresses().len() > 1;
        match OptionFuture::from(has_choice.then(|| dialer.choose(patience))).await {
            Some(Ok(node)) if node.leads() && node.status.cluster == present.status.cluster => {
                return node;
            }
            _ => pause = longest.min(2 * pause),
        }
    }
}
