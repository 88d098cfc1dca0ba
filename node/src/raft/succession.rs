//! A leader hands over to a successor.

use std::collections::BTreeSet;

use super::{Consensus, Declined};

impl Consensus {
    /// If this member leads, asks the voter that has most of the log to take over.
    pub async fn hand_over(&self) -> Option<u64> {
        self.leads().then_some(())?;
        let voters = self.members().into_iter().filter(|(id, member)| {
            *id != self.id()
                && !member.is_learner
                && member.silence.is_some_and(|it| it < self.silence_limit())
        });
        let (successor, _) = voters.min_by_key(|(_, member)| (member.lag, member.silence))?;
        self.hand_over_to(successor).await
    }

    async fn hand_over_to(&self, successor: u64) -> Option<u64> {
        _ = self.raft.trigger().transfer_leader(successor).await;
        let wait = self.raft.wait(Some(self.silence_limit()));
        wait.metrics(|now| now.current_leader == Some(successor), "hand-over").await.ok()?;
        tracing::info!("handed over to node {successor}");
        Some(successor)
    }

    /// Returns the new leader.
    pub async fn transfer_leader(&self, to: Option<u64>) -> Result<u64, Declined> {
        let others = self.raft.voter_ids().filter(|id| *id != self.id());
        let successors: BTreeSet<_> = others.filter(|id| to.is_none_or(|to| to == *id)).collect();
        let successor = match to {
            Some(to) if to == self.id() => Some(to),
            Some(to) if successors.is_empty() => {
                return Err(Declined::Refused(format!("node {to} is no voting member")));
            }
            None if successors.is_empty() => {
                return Err(Declined::Refused("there is no other voter".into()));
            }
            _ if self.hear_from(&successors, 1).await.is_err() => {
                return Err(Declined::MembersDown(format!(
                    "{successors:?} cannot lead: no answer"
                )));
            }
            Some(to) => self.hand_over_to(to).await,
            None => self.hand_over().await,
        };
        successor.ok_or_else(|| Declined::NotYet("the hand-over did not succeed".into()))
    }
}
