//! The leader's side of taking a node that asks. It makes the same changes as `member remove` and `member add`,
//! so each needs a quorum of the members before it.

use quorlock_core::{Command, Login};
use serde::{Deserialize, Serialize};

use crate::host::unix_ms;
use crate::raft::Declined::{self, NotYet, Refused};
use crate::raft::{Batch, Consensus, Leadership};

/// A node that wants to be a member.
#[derive(Serialize, Deserialize)]
pub(in crate::raft) struct Applicant {
    pub node: u64,
    pub folder: u128,
    pub address: String,
}

impl Consensus {
    /// Does the next step, and returns this cluster's identity.
    pub(in crate::raft) async fn enlist(&self, applicant: Applicant) -> Result<u128, Declined> {
        let Applicant { node, folder, address } = applicant;
        let no_quorum = || {
            NotYet("it has no quorum, and a majority of the old members must take this node".into())
        };
        let leading =
            self.leadership().filter(|_| self.leads()).zip(self.folder.identity().cluster());
        let (leadership, cluster) = leading.ok_or_else(no_quorum)?;
        let now = self.applied_membership()?;
        match now.get_node(&node) {
            Some(known) if known.folder == folder => return Ok(cluster),
            None if !self.machine.state().directory().retired.contains(&node) => {}
            _ => {
                return Err(Refused(format!(
                    "the id {node} has been used; start on an empty folder"
                )));
            }
        }
        let there = self.dialer.introduce(&address).await;
        let there = there
            .map_err(|it| NotYet(format!("it cannot reach this node's --peer-advertise {it}")))?
            .identity;
        if (there.node, there.folder) != (node, folder) {
            return Err(NotYet(format!(
                "it finds node {} at this node's --peer-advertise {address}",
                there.node
            )));
        }
        self.check_quorum_of(&now.voter_ids().collect()).await.map_err(|_| no_quorum())?;
        match there.cluster() {
            None => return Ok(cluster),
            Some(theirs) if theirs != cluster => {
                return Err(Refused(
                    "this node is in another cluster; start it on an empty folder".into(),
                ));
            }
            Some(_) if self.peering.is_none() => {
                let by_hand = format!("quorlock member add {node} {address}");
                return Err(Refused(format!(
                    "it has no --peers; give every member that, or run `{by_hand}`"
                )));
            }
            Some(_) => {}
        }

        // Silence alone proves nothing. But a member at whose address a new node answers has lost its folder.
        let former = now
            .nodes()
            .find(|(_, it)| it.host_port.eq_ignore_ascii_case(&address))
            .map(|(id, _)| *id);
        if let Some(former) = former {
            if self.hear_from(&[former].into(), 1).await.is_ok() {
                return Err(NotYet(format!(
                    "node {former} has the address {address} too, and still answers"
                )));
            }
            self.note(
                leadership,
                &address,
                format!("remove node {former}"),
                "a new node has its address",
            )
            .await?;
            self.remove_member(former).await?;
        }
        self.note(
            leadership,
            &address,
            format!("add node {node} at {address}"),
            "it has asked to join",
        )
        .await?;
        self.add_member(node, address).await.map(|()| cluster)
    }

    /// Puts a change into the history, as an operator's call would be.
    async fn note(
        &self,
        leadership: Leadership,
        from: &str,
        what: String,
        why: &str,
    ) -> Result<(), Declined> {
        let host = from.rsplit_once(':').map_or(from, |(host, _)| host).into();
        let commands =
            vec![Command::Administer { login: Login::Unchecked, host, what, why: why.into() }];
        tokio::select! {
            biased;
            Ok(()) = self.commit(leadership, Batch { time_ms: unix_ms(), commands }) => Ok(()),
            () = tokio::time::sleep(2 * self.silence_limit()) => Err(NotYet("it cannot commit".into())),
        }
    }
}
