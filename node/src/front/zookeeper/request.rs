//! Parses what a client sends. With [`jute`](super::jute), this is what `tests/fuzz` builds.

use bytes::Bytes;

use super::jute::{Fields, Malformed, Parsed};

pub mod opcode {
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const EXISTS: i32 = 3;
    pub const GET_DATA: i32 = 4;
    pub const SET_DATA: i32 = 5;
    pub const GET_ACL: i32 = 6;
    pub const SET_ACL: i32 = 7;
    pub const GET_CHILDREN: i32 = 8;
    pub const SYNC: i32 = 9;
    pub const PING: i32 = 11;
    pub const GET_CHILDREN_2: i32 = 12;
    pub const CHECK: i32 = 13;
    pub const MULTI: i32 = 14;
    pub const CREATE_2: i32 = 15;
    pub const RECONFIG: i32 = 16;
    pub const CHECK_WATCHES: i32 = 17;
    pub const REMOVE_WATCHES: i32 = 18;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const CREATE_TTL: i32 = 21;
    pub const MULTI_READ: i32 = 22;
    pub const AUTH: i32 = 100;
    pub const SET_WATCHES: i32 = 101;
    pub const SASL: i32 = 102;
    pub const GET_EPHEMERALS: i32 = 103;
    pub const GET_ALL_CHILDREN_NUMBER: i32 = 104;
    pub const SET_WATCHES_2: i32 = 105;
    pub const ADD_WATCH: i32 = 106;
    pub const WHO_AM_I: i32 = 107;
    pub const CLOSE_SESSION: i32 = -11;
}

use opcode::*;

/// The first frame of a connection.
pub struct Handshake {
    pub last_zxid: i64,
    pub timeout_ms: i32,
    /// Zero asks for a new one.
    pub session: i64,
    pub password: Bytes,
    /// The reply has its last field only if the request had.
    pub has_read_only_flag: bool,
}

impl Handshake {
    pub fn parse(frame: Bytes) -> Parsed<Self> {
        let mut fields = Fields(frame);
        let _protocol_version = fields.int()?;
        Ok(Self {
            last_zxid: fields.long()?,
            timeout_ms: fields.int()?,
            session: fields.long()?,
            password: fields.buffer()?.unwrap_or_default(),
            has_read_only_flag: fields.bool().is_ok(),
        })
    }
}

/// Every later frame.
pub struct Request {
    pub xid: i32,
    pub opcode: i32,
    pub body: Parsed<Body>,
}

/// Permissions, a scheme and an id.
pub type AclEntry = (i32, String, String);

/// The fields of a request. Opcodes that have the same share a variant.
pub enum Body {
    Empty,
    Path(String),
    Read {
        path: String,
        watch: bool,
    },
    /// With a version, a kind of watch or a mode.
    Numbered(String, i32),
    Create {
        path: String,
        value: Option<Bytes>,
        acl: Option<Vec<AclEntry>>,
        flags: i32,
        ttl_ms: i64,
    },
    SetData {
        path: String,
        value: Option<Bytes>,
        version: i32,
    },
    SetAcl {
        path: String,
        acl: Option<Vec<AclEntry>>,
        version: i32,
    },
    Multi(Vec<(i32, Body)>),
    Auth {
        scheme: String,
        credentials: Bytes,
    },
    Sasl(Bytes),
    /// Data, exist, child, persistent and recursive watches, or the first three.
    SetWatches {
        seen: i64,
        lists: Vec<Vec<String>>,
    },
}

impl Request {
    pub fn parse(frame: Bytes) -> Parsed<Self> {
        let mut fields = Fields(frame);
        let (xid, opcode) = (fields.int()?, fields.int()?);
        Ok(Self { xid, opcode, body: body(opcode, &mut fields) })
    }
}

fn body(opcode: i32, fields: &mut Fields) -> Parsed<Body> {
    let acl = |fields: &mut Fields| fields.list(|it| Ok((it.int()?, it.text()?, it.text()?)));
    Ok(match opcode {
        GET_ACL | SYNC | GET_EPHEMERALS | GET_ALL_CHILDREN_NUMBER => Body::Path(fields.text()?),
        EXISTS | GET_DATA | GET_CHILDREN | GET_CHILDREN_2 => {
            Body::Read { path: fields.text()?, watch: fields.bool()? }
        }
        DELETE | CHECK | CHECK_WATCHES | REMOVE_WATCHES | ADD_WATCH => {
            Body::Numbered(fields.text()?, fields.int()?)
        }
        CREATE | CREATE_2 | CREATE_CONTAINER | CREATE_TTL => Body::Create {
            path: fields.text()?,
            value: fields.buffer()?,
            acl: acl(fields)?,
            flags: fields.int()?,
            ttl_ms: if opcode == CREATE_TTL { fields.long()? } else { -1 },
        },
        SET_DATA => {
            Body::SetData { path: fields.text()?, value: fields.buffer()?, version: fields.int()? }
        }
        SET_ACL => Body::SetAcl { path: fields.text()?, acl: acl(fields)?, version: fields.int()? },
        MULTI | MULTI_READ => Body::Multi(operations(fields)?),
        AUTH => {
            let _kind = fields.int()?;
            Body::Auth { scheme: fields.text()?, credentials: fields.buffer()?.unwrap_or_default() }
        }
        SASL => Body::Sasl(fields.buffer()?.unwrap_or_default()),
        SET_WATCHES | SET_WATCHES_2 => {
            let (seen, count) = (fields.long()?, if opcode == SET_WATCHES { 3 } else { 5 });
            let lists = (0..count).map(|_| Ok(fields.list(Fields::text)?.unwrap_or_default()));
            Body::SetWatches { seen, lists: lists.collect::<Parsed<_>>()? }
        }
        _ => Body::Empty,
    })
}

fn operations(fields: &mut Fields) -> Parsed<Vec<(i32, Body)>> {
    let mut operations = Vec::new();
    loop {
        let (opcode, done, _error) = (fields.int()?, fields.bool()?, fields.int()?);
        match opcode {
            _ if done => return Ok(operations),
            CREATE | CREATE_2 | CREATE_CONTAINER | CREATE_TTL | DELETE | SET_DATA | CHECK
            | GET_DATA | GET_CHILDREN => operations.push((opcode, body(opcode, fields)?)),
            _ => return Err(Malformed),
        }
    }
}
