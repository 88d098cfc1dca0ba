//! As much of a ZooKeeper client as it takes to misbehave.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};

use super::ports::{Ports, Socket, ZOOKEEPER_PORT};

const CREATE: i32 = 1;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const GET_CHILDREN: i32 = 8;
const PING: i32 = 11;
const MULTI: i32 = 14;
const ADD_WATCH: i32 = 106;

fn with_length(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}

fn ints<const N: usize>(each: [i32; N]) -> Vec<u8> {
    each.map(i32::to_be_bytes).concat()
}

fn request(opcode: i32, fields: &[Vec<u8>]) -> Vec<u8> {
    with_length([ints([1, opcode]), fields.concat()].concat())
}

pub fn ping() -> Vec<u8> {
    request(PING, &[])
}

pub fn get(path: &str) -> Vec<u8> {
    request(GET_DATA, &[with_length(path), vec![0]])
}

pub fn list(path: &str) -> Vec<u8> {
    request(GET_CHILDREN, &[with_length(path), vec![0]])
}

pub fn set(path: &str) -> Vec<u8> {
    request(SET_DATA, &[with_length(path), ints([0, -1])])
}

/// One that lasts.
pub fn watch(path: &str) -> Vec<u8> {
    request(ADD_WATCH, &[with_length(path), ints([0])])
}

pub fn create_ephemerals(paths: impl Iterator<Item = String>) -> Vec<u8> {
    let header =
        |opcode, is_last: bool| [ints([opcode]), vec![is_last.into()], ints([-1])].concat();
    let open_to_all = [ints([1, 31]), with_length("world"), with_length("anyone")].concat();
    let create = |path| {
        [header(CREATE, false), with_length(path), ints([0]), open_to_all.clone(), ints([1])]
            .concat()
    };
    request(MULTI, &paths.map(create).chain([header(-1, true)]).collect::<Vec<_>>())
}

pub async fn open(ports: &Ports, timeout: Duration) -> Result<BufReader<Box<dyn Socket>>> {
    let mut socket = BufReader::new(ports.socket(ZOOKEEPER_PORT).await?);
    socket.write_all(&with_length(ints([0, 0, 0, timeout.as_millis() as i32, 0, 0, 0]))).await?;
    frame(&mut socket).await?;
    Ok(socket)
}

pub async fn frame(socket: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    let mut frame = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut frame).await?;
    Ok(frame)
}

pub async fn call(socket: &mut impl Socket, request: &[u8]) -> Result<()> {
    socket.write_all(request).await?;
    socket.flush().await?;
    let reply = frame(socket).await?;
    ensure!(reply[12..16] == [0; 4], "a request was refused");
    Ok(())
}
