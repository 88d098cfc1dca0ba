//! A follower's clients' commands, on their way to the leader.
//!
//! Only commands travel here. Their answers come out of the follower's own state machine.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use quorlock_core::Command;
use quorlock_proto::failure::was_refused;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::link::{Dialer, Link, explain, within};
use super::strain::Strains;
use super::wire::Frame;
use crate::raft::Route;
use crate::raft::records::MemberAddress;
use crate::raft::settings::SILENCE_LIMIT;

/// Encoded frames that wait for the transport.
const BACKLOG: usize = 64;

/// What the peer protocol needs from the service.
pub(crate) trait Intake: Send + Sync {
    /// The way into the log, if this node leads and has a quorum, or gets one within `patience`.
    fn leading_route(&self, patience: Duration) -> BoxFuture<'_, Option<Route>>;
    /// The entry that reads must wait for, if this node leads and has a quorum.
    fn read_index(&self) -> BoxFuture<'_, Option<u64>>;
    /// Whether any client is connected to this node.
    fn has_clients(&self) -> bool;
    fn strains(&self) -> Strains;
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoRelay {
    /// The leader's host is up, and nothing listens there: its process has ended.
    #[error("its port is closed")]
    PortClosed,
    #[error("{0}")]
    Other(String),
}

/// The follower's end.
pub(crate) struct Relay {
    route: Route,
    /// Kept here, so that the route closes with the relay. The transport would keep it for as long
    /// as a frozen leader's connection stays open.
    commands: mpsc::UnboundedReceiver<Vec<Command>>,
    outgoing: mpsc::Sender<Frame>,
    signs_of_life: Streaming<Frame>,
    link: Link,
}

impl Relay {
    pub(in crate::raft) async fn open(
        dialer: &Arc<Dialer>,
        leader: u64,
        address: MemberAddress,
    ) -> Result<Self, NoRelay> {
        let mut link = Link::new(dialer.clone(), leader, address);
        let (route, commands) = mpsc::unbounded_channel();
        let (outgoing, frames) = mpsc::channel(BACKLOG);
        let call = async {
            let (mut client, request) = link.prepare(ReceiverStream::new(frames))?;
            client.relay(request).await
        };
        let answer =
            within(dialer.pace.silence_limit(), call).await.map_err(|status| match was_refused(
                &status,
            ) {
                true => NoRelay::PortClosed,
                false => NoRelay::Other(explain(&status)),
            })?;
        Ok(Self { route, commands, outgoing, signs_of_life: answer.into_inner(), link })
    }

    pub fn route(&self) -> Route {
        self.route.clone()
    }

    /// Waits until commands may have been lost, and says why.
    pub async fn broken(&mut self, strains: &Strains) -> String {
        let mut strain = strains.own();
        let send = async {
            loop {
                let commands = tokio::select! {
                    biased;
                    Some(commands) = self.commands.recv() => commands,
                    _ = strain.changed() => Vec::new(),
                };
                let is_straining = *strain.borrow_and_update();
                let frame = Frame { is_straining, ..Frame::of(&commands) };
                if self.outgoing.send(frame).await.is_err() {
                    return Ok(());
                }
            }
        };
        let listen = async {
            while within(self.link.pace().silence_limit(), self.signs_of_life.message())
                .await?
                .is_some()
            {}
            Ok(())
        };
        let ended: Result<(), Status> = tokio::select! {
            ended = send => ended,
            ended = listen => ended,
        };
        ended.map_or_else(
            |status| explain(&status),
            |()| "it has no quorum, or no longer leads".into(),
        )
    }
}

/// The leader's end. It returns when the follower or the route has gone.
pub(super) async fn forward(
    mut frames: Streaming<Frame>,
    route: Route,
    strains: Strains,
    answers: &mpsc::Sender<Result<Frame, Status>>,
) -> Result<(), Status> {
    let forward_all = async {
        let mut counted = None;
        loop {
            let frame = tokio::select! {
                biased;
                frame = frames.message() => frame?,
                // The stream of a follower that is frozen or cut off stays open for a long time.
                Some(()) = OptionFuture::from(counted.is_some().then(|| sleep(SILENCE_LIMIT))) => {
                    counted = None;
                    continue;
                }
            };
            let Some(frame) = frame else { break };
            let commands: Vec<_> = frame.read()?;
            counted =
                frame.is_straining.then(|| counted.unwrap_or_else(|| strains.count_follower()));
            if !commands.is_empty() && route.send(commands).is_err() {
                break;
            }
        }
        Ok(())
    };
    let show_life = async {
        while answers.send(Ok(Frame::default())).await.is_ok() {
            sleep(SILENCE_LIMIT / 3).await;
        }
    };
    tokio::select! {
        forwarded = forward_all => forwarded,
        () = show_life => Ok(()),
        () = route.closed() => Ok(()),
    }
}
