//! A node's side of becoming a member.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::{Applicant, Peering, Presence};
use crate::Error;
use crate::raft::folder::{Identity, JoinedCluster};
use crate::raft::formation::Introduction;
use crate::raft::records::MemberAddress;
use crate::raft::{Consensus, blocking};

const PAUSE: Duration = Duration::from_millis(100);

/// How often a member looks at its address and its cluster version.
const MEMBERS_PAUSE: Duration = Duration::from_secs(1);

const NO_CLUSTER: &str = "no peer that answers has a cluster, and nodes never found one by themselves. If this is the \
    first start, run `quorlock init`. If the data was lost, run `quorlock init --from-backup FILE`: an empty \
    cluster would repeat tokens, and grant locks that old holders still have";

const UNLISTED: &str = "a member of a cluster calls this node, but no peer that answers has one; if that cluster has \
    a majority left, add one of its members to --peers";

const STILLBORN: &str = "its peers have a cluster, but none that answers has its first entry; if the founder has lost \
    its folder, start all on empty ones and run `quorlock init` again";

impl Consensus {
    /// Asks to be added whenever this node cannot be sure that it is a member.
    pub(in crate::raft) async fn stay_enlisted(&self, peering: &Peering) -> Error {
        let mut has_warned = false;
        loop {
            let step = match self.own_lasting_address() {
                Some(known) => {
                    let (id, own, known) = (self.id(), &peering.own_address, known.host_port);
                    // It is not done here, since a copy of a folder would take the place of a member that runs.
                    if !own.eq_ignore_ascii_case(&known)
                        && !std::mem::replace(&mut has_warned, true)
                    {
                        tracing::warn!(
                            "the cluster has this node at {known}, and would not replace it if it lost its folder; \
                             run `quorlock member add {id} {own}`"
                        );
                    }
                    // A founder of a restored cluster was not there when the version rose.
                    let version = self.machine.state().version();
                    let marked = if self.folder.is_marked(version) {
                        Ok(())
                    } else {
                        self.mark_folder(version).await
                    };
                    marked.map(|()| MEMBERS_PAUSE)
                }
                None => self.ask_to_join(peering).await.map(|reason| {
                    if std::mem::replace(&mut *peering.waits_for.lock(), reason.clone()) != reason {
                        tracing::info!("this node is no member yet: {reason}");
                    }
                    PAUSE
                }),
            };
            match step {
                Ok(pause) => sleep(pause).await,
                Err(fault) => return fault,
            }
        }
    }

    /// None also while the entry that adds this node may be uncommitted. A leader that has overwritten that
    /// entry never calls here, so this node's log would go on naming it for ever.
    fn own_lasting_address(&self) -> Option<MemberAddress> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let (members, me) = (metrics.membership_config, self.id());
        let is_applied = members.log_id().index() <= metrics.last_applied.index();
        // Only a committed learner is made a voter.
        let is_lasting = is_applied || members.voter_ids().any(|voter| voter == me);
        members.get_node(&me).filter(|_| is_lasting).cloned()
    }

    /// Returns what it waits for now.
    ///
    /// The folder takes a cluster for good, so it takes only one that has named it or whose leader has a quorum.
    /// A dead cluster's last survivor must not draw empty nodes in, or they could not be given its backup.
    async fn ask_to_join(&self, peering: &Peering) -> Result<String, Error> {
        let (answers, Identity { node, folder, .. }) =
            (self.presence_of_peers(peering).await, self.folder.identity());
        let present = || answers.iter().flatten();
        let has_named_me = |it: &&Presence| {
            let Introduction { identity, folders, .. } = &it.introduction;
            identity.node != node && folders.get(&node) == Some(&folder)
        };
        if let Some(cluster) = present().find(has_named_me).and_then(Presence::cluster) {
            self.take_cluster(peering, cluster).await?;
            return Ok("it is catching up".into());
        }
        let failures = answers.iter().filter_map(|answer| answer.as_ref().err());
        let failures: String = failures.map(|failure| format!("; {failure}")).collect();
        let mut reason = match present().flat_map(Presence::cluster).collect::<BTreeSet<_>>().len()
        {
            0 if peering.is_called() => return Ok(format!("{UNLISTED}{failures}")),
            1 if present().all(|it| it.introduction.folders.is_empty()) => {
                return Ok(format!("{STILLBORN}{failures}"));
            }
            0 => return Ok(format!("{NO_CLUSTER}{failures}")),
            1 => format!(
                "its peers have no leader, and a majority of the old members must take this node{failures}"
            ),
            _ => {
                return Ok(
                    "its peers are in different clusters, or it is in another than they".into()
                );
            }
        };
        let applicant = Applicant { node, folder, address: peering.own_address.clone() };
        for leader in present().flat_map(|it| &it.leader).collect::<BTreeSet<_>>() {
            match self.dialer.enlist(leader, &applicant).await {
                Ok(cluster) => {
                    self.take_cluster(peering, cluster).await?;
                    return Ok("the leader is adding it".into());
                }
                Err(problem) => reason = problem,
            }
        }
        if reason == peering.waits_for() {
            // Each try can cost the leader an entry.
            sleep(5 * PAUSE).await;
        }
        Ok(reason)
    }

    async fn take_cluster(&self, peering: &Peering, cluster: u128) -> Result<(), Error> {
        let (_entering, folder) = (peering.entering.lock().await, self.folder.clone());
        match folder.joined_cluster() {
            Some(_) => Ok(()),
            None => {
                blocking(move || {
                    folder.record_cluster(JoinedCluster { cluster, folders: [].into() })
                })
                .await
            }
        }
    }
}
