//! A znode's metadata.

use std::time::SystemTime;

use quorlock_proto::{SessionId, Zxid, wire};

use crate::clock::from_unix_ms;

/// A znode's metadata. Each field means what its ZooKeeper namesake does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stat {
    /// How often the value has been set. It restarts if the node is deleted and created again.
    pub version: u64,
    /// How often a child has been created or deleted.
    pub children_version: u64,
    /// The transaction that created the node.
    pub created_zxid: Zxid,
    /// The transaction that last set its value.
    pub modified_zxid: Zxid,
    /// The transaction that last created or deleted a child.
    pub children_zxid: Zxid,
    /// By the leader's clock.
    pub created: SystemTime,
    /// By the leader's clock.
    pub modified: SystemTime,
    /// The session with which an ephemeral node goes.
    pub owner: Option<SessionId>,
    /// The size of the value in bytes.
    pub value_length: u64,
    /// The number of children.
    pub children: u64,
}

impl From<wire::Stat> for Stat {
    fn from(stat: wire::Stat) -> Self {
        Self {
            version: stat.version,
            children_version: stat.children_version,
            created_zxid: Zxid::new(stat.created_zxid),
            modified_zxid: Zxid::new(stat.modified_zxid),
            children_zxid: Zxid::new(stat.children_zxid),
            created: from_unix_ms(stat.created_ms),
            modified: from_unix_ms(stat.modified_ms),
            owner: (stat.owner_session != 0).then_some(SessionId::new(stat.owner_session)),
            value_length: stat.value_length,
            children: stat.children,
        }
    }
}
