//! Forming a cluster, and noticing a folder that does not belong in it.
//!
//! A voter that comes back with an empty disk can lose committed entries, and Raft cannot tell. So
//! a cluster forms only when all its founders are up, and each records the random ids of the
//! others' folders. A founder that later shows another id has been wiped, and never votes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::BasicNode;
use openraft::errors::{InitializeError, RaftError};

use super::folder::{Folder, Identity, Roster};
use super::{Raft, blocking, peer};
use crate::Error;

const PAUSE: Duration = Duration::from_millis(100);

/// What one round of asking the other founders came to.
#[derive(Debug, PartialEq)]
enum Finding {
    Member(Roster),
    Wait(String),
    Stranger(String),
}

/// Returns once this node is known to be a member, and is running as one.
pub(super) async fn join(folder: &Arc<Folder>, raft: &Raft) -> Result<(), Error> {
    let me = folder.identity();
    // A known member need not wait for the others. It asks them only to learn of a mistake.
    if me.roster.is_some() {
        initialize(&me, raft).await?;
    }
    let mut reported = String::new();
    let roster = loop {
        let others = me.founders.0.iter().filter(|(id, _)| **id != me.node);
        let asked =
            others.map(|(id, address)| async move { (*id, peer::introduce(address).await) });
        match judge(&me, &join_all(asked).await) {
            Finding::Member(roster) => break roster,
            Finding::Stranger(problem) => return Err(folder.wrong(problem)),
            Finding::Wait(reason) if reason == reported => {}
            Finding::Wait(reason) => {
                tracing::info!("waiting for the other members: {reason}");
                reported = reason;
            }
        }
        tokio::time::sleep(PAUSE).await;
    };
    if me.roster.is_none() {
        let folder = folder.clone();
        blocking(move || folder.enrol(roster)).await?;
        initialize(&me, raft).await?;
    }
    Ok(())
}

/// Every founder writes the same first entry, so it does not matter who does it first.
async fn initialize(me: &Identity, raft: &Raft) -> Result<(), Error> {
    let founders = me.founders.0.iter().map(|(id, address)| (*id, BasicNode::new(address)));
    let outcome = match raft.is_initialized().await {
        Ok(true) => Ok(()),
        _ => raft.initialize(founders.collect::<BTreeMap<_, _>>()).await,
    };
    match outcome {
        Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
        Err(cause) => Err(Error::Raft(cause.to_string())),
    }
}

fn judge(me: &Identity, answers: &[(u64, Result<Identity, String>)]) -> Finding {
    let mut folders = BTreeMap::from([(me.node, me.folder)]);
    let mut rosters = Vec::new();
    let mut problems = Vec::new();
    for (id, answer) in answers {
        match answer {
            Err(cause) => problems.push(format!("node {id}: {cause}")),
            Ok(other) if other.node != *id => {
                problems.push(format!("node {} answers at the address of node {id}", other.node));
            }
            Ok(other) if other.founders != me.founders => {
                problems.push(format!("node {id} has another initial cluster: {}", other.founders));
            }
            Ok(other) => {
                folders.insert(*id, other.folder);
                rosters.extend(&other.roster);
            }
        }
    }

    let has_me = |roster: &&&Roster| roster.folders.get(&me.node) == Some(&me.folder);
    if let Some(roster) = rosters.iter().find(has_me) {
        return Finding::Member(me.roster.clone().unwrap_or_else(|| (*roster).clone()));
    }
    let is_majority = |roster: &&Roster| {
        2 * rosters.iter().filter(|other| *other == roster).count() > me.founders.0.len()
    };
    match &me.roster {
        Some(roster) if answers.is_empty() => Finding::Member(roster.clone()),
        // One dissenter may be the one with the wrong folder.
        Some(_) if rosters.iter().any(is_majority) => Finding::Stranger(
            "belongs to another cluster than the other members do; start this node on its own folder"
                .into(),
        ),
        None if !rosters.is_empty() => Finding::Stranger(format!(
            "is not the one with which node {} joined this cluster. A member that has lost its \
             data must not vote, because it could undo acknowledged writes. Start it on its \
             original folder. If that is gone, the others go on without it; to replace it, found a \
             new cluster on empty folders and move the clients there",
            me.node
        )),
        None if problems.is_empty() => {
            let cluster = folders.values().fold(0, |all, folder| all ^ folder);
            Finding::Member(Roster { cluster, folders })
        }
        _ if problems.is_empty() => Finding::Wait("none of them has this cluster's data".into()),
        _ => Finding::Wait(problems.join("; ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn founder(node: u64, folder: u128, formed_with: Option<[u128; 3]>) -> Identity {
        let roster = formed_with.map(|[a, b, c]| Roster {
            cluster: a ^ b ^ c,
            folders: [(1, a), (2, b), (3, c)].into(),
        });
        Identity { node, folder, founders: "1=a:1,2=b:1,3=c:1".parse().unwrap(), roster }
    }

    fn ask(me: &Identity, second: Option<Identity>, third: Option<Identity>) -> Finding {
        judge(me, &[(2, second.ok_or("down".into())), (3, third.ok_or("down".into()))])
    }

    const OURS: Option<[u128; 3]> = Some([1, 2, 4]);
    const THEIRS: Option<[u128; 3]> = Some([8, 16, 32]);

    #[test]
    fn a_cluster_forms_only_with_every_founder() {
        let (me, formed) =
            (founder(1, 1, None), Finding::Member(founder(1, 1, OURS).roster.unwrap()));
        assert_eq!(ask(&me, Some(founder(2, 2, None)), None), Finding::Wait("node 3: down".into()));
        assert_eq!(ask(&me, Some(founder(2, 2, None)), Some(founder(3, 4, None))), formed);
        assert_eq!(ask(&me, Some(founder(2, 2, OURS)), None), formed, "another has seen them all");
    }

    #[test]
    fn two_wiped_members_cannot_found_a_cluster_over_the_third() {
        let (me, wiped) = (founder(1, 64, None), Some(founder(2, 128, None)));
        assert!(matches!(ask(&me, wiped.clone(), None), Finding::Wait(_)));
        assert!(matches!(ask(&me, wiped, Some(founder(3, 4, OURS))), Finding::Stranger(_)));
    }

    #[test]
    fn a_member_leaves_only_if_a_majority_is_of_another_cluster() {
        let (me, stranger) = (founder(1, 1, OURS), Some(founder(2, 16, THEIRS)));
        assert!(matches!(ask(&me, stranger.clone(), None), Finding::Wait(_)));
        assert!(matches!(ask(&me, stranger, Some(founder(3, 32, THEIRS))), Finding::Stranger(_)));
    }
}
