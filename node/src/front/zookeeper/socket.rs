//! A connection's socket, with or without TLS. It never waits to write, since a connection may
//! write only before a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

use bytes::{Buf, BytesMut};
use rustls::ServerConnection;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use crate::budgets::{Budgets, ConnectionBudget};
use crate::shown::Shown;
use crate::tls::{Door, Entered};
use crate::transport::{self, Listener};

/// One TLS record.
const RECORD_BYTES: usize = 16 << 10;

/// What waits in the kernel would still be sent after the deadline.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 16 << 10;

pub(super) fn listen<F>(
    listener: Listener,
    door: Option<Door>,
    budgets: &Budgets,
    converse: impl Fn(Socket, SocketAddr, ConnectionBudget) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = ()> + Send,
{
    transport::accept(listener, budgets, move |tcp, peer, budget| {
        let (door, converse) = (door.clone(), converse.clone());
        async move {
            if let Some(socket) = Box::pin(Socket::accept(tcp, door)).await {
                converse(socket, peer, budget).await;
            }
        }
    });
}

pub(super) struct Socket {
    tcp: TcpStream,
    tls: Option<Box<ServerConnection>>,
    shown: Shown,
    /// How much of the caller's output is encrypted, and not yet all with the kernel.
    sealed: usize,
}

struct NonBlocking<'a>(&'a TcpStream);

impl Read for NonBlocking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buffer)
    }
}

impl Write for NonBlocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket {
    async fn accept(tcp: TcpStream, door: Option<Door>) -> Option<Self> {
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&tcp).set_tcp_notsent_lowat(MAX_UNSENT_BYTES).ok()?;
        let (entered, shown) = match door {
            Some(door) => door.enter(tcp).await?,
            None => (Entered::Plain(tcp), Shown::Nothing),
        };
        let (tcp, tls) = match entered {
            Entered::Plain(tcp) => (tcp, None),
            Entered::Tls(stream) => {
                let (tcp, tls) = stream.into_inner();
                (tcp, Some(tls.into()))
            }
        };
        Some(Self { tcp, tls, shown, sealed: 0 })
    }

    pub fn shown(&self) -> &Shown {
        &self.shown
    }

    /// Waits until one of those that are asked for may work.
    pub async fn ready(&mut self, to_read: bool, to_write: bool) {
        let wanted =
            [to_read.then_some(Interest::READABLE), to_write.then_some(Interest::WRITABLE)];
        match wanted.into_iter().flatten().reduce(Interest::add) {
            Some(interest) => _ = self.tcp.ready(interest).await,
            None => std::future::pending().await,
        }
    }

    /// It leaves nothing decrypted behind, so `tcp` says when there is more.
    pub fn try_read(&mut self, input: &mut BytesMut) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.tcp.try_read_buf(input) };
        loop {
            let state = tls.process_new_packets().map_err(io::Error::other)?;
            let (start, count) = (input.len(), state.plaintext_bytes_to_read());
            if count > 0 {
                input.resize(start + count, 0);
                return tls.reader().read_exact(&mut input[start..]).map(|()| count);
            } else if state.peer_has_closed() || tls.read_tls(&mut NonBlocking(&self.tcp))? == 0 {
                return Ok(0);
            }
        }
    }

    /// Takes from `output` what the kernel has taken. The caller may only add to it.
    pub fn try_write(&mut self, output: &mut BytesMut) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            return self.tcp.try_write(output).map(|count| output.advance(count));
        };
        if self.sealed == 0 {
            self.sealed = tls.writer().write(&output[..output.len().min(RECORD_BYTES)])?;
        }
        while tls.wants_write() {
            tls.write_tls(&mut NonBlocking(&self.tcp))?;
        }
        output.advance(std::mem::take(&mut self.sealed));
        Ok(())
    }

    /// None at the end of the input.
    pub async fn read(&mut self, input: &mut BytesMut) -> Option<()> {
        loop {
            match self.try_read(input) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    self.tcp.readable().await.ok()?
                }
                read => return read.ok().filter(|count| *count > 0).map(drop),
            }
        }
    }

    pub async fn write_all(&mut self, mut output: BytesMut) -> Option<()> {
        while !output.is_empty() {
            match self.try_write(&mut output) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    self.tcp.writable().await.ok()?
                }
                written => written.ok()?,
            }
        }
        Some(())
    }

    /// Ends the output, and then discards the input until it ends too.
    pub async fn close(mut self) {
        if let Some(tls) = self.tls.as_mut().filter(|_| self.sealed == 0) {
            tls.send_close_notify();
            _ = tls.write_tls(&mut NonBlocking(&self.tcp));
        }
        _ = self.tcp.shutdown().await;
        _ = tokio::io::copy(&mut self.tcp, &mut tokio::io::sink()).await;
    }
}
