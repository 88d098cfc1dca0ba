//! Changes of the members, which only the leader makes.
//!
//! Each call does one step and says whether to ask again, so any leader can take up where another
//! left off. A learner is always meant to vote, and a joint configuration to be left.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::Precondition;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{ChangeMembers, Instant, LogIdOptionExt};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::records::MemberAddress;
use super::settings::{HEARTBEAT, SILENCE_LIMIT};
use super::{Consensus, Types};

type StoredMembership = Arc<StoredMembershipOf<Types>>;

/// Why an administrative call has not been done.
#[derive(Debug)]
pub(crate) enum Declined {
    /// Ask again, of whoever leads then.
    NotYet(String),
    Refused(String),
    /// It can be done once they answer.
    MembersDown(String),
}

use Declined::{MembersDown, NotYet, Refused};

impl From<Declined> for Status {
    fn from(declined: Declined) -> Self {
        match declined {
            NotYet(cause) => Self::unavailable(cause),
            Refused(problem) => Self::invalid_argument(problem),
            MembersDown(problem) => Self::failed_precondition(problem),
        }
    }
}

/// A member as this node sees it. Only a leader knows its lag and silence.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Member {
    pub peer_address: String,
    pub is_learner: bool,
    pub lag: Option<u64>,
    pub silence: Option<Duration>,
}

impl Member {
    pub fn is_answering(&self) -> bool {
        self.silence.is_some_and(|silence| silence < 2 * SILENCE_LIMIT)
    }
}

impl Consensus {
    /// The latest in this node's log, committed or not.
    pub(super) fn member_addresses(&self) -> BTreeMap<u64, MemberAddress> {
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        stored.nodes().map(|(id, address)| (*id, address.clone())).collect()
    }

    pub fn members(&self) -> BTreeMap<u64, Member> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let member = |(id, address): (&u64, &MemberAddress)| {
            let matched = metrics.replication.as_ref().and_then(|all| all.get(id));
            let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(id)?);
            let entries = metrics.last_log_index.map_or(0, |last| last + 1);
            let leads = metrics.heartbeat.is_some() && *id == self.id();
            let member = Member {
                peer_address: address.host_port.clone(),
                is_learner: !metrics.membership_config.voter_ids().any(|voter| voter == *id),
                // One that has never answered this leader may have any part of the log.
                lag: matched
                    .filter(|it| it.is_some() || heard.is_some() || leads)
                    .map(|matched| entries.saturating_sub(matched.next_index())),
                silence: leads
                    .then_some(Duration::ZERO)
                    .or(heard.map(|at| at.into_inner().elapsed())),
            };
            (*id, member)
        };
        metrics.membership_config.nodes().map(member).collect()
    }

    /// Whether every majority counts this node. Until then, stopping another member may cost the quorum.
    pub fn votes(&self) -> bool {
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        stored.membership().get_joint_config().iter().all(|voters| voters.contains(&self.id()))
    }

    pub async fn members_as_seen_by(&self, id: u64) -> Option<BTreeMap<u64, Member>> {
        if id == self.id() {
            return Some(self.members());
        }
        self.dialer.members(id, self.member_addresses().remove(&id)?).await
    }

    /// The membership, once it is applied. The directory's retired ids are then complete.
    pub(super) fn applied_membership(&self) -> Result<StoredMembership, Declined> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let stored = metrics.membership_config;
        if stored.log_id().index() > metrics.last_applied.index() || is_joint(&stored) {
            return Err(NotYet("another change of the members is under way".into()));
        }
        Ok(stored)
    }

    /// Takes effect only if the membership is still `from`, which is what the checks saw.
    pub(super) async fn change(
        &self,
        from: &StoredMembership,
        change: ChangeMembers<u64, MemberAddress>,
    ) -> Result<(), Declined> {
        self.change_if(from, None, change).await
    }

    async fn change_if(
        &self,
        from: &StoredMembership,
        also: Option<Precondition<Types>>,
        change: ChangeMembers<u64, MemberAddress>,
    ) -> Result<(), Declined> {
        // One that was elected amid its own removal finishes that, and leads for a moment longer.
        if from.get_node(&self.id()).is_none() {
            return Err(NotYet(format!("node {} was removed, and steps down", self.id())));
        }
        let unchanged =
            Precondition::LastMembershipLogId { last_membership_log_id: *from.log_id() };
        let changed =
            self.raft.change_membership_if(change, false, also.into_iter().chain([unchanged]));
        match timeout(2 * self.silence_limit(), changed).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(NotYet("the change has not committed".into())),
        }
    }

    /// Waits a moment for `needed` of `ids` to answer a heartbeat that is sent from now on. Fails
    /// with those that do not.
    pub(super) async fn hear_from(
        &self,
        ids: &BTreeSet<u64>,
        needed: usize,
    ) -> Result<(), Vec<u64>> {
        let started = tokio::time::Instant::now();
        loop {
            _ = self.raft.trigger().heartbeat().await;
            sleep(HEARTBEAT / 4).await;
            let (members, waited) = (self.members(), started.elapsed());
            let has_answered = |id: &u64| members.get(id)?.silence.filter(|it| *it <= waited);
            let silent: Vec<_> =
                ids.iter().copied().filter(|id| has_answered(id).is_none()).collect();
            if ids.len() - silent.len() >= needed {
                return Ok(());
            } else if waited > self.silence_limit() {
                return Err(silent);
            }
        }
    }

    pub(super) async fn check_quorum_of(&self, voters: &BTreeSet<u64>) -> Result<(), Declined> {
        let Err(silent) = self.hear_from(voters, voters.len() / 2 + 1).await else { return Ok(()) };
        Err(MembersDown(format!(
            "the voters {voters:?} would have no quorum, because {silent:?} do not answer; \
             start or remove those first"
        )))
    }

    /// Done when the node at `address` votes as `id`.
    pub async fn add_member(&self, id: u64, address: String) -> Result<(), Declined> {
        // A leader that has applied an entry of its term knows every rise of the version but its own.
        let applied = self.raft.metrics().borrow_watched().last_applied;
        let same_leader = applied.map(|applied| Precondition::CommittedLeaderId {
            committed_leader_id: applied.leader_id,
        });
        let now = self.applied_membership()?;
        let known = now.get_node(&id);
        if known.is_some_and(|known| known.host_port == address) {
            let member = self.members().remove(&id).filter(|member| member.is_learner);
            let Some(Member { lag, .. }) = member else { return Ok(()) };
            return Err(NotYet(format!(
                "node {id} is a learner, {} entries behind",
                lag.unwrap_or(0)
            )));
        }
        if self.machine.state().directory().retired.contains(&id) {
            return Err(Refused(format!(
                "node {id} was removed, and an id is never used again; choose a new one"
            )));
        }
        if self.would_found_alone && id != self.id() {
            return Err(Refused(format!(
                "node {} would found a rival cluster if it lost its folder; \
                 first start it again with --join {address}",
                self.id()
            )));
        }
        if let Some(mine) = now.get_node(&self.id()).filter(|_| id != self.id())
            && !is_reachable(&mine.host_port, &address)
        {
            return Err(Refused(format!(
                "node {id} could not reach node {0} at {1}; first run `quorlock member add {0} ADDRESS`",
                self.id(),
                mine.host_port
            )));
        }
        let advice = |cause| NotYet(format!("start node {id} with `serve --join`: {cause}"));
        let newcomer = self.dialer.introduce(&address).await.map_err(advice)?.identity;
        let problem = match newcomer.cluster() {
            _ if newcomer.node != id => format!("is node {}, not {id}", newcomer.node),
            None => return Err(advice(format!("{address} has not found the cluster"))),
            theirs if theirs != self.folder.identity().cluster() => {
                "is in another cluster; start it on an empty folder with --join".into()
            }
            _ if known.is_some_and(|known| known.folder != newcomer.folder) => {
                format!("has another folder than member {id}; give it a new id")
            }
            _ => {
                let new = MemberAddress { host_port: address, folder: newcomer.folder };
                let proposed = self.versions.proposed.lock().await;
                if known.is_none() {
                    self.prepare_newcomer(id, &new, *proposed).await?;
                }
                tracing::info!("adding node {id} at {}", new.host_port);
                let addition = ChangeMembers::SetNodes([(id, new)].into());
                self.change_if(&now, same_leader, addition).await?;
                return Err(NotYet(format!("node {id} is catching up")));
            }
        };
        Err(Refused(format!("the node at {address} {problem}")))
    }

    pub async fn remove_member(&self, id: u64) -> Result<(), Declined> {
        let now = self.applied_membership()?;
        let mut voters: BTreeSet<_> = now.voter_ids().collect();
        if self.machine.state().directory().retired.contains(&id) {
            return Ok(());
        } else if now.get_node(&id).is_none() {
            return Err(Refused(format!("there is no member {id}")));
        } else if !voters.remove(&id) {
            return self.change(&now, ChangeMembers::RemoveNodes([id].into())).await;
        } else if voters.is_empty() {
            return Err(Refused(format!("node {id} is the last voter; add another first")));
        }
        self.check_quorum_of(&voters).await?;
        if id == self.id() {
            self.hand_over().await;
            return Err(NotYet(format!("node {id} leads, and hands over first")));
        }
        tracing::info!("removing node {id}");
        self.change(&now, ChangeMembers::ReplaceAllVoters(voters)).await
    }

    /// For as long as this node leads: leaves a joint configuration, and gives a learner its vote
    /// once it has what the leader had a moment before.
    pub async fn finish_changes(&self) -> Infallible {
        let mut updates = self.raft.server_metrics();
        loop {
            let now = updates.borrow_watched().membership_config.clone();
            if is_joint(&now) {
                _ = self.change(&now, ChangeMembers::AddVoterIds([].into())).await;
            } else if now.membership().non_write_voter_ids().next().is_none() {
                _ = updates.changed().await.is_ok() || std::future::pending().await;
                continue;
            }
            let goal = self.raft.metrics().borrow_watched().last_log_index;
            sleep(HEARTBEAT).await;
            let matched =
                self.raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
            let has_caught_up = |id: &u64| matched.get(id).is_some_and(|it| it.index() >= goal);
            for id in
                now.membership().non_write_voter_ids().filter(has_caught_up).collect::<Vec<_>>()
            {
                let voters = now.voter_ids().chain([id]).collect();
                if self.hear_from(&[id].into(), 1).await.is_ok()
                    && self.check_quorum_of(&voters).await.is_ok()
                    && self.change(&now, ChangeMembers::AddVoterIds([id].into())).await.is_ok()
                {
                    tracing::info!("node {id} has caught up, and votes");
                }
            }
        }
    }
}

/// A cluster that began as one node has that node under the address on which it listened.
fn is_reachable(address: &str, from: &str) -> bool {
    let is = |text: &str, test: fn(&IpAddr) -> bool| {
        text.parse::<SocketAddr>().is_ok_and(|parsed| test(&parsed.ip()))
    };
    let is_local = |text| is(text, IpAddr::is_loopback) || text.starts_with("localhost:");
    !is(address, IpAddr::is_unspecified) && (is_local(from) || !is_local(address))
}

fn is_joint(stored: &StoredMembership) -> bool {
    stored.membership().get_joint_config().len() > 1
}

#[test]
fn a_member_under_a_listening_address_is_out_of_a_newcomers_reach() {
    for (address, from, reachable) in [
        ("0.0.0.0:1", "127.0.0.1:2", false),
        ("[::1]:1", "b.example:2", false),
        ("localhost:1", "10.0.0.2:2", false),
        ("127.0.0.1:1", "localhost:2", true),
        ("a.example:1", "10.0.0.2:2", true),
    ] {
        assert_eq!(is_reachable(address, from), reachable, "{address} {from}");
    }
}
