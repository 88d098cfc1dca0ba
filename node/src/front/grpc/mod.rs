//! The native protocol, as `quorlock.proto` defines it.

mod admin;
mod inbound;
mod lock_listing;
mod outbound;
#[cfg(not(simulation))]
mod standard;

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use prost::Message;
use quorlock_core::Login;
use quorlock_proto::limits::{FRAME_FILL_BYTES, MAX_CLIENT_FRAME_BYTES, MAX_UNACKNOWLEDGED};
use quorlock_proto::wire::admin_server::AdminServer;
use quorlock_proto::wire::quorlock_server::{Quorlock, QuorlockServer};
use quorlock_proto::wire::{ClientFrame, ServerFrame, StatusReply, StatusRequest};
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status, Streaming};

use super::HELLO_PATIENCE;
use crate::lifecycle::Lifecycle;
use crate::service::{
    Closed, Denied, Notice, Notices, Service, SessionChannel, Submitter, Welcome, credentials,
};

type Frames = BoxStream<'static, Result<ServerFrame, Status>>;

pub(crate) fn routes(service: Arc<Service>, lifecycle: &Lifecycle) -> Routes {
    let front = Arc::new(Front { service, lifecycle: lifecycle.clone() });
    let sessions = QuorlockServer::from_arc(front.clone());
    let routes = Routes::new(sessions.max_decoding_message_size(MAX_CLIENT_FRAME_BYTES));
    #[cfg(not(simulation))]
    let routes = standard::add_to(routes, &front.service, lifecycle);
    routes.add_service(AdminServer::from_arc(front))
}

struct Front {
    service: Arc<Service>,
    lifecycle: Lifecycle,
}

impl Front {
    fn admit<T>(&self, request: &Request<T>) -> Result<Login, Denied> {
        super::admit(&self.service, request.metadata().as_ref(), request.extensions())
    }

    async fn greet(
        &self,
        frames: &mut Streaming<ClientFrame>,
        login: Login,
        peer: Option<SocketAddr>,
    ) -> Result<SessionChannel, Closed> {
        let first = tokio::time::timeout(HELLO_PATIENCE, frames.message()).await;
        let first = first.unwrap_or(Ok(None)).map_err(unreadable)?;
        let (hello, mut principals) = inbound::hello(first.unwrap_or_default())?;
        principals.extend(peer.map(credentials::address));
        self.service.connect(hello, login, principals).await
    }
}

#[tonic::async_trait]
impl Quorlock for Front {
    type SessionStream = Frames;

    async fn session(
        &self,
        request: Request<Streaming<ClientFrame>>,
    ) -> Result<Response<Frames>, Status> {
        let login = self.admit(&request)?;
        let (peer, mut frames) = (request.remote_addr(), request.into_inner());
        Ok(Response::new(match self.greet(&mut frames, login, peer).await {
            Ok(SessionChannel { welcome, submitter, notices }) => {
                self.lifecycle.spawn(read(frames, submitter));
                write(welcome, notices)
            }
            Err(closed) => stream::iter([outbound::farewell(closed)]).boxed(),
        }))
    }

    async fn status(
        &self,
        request: Request<StatusRequest>,
    ) -> Result<Response<StatusReply>, Status> {
        self.admit(&request)?;
        Ok(Response::new(outbound::status(self.service.status())))
    }
}

/// A client that has finished sending still gets its notices.
async fn read(mut frames: Streaming<ClientFrame>, submitter: Submitter) {
    loop {
        let frame = match frames.message().await {
            // Tiny requests grow on their way into the log, and could outgrow an entry.
            Ok(Some(frame)) if frame.requests.len() as u64 > MAX_UNACKNOWLEDGED => {
                let problem = format!("send at most {MAX_UNACKNOWLEDGED} requests in a frame");
                return submitter.close(Closed::Violation(problem));
            }
            Ok(Some(frame)) if frame.hello.is_none() => frame,
            Ok(Some(_)) => {
                return submitter.close(Closed::Violation("send open or resume only once".into()));
            }
            Ok(None) => return,
            Err(status) => return submitter.close(unreadable(status)),
        };
        let keep_alive = (frame.keep_alive != 0).then_some(frame.keep_alive);
        let requests = frame.requests.into_iter().map(inbound::request).collect();
        if submitter.submit(keep_alive, frame.acknowledged, requests).await.is_none() {
            return;
        }
    }
}

/// Each frame takes the notices that are ready.
fn write(welcome: Box<Welcome>, notices: Notices) -> Frames {
    let first = ServerFrame { messages: vec![outbound::message(Notice::Welcome(welcome))] };
    let batches = stream::unfold(Some(notices), |notices| async {
        let mut notices = notices?;
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let mut next = Some(notices.next().await);
        while let Some(Ok(notice)) = next {
            let message = outbound::message(notice);
            bytes += message.encoded_len();
            messages.push(message);
            next = if bytes < FRAME_FILL_BYTES { notices.ready() } else { None };
        }
        let frame = (!messages.is_empty()).then_some(Ok(ServerFrame { messages }));
        let farewell = next.and_then(Result::err).map(outbound::farewell);
        let rest = farewell.is_none().then_some(notices);
        Some((stream::iter(frame.into_iter().chain(farewell)), rest))
    });
    stream::iter([Ok(first)]).chain(batches.flatten()).boxed()
}

fn unreadable(status: Status) -> Closed {
    match status.code() {
        // tonic's codes for a frame that does not decode, and for one that is too large.
        Code::Internal | Code::OutOfRange => Closed::Violation(format!(
            "malformed frame ({}); send a ClientFrame of quorlock.proto",
            status.message()
        )),
        _ => Closed::Unavailable(status.message().into()),
    }
}
