//! Comparing the replicas' states, so that one that has gone its own way stops.
//!
//! The leader logs `TakeDigest`. Each member hashes its state as of that entry, off the runtime's
//! threads, and logs the result. Each then judges itself by what the others have logged.

mod origin;
mod round;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorlock_core::{Command, State};
use sha2::{Digest as _, Sha256};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

pub(super) use self::origin::Origin;
use self::round::{Digest, Report, Round, Verdict};
use super::{Batch, Consensus, Leadership, blocking, files};
use crate::host::unix_ms;
use crate::{Error, codec};

const SHORTEST_PERIOD: Duration = Duration::from_secs(5);

/// The period is at least this many times what a digest takes, so digests use 1% of a core at most.
const PERIODS_PER_HASH: u32 = 100;

/// A lost report can leave one comparison open, so it takes this many in a row to stop a node.
const OPEN_DISPUTES: u32 = 2;

/// Has the index of the entry at which this folder's state was outvoted.
const MARKER: &str = "diverged";

/// What all replicas have alike after the same entries.
pub(super) fn digest(state: &State) -> Digest {
    let (mut hasher, mut bytes) = (Sha256::new(), Vec::new());
    for record in quorlock_core::records(state) {
        bytes.clear();
        codec::encode_into(&mut bytes, &record.without_wording());
        hasher.update(&bytes);
    }
    // No record has this sum, and the quota's refusals depend on it.
    hasher.update(state.counters().data_bytes.to_le_bytes());
    hasher.finalize().into()
}

/// Refuses a folder whose state has been outvoted.
pub(super) fn check_not_diverged(folder: &Path) -> Result<(), Error> {
    let file = folder.join(MARKER);
    let Some(bytes) = files::read(&file)? else { return Ok(()) };
    Err(Error::Diverged { folder: folder.into(), index: files::unseal(&bytes, &file)? })
}

/// Follows the comparisons in the entries that this member applies.
pub(super) struct Auditor {
    me: u64,
    /// The last entry in the log when this process started.
    last_old_index: u64,
    pub origin: Arc<Origin>,
    inner: Mutex<Inner>,
    news: Notify,
}

#[derive(Default)]
struct Inner {
    round: Option<Round>,
    /// The state as of the round's entry, until it is hashed.
    unhashed: Option<State>,
    /// How many rounds in a row have ended in dispute, and the entry of the last.
    disputes: (u32, u64),
    has_changed: bool,
    hash_time: Duration,
    agreed_index: u64,
}

impl Auditor {
    pub fn new(me: u64, last_old_index: u64, origin: Origin) -> Self {
        Self {
            me,
            last_old_index,
            origin: origin.into(),
            inner: Mutex::default(),
            news: Notify::new(),
        }
    }

    /// Takes note of a batch. Returns whether it asks for a digest, which [`Auditor::begin`] takes.
    pub fn observe(&self, batch: &Batch) -> bool {
        let (inner, mut asks) = (&mut *self.inner.lock(), false);
        for command in &batch.commands {
            match command {
                Command::TakeDigest => asks = true,
                &Command::Digest { member, index, digest, is_copy } => {
                    match inner.round.as_mut().filter(|round| round.index == index) {
                        Some(round) if member == self.me => {
                            round.took_part = index > self.last_old_index;
                        }
                        Some(round) => {
                            round.reports.insert(member, Report { digest, is_copy });
                            self.news.notify_one();
                        }
                        None => {}
                    }
                }
                Command::KeepAlive { .. } => {}
                // A member that starts logs its address, so it is compared even in an idle cluster.
                _ => inner.has_changed = true,
            }
        }
        asks
    }

    /// Ends the last round, and begins one for the `state` after entry `index`.
    pub fn begin(&self, index: u64, state: State, voters: BTreeSet<u64>) {
        let inner = &mut *self.inner.lock();
        let round = Round { index, voters, reports: BTreeMap::new(), took_part: false };
        // Only now, since a majority that rests on a copy lasts until a rival reports.
        if let Some(last) = inner.round.replace(round) {
            match last.verdict(self.me) {
                Verdict::Disputed if last.took_part => {
                    inner.disputes = (inner.disputes.0 + 1, last.index);
                }
                Verdict::Agreed => inner.disputes = (0, 0),
                _ => {}
            }
        }
        (inner.unhashed, inner.has_changed) = (Some(state), false);
        self.news.notify_one();
    }

    /// The last entry at which a majority had this member's state.
    pub fn agreed_index(&self) -> u64 {
        self.inner.lock().agreed_index
    }

    fn period(&self) -> Duration {
        SHORTEST_PERIOD.max(self.inner.lock().hash_time * PERIODS_PER_HASH)
    }

    /// An idle cluster whose members have agreed writes nothing.
    fn is_due(&self) -> bool {
        let inner = self.inner.lock();
        let is_settled =
            |round: &Round| round.is_unanimous() && round.verdict(self.me) == Verdict::Agreed;
        inner.has_changed || !inner.round.as_ref().is_some_and(is_settled)
    }

    /// Hashes the state that waits, if one does, and returns the report for the log.
    async fn hash(&self) -> Option<Command> {
        let (index, state) = {
            let inner = &mut *self.inner.lock();
            (inner.round.as_ref()?.index, inner.unhashed.take()?)
        };
        let origin = self.origin.clone();
        let (report, time) = blocking(move || {
            let (is_copy, started) = (origin.is_copy(), Instant::now());
            (Report { digest: digest(&state), is_copy }, started.elapsed())
        })
        .await;
        let inner = &mut *self.inner.lock();
        inner.hash_time = time;
        inner.round.as_mut().filter(|round| round.index == index)?.reports.insert(self.me, report);
        let Report { digest, is_copy } = report;
        Some(Command::Digest { member: self.me, index, digest, is_copy })
    }

    /// The entry of this round, if it has shown that this member's copy is right.
    fn confirmed_copy(&self) -> Option<u64> {
        let inner = self.inner.lock();
        let round = inner.round.as_ref().filter(|round| round.confirms(self.me))?;
        round.reports[&self.me].is_copy.then_some(round.index)
    }

    /// Why this member must stop, if it must, and at which entry.
    fn judge(&self) -> Option<(Verdict, u64)> {
        let inner = &mut *self.inner.lock();
        let round = inner.round.as_ref()?;
        match round.verdict(self.me) {
            Verdict::Outvoted => return Some((Verdict::Outvoted, round.index)),
            Verdict::Agreed => inner.agreed_index = round.index,
            Verdict::Disputed | Verdict::Open => {}
        }
        let (count, index) = inner.disputes;
        (count >= OPEN_DISPUTES).then_some((Verdict::Disputed, index))
    }
}

impl Consensus {
    /// For as long as this node leads: asks for a comparison whenever one is due.
    pub async fn ask_for_digests(&self, leadership: Leadership) -> Infallible {
        loop {
            sleep(self.auditor.period()).await;
            if self.auditor.is_due()
                && self.member_addresses().len() > 1
                && self.machine.state().accepts(&Command::TakeDigest)
            {
                let batch = Batch { time_ms: unix_ms(), commands: vec![Command::TakeDigest] };
                _ = self.commit(leadership, batch).await;
            }
        }
    }

    /// Gives this member's digests to `report`, for the log, and stops the node if it differs.
    pub async fn audit(&self, report: impl Fn(Command)) {
        let (verdict, index) = loop {
            self.auditor.news.notified().await;
            self.auditor.hash().await.into_iter().for_each(&report);
            if let Some(index) = self.auditor.confirmed_copy() {
                let origin = self.auditor.origin.clone();
                if let Err(fault) = blocking(move || origin.confirm(index)).await {
                    return self.lifecycle.fail(fault);
                }
            }
            if let Some(found) = self.auditor.judge() {
                break found;
            }
        };
        if verdict == Verdict::Disputed {
            return self.lifecycle.fail(Error::Disputed { index });
        }
        let folder = self.folder.path().to_owned();
        let marker = folder.join(MARKER);
        // Without the marker it would start again, and be stopped at the next comparison.
        if let Err(fault) = blocking(move || files::replace(&marker, &files::seal(&index))).await {
            tracing::error!("{fault}");
        }
        self.lifecycle.fail(Error::Diverged { folder, index });
    }
}

#[cfg(test)]
mod tests {
    use super::round::Verdict::*;
    use super::round::tests::round;
    use super::*;

    fn auditor(last_old_index: u64) -> Auditor {
        Auditor::new(1, last_old_index, Origin::open(tempfile::tempdir().unwrap().path()).unwrap())
    }

    #[test]
    fn a_dispute_stops_a_member_only_if_it_comes_twice_with_no_agreement_between() {
        let auditor = auditor(0);
        let compare = |digests| {
            auditor.inner.lock().round = Some(round(digests));
            auditor.judge();
            auditor.begin(10, State::default(), BTreeSet::new());
            auditor.judge()
        };
        assert_eq!(["ab-", "aa-", "ab-", "a--"].map(compare), [None, None, None, None]);
        auditor.inner.lock().round = Some(round("a-a'"));
        assert_eq!(auditor.judge(), None);
        assert_eq!(compare("aba'"), Some((Disputed, 9)), "it was agreed only for a moment");
    }

    /// Whether member 1 stops after rounds at entries 10 and 20, in which member 2 differs, and these report.
    async fn stops_for_dispute(last_old_index: u64, reporters: &[u64]) -> bool {
        let auditor = auditor(last_old_index);
        for index in [10, 20, 30] {
            auditor.begin(index, State::default(), [1, 2, 3].into());
            auditor.hash().await;
            let report =
                |&member| Command::Digest { member, index, digest: [0; 32], is_copy: false };
            auditor
                .observe(&Batch { time_ms: 0, commands: reporters.iter().map(report).collect() });
        }
        auditor.judge().is_some()
    }

    #[tokio::test]
    async fn a_dispute_that_is_only_replayed_stops_nobody() {
        assert!(stops_for_dispute(0, &[1, 2]).await);
        assert!(!stops_for_dispute(30, &[1, 2]).await, "after a restart");
        assert!(!stops_for_dispute(0, &[2]).await, "while catching up");
    }
}
