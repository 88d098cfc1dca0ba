//! The native protocol, as `quorlock.proto` defines it.

mod admin;
mod inbound;
mod lock_listing;
mod outbound;
#[cfg(feature = "standard-grpc")]
mod standard;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use prost::Message;
use quorlock_core::Login;
use quorlock_proto::limits::{FRAME_FILL_BYTES, MAX_CLIENT_FRAME_BYTES, MAX_UNACKNOWLEDGED};
use quorlock_proto::wire::admin_server::AdminServer;
use quorlock_proto::wire::quorlock_server::{Quorlock, QuorlockServer};
use quorlock_proto::wire::{ClientFrame, ServerFrame, StatusReply, StatusRequest};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request, Response, Status, Streaming};

use super::HELLO_PATIENCE;
use crate::budgets::ConnectionBudget;
use crate::lifecycle::Lifecycle;
use crate::service::{
    Closed, Notice, Notices, Service, SessionChannel, Submitter, Welcome, credentials,
};
use crate::transport::Caller;

/// Of any call but a session.
const MAX_CALL_BYTES: usize = 64 << 10;

const LONGEST_WAIT_FOR_A_LEADER: Duration = Duration::from_secs(5);

type Frames = BoxStream<'static, Result<ServerFrame, Status>>;

pub(crate) fn routes(service: Arc<Service>, lifecycle: &Lifecycle) -> Routes {
    let front = Arc::new(Front { service: service.clone() });
    let sessions =
        QuorlockServer::from_arc(front.clone()).max_decoding_message_size(MAX_CLIENT_FRAME_BYTES);
    let admin = AdminServer::from_arc(front.clone()).max_decoding_message_size(MAX_CALL_BYTES);
    // It sees only the headers, so nothing that a stranger sends is decoded.
    let admit = move |mut request: Request<()>| {
        let login = super::admit(&service, request.metadata().as_ref(), request.extensions())?;
        request.extensions_mut().insert(login);
        Ok(request)
    };
    let routes = Routes::new(InterceptedService::new(sessions, admit.clone()));
    #[cfg(feature = "standard-grpc")]
    let routes = standard::add_to(routes, &front.service, lifecycle);
    routes.add_service(InterceptedService::new(admin, admit))
}

struct Front {
    service: Arc<Service>,
}

fn login_of<T>(request: &Request<T>) -> Login {
    request.extensions().get().cloned().expect("every call has been admitted")
}

impl Front {
    fn budget_of<T>(&self, request: &Request<T>) -> ConnectionBudget {
        let budget = request.extensions().get().map(|caller: &Caller| caller.budget.clone());
        budget.expect("every call has come over a connection")
    }

    async fn greet(
        &self,
        frames: &mut Streaming<ClientFrame>,
        login: Login,
        caller: Option<&Caller>,
        budget: &ConnectionBudget,
    ) -> Result<SessionChannel, Closed> {
        let first = tokio::time::timeout(HELLO_PATIENCE, frames.message()).await;
        let first = first.unwrap_or(Ok(None)).map_err(unreadable)?;
        let (hello, mut principals) = inbound::hello(first.unwrap_or_default())?;
        principals.extend(
            caller.into_iter().flat_map(|it| credentials::principals(it.address, &it.shown)),
        );
        self.service.connect(hello, login, principals, budget).await
    }
}

#[tonic::async_trait]
impl Quorlock for Front {
    type SessionStream = Frames;

    async fn session(
        &self,
        request: Request<Streaming<ClientFrame>>,
    ) -> Result<Response<Frames>, Status> {
        let (login, budget) = (login_of(&request), self.budget_of(&request));
        let (caller, mut frames) = (request.extensions().get().cloned(), request.into_inner());
        Ok(Response::new(match self.greet(&mut frames, login, caller.as_ref(), &budget).await {
            Ok(SessionChannel { welcome, submitter, notices }) => {
                let frames = Box::new(frames);
                budget.spawn(async move {
                    submitter.serve(Box::pin(read(frames, caller, &submitter))).await
                });
                write(welcome, notices)
            }
            Err(closed) => stream::iter([outbound::farewell(closed)]).boxed(),
        }))
    }

    async fn status(
        &self,
        request: Request<StatusRequest>,
    ) -> Result<Response<StatusReply>, Status> {
        let patience = Duration::from_millis(request.get_ref().wait_ms.into());
        if !patience.is_zero() {
            self.service.wait_for_route(patience.min(LONGEST_WAIT_FOR_A_LEADER)).await;
        }
        Ok(Response::new(outbound::status(self.service.status())))
    }
}

/// A client that has finished sending still gets its notices.
async fn read(
    mut frames: Box<Streaming<ClientFrame>>,
    caller: Option<Caller>,
    submitter: &Submitter,
) -> Result<(), Closed> {
    while let Some(frame) = frames.message().await.map_err(unreadable)? {
        // Tiny requests grow on their way into the log, and could outgrow an entry.
        if frame.requests.len() as u64 > MAX_UNACKNOWLEDGED {
            let problem = format!("send at most {MAX_UNACKNOWLEDGED} requests in a frame");
            return Err(Closed::Violation(problem));
        }
        if frame.hello.is_some() {
            return Err(Closed::Violation("send open or resume only once".into()));
        }
        caller.iter().for_each(Caller::has_been_read);
        let keep_alive = (frame.keep_alive != 0).then_some(frame.keep_alive);
        let requests = frame.requests.into_iter().map(inbound::request).collect();
        if submitter.submit(keep_alive, frame.acknowledged, requests).await.is_none() {
            break;
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

/// About as many as can be encoded in one turn.
const NOTICES_PER_FRAME: usize = 2048;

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
            let has_room = bytes < FRAME_FILL_BYTES && messages.len() < NOTICES_PER_FRAME;
            next = if has_room { notices.ready() } else { None };
        }
        if messages.len() == NOTICES_PER_FRAME {
            // hyper would take further frames in the same step, far past the connection's turn.
            tokio::task::yield_now().await;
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
