//! The client protocol of ZooKeeper 3.9, without Kerberos, read-only mode or reconfiguration.
//!
//! A request is parsed by [`request`], translated by [`inbound`] and [`steps`], and answered through
//! [`outbound`]. Writes go through the log, and reads run on this node's replica.

mod connection;
mod inbound;
mod jaas;
mod listings;
mod outbound;
mod request;
mod sasl;
mod settings;
mod socket;
mod steps;
mod traffic;
mod words;

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use quorlock_core::{Login, Operation};
use quorlock_proto::{Code, host, jute};
use tokio::time::timeout;

use self::connection::ZooKeeperConnection;
use self::request::Handshake;
pub(crate) use self::settings::Settings;
use self::socket::Socket;
use self::traffic::Traffic;
use super::HELLO_PATIENCE;
use crate::budgets::{Budgets, ConnectionBudget};
use crate::service::{Closed, Denied, LastingChannel, Request, Service, credentials};
use crate::tls::Door;
use crate::transport::Listener;

/// How long a client gets to read the last reply and close. Closing first, with its requests
/// unread, would send a reset that can overtake that reply.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(1);

/// Clients send about 45 bytes.
const MAX_HANDSHAKE_BYTES: usize = 1024;

struct Front {
    service: Arc<Service>,
    traffic: Traffic,
    port: u16,
    settings: Settings,
    started: Instant,
}

pub(crate) fn serve(
    listener: Listener,
    address: SocketAddr,
    door: Option<Door>,
    settings: Settings,
    service: Arc<Service>,
    budgets: &Budgets,
) {
    let (port, traffic) = (address.port(), Traffic::default());
    let front = Arc::new(Front { service, traffic, port, settings, started: Instant::now() });
    socket::listen(listener, door, budgets, move |mut socket, peer, budget| {
        let front = front.clone();
        async move {
            front.converse(&mut socket, peer, &budget).await;
            _ = timeout(FAREWELL_PATIENCE, socket.close()).await;
        }
    });
}

impl Front {
    fn admit(&self, socket: &Socket) -> Result<Login, Denied> {
        let shown = socket.shown();
        self.service
            .admit_from(shown, || credentials::of_connection(shown).unwrap_or(Ok(Login::Deferred)))
    }

    async fn converse(
        &self,
        socket: &mut Socket,
        peer: SocketAddr,
        budget: &ConnectionBudget,
    ) -> Option<()> {
        let traffic = self.traffic.register(peer);
        let (mut input, mut output) = (BytesMut::new(), BytesMut::new());
        let handshake = timeout(HELLO_PATIENCE, self.greet(socket, &mut input, (peer, budget)))
            .await
            .ok()??;
        let arrived = host::now();
        let host = traffic.peer.ip().to_canonical().to_string();
        let login = self.admit(socket).inspect_err(|denied| {
            if let Denied::Refused(refusal) = denied {
                tracing::warn!(client = %traffic.peer, "refused a ZooKeeper session: {refusal}");
            }
        });
        let login = login.ok()?;
        let is_stranger = login == Login::Deferred;
        let principals = credentials::principals(peer, socket.shown()).collect();
        let connected = match inbound::hello(&handshake, host, &self.settings.timeouts) {
            Some(hello) => self.service.connect(hello, login, principals, budget).await.map(Some),
            None => Ok(None),
        };
        let session = match connected {
            Ok(session) => session,
            Err(Closed::Ended(refusal, _)) if refusal.code() == Code::SessionEnded => None,
            Err(Closed::Ended(refusal, _)) => {
                tracing::warn!(client = %traffic.peer, "refused a ZooKeeper session: {refusal}");
                return None;
            }
            // Any reply would say that the session has expired. Silence sends it to another node.
            Err(_) => return None,
        };
        let attachment = session.as_ref().map(|session| session.welcome.attachment);
        outbound::welcome(&mut output, attachment, handshake.has_read_only_flag);
        let Some(session) = session else { return socket.write_all(output).await };

        // This node has all that the cluster has, so the client has seen another cluster.
        if handshake.last_zxid > session.welcome.zxid.get().cast_signed() {
            tracing::warn!(client = %traffic.peer, "a ZooKeeper client is ahead of this cluster; restart it");
            let unused = (handshake.session == 0).then_some(Request::Write(1, Operation::Close));
            return session.submitter.submit(None, 0, unused.into_iter().collect()).await;
        }
        traffic.attach(session.welcome.attachment);
        let channel = LastingChannel::new(&self.service, session, arrived);
        let (buffers, memory) = ([input, output], budget.charge(0));
        ZooKeeperConnection::new(socket, &traffic, channel, (self, is_stranger), buffers, memory)
            .run()
            .await
    }

    /// Reads the handshake, or answers a four-letter word.
    async fn greet(
        &self,
        socket: &mut Socket,
        input: &mut BytesMut,
        (peer, budget): (SocketAddr, &ConnectionBudget),
    ) -> Option<Handshake> {
        loop {
            socket.read(input).await?;
            let caller = || {
                let login = self.admit(socket).ok().filter(|login| *login != Login::Deferred)?;
                Some((login, credentials::principals(peer, socket.shown()).collect()))
            };
            if let Some(word) = input.get(..4).and_then(words::recognise) {
                let text = words::answer(word, self, caller()).await;
                let _memory = budget.charge(2 * text.len());
                socket.write_all(text.as_bytes().into()).await;
                return None;
            }
            if let Some(frame) = jute::take_frame(input, MAX_HANDSHAKE_BYTES).ok()? {
                return Handshake::parse(frame).ok();
            }
        }
    }
}
