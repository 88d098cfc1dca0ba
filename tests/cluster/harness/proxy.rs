//! A TCP proxy that can hold back either direction without a reset, as lost packets would.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Both,
    RequestsOnly,
    Nothing,
}

pub struct Proxy {
    pub address: String,
    flow: Arc<watch::Sender<Flow>>,
    /// Each change closes the open connections.
    target: Arc<watch::Sender<String>>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub async fn to(target: String) -> Self {
        Self::slow_to_connect(target, Duration::ZERO).await
    }

    /// Each new connection takes `delay`, as a slow name lookup or handshake would.
    pub async fn slow_to_connect(target: String, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (flow, target) =
            (Arc::new(watch::Sender::new(Flow::Both)), Arc::new(watch::Sender::new(target)));
        Self {
            address: listener.local_addr().unwrap().to_string(),
            task: tokio::spawn(accept(listener, delay, flow.clone(), target.clone())),
            flow,
            target,
        }
    }

    /// What was held back is delivered, late, when it may flow again.
    pub fn set(&self, flow: Flow) {
        self.flow.send_replace(flow);
    }

    /// Closes every connection, and loses what was held back.
    pub fn reset(&self) {
        self.target.send_modify(|_| {});
    }

    /// The open connections stay.
    pub fn divert_new_connections(&self, target: String) {
        self.target.send_if_modified(|present| {
            *present = target;
            false
        });
    }

    pub fn retarget(&self, target: String) {
        self.target.send_replace(target);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(
    listener: TcpListener,
    delay: Duration,
    flow: Arc<watch::Sender<Flow>>,
    target: Arc<watch::Sender<String>>,
) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let (flow, mut target) = (flow.subscribe(), target.subscribe());
        connections.spawn(async move {
            tokio::time::sleep(delay).await;
            let address = target.borrow().clone();
            let mut node = TcpStream::connect(address).await?;
            client.set_nodelay(true).and(node.set_nodelay(true))?;
            let ((from_client, to_client), (from_node, to_node)) = (client.split(), node.split());
            tokio::select! {
                biased;
                _ = target.changed() => Ok(()),
                ended = pump(from_client, to_node, flow.clone(), |now| *now != Flow::Nothing) => ended,
                ended = pump(from_node, to_client, flow, |now| *now == Flow::Both) => ended,
            }
        });
    }
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut flow: watch::Receiver<Flow>,
    is_open: fn(&Flow) -> bool,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 65_536];
    loop {
        let read = from.read(&mut buffer).await;
        _ = flow.wait_for(is_open).await;
        match read? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count]).await?,
        }
    }
}
