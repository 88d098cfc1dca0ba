//! Finds sessions that wait for one another in a circle.
//!
//! It only reports. Two tasks that share a session may be unrelated, and then the circle ends by itself.
//! For the same reason a session that waits only for itself is left out.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use quorlock_proto::limits::DEADLOCK_AGE;
use quorlock_proto::{Path, SessionId};

use super::lock_listing::{Contender, HoldersByRecipe, Viewer};
use crate::command::Mode;
use crate::effect::Phase;
use crate::locks::{Entry, Queue, Recipe};
use crate::state::State;

/// Of the deadlocks, and of the waits in each.
const MOST_SHOWN: usize = 16;

/// Sessions, each of which waits for another of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deadlock {
    /// In the order of the locks' listing.
    pub waits: Vec<Wait>,
}

/// An entry, and one of another session that keeps it out of the same lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Wait {
    pub waiter: Contender,
    pub blocker: Contender,
}

/// What a search has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deadlocks {
    /// In the whole cluster.
    pub count: usize,
    /// The first few that touch the path, and whose locks the viewer may all see.
    pub shown: Vec<Deadlock>,
}

type Party<'a> = (SessionId, &'a Entry);

/// Entries of one queue that have long kept others of it out. As a vertex between the two groups, it
/// spares an edge for each pair.
struct Blockade<'a> {
    lock: &'a Path,
    queue: &'a Queue,
    blockers: Vec<Party<'a>>,
    waiters: Vec<Party<'a>>,
}

impl Viewer<'_> {
    /// It visits every lock, so it is for a copy of the state.
    pub fn deadlocks(self, under: &Path, now_ms: u64) -> Deadlocks {
        let blockades = blockades(self.state, now_ms);
        let (mut graph, mut vertices) = (DiGraph::<Option<&Blockade>, ()>::new(), BTreeMap::new());
        for blockade in &blockades {
            let middle = graph.add_node(Some(blockade));
            for (parties, are_waiters) in [(&blockade.waiters, true), (&blockade.blockers, false)] {
                for (session, _) in parties {
                    let end = *vertices.entry(*session).or_insert_with(|| graph.add_node(None));
                    let (from, to) = if are_waiters { (end, middle) } else { (middle, end) };
                    graph.add_edge(from, to, ());
                }
            }
        }
        let mut found = Deadlocks::default();
        for circle in kosaraju_scc(&graph) {
            if circle.iter().filter(|vertex| graph[**vertex].is_none()).count() < 2 {
                continue;
            }
            found.count += 1;
            let circle: BTreeSet<NodeIndex> = circle.into_iter().collect();
            let within = || circle.iter().filter_map(|vertex| graph[*vertex]);
            if found.shown.len() < MOST_SHOWN
                && within().any(|it| it.lock.is_within(under))
                && within().all(|it| self.may_see_lock(it.lock))
            {
                let is_in = |party: &&Party| circle.contains(&vertices[&party.0]);
                let waits = within().flat_map(|blockade| self.waits_at(blockade, &is_in));
                found.shown.push(Deadlock { waits: waits.take(MOST_SHOWN).collect() });
            }
        }
        found
    }

    fn waits_at(self, at: &Blockade, is_in: &impl Fn(&&Party) -> bool) -> Vec<Wait> {
        let show = |entry| self.contender(at.lock, (at.queue, entry), &mut HoldersByRecipe::new());
        let first = at.blockers.iter().find(is_in);
        let second = at.blockers.iter().filter(is_in).find(|it| Some(it.0) != first.map(|it| it.0));
        let waits = at.waiters.iter().filter(is_in).filter_map(|(session, waiter)| {
            let (_, blocker) = first.filter(|it| it.0 != *session).or(second)?;
            Some(Wait { waiter: show(waiter), blocker: show(blocker) })
        });
        waits.take(MOST_SHOWN).collect()
    }
}

fn blockades(State { znodes, .. }: &State, now_ms: u64) -> Vec<Blockade<'_>> {
    // Entries that go by themselves are no part of a deadlock. Nor are those of an election or an unknown
    // recipe, in which to wait for ever is normal.
    let lasting = |entry: &Entry| {
        let stays = match entry.acquisition().map(|id| znodes.locks.acquisition(id)) {
            Some(it) if it.phase == Phase::Granted => it.options().at_most_ms.is_none(),
            Some(it) => it.phase == Phase::Waiting,
            None => entry.recipe() == Recipe::Friendly,
        };
        let age_ms = now_ms.saturating_sub(znodes.since_ms(entry));
        let is_old = u128::from(age_ms) >= DEADLOCK_AGE.as_millis();
        znodes.stat_of(entry).owner.filter(|_| stays && is_old && entry.mode() != Mode::Candidate)
    };
    let (mut all, mut semaphores) = (Vec::new(), Vec::new());
    for (lock, queue) in znodes.locks.queues.iter().filter(|(_, queue)| queue.waiters() > 0) {
        let entries = queue.starting_at(0).filter_map(|entry| Some((lasting(entry)?, entry)));
        let (blockers, mut waiters): (Vec<_>, Vec<_>) =
            entries.partition(|(_, entry)| queue.is_admitted(entry.number));
        match queue.head().mode() {
            Mode::Permits { .. } => {
                let holders = queue.starting_at(0).take_while(|it| queue.is_admitted(it.number));
                let all_stay = holders.count() == blockers.len();
                semaphores.extend(all_stay.then_some(Blockade { lock, queue, blockers, waiters }));
                continue;
            }
            // Readers would fit beside the holders, and wait for the first writer.
            Mode::Shared => {
                let readers = waiters.extract_if(.., |(_, it)| it.mode() == Mode::Shared).collect();
                let blockers = waiters.first().copied().into_iter().collect();
                all.push(Blockade { lock, queue, blockers, waiters: readers });
            }
            _ => {}
        }
        all.push(Blockade { lock, queue, blockers, waiters });
    }
    // Any holder of a semaphore may let the next one in, so all must be waiting.
    let waiters = all.iter().chain(&semaphores).flat_map(|it| &it.waiters);
    let waiting: BTreeSet<_> = waiters.map(|(session, _)| *session).collect();
    semaphores.retain(|it| it.blockers.iter().all(|(session, _)| waiting.contains(session)));
    all.extend(semaphores);
    all
}
