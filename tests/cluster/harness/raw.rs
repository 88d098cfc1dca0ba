//! A connection that sends exactly what a test says, which the client crate never would.

use std::collections::VecDeque;
use std::time::Duration;

use quorlock_proto::wire::client_frame::Hello;
use quorlock_proto::wire::quorlock_client::QuorlockClient;
use quorlock_proto::wire::reply::Outcome;
use quorlock_proto::wire::request::Operation;
use quorlock_proto::wire::server_message::Kind;
use quorlock_proto::wire::{self, ClientFrame, ServerFrame};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Status, Streaming};

use super::{LONG, soon};

pub struct Raw {
    outgoing: mpsc::UnboundedSender<ClientFrame>,
    incoming: Streaming<ServerFrame>,
    unread: VecDeque<Kind>,
}

impl Raw {
    pub async fn connect(address: &str, hello: Option<Hello>) -> Self {
        let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy();
        let (outgoing, frames) = mpsc::unbounded_channel();
        outgoing.send(ClientFrame { hello, ..Default::default() }).unwrap();
        let response =
            soon(QuorlockClient::new(channel).session(UnboundedReceiverStream::new(frames))).await;
        Self { outgoing, incoming: response.unwrap().into_inner(), unread: VecDeque::new() }
    }

    pub async fn open(address: &str) -> (Self, wire::Welcome) {
        Self::open_for(address, LONG).await
    }

    pub async fn open_for(address: &str, timeout: Duration) -> (Self, wire::Welcome) {
        let open = wire::Open { timeout_ms: timeout.as_millis() as u32, ..Default::default() };
        let mut raw = Self::connect(address, Some(Hello::Open(open))).await;
        let Ok(Kind::Welcome(welcome)) = raw.next().await else { panic!("no welcome") };
        (raw, welcome)
    }

    pub async fn resume(address: &str, welcome: &wire::Welcome, epoch: u64) -> Self {
        let resume = wire::Resume {
            session: welcome.session,
            secret: welcome.secret.clone(),
            epoch,
            ..Default::default()
        };
        Self::connect(address, Some(Hello::Resume(resume))).await
    }

    pub fn send(&self, number: u64, operation: Option<Operation>) {
        self.send_all(vec![wire::Request { number, operation }]);
    }

    pub fn send_all(&self, requests: Vec<wire::Request>) {
        self.send_frame(ClientFrame { requests, ..Default::default() });
    }

    pub fn send_frame(&self, frame: ClientFrame) {
        _ = self.outgoing.send(frame);
    }

    pub async fn next(&mut self) -> Result<Kind, Status> {
        while self.unread.is_empty() {
            let frame = soon(self.incoming.message()).await?.expect("the stream ended");
            let kinds = frame.messages.into_iter().flat_map(|message| message.kind);
            self.unread.extend(kinds.filter(|kind| !matches!(kind, Kind::Endpoints(_))));
        }
        Ok(self.unread.pop_front().unwrap())
    }

    pub async fn call(&mut self, number: u64, operation: impl Into<Option<Operation>>) -> Outcome {
        self.send(number, operation.into());
        match self.next().await {
            Ok(Kind::Reply(reply)) if reply.number == number => reply.outcome.unwrap(),
            other => panic!("no reply to {number}: {other:?}"),
        }
    }

    pub fn acquire(name: &str) -> Operation {
        let claims = vec![wire::Claim { path: name.into(), mode: None }];
        Operation::Acquire(wire::Acquire { claims, ..Default::default() })
    }
}
