//! From the service's notices to frames.

use bytes::{BufMut, BytesMut};
use quorlock_core::{Applied, Attachment, ChangeKind, Outcome, Principal, Stat};
use quorlock_proto::{Code, Refusal, Zxid};

use super::jute::{Put, put_frame};
use super::request::opcode::*;
use crate::service::{Event, EventKind, Found};

pub(super) mod error {
    pub const NONE: i32 = 0;
    pub const SYSTEM: i32 = -1;
    /// For the operations of a multi that follow the one that failed.
    pub const SKIPPED: i32 = -2;
    pub const MARSHALLING: i32 = -5;
    pub const UNIMPLEMENTED: i32 = -6;
    /// Recipes try again after it.
    pub const TIMED_OUT: i32 = -7;
    pub const BAD_ARGUMENTS: i32 = -8;
    pub const NO_NODE: i32 = -101;
    pub const NOT_PERMITTED: i32 = -102;
    pub const BAD_VERSION: i32 = -103;
    pub const EPHEMERAL_PARENT: i32 = -108;
    pub const NODE_EXISTS: i32 = -110;
    pub const NOT_EMPTY: i32 = -111;
    pub const INVALID_ACL: i32 = -114;
    pub const AUTH_FAILED: i32 = -115;
    pub const NO_WATCH: i32 = -121;
    pub const RECONFIG_DISABLED: i32 = -123;
    pub const QUOTA_EXCEEDED: i32 = -125;
}

fn code(refusal: &Refusal) -> i32 {
    match refusal.code() {
        Code::InvalidArgument | Code::InvalidPath | Code::WrongKind => error::BAD_ARGUMENTS,
        Code::LimitExceeded => error::QUOTA_EXCEEDED,
        Code::NoNode => error::NO_NODE,
        Code::NodeExists => error::NODE_EXISTS,
        Code::BadVersion => error::BAD_VERSION,
        Code::NotEmpty => error::NOT_EMPTY,
        Code::EphemeralParent => error::EPHEMERAL_PARENT,
        Code::PermissionDenied | Code::LockEntry => error::NOT_PERMITTED,
        Code::Unauthenticated => error::AUTH_FAILED,
        Code::Recovering => error::TIMED_OUT,
        Code::InvalidAcl => error::INVALID_ACL,
        _ => error::SYSTEM,
    }
}

/// What a reply needs beyond the opcode and the service's answer.
pub(super) enum Form {
    Plain,
    /// The path of a sync, or the token of a SASL step.
    Echo(String),
    /// With the opcode of each operation.
    Multi(Vec<i32>),
    Failed(i32),
    /// The connection is closed after it.
    Fatal(i32),
}

/// A request that has not been answered.
pub(super) struct Asked {
    pub xid: i32,
    pub opcode: i32,
    pub form: Form,
}

/// The reply to a handshake. None says that the session has expired.
pub(super) fn welcome(out: &mut BytesMut, session: Option<Attachment>, has_read_only_flag: bool) {
    put_frame(out, |out| {
        out.put_i32(0);
        out.put_i32(session.map_or(0, |it| it.timeout.as_millis() as i32));
        out.put_u64(session.map_or(0, |it| it.session.get()));
        out.put_buffer(Some(&session.map_or([0; 16], |it| it.secret.0)));
        out.put_bytes(0, has_read_only_flag.into());
    });
}

pub(super) fn event(out: &mut BytesMut, Event { kind, path, position, .. }: &Event) {
    let zxid = position.map(|(zxid, _)| zxid);
    const CONNECTED: i32 = 3;
    put_frame(out, |out| {
        header(out, -1, zxid.map_or(-1, |zxid| zxid.get().cast_signed()), error::NONE);
        out.put_i32(match kind {
            EventKind::Node(ChangeKind::Created) => 1,
            EventKind::Node(ChangeKind::Deleted) => 2,
            EventKind::Node(ChangeKind::Set) => 3,
            EventKind::Children => 4,
        });
        out.put_i32(CONNECTED);
        out.put_text(path);
    });
}

fn header(out: &mut BytesMut, xid: i32, zxid: i64, error: i32) {
    out.put_i32(xid);
    out.put_i64(zxid);
    out.put_i32(error);
}

impl Asked {
    fn reply(&self, out: &mut BytesMut, zxid: Zxid, error: i32, body: impl FnOnce(&mut BytesMut)) {
        let zxid = if self.opcode == AUTH { 0 } else { zxid.get().cast_signed() };
        put_frame(out, |out| {
            header(out, self.xid, zxid, error);
            if error == error::NONE {
                body(out);
            } else if self.opcode == SASL {
                // The Java client reads a token whatever the error, and only a null one stops it.
                out.put_buffer(None);
            }
        });
    }

    /// The reply to a write.
    pub fn written(&self, out: &mut BytesMut, zxid: Zxid, outcome: &Outcome) {
        let error = match (outcome, &self.form) {
            (Outcome::Refused(refusal), Form::Multi(_)) if refusal.step().is_some() => error::NONE,
            (Outcome::Refused(refusal), _) => code(refusal),
            _ => error::NONE,
        };
        self.reply(out, zxid, error, |out| match (outcome, &self.form) {
            (_, Form::Echo(path)) => out.put_text(path),
            (Outcome::Committed(steps), Form::Multi(opcodes)) => {
                for (step, &opcode) in steps.iter().zip(opcodes) {
                    let is_create_2 = matches!(opcode, CREATE_CONTAINER | CREATE_TTL);
                    part(out, if is_create_2 { CREATE_2 } else { opcode });
                    applied(out, opcode, step);
                }
                end_of_parts(out);
            }
            (Outcome::Refused(refusal), Form::Multi(opcodes)) => {
                for at in 0..opcodes.len() {
                    let error = match Some(at).cmp(&refusal.step()) {
                        std::cmp::Ordering::Less => error::NONE,
                        std::cmp::Ordering::Equal => code(refusal),
                        std::cmp::Ordering::Greater => error::SKIPPED,
                    };
                    failed_part(out, error);
                }
                end_of_parts(out);
            }
            (Outcome::Committed(steps), _) => {
                steps.iter().for_each(|it| applied(out, self.opcode, it))
            }
            _ => {}
        });
    }

    /// The reply to a read.
    pub fn found(&self, out: &mut BytesMut, zxid: Zxid, found: &Result<Found, Refusal>) {
        let error = match (found, &self.form) {
            (_, Form::Failed(error) | Form::Fatal(error)) => *error,
            (Ok(Found::HadTrigger(false)), _) => error::NO_WATCH,
            (Err(refusal), _) => code(refusal),
            (Ok(_), _) => error::NONE,
        };
        self.reply(out, zxid, error, |out| match &self.form {
            Form::Echo(text) => out.put_text(text),
            _ => found.iter().for_each(|it| findings(out, self.opcode, it)),
        });
    }
}

fn applied(out: &mut BytesMut, opcode: i32, Applied { path, stat: metadata }: &Applied) {
    if matches!(opcode, CREATE | CREATE_2 | CREATE_CONTAINER | CREATE_TTL) {
        out.put_text(path.as_str());
    }
    if !matches!(opcode, CREATE | DELETE | CHECK) {
        stat(out, metadata);
    }
}

fn findings(out: &mut BytesMut, opcode: i32, found: &Found) {
    match found {
        // The Java client fails without this second error code.
        Found::Watching { .. } => out.put_i32(error::NONE),
        Found::Nothing | Found::HadTrigger(_) => {}
        Found::Stat(metadata) => stat(out, metadata),
        Found::Value(value, metadata) => {
            out.put_buffer(value.as_deref());
            stat(out, metadata);
        }
        Found::AllChildren(children, metadata) => {
            out.put_list(children, |out, child| out.put_text(child.as_str()));
            if opcode == GET_CHILDREN_2 {
                stat(out, metadata);
            }
        }
        Found::Acl(rules, metadata) => {
            out.put_list(rules, |out, rule| {
                out.put_u32(rule.permissions);
                out.put_text(&rule.scheme);
                out.put_text(&rule.id);
            });
            stat(out, metadata);
        }
        Found::Count(count) => out.put_i32(*count as i32),
        Found::Paths(paths) => out.put_list(paths, |out, path| out.put_text(path.as_str())),
        Found::Principals(principals) => out.put_list(principals, |out, principal| {
            let (scheme, user) = match principal {
                Principal::Address(address) => ("ip", address.to_string()),
                Principal::Named { scheme, id, .. } if scheme != "digest" => {
                    (&**scheme, id.clone())
                }
                Principal::Digest(id) | Principal::Named { id, .. } => {
                    ("digest", id.split(':').take(1).collect())
                }
            };
            out.put_text(scheme);
            out.put_text(&user);
        }),
        Found::Several(each) => {
            for found in each {
                match found {
                    Ok(found) => {
                        let is_value = matches!(found, Found::Value(..));
                        let opcode = if is_value { GET_DATA } else { GET_CHILDREN };
                        part(out, opcode);
                        findings(out, opcode, found);
                    }
                    Err(refusal) => failed_part(out, code(refusal)),
                }
            }
            end_of_parts(out);
        }
        _ => unreachable!("this protocol asks for nothing else"),
    }
}

fn part_header(out: &mut BytesMut, opcode: i32, done: bool, error: i32) {
    out.put_i32(opcode);
    out.put_u8(done.into());
    out.put_i32(error);
}

fn part(out: &mut BytesMut, opcode: i32) {
    part_header(out, opcode, false, error::NONE);
}

fn failed_part(out: &mut BytesMut, error: i32) {
    part_header(out, -1, false, error);
    out.put_i32(error);
}

fn end_of_parts(out: &mut BytesMut) {
    part_header(out, -1, true, -1);
}

/// The 32-bit fields wrap, as they do in ZooKeeper.
fn stat(out: &mut BytesMut, stat: &Stat) {
    out.put_u64(stat.created_zxid.get());
    out.put_u64(stat.modified_zxid.get());
    out.put_u64(stat.created_ms);
    out.put_u64(stat.modified_ms);
    out.put_u32(stat.version as u32);
    // It differs from `children_version` where there are built-in children, which nobody created.
    out.put_u32((2 * stat.children_created).wrapping_sub(stat.children) as u32);
    out.put_u32(stat.acl_version as u32);
    out.put_u64(stat.owner.map_or(0, |session| session.get()));
    out.put_u32(stat.value_length as u32);
    out.put_u32(stat.children as u32);
    out.put_u64(stat.children_zxid.get());
}
