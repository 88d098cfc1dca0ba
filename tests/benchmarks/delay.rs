//! Proxies that make loopback as slow as a network.

use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{self, UnboundedSender};

/// What one read gave. It is empty at the end of the stream.
struct Packet {
    due: Instant,
    bytes: Vec<u8>,
    to: UnboundedSender<Vec<u8>>,
}

/// All packets take equally long, so one queue keeps them in the order in which they are due.
#[derive(Clone)]
struct Wire {
    delay: Duration,
    packets: Sender<Packet>,
}

pub struct Network {
    wire: Wire,
    /// It is taken only when this is dropped.
    runtime: Option<Runtime>,
}

impl Network {
    /// Bytes take `delay` in each direction.
    pub fn start(delay: Duration) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (packets, on_the_way) = std::sync::mpsc::channel();
        std::thread::spawn(|| deliver(on_the_way));
        Ok(Self { wire: Wire { delay, packets }, runtime: Some(runtime) })
    }

    /// Returns an address that leads to `target`.
    pub fn proxy(&self, target: SocketAddr) -> Result<SocketAddr> {
        let _entered = self.runtime.as_ref().map(Runtime::enter);
        let socket = TcpSocket::new_v4()?;
        socket.bind((target.ip(), 0).into())?;
        let listener = socket.listen(4096)?;
        let address = listener.local_addr()?;
        tokio::spawn(self.wire.clone().serve(listener, target));
        Ok(address)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Wire {
    async fn serve(self, listener: TcpListener, target: SocketAddr) {
        while let Ok((mut caller, _)) = listener.accept().await {
            let wire = self.clone();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(target).await?;
                caller.set_nodelay(true).and(server.set_nodelay(true))?;
                let (caller, server) = (caller.split(), server.split());
                tokio::try_join!(wire.carry(caller.0, server.1), wire.carry(server.0, caller.1))
            });
        }
    }

    async fn carry(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> std::io::Result<()> {
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        let take = async {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let count = from.read(&mut buffer).await.unwrap_or(0);
                let (due, bytes) = (Instant::now() + self.delay, buffer[..count].to_vec());
                _ = self.packets.send(Packet { due, bytes, to: arrivals.clone() });
                if count == 0 {
                    return Ok(());
                }
            }
        };
        let give = async {
            while let Some(bytes) = arrived.recv().await.filter(|bytes| !bytes.is_empty()) {
                to.write_all(&bytes).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(take, give).map(drop)
    }
}

/// It has a thread, since tokio's timers round up to whole milliseconds.
fn deliver(on_the_way: Receiver<Packet>) {
    for Packet { due, bytes, to } in on_the_way {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        _ = to.send(bytes);
    }
}
