//! Which faults come in which order, from a seed.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::rig::{Block, CLIENTS};

/// A minority is the largest that the cluster has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    KillLeader,
    KillMinority,
    KillAll,
    /// SIGSTOP.
    StopLeadersMinority,
    /// Its clients still reach it.
    IsolateLeadersMinority,
    /// From the clients too.
    UnplugMinority,
    /// It is heard, and hears nothing.
    DeafLeader,
    /// It can call the others, and they cannot call it.
    UncallableLeader,
    /// Two sides that cannot reach each other, and one node that reaches both.
    Bridge,
    LosePackets,
}

const KINDS: [Kind; 10] = [
    Kind::KillLeader,
    Kind::KillMinority,
    Kind::KillAll,
    Kind::StopLeadersMinority,
    Kind::IsolateLeadersMinority,
    Kind::UnplugMinority,
    Kind::DeafLeader,
    Kind::UncallableLeader,
    Kind::Bridge,
    Kind::LosePackets,
];

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub length: Duration,
    /// Every node. Victims are taken from the front.
    order: Vec<u64>,
    loss_percent: u32,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Kill(Vec<u64>),
    Stop(Vec<u64>),
    Block(Vec<Block>),
}

pub fn draw(count: usize, nodes: u64, rng: &mut StdRng) -> Vec<Fault> {
    let mut faults = Vec::new();
    while faults.len() < count {
        let mut kinds = KINDS;
        kinds.shuffle(rng);
        faults.extend(kinds.map(|kind| {
            let mut order: Vec<_> = (1..=nodes).collect();
            order.shuffle(rng);
            // From under the load's session timeout to twice that.
            let length = Duration::from_millis(rng.random_range(1500..4000));
            Fault { kind, length, order, loss_percent: rng.random_range(5..30) }
        }));
    }
    faults.truncate(count);
    faults
}

impl Fault {
    pub fn aim(&self, leader: u64) -> Action {
        let (all, few) = (&self.order[..], (self.order.len() - 1) / 2);
        let mut leader_first = self.order.clone();
        leader_first.sort_by_key(|id| *id != leader);
        let (with_leader, others) = leader_first.split_at(few);
        let everyone = [all, &[CLIENTS]].concat();
        let changed = |blocks: Vec<Block>, change: &dyn Fn(Block) -> Block| {
            Action::Block(blocks.into_iter().map(change).collect())
        };
        match self.kind {
            Kind::KillLeader => Action::Kill(vec![leader]),
            Kind::KillMinority => Action::Kill(all[..few].into()),
            Kind::KillAll => Action::Kill(all.into()),
            Kind::StopLeadersMinority => Action::Stop(with_leader.into()),
            Kind::IsolateLeadersMinority => Action::Block(Block::between(with_leader, others)),
            Kind::UnplugMinority => Action::Block(Block::between(&all[..few], &everyone)),
            Kind::DeafLeader => Action::Block(Block::one_way(all, &[leader])),
            Kind::UncallableLeader => {
                changed(Block::one_way(all, &[leader]), &|all| Block { calls_only: true, ..all })
            }
            Kind::Bridge => Action::Block(Block::between(with_leader, &others[1..])),
            Kind::LosePackets => changed(Block::one_way(&everyone, all), &|all| Block {
                percent: self.loss_percent,
                ..all
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_seed_fixes_the_schedule_and_every_ten_faults_have_each_kind() {
        let from = |seed| draw(20, 5, &mut StdRng::seed_from_u64(seed));
        assert_eq!(from(1), from(1));
        assert_ne!(from(1), from(2));
        for ten in from(1).chunks(10) {
            assert!(KINDS.iter().all(|kind| ten.iter().any(|fault| fault.kind == *kind)));
        }
    }

    #[test]
    fn a_bridge_leaves_one_node_in_touch_with_both_sides() {
        let order = vec![5, 4, 3, 2, 1];
        let fault = Fault { kind: Kind::Bridge, length: Duration::ZERO, order, loss_percent: 0 };
        assert_eq!(fault.aim(2), Action::Block(Block::between(&[2, 5], &[3, 1])));
    }
}
