//! Members that look after themselves: nodes that run with `--peers`.
//!
//! Such a node's id comes with its folder, so an emptied folder makes a new node, which has no vote. It asks the
//! leader to take it ([`joining`]), and the leader makes the changes that an operator would ([`enlisting`]). A
//! cluster begins only at an operator's word ([`founding`]).

mod enlisting;
mod founding;
mod joining;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use quorlock_proto::{DEFAULT_PEER_PORT, address};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub(super) use self::enlisting::Applicant;
pub(crate) use self::founding::Founded;
use super::Consensus;
use super::formation::Introduction;
use crate::config::Naming;
use crate::{Config, Error};

/// A member calls one that is silent each second.
const CALL_MEMORY: Duration = Duration::from_secs(5);

pub(super) struct Peering {
    /// Sorted, and in lower case, as is `own_address`.
    pub peers: Vec<String>,
    own_address: String,
    /// Held from the decision to found or join a cluster until the folder has it.
    entering: tokio::sync::Mutex<()>,
    waits_for: Mutex<String>,
    /// When a member of some cluster last took this node, which has none, for one of its own.
    called: Mutex<Option<Instant>>,
}

impl Peering {
    pub fn of(config: &Config) -> Result<Option<Arc<Self>>, Error> {
        let Naming::AmongPeers { peers, own_address } = &config.id else { return Ok(None) };
        let mut peers = address::parse_list(&peers.to_lowercase(), DEFAULT_PEER_PORT)?;
        peers.sort();
        let own_address = address::parse(&own_address.to_lowercase(), DEFAULT_PEER_PORT)?;
        let waits_for = Mutex::new("this node has not heard from its peers yet".into());
        Ok(Some(Arc::new(Self {
            peers,
            own_address,
            entering: <_>::default(),
            called: None.into(),
            waits_for,
        })))
    }

    pub fn note_call(&self) {
        *self.called.lock() = Some(Instant::now());
    }

    /// If so, a cluster lives on, although perhaps on none of the peers.
    fn is_called(&self) -> bool {
        self.called.lock().is_some_and(|at| at.elapsed() < CALL_MEMORY)
    }

    /// Why this node is no member yet.
    pub fn waits_for(&self) -> String {
        self.waits_for.lock().clone()
    }
}

/// What a node tells one that runs with `--peers`.
#[derive(Serialize, Deserialize)]
pub(super) struct Presence {
    introduction: Introduction,
    is_entering: bool,
    is_called: bool,
    /// Its own address and its peers, if it has `--peers` too.
    settings: Option<(String, Vec<String>)>,
    /// The peer address of the last leader that it knows.
    leader: Option<String>,
}

impl Presence {
    fn cluster(&self) -> Option<u128> {
        self.introduction.identity.cluster()
    }
}

impl Consensus {
    pub(super) fn presence(&self) -> Presence {
        let peering = self.peering.as_ref();
        // Before the identity is read, so that a founder shows at least one of the two.
        let is_entering = peering.is_some_and(|it| it.entering.try_lock().is_err());
        let leader = self.leadership().and_then(|it| self.member_addresses().remove(&it.leader));
        Presence {
            introduction: self.introduction(),
            is_entering,
            is_called: peering.is_some_and(|it| it.is_called()),
            settings: peering.map(|it| (it.own_address.clone(), it.peers.clone())),
            leader: leader.map(|it| it.host_port),
        }
    }

    /// In the order of the peers.
    async fn presence_of_peers(&self, peering: &Peering) -> Vec<Result<Presence, String>> {
        join_all(peering.peers.iter().map(|at| self.dialer.presence_at(at)).collect::<Vec<_>>())
            .await
    }
}
