//! ZooKeeper's tree, and its rules for replaying a transaction. The snapshot may have some of a transaction's
//! effects already, or later ones, so a node that exists or is missing is no error.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use bytes::Bytes;

use super::jute::{Fields, Malformed, Parsed};

mod kind {
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const SET_DATA: i32 = 5;
    pub const SET_ACL: i32 = 7;
    pub const CHECK: i32 = 13;
    pub const MULTI: i32 = 14;
    pub const CREATE_2: i32 = 15;
    pub const RECONFIG: i32 = 16;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const DELETE_CONTAINER: i32 = 20;
    pub const CREATE_TTL: i32 = 21;
    pub const OPEN_SESSION: i32 = -10;
    pub const CLOSE_SESSION: i32 = -11;
    pub const ERROR: i32 = -1;
}

use kind::*;

/// Permissions, a scheme and an id for each rule.
pub type Acl = Arc<[(u32, String, String)]>;

fn acl_for_anyone(permissions: u32) -> Acl {
    [(permissions, "world".into(), "anyone".into())].into()
}

pub fn open_acl() -> Acl {
    acl_for_anyone(31)
}

pub fn read_acl(fields: &mut Fields) -> Parsed<Acl> {
    let rules = fields.list(|it| Ok((it.int()?.cast_unsigned(), it.text()?, it.text()?)))?;
    Ok(rules.map_or_else(open_acl, Into::into))
}

/// A copy, so that it does not keep the whole file in memory.
pub fn read_value(fields: &mut Fields) -> Parsed<Option<Bytes>> {
    Ok(fields.buffer()?.map(|value| Bytes::copy_from_slice(&value)))
}

#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub zxid: u64,
    pub time_ms: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Life {
    #[default]
    Persistent,
    Ephemeral(i64),
    Container,
    Ttl(u64),
}

#[derive(Default)]
pub struct Node {
    pub value: Option<Bytes>,
    pub acl: Acl,
    pub life: Life,
    pub created: Stamp,
    pub modified: Stamp,
    pub children_zxid: u64,
    pub version: u32,
    pub acl_version: u32,
    pub children_created: u32,
}

pub struct Transaction {
    pub session: i64,
    pub at: Stamp,
    pub kind: i32,
    pub body: Fields,
}

pub struct Listed {
    pub path: String,
    pub node: Node,
    pub children: u64,
}

#[derive(Default)]
pub struct Tree {
    /// By their paths, with a NUL for each slash. So each comes right before those below it.
    nodes: BTreeMap<Box<str>, Box<Node>>,
    sessions: HashSet<i64>,
    ephemerals: HashMap<i64, HashSet<String>>,
    /// Equal ones are kept once.
    lists: HashSet<Acl>,
    /// The last creation that was not the next of its parent.
    pub last_skip: Option<u64>,
}

fn key(path: &str) -> Box<str> {
    path.replace('/', "\0").into()
}

fn parent_of(path: &str) -> &str {
    path.rsplit_once('/').map(|(parent, _)| parent).filter(|it| !it.is_empty()).unwrap_or("/")
}

impl Tree {
    pub fn open_session(&mut self, id: i64) {
        self.sessions.insert(id);
    }

    pub fn sessions(&self) -> usize {
        self.sessions.len()
    }

    pub fn ephemerals(&self) -> usize {
        self.ephemerals.values().map(HashSet::len).sum()
    }

    /// The configuration's node is left aside, since a member can set it with no transaction.
    pub fn latest_zxid(&self) -> u64 {
        let config = key("/zookeeper/config");
        let nodes = self.nodes.iter().filter(|(at, _)| **at != config);
        nodes.map(|(_, it)| it.modified.zxid.max(it.children_zxid)).max().unwrap_or(0)
    }

    fn shared(&mut self, acl: Acl) -> Acl {
        self.lists.get(&acl).cloned().unwrap_or_else(|| {
            self.lists.insert(acl.clone());
            acl
        })
    }

    pub fn put(&mut self, path: &str, node: Node) {
        if let Life::Ephemeral(owner) = node.life {
            self.ephemerals.entry(owner).or_default().insert(path.into());
        }
        self.nodes.insert(key(path), node.into());
    }

    pub fn apply(
        &mut self,
        Transaction { session, at, kind, mut body }: Transaction,
    ) -> anyhow::Result<()> {
        let unreadable = |Malformed| anyhow!("the transaction {:#x} cannot be read", at.zxid);
        let steps = match kind {
            MULTI => body
                .list(|it| Ok((it.int()?, Fields(it.buffer()?.unwrap_or_default()))))
                .map_err(unreadable)?,
            _ => Some(vec![(kind, body)]),
        };
        let steps = steps.filter(|steps| steps.iter().all(|(kind, _)| *kind != ERROR));
        for (kind, mut body) in steps.unwrap_or_default() {
            let is_known = self.step((session, at), kind, &mut body).map_err(unreadable)?;
            ensure!(is_known, "the transaction {:#x} is of the unknown type {kind}", at.zxid);
        }
        Ok(())
    }

    /// Says whether it knows that kind.
    fn step(&mut self, (session, at): (i64, Stamp), kind: i32, body: &mut Fields) -> Parsed<bool> {
        match kind {
            CREATE | CREATE_2 | CREATE_CONTAINER | CREATE_TTL => {
                let (path, value, acl) = (body.text()?, read_value(body)?, read_acl(body)?);
                let is_ephemeral = matches!(kind, CREATE | CREATE_2) && body.bool()?;
                let count = body.int()?;
                let life = match kind {
                    CREATE_CONTAINER => Life::Container,
                    CREATE_TTL => Life::Ttl(body.long()?.cast_unsigned()),
                    _ if is_ephemeral => Life::Ephemeral(session),
                    _ => Life::Persistent,
                };
                let acl = self.shared(acl);
                let node = Node {
                    value,
                    acl,
                    life,
                    created: at,
                    modified: at,
                    children_zxid: at.zxid,
                    ..Node::default()
                };
                self.create(&path, node, count);
            }
            DELETE | DELETE_CONTAINER => self.delete(&body.text()?, at),
            SET_DATA | RECONFIG => {
                let (path, value, version) = (body.text()?, read_value(body)?, body.int()?);
                if let Some(node) = self.nodes.get_mut(&key(&path)) {
                    (node.value, node.version, node.modified) =
                        (value, version.cast_unsigned(), at);
                }
            }
            SET_ACL => {
                let (path, acl, version) = (body.text()?, read_acl(body)?, body.int()?);
                let acl = self.shared(acl);
                if let Some(node) = self.nodes.get_mut(&key(&path)) {
                    (node.acl, node.acl_version) = (acl, version.cast_unsigned());
                }
            }
            OPEN_SESSION => self.open_session(session),
            CLOSE_SESSION => {
                self.sessions.remove(&session);
                // From 3.6 on it lists them, since the snapshot may lack one whose parent has yet to count its end.
                let listed = body.list(Fields::text).ok().flatten().unwrap_or_default();
                for path in self.ephemerals.remove(&session).into_iter().flatten().chain(listed) {
                    self.delete(&path, at);
                }
            }
            CHECK => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// `count` is that of the parent's creations, with this one.
    fn create(&mut self, path: &str, node: Node, count: i32) {
        let Some(parent) = self.nodes.get_mut(&key(parent_of(path))) else { return };
        let before = parent.children_created.cast_signed();
        let count = if count == -1 { before.wrapping_add(1) } else { count };
        if count > before.saturating_add(1) {
            self.last_skip = Some(node.created.zxid);
        }
        if count > before {
            (parent.children_created, parent.children_zxid) =
                (count.cast_unsigned(), node.created.zxid);
        }
        match self.nodes.get_mut(&key(path)) {
            None => self.put(path, node),
            Some(known) if known.acl.is_empty() => known.acl = node.acl,
            Some(_) => {}
        }
    }

    fn delete(&mut self, path: &str, at: Stamp) {
        if let Some(parent) = self.nodes.get_mut(&key(parent_of(path))) {
            parent.children_zxid = at.zxid.max(parent.children_zxid);
        }
        if let Some(Life::Ephemeral(owner)) = self.nodes.remove(&key(path)).map(|it| it.life) {
            self.ephemerals.entry(owner).or_default().remove(path);
        }
    }

    /// The nodes that are not ephemeral, each right before those below it. That with the old ensemble's
    /// addresses is emptied, or Curator would follow them.
    pub fn finish(mut self) -> anyhow::Result<Vec<Listed>> {
        let empty = |acl| Node { value: Some(Bytes::new()), acl, ..Node::default() };
        for path in ["/", "/zookeeper", "/zookeeper/quota"] {
            self.nodes.entry(key(path)).or_insert_with(|| empty(open_acl()).into());
        }
        self.put("/zookeeper/config", Node { acl_version: u32::MAX, ..empty(acl_for_anyone(1)) });
        let (mut listed, mut above) = (Vec::<Listed>::new(), Vec::<usize>::new());
        for (key, node) in
            self.nodes.into_iter().filter(|(_, it)| !matches!(it.life, Life::Ephemeral(_)))
        {
            let path = key.replace('\0', "/");
            while above.pop_if(|at| listed[*at].path != parent_of(&path)).is_some() {}
            match above.last() {
                Some(parent) => listed[*parent].children += 1,
                None if path == "/" => {}
                None => bail!("{path:?} has no parent, so a transaction is missing"),
            }
            above.push(listed.len());
            listed.push(Listed { path, node: *node, children: 0 });
        }
        Ok(listed)
    }
}
