//! gRPC calls between hosts, as TCP would carry them: each stream keeps its order, so lost packets
//! and partitions show as delay, and data is lost only when a connection breaks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use prost::Message;
use quorlock_proto::host;
use quorlock_proto::wire::ServerFrame;
use quorlock_proto::wire::server_message::Kind;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{Request, Response};
use tonic::service::Routes;

use super::process::Process;
use super::world::World;

const RETRANSMISSION: Duration = Duration::from_millis(200);

pub fn address(host: usize, port: u16) -> SocketAddr {
    ([10, 0, 0, host as u8], port).into()
}

pub fn host_at(address: SocketAddr) -> usize {
    let IpAddr::V4(ip) = address.ip() else { unreachable!("as made above") };
    ip.octets()[3].into()
}

/// A bit for each host.
pub type Hosts = u32;

/// What happens to packets from some hosts to others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trouble {
    pub from: Hosts,
    pub to: Hosts,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Cut,
    Delay(Duration),
    Loss(f64),
}

#[derive(Default)]
pub struct Network {
    inner: Mutex<Inner>,
    mended: Notify,
    /// A node is sending an early grant.
    pub handing_off: Notify,
}

#[derive(Default)]
struct Inner {
    listeners: BTreeMap<SocketAddr, (Arc<Process>, Routes)>,
    troubles: Vec<Trouble>,
    /// Cancelled to break a host's present connections.
    resets: BTreeMap<usize, CancellationToken>,
    leader: usize,
}

impl Network {
    pub fn listen(&self, address: SocketAddr, listener: Option<(Arc<Process>, Routes)>) {
        let listeners = &mut self.inner.lock().listeners;
        match listener {
            Some(listener) => listeners.insert(address, listener),
            None => listeners.remove(&address),
        };
    }

    pub fn close_ports(&self, host: usize) {
        self.inner.lock().listeners.retain(|address, _| host_at(*address) != host);
    }

    /// The last host to have sent log entries.
    pub fn leader(&self) -> usize {
        self.inner.lock().leader
    }

    pub fn reset(&self, host: usize) {
        self.inner.lock().resets.remove(&host).inspect(|token| token.cancel());
    }

    pub async fn suffer(&self, troubles: &[Trouble], length: Duration) {
        self.inner.lock().troubles.extend(troubles);
        sleep(length).await;
        let present = &mut self.inner.lock().troubles;
        for trouble in troubles {
            present.remove(present.iter().position(|each| each == trouble).expect("added above"));
        }
        self.mended.notify_waiters();
    }
}

/// One direction of a connection.
#[derive(Clone)]
pub struct Way {
    world: Arc<World>,
    from: usize,
    to: usize,
    resets: [CancellationToken; 2],
}

fn reset() -> Status {
    Status::unavailable("connection reset")
}

impl Way {
    pub fn new(world: &Arc<World>, from: usize, to: usize) -> Self {
        let resets = &mut world.network.inner.lock().resets;
        let resets = [from, to].map(|host| resets.entry(host).or_default().clone());
        Self { world: world.clone(), from, to, resets }
    }

    fn back(&self) -> Self {
        Self { from: self.to, to: self.from, ..self.clone() }
    }

    fn harms(&self) -> Vec<Harm> {
        let troubles = &self.world.network.inner.lock().troubles;
        let applies = |each: &&Trouble| each.from >> self.from & each.to >> self.to & 1 == 1;
        troubles.iter().filter(applies).map(|trouble| trouble.harm).collect()
    }

    /// When something sent now would arrive, if the way is open then.
    fn due(&self) -> Instant {
        let mut due = Instant::now() + self.world.millis(0..3);
        for harm in self.harms() {
            match harm {
                Harm::Cut => {}
                Harm::Delay(longest) => due += longest.mul_f64(self.world.roll(0.5..1.0)),
                Harm::Loss(rate) => {
                    let losses = (0..4).take_while(|_| self.world.chance(rate)).count();
                    due += RETRANSMISSION * ((1 << losses) - 1);
                }
            }
        }
        due
    }

    async fn arrive(&self, due: Instant) {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        while self.harms().contains(&Harm::Cut) {
            self.world.network.mended.notified().await;
            sleep(self.world.millis(0..200)).await;
        }
    }

    async fn travel(&self) {
        self.arrive(self.due()).await;
    }

    async fn unless_reset<T>(&self, work: impl Future<Output = Option<T>>) -> Result<T, Status> {
        let [one, other] = &self.resets;
        let outcome = one.run_until_cancelled(other.run_until_cancelled(work)).await;
        outcome.flatten().flatten().ok_or_else(reset)
    }

    pub async fn call(
        self,
        address: SocketAddr,
        request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default();
        match method {
            "Append" => self.world.network.inner.lock().leader = self.from,
            "Install" => self.world.note("snapshot transfers", format_args!("to {}", self.to)),
            _ => {}
        }
        let is_session = method == "Session";
        let request = request.map(|body| self.carry(body, false));
        let ((mut reply, replied), way) = (oneshot::channel(), self.clone());
        // Not a task of the caller: what it has sent arrives even if it is frozen or dead by then.
        tokio::spawn(async move {
            way.travel().await;
            let listener = way.world.network.inner.lock().listeners.get(&address).cloned();
            let Some((process, mut routes)) = listener else {
                let refused = io::Error::from(io::ErrorKind::ConnectionRefused);
                _ = reply.send(Err(Status::from_error(refused.into())));
                return;
            };
            process.spawn(async move {
                tokio::select! {
                    Ok(response) = routes.call(request) => {
                        _ = reply.send(Ok(response.map(|body| way.back().carry(body, is_session))));
                    }
                    () = async { reply.closed().await; way.travel().await } => {}
                }
            });
        });
        self.unless_reset(async {
            let response = replied.await.ok();
            self.back().travel().await;
            response
        })
        .await?
    }

    /// Reads `body` in the present process, and returns it as it arrives.
    fn carry(&self, mut body: Body, from_session: bool) -> Body {
        let ((sent, in_flight), way) = (mpsc::unbounded_channel(), self.clone());
        host::spawn(async move {
            let mut woken = BTreeSet::new();
            let send = async {
                while let Some(frame) = body.frame().await {
                    if from_session && let Some(data) = frame.iter().find_map(|f| f.data_ref()) {
                        way.inspect(data, &mut woken);
                    }
                    _ = sent.send((way.due(), Some(frame)));
                }
                _ = sent.send((way.due(), None));
            };
            tokio::select! {
                () = send => {}
                () = async { sent.closed().await; way.back().travel().await } => {}
            }
        });
        let frames = stream::unfold(Some((self.clone(), in_flight)), |open| async {
            let (way, mut in_flight) = open?;
            let next = way.unless_reset(async {
                let next = in_flight.recv().await;
                way.arrive(next.as_ref().map_or_else(|| way.due(), |(due, _)| *due)).await;
                next.map(|(_, frame)| frame)
            });
            match next.await {
                Ok(frame) => Some((frame?, Some((way, in_flight)))),
                Err(broken) => Some((Err(broken), None)),
            }
        });
        Body::new(StreamBody::new(frames.fuse()))
    }

    /// Shows the checker what a node tells a client.
    fn inspect(&self, mut data: &[u8], woken: &mut BTreeSet<u64>) {
        while let Some(([_, length @ ..], rest)) = data.split_first_chunk::<5>() {
            let (message, rest) = rest.split_at(u32::from_be_bytes(*length) as usize);
            let frame = ServerFrame::decode(message).expect("a node sends whole frames");
            for message in frame.messages {
                let Some(Kind::Update(news)) = message.kind else { continue };
                self.world.check(|checker| checker.sent(&news, woken));
                if news.pass != 0 {
                    let is_chain = self.world.checker.lock().entries_ahead_of(news.token) > 1;
                    let kind = if is_chain { "early grants in a chain" } else { "early grants" };
                    self.world.note(kind, news.token);
                    self.world.network.handing_off.notify_waiters();
                }
            }
            data = rest;
        }
    }
}
