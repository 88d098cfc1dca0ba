//! What the wrapper and the supervisor say to each other over a Unix socket, one line at a time.

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

/// A clock that both processes share, and that counts suspend.
pub fn now() -> Duration {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    time.try_into().unwrap_or_default()
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Nothing of the job may be alive after this time. The first one starts the job.
    KillBy(Duration),
    /// Send the job's processes this signal now, and KILL after the grace.
    Stop(i32),
    /// Send this signal to the job's own process.
    Pass(i32),
    /// This signal was typed on the terminal. If the job ends by it or has ended, its helpers get no more time.
    Typed(i32),
}

/// Sent once nothing of the job is left.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// As a shell gives it: the exit code, or 128 plus the signal.
    pub status: u8,
    /// The job was stopped because no later [`Order::KillBy`] came.
    pub ran_out: bool,
    pub never_started: bool,
    /// The processes that outlived the job's own, and had to be stopped.
    pub stopped: Vec<String>,
}

pub struct Line {
    incoming: Lines<BufReader<OwnedReadHalf>>,
    outgoing: OwnedWriteHalf,
}

impl Line {
    pub fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        let (incoming, outgoing) = UnixStream::from_std(socket)?.into_split();
        Ok(Self { incoming: BufReader::new(incoming).lines(), outgoing })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.outgoing.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    /// `None` if the other process has gone. It is cancel safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.incoming.next_line().await.ok()??).ok()
    }
}
