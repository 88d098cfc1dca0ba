//! Founding or joining a cluster, and noticing a folder that does not belong in it.
//!
//! A voter that comes back with an empty disk can lose committed entries, and Raft cannot tell. So
//! a cluster forms only when all its founders are up, and each member is known by the random id of
//! its folder. One that later shows another id has been wiped, and never votes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::errors::{InitializeError, RaftError};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::folder::{Identity, JoinedCluster};
use super::records::MemberAddress;
use super::settings::SILENCE_LIMIT;
use super::{Consensus, blocking};
use crate::{Error, Members};

const PAUSE: Duration = Duration::from_millis(100);

/// What a node tells any other that asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Introduction {
    pub identity: Identity,
    /// The folders of the members that it knows.
    pub folders: BTreeMap<u64, u128>,
    pub retired: BTreeSet<u64>,
}

type Answer = Result<Introduction, String>;

/// What one round of asking the others came to.
#[derive(Debug, PartialEq)]
enum JoinOutcome {
    Member(JoinedCluster),
    Wait(String),
    WrongFolder(String),
}

impl Consensus {
    pub(super) fn introduction(&self) -> Introduction {
        let folders =
            self.member_addresses().into_iter().map(|(id, address)| (id, address.folder)).collect();
        let retired = self.machine.state().directory().retired.clone();
        Introduction { identity: self.folder.identity(), folders, retired }
    }

    async fn ask(&self, addresses: impl IntoIterator<Item = &String>) -> Vec<Answer> {
        let each: Vec<_> = addresses.into_iter().map(|at| self.dialer.introduce(at)).collect();
        join_all(each).await
    }

    /// Refuses settings that would make a member of several found a rival on an emptied folder.
    pub(super) async fn check_not_alone(&self) -> Result<(), Error> {
        let members =
            self.raft.with_raft_state(|it| it.membership_state.effective().nodes().count());
        if self.would_found_alone && members.await.is_ok_and(|count| count > 1) {
            return Err(self.folder.wrong(
                "belongs to a cluster of several; give --join with the others' peer addresses at \
                 every start, so that a lost folder is noticed"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Returns once this node knows its cluster. One that is no founder finds it among `peers`.
    pub(super) async fn enter(&self, peers: &[String]) -> Result<(), Error> {
        let (me, mut reported) = (self.folder.identity(), String::new());
        while self.folder.joined_cluster().is_none() {
            let outcome = match &me.founders {
                Some(founders) => {
                    let others = founders.0.iter().filter(|(id, _)| **id != me.node);
                    let (ids, addresses): (Vec<u64>, Vec<_>) = others.unzip();
                    let answers = self.ask(addresses).await.into_iter();
                    let identities = answers.map(|answer| answer.map(|other| other.identity));
                    found(&me, founders, &ids.into_iter().zip(identities).collect::<Vec<_>>())
                }
                None => join(&me, &self.ask(peers).await),
            };
            match outcome {
                JoinOutcome::Member(joined) => {
                    let folder = self.folder.clone();
                    blocking(move || folder.record_cluster(joined)).await?;
                    continue;
                }
                JoinOutcome::WrongFolder(problem) => return Err(self.folder.wrong(problem)),
                JoinOutcome::Wait(reason) if reason == reported => {}
                JoinOutcome::Wait(reason) => {
                    tracing::info!("waiting for the other members: {reason}");
                    reported = reason;
                }
            }
            sleep(PAUSE).await;
        }
        if me.founders.is_none() && !self.raft.is_initialized().await.unwrap_or(false) {
            tracing::info!("waiting for `quorlock member add {} PEER-ADDRESS`", me.node);
        }
        self.initialize().await
    }

    /// If this node is a founder with no log. Each writes the same first entry, so any may do it first.
    pub(super) async fn initialize(&self) -> Result<(), Error> {
        let Identity { founders: Some(founders), joined: Some(joined), .. } =
            self.folder.identity()
        else {
            return Ok(());
        };
        if self.raft.is_initialized().await.unwrap_or(false) {
            return Ok(());
        }
        let with_folder =
            |(id, host_port)| (id, MemberAddress { host_port, folder: joined.folders[&id] });
        match self
            .raft
            .initialize(founders.0.into_iter().map(with_folder).collect::<BTreeMap<_, _>>())
            .await
        {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
            Err(cause) => Err(Error::Raft(cause.to_string())),
        }
    }

    /// Asks the others whenever this node is out of touch, and returns if it is no longer wanted.
    pub(super) async fn wait_until_excluded(&self, peers: &[String]) -> Error {
        loop {
            sleep(SILENCE_LIMIT).await;
            let silence =
                if self.leads() { self.quorum_silence() } else { self.contact.lock().silence() };
            if silence < self.silence_limit() {
                continue;
            }
            let (me, addresses) = (self.folder.identity(), self.member_addresses());
            let others =
                addresses.iter().filter(|(id, _)| **id != me.node).map(|(_, it)| &it.host_port);
            let (members, more) = tokio::join!(self.ask(others), self.ask(peers));
            let mut ours = members.iter().chain(&more).flatten();
            if ours.any(|it| it.identity.cluster() == me.cluster() && it.retired.contains(&me.node))
            {
                return Error::Removed(me.node);
            }
            let clusters: Vec<_> =
                members.iter().flatten().flat_map(|it| it.identity.cluster()).collect();
            if is_outnumbered(&me, &clusters, addresses.len()) {
                return self.folder.wrong(
                    "belongs to another cluster than the other members do; start this node on its own folder"
                        .into(),
                );
            }
        }
    }
}

/// One dissenter may be the one with the wrong folder.
fn is_outnumbered(me: &Identity, clusters: &[u128], members: usize) -> bool {
    let mut foreign = clusters.iter().filter(|cluster| Some(**cluster) != me.cluster());
    foreign.any(|cluster| 2 * clusters.iter().filter(|it| *it == cluster).count() > members)
}

fn wiped(node: u64) -> JoinOutcome {
    JoinOutcome::WrongFolder(format!(
        "is not the one with which node {node} joined this cluster. A member that has lost its \
         data must not vote, because it could undo acknowledged writes. Start it on its original \
         folder. If that is gone, replace it: run `quorlock member remove {node}`, and join on an \
         empty folder under a new id"
    ))
}

fn join(me: &Identity, answers: &[Answer]) -> JoinOutcome {
    // A node that has no log yet cannot tell whether this id is free.
    let members = || answers.iter().flatten().filter(|other| !other.folders.is_empty());
    let is_mine = |other: &Introduction| {
        !other.retired.contains(&me.node)
            && other.folders.get(&me.node).is_none_or(|it| *it == me.folder)
    };
    let clusters: BTreeSet<_> = members().flat_map(|other| other.identity.cluster()).collect();
    match clusters.first() {
        None => {
            let problems = answers.iter().filter_map(|answer| answer.as_ref().err());
            let problems = problems.map(|problem| format!("; {problem}"));
            JoinOutcome::Wait(format!("no member has answered{}", problems.collect::<String>()))
        }
        Some(_) if clusters.len() > 1 => {
            JoinOutcome::Wait("those to join are in different clusters".into())
        }
        Some(_) if !members().all(is_mine) => wiped(me.node),
        Some(&cluster) => JoinOutcome::Member(JoinedCluster { cluster, folders: BTreeMap::new() }),
    }
}

fn found(
    me: &Identity,
    founders: &Members,
    answers: &[(u64, Result<Identity, String>)],
) -> JoinOutcome {
    let mut folders = BTreeMap::from([(me.node, me.folder)]);
    let mut all_joined = Vec::new();
    let mut problems = Vec::new();
    for (id, answer) in answers {
        match answer {
            Err(cause) => problems.push(format!("node {id}: {cause}")),
            Ok(other) if other.node != *id => {
                problems.push(format!("node {} answers at the address of node {id}", other.node));
            }
            Ok(Identity { founders: None, .. }) => {
                problems.push(format!("node {id} is no founder"))
            }
            Ok(Identity { founders: Some(theirs), .. }) if theirs != founders => {
                problems.push(format!("node {id} has another initial cluster: {theirs}"));
            }
            Ok(other) => {
                folders.insert(*id, other.folder);
                all_joined.extend(&other.joined);
            }
        }
    }
    match all_joined.iter().find(|joined| joined.folders.get(&me.node) == Some(&me.folder)) {
        Some(joined) => JoinOutcome::Member((*joined).clone()),
        None if !all_joined.is_empty() => wiped(me.node),
        None if !problems.is_empty() => JoinOutcome::Wait(problems.join("; ")),
        None => {
            let cluster = folders.values().fold(0, |all, folder| all ^ folder);
            JoinOutcome::Member(JoinedCluster { cluster, folders })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn founder(node: u64, folder: u128, formed_with: Option<[u128; 3]>) -> Identity {
        let joined = formed_with.map(|[a, b, c]| JoinedCluster {
            cluster: a ^ b ^ c,
            folders: [(1, a), (2, b), (3, c)].into(),
        });
        Identity { node, folder, founders: "1=a:1,2=b:1,3=c:1".parse().ok(), joined }
    }

    fn ask(me: &Identity, second: Option<Identity>, third: Option<Identity>) -> JoinOutcome {
        found(
            me,
            me.founders.as_ref().unwrap(),
            &[(2, second.ok_or("down".into())), (3, third.ok_or("down".into()))],
        )
    }

    const OURS: Option<[u128; 3]> = Some([1, 2, 4]);

    #[test]
    fn a_cluster_forms_only_with_every_founder() {
        let (me, formed) =
            (founder(1, 1, None), JoinOutcome::Member(founder(1, 1, OURS).joined.unwrap()));
        assert_eq!(
            ask(&me, Some(founder(2, 2, None)), None),
            JoinOutcome::Wait("node 3: down".into())
        );
        assert_eq!(ask(&me, Some(founder(2, 2, None)), Some(founder(3, 4, None))), formed);
        assert_eq!(ask(&me, Some(founder(2, 2, OURS)), None), formed, "another has seen them all");
    }

    #[test]
    fn two_wiped_members_cannot_found_a_cluster_over_the_third() {
        let (me, wiped) = (founder(1, 64, None), Some(founder(2, 128, None)));
        assert!(matches!(ask(&me, wiped.clone(), None), JoinOutcome::Wait(_)));
        assert!(matches!(ask(&me, wiped, Some(founder(3, 4, OURS))), JoinOutcome::WrongFolder(_)));
    }

    #[test]
    fn a_member_leaves_only_if_a_majority_is_of_another_cluster() {
        let me = founder(1, 1, OURS);
        assert!(is_outnumbered(&me, &[9, 9], 3));
        assert!([&[9][..], &[9, 8], &[7, 7]].iter().all(|theirs| !is_outnumbered(&me, theirs, 3)));
    }

    #[test]
    fn a_node_joins_only_one_cluster_and_under_an_id_that_was_never_used() {
        let member = |formed_with| {
            let (folders, retired) = ([(1, 1), (2, 2)].into(), [3].into());
            Ok(Introduction { identity: founder(1, 1, formed_with), folders, retired })
        };
        let as_node = |node| Identity { node, folder: 64, founders: None, joined: None };
        let joined = JoinOutcome::Member(JoinedCluster { cluster: 7, folders: [].into() });
        assert_eq!(join(&as_node(4), &[Err("down".into()), member(OURS)]), joined);
        assert_eq!(join(&as_node(2), &[member(OURS)]), wiped(2));
        assert_eq!(join(&as_node(3), &[member(OURS)]), wiped(3));
        let both = [member(OURS), member(Some([8, 16, 32]))];
        assert!(matches!(join(&as_node(4), &both), JoinOutcome::Wait(_)));
    }
}
