//! One node of the tree.

use bytes::Bytes;
use quorlock_proto::{Path, SessionId, Zxid};

use crate::queues::Place;
use crate::state::{Context, time_left};
use crate::tree::NodeId;
use crate::version::NODE_OVERHEAD_BYTES;
use crate::{Acl, Effect, Stat, Timer};

/// ZooKeeper's clients create a container and its child in two steps, and would pay for both in
/// every lock cycle if it went at once.
const LINGER_MS: u64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Znode {
    pub id: NodeId,
    pub kind: Kind,
    /// None is ZooKeeper's null.
    pub value: Option<Bytes>,
    pub version: u64,
    pub acl: Acl,
    pub acl_version: u64,
    pub children: u64,
    pub children_version: u64,
    /// Also the next sequence number.
    pub children_created: u64,
    pub created_zxid: Zxid,
    pub modified_zxid: Zxid,
    pub children_zxid: Zxid,
    pub created_ms: u64,
    pub modified_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Persistent,
    /// A sequential one has a place in its parent's queue.
    Ephemeral {
        owner: SessionId,
        place: Option<Place>,
    },
    Container,
    /// Made by an acquire. It goes with its last child, unless somebody stores something in it.
    Implicit,
    Ttl {
        ttl_ms: u64,
        lapsed: bool,
    },
    LingeringContainer,
    /// Persistent, with a place in its parent's queue: kazoo's lock can be asked to make these.
    Contender(Place),
}

impl Kind {
    pub fn place(self) -> Option<Place> {
        match self {
            Self::Ephemeral { place, .. } => place,
            Self::Contender(place) => Some(place),
            _ => None,
        }
    }
}

impl Znode {
    pub fn new(kind: Kind, value: Option<Bytes>) -> Self {
        Self { kind, value, ..Self::default() }
    }

    pub fn value_length(&self) -> usize {
        self.value.as_ref().map_or(0, Bytes::len)
    }

    /// What it counts towards the data quota.
    pub fn bytes(&self, path: &Path) -> usize {
        NODE_OVERHEAD_BYTES + path.as_str().len() + self.value_length() + self.acl.bytes()
    }

    pub fn stat(&self) -> Stat {
        Stat {
            created_zxid: self.created_zxid,
            modified_zxid: self.modified_zxid,
            children_zxid: self.children_zxid,
            created_ms: self.created_ms,
            modified_ms: self.modified_ms,
            version: self.version,
            children_version: self.children_version,
            children_created: self.children_created,
            acl_version: self.acl_version,
            owner: match self.kind {
                Kind::Ephemeral { owner, .. } => Some(owner),
                _ => None,
            },
            value_length: self.value_length() as u64,
            children: self.children,
        }
    }

    /// Whether it was there only for children that have gone.
    pub fn is_spent(&self) -> bool {
        self.children == 0
            && match self.kind {
                Kind::Container | Kind::Implicit => self.children_created > 0,
                Kind::Ttl { lapsed, .. } => lapsed,
                Kind::Persistent
                | Kind::Ephemeral { .. }
                | Kind::LingeringContainer
                | Kind::Contender(_) => false,
            }
    }

    /// The timer that runs for it now, and the milliseconds left on it.
    pub fn timer(&self, path: &Path, now_ms: u64) -> Option<(Timer, u64)> {
        match self.kind {
            Kind::Ttl { ttl_ms, lapsed: false } => Some((
                Timer::Ttl(path.clone(), self.modified_zxid),
                time_left(self.modified_ms, ttl_ms, now_ms),
            )),
            Kind::LingeringContainer if self.children == 0 && self.children_created > 0 => {
                Some((Timer::Sweep(path.clone(), self.children_zxid), LINGER_MS))
            }
            _ => None,
        }
    }

    pub fn start_timer(&self, path: &Path, cx: &mut Context) {
        if let Some((timer, left_ms)) = self.timer(path, cx.time_ms) {
            cx.start_timer(timer, left_ms);
        }
    }

    pub fn stop_timer(&self, path: &Path, cx: &mut Context) {
        cx.effects.extend(self.timer(path, cx.time_ms).map(|(timer, _)| Effect::StopTimer(timer)));
    }
}
