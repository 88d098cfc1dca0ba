//! A ZooKeeper connection that sends exactly what a test says, and never pings by itself.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::soon;

pub struct RawZooKeeper(pub TcpStream);

impl RawZooKeeper {
    pub const EVENT: i32 = -1;

    pub async fn open(address: &str, timeout: Duration) -> Self {
        let timeout = (timeout.as_millis() as u32).to_be_bytes();
        // In an election, a node sends newcomers away.
        soon(async {
            loop {
                let mut raw = Self(TcpStream::connect(address).await.unwrap());
                raw.0.set_nodelay(true).unwrap();
                raw.send_frame(&[&[0; 12][..], &timeout, &[0; 12]].concat()).await.unwrap();
                if let Ok(welcome) = raw.frame().await {
                    assert_eq!(welcome[4..8], timeout);
                    return raw;
                }
            }
        })
        .await
    }

    pub async fn send_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
    }

    async fn frame(&mut self) -> io::Result<Bytes> {
        let mut frame = vec![0; soon(self.0.read_u32()).await? as usize];
        self.0.read_exact(&mut frame).await?;
        Ok(frame.into())
    }

    /// A request that is a path and a watch flag. Its xid is its opcode.
    pub async fn read(&mut self, opcode: i32, path: &str, watch: bool) -> io::Result<()> {
        let mut frame = [opcode, opcode, path.len() as i32].map(i32::to_be_bytes).concat();
        frame.put_slice(path.as_bytes());
        frame.put_u8(watch.into());
        self.send_frame(&frame).await
    }

    /// Sets the root's value to nothing, if it has this version, which is also the xid.
    pub async fn set_root(&mut self, version: i32) {
        let [header, rest] = [[version, 5, 1].as_slice(), &[0, version]]
            .map(|ints| ints.iter().flat_map(|int| int.to_be_bytes()).collect::<Vec<_>>());
        self.send_frame(&[&header, &b"/"[..], &rest].concat()).await.unwrap();
    }

    /// The xid and the error code of the next reply or event. None once the node has closed.
    pub async fn next(&mut self) -> Option<(i32, i32)> {
        let mut frame = self.frame().await.ok()?;
        let (xid, _zxid) = (frame.get_i32(), frame.get_i64());
        Some((xid, frame.get_i32()))
    }
}
