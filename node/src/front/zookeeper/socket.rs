//! A connection's socket, with or without TLS. It never waits to write, since a connection may
//! write only before its [deadline](super::send_deadline).

use std::io::{self, ErrorKind, Read, Write};

use bytes::{Buf, BytesMut};
use rustls::ServerConnection;
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::tls::Door;
use crate::transport;

/// One TLS record.
const RECORD_BYTES: usize = 16 << 10;

pub(super) struct Socket {
    pub tcp: TcpStream,
    tls: Option<Box<ServerConnection>>,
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
    pub async fn accept(tcp: TcpStream, door: Option<Door>) -> Option<Self> {
        let Some(door) = door else { return Some(Self { tcp, tls: None, sealed: 0 }) };
        let (tcp, tls) = transport::shake_hands(door, tcp).await?.into_inner();
        Some(Self { tcp, tls: Some(tls.into()), sealed: 0 })
    }

    pub fn certificates(&self) -> Option<&[CertificateDer<'static>]> {
        self.tls.as_ref()?.peer_certificates()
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
