//! A ZooKeeper client, as far as its promises go. Whatever a node sends it is a promise that its
//! session lasts for 2T/3 more, and each write that is answered has taken effect once.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyDataStream, BodyExt, StreamBody};
use quorlock_client::Client;
use quorlock_proto::host::Process as _;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::codegen::http::Request;

use super::faults;
use super::network::address;
use super::process::Process;
use super::world::World;

pub const PORT: u16 = 2181;

/// Each session has an ephemeral node here, by which the checker sees it end.
pub const SESSIONS: &str = "/zookeeper-sessions";

const CREATE: i32 = 1;
const SET_DATA: i32 = 5;
const PING: i32 = 11;
const ADD_WATCH: i32 = 106;
const EVENT: i32 = -1;
const NODE_EXISTS: i32 = -110;

#[derive(Clone, Default)]
struct Session {
    id: u64,
    password: Bytes,
}

fn with_length(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}

fn ints<const N: usize>(each: [i32; N]) -> Vec<u8> {
    each.map(i32::to_be_bytes).concat()
}

/// Its methods return None when it is lost.
struct Connection {
    world: Arc<World>,
    timeout: Duration,
    session: u64,
    outgoing: mpsc::UnboundedSender<Bytes>,
    incoming: BodyDataStream<Body>,
    /// When the node sent the frames that are in `unread`.
    sent_at: Duration,
    unread: VecDeque<Bytes>,
    last_xid: i32,
}

impl Connection {
    /// Resumes `session`, or opens one. It is reset if it has expired.
    async fn open(
        process: &Process,
        node: usize,
        limit: Duration,
        session: &mut Session,
    ) -> Option<Self> {
        let (outgoing, mut chunks) = mpsc::unbounded_channel();
        let frames = stream::poll_fn(move |cx| chunks.poll_recv(cx)).map(Frame::data);
        let body = Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)));
        let request = Request::post("/zookeeper/Connect").body(body).unwrap();
        let call = process.call(&address(node, PORT).to_string(), request);
        let mut connection = Self {
            world: process.world.clone(),
            timeout: limit,
            session: 0,
            outgoing,
            incoming: timeout(limit / 3, call).await.ok()?.ok()?.into_body().into_data_stream(),
            sent_at: Duration::ZERO,
            unread: VecDeque::new(),
            last_xid: 0,
        };
        let mut handshake = ints([0, 0, 0, limit.as_millis() as i32]);
        handshake.put_u64(session.id);
        connection.send(&[handshake, with_length(&session.password)].concat());
        let mut welcome = connection.frame().await?.slice(8..);
        *session = Session { id: welcome.get_u64(), password: welcome.slice(4..) };
        if session.id == 0 {
            connection.world.note("ZooKeeper sessions that expired", "");
            return None;
        }
        connection.session = session.id;
        connection.take_promise();
        Some(connection)
    }

    fn send(&self, frame: &[u8]) {
        _ = self.outgoing.send(with_length(frame).into());
    }

    fn take_promise(&self) {
        let until = self.sent_at + self.timeout * 2 / 3;
        self.world.check(|checker| checker.sessions.promised(self.session, until));
    }

    async fn frame(&mut self) -> Option<Bytes> {
        while self.unread.is_empty() {
            let mut chunk =
                timeout(self.timeout * 2 / 3, self.incoming.next()).await.ok()??.ok()?;
            self.sent_at = Duration::from_micros(chunk.get_u64());
            self.take_promise();
            while chunk.has_remaining() {
                let length = chunk.get_u32() as usize;
                self.unread.push_back(chunk.split_to(length));
            }
        }
        self.unread.pop_front()
    }

    fn ask(&mut self, opcode: i32, body: &[u8]) -> i32 {
        self.last_xid += 1;
        self.send(&[&ints([self.last_xid, opcode]), body].concat());
        self.last_xid
    }

    /// The body of the reply to `xid`, which must be the next.
    async fn reply(&mut self, xid: i32) -> Option<Bytes> {
        loop {
            let mut frame = self.frame().await?;
            match (frame.get_i32(), frame.get_u64(), frame.get_i32()) {
                (EVENT, ..) => {}
                (theirs, _, 0 | NODE_EXISTS) if theirs == xid => return Some(frame),
                (theirs, _, error) => {
                    self.world.violate(format_args!(
                        "exactly once: ZooKeeper request {xid} got error {error}, as the reply to {theirs}"
                    ));
                    return None;
                }
            }
        }
    }

    async fn call(&mut self, opcode: i32, body: &[u8]) -> Option<Bytes> {
        let xid = self.ask(opcode, body);
        self.reply(xid).await
    }

    async fn create(&mut self, path: &str, is_ephemeral: bool) -> Option<Bytes> {
        let open_to_all = [ints([1, 31]), with_length("world"), with_length("anyone")].concat();
        let body = [with_length(path), with_length(""), open_to_all, ints([is_ephemeral.into()])];
        self.call(CREATE, &body.concat()).await
    }

    /// Makes the session's node, and watches all under `path`.
    async fn settle_in(&mut self, path: &str) -> Option<Bytes> {
        self.create(SESSIONS, false).await?;
        self.create(&format!("{SESSIONS}/{}", self.session), true).await?;
        self.create(path, false).await?;
        self.call(ADD_WATCH, &[with_length(path), ints([1])].concat()).await
    }

    /// Sends all before it reads a reply.
    async fn write(&mut self, registers: &[String]) -> Option<()> {
        let set = |name: &String| {
            self.world.checker.lock().writing(name);
            self.ask(SET_DATA, &[with_length(format!("/{name}")), ints([0, -1])].concat())
        };
        let xids: Vec<_> = registers.iter().map(set).collect();
        for (name, xid) in registers.iter().zip(xids) {
            let version = self.reply(xid).await?.slice(32..).get_u32().into();
            self.world.note("ZooKeeper writes acknowledged", name);
            self.world.check(|checker| checker.written(name, version));
        }
        Some(())
    }

    /// Takes events, and sends nothing.
    async fn listen(&mut self) -> Option<Infallible> {
        loop {
            self.frame().await?;
        }
    }
}

/// Works until `healed`, and returns once it has then written.
pub async fn work(process: Arc<Process>, nodes: usize, name: String, healed: CancellationToken) {
    let (world, mut session) = (&process.world, Session::default());
    let limit = Duration::from_millis(world.pick(&[2000, 2000, 3000]));
    let registers = [0, 1].map(|at| format!("{name}-{at}"));
    let longest_pause = world.pick(&[20, 200]);
    loop {
        let converse = async {
            let mut connection =
                Connection::open(&process, world.roll(0..nodes), limit, &mut session).await?;
            connection.settle_in("/data").await?;
            for register in &registers {
                connection.create(&format!("/{register}"), false).await?;
            }
            let only_pings = world.chance(0.4);
            while !healed.is_cancelled() {
                let is_long = world.chance(longest_pause as f64 / 2000.0);
                let pause = if is_long { 2 * limit } else { world.millis(0..longest_pause) };
                timeout(pause, connection.listen()).await.err()?;
                match only_pings || world.chance(0.3) {
                    true => drop(connection.call(PING, &[]).await?),
                    false => connection.write(&registers[..world.roll(1..3)]).await?,
                }
            }
            connection.write(&registers).await
        };
        if converse.await.is_some() {
            return;
        }
        world.note("ZooKeeper connections lost", &name);
        // One that stays away lets its session expire, which tests the last promise that it got.
        sleep(if world.chance(0.3) { limit } else { world.millis(1..100) }).await;
    }
}

/// A new session on any node, which watches `path`.
async fn settle_anywhere(process: &Process, nodes: usize, path: &str) -> (usize, Connection) {
    loop {
        let (node, session) = (process.world.roll(0..nodes), &mut Session::default());
        if let Some(mut connection) =
            Connection::open(process, node, Duration::from_secs(2), session).await
            && connection.settle_in(path).await.is_some()
        {
            return (node, connection);
        }
        sleep(process.world.millis(1..100)).await;
    }
}

/// A busy client is stranded, and does not come back. Returns when its session has ended.
pub async fn be_stranded(process: &Process, nodes: usize) {
    let world = &process.world;
    let (node, mut connection) = settle_anywhere(process, nodes, "/data").await;
    let (session, only_pings) = (connection.session, world.chance(0.5));
    let talk = async {
        let register = ["data/stranded".to_owned()];
        connection.create(&format!("/{}", register[0]), false).await?;
        while match only_pings {
            true => connection.call(PING, &[]).await.is_some(),
            false => connection.write(&register).await.is_some(),
        } {
            sleep(world.millis(0..20)).await;
        }
        Some(())
    };
    tokio::join!(talk, faults::strand(process, node, !only_pings));
    drop(connection);
    while !world.checker.lock().sessions.has_ended(session) {
        sleep(Duration::from_millis(50)).await;
    }
    world.note("stranded ZooKeeper clients", "");
}

/// Returns when the session of a client that has fallen silent has ended, although its node has had
/// events for it all the time.
pub async fn fall_silent(process: &Process, nodes: usize, writer: Client) {
    let (world, (_, mut connection)) =
        (&process.world, settle_anywhere(process, nodes, "/news").await);
    let limit = connection.timeout;
    while !world.checker.lock().sessions.has_ended(connection.session) {
        _ = writer.set("news", "", None).await;
        let pause = async {
            connection.listen().await;
            std::future::pending::<()>().await
        };
        _ = timeout(limit / 4, pause).await;
    }
    world.note("silent ZooKeeper clients with events", "");
}
