//! Which build each member runs, and raising the cluster version once all support the next.
//!
//! No member may meet an entry that it cannot apply. So before the leader logs a version, each
//! member marks its folder with it, and an older build then refuses that folder. A newcomer does
//! the same before it is added.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use quorlock_core::{Command, FIRST_VERSION, Limits, first_release_with};
use quorlock_proto::{Code, Refusal};
use tokio::time::{Instant, sleep};

use super::records::MemberAddress;
use super::{Batch, Consensus, Declined, Leadership, blocking};
use crate::Error;
use crate::host::{highest_version, unix_ms};

/// Between questions while a member is unknown or behind, as it is during an upgrade.
const EAGER_PAUSE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(5);

const RISE_POLL: Duration = Duration::from_millis(10);

/// The program that a member runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Build {
    pub release: String,
    /// It supports every cluster version up to this.
    pub highest_version: u32,
}

impl Build {
    pub fn of_this_node() -> Self {
        Self { release: env!("CARGO_PKG_VERSION").into(), highest_version: highest_version() }
    }

    /// The one release that cannot describe itself.
    pub(super) fn first() -> Self {
        let release = first_release_with(FIRST_VERSION).unwrap_or_default().into();
        Self { release, highest_version: FIRST_VERSION }
    }
}

#[derive(Default)]
pub(super) struct Versions {
    /// What each member said last. It is for display, and decides nothing.
    pub builds: Mutex<BTreeMap<u64, Build>>,
    /// The highest version that this node has tried to log, which may yet commit. A rise and an
    /// addition each hold it from their check to their entry, so that neither misses the other.
    pub proposed: tokio::sync::Mutex<u32>,
}

/// What to do with a build that lacks `version`.
pub(super) fn advice(version: u32) -> String {
    first_release_with(version)
        .map_or("install a later quorlock".into(), |it| format!("install quorlock {it} or later"))
}

impl Consensus {
    async fn build_of(&self, id: u64, address: MemberAddress) -> Option<Build> {
        match id == self.id() {
            true => Some(Build::of_this_node()),
            false => self.dialer.describe(id, address).await.ok(),
        }
    }

    /// The members that answer this node within `patience`. Without a leader, nobody else keeps track.
    pub async fn reachable_members(&self, patience: Duration) -> Vec<u64> {
        let ask = async |(id, address)| {
            tokio::time::timeout(patience, self.build_of(id, address)).await.ok()?.map(|_| id)
        };
        let answers =
            join_all(self.member_addresses().into_iter().map(ask).collect::<Vec<_>>()).await;
        answers.into_iter().flatten().collect()
    }

    /// Asks all `addresses` now, and returns the highest version that all have said they support.
    async fn common_version(&self, addresses: &BTreeMap<u64, MemberAddress>) -> u32 {
        let ask = async |(id, address): (&u64, &MemberAddress)| {
            let build = self.build_of(*id, address.clone()).await?;
            self.versions.builds.lock().insert(*id, build.clone());
            Some(build.highest_version)
        };
        let answers = join_all(addresses.iter().map(ask).collect::<Vec<_>>()).await;
        answers.into_iter().min().flatten().unwrap_or(FIRST_VERSION)
    }

    /// Keeps the members' builds known, for `status` and the metrics. Its questions also measure the
    /// round trips, and keep a connection to each member open for the next election.
    pub(super) async fn watch_builds(self) {
        let mut updates = self.raft.server_metrics();
        loop {
            let addresses = self.member_addresses();
            let is_settled = self.common_version(&addresses).await >= highest_version();
            self.versions.builds.lock().retain(|id, _| addresses.contains_key(id));
            self.dialer.keep_members(&addresses);
            let members_change = async {
                while self.member_addresses() == addresses {
                    _ = openraft::async_runtime::WatchReceiver::changed(&mut updates).await.is_ok()
                        || std::future::pending().await;
                }
            };
            _ = tokio::time::timeout(if is_settled { PAUSE } else { EAGER_PAUSE }, members_change)
                .await;
        }
    }

    /// Refuses a call that needs `version`, if the cluster lacks that. A new cluster gains it within
    /// moments, so this waits up to `patience` unless a member is known to be behind.
    pub async fn require_version(&self, version: u32, patience: Duration) -> Result<(), Refusal> {
        let give_up = Instant::now() + patience;
        while self.machine.state().version() < version {
            let builds = self.versions.builds.lock().clone();
            let is_old = |build: &Build| build.highest_version < version;
            if builds.values().any(is_old) || Instant::now() >= give_up {
                let members = self.member_addresses().into_keys();
                let behind = members.filter_map(|id| match builds.get(&id) {
                    Some(build) if !is_old(build) => None,
                    Some(build) => Some(format!("node {id} runs {}", build.release)),
                    None => Some(format!("node {id} does not answer")),
                });
                let cause = behind.reduce(|all, one| format!("{all}, and {one}"));
                let message = format!(
                    "this needs cluster version {version}, but {}; {} on every member, and start them all",
                    cause.unwrap_or("not every member has agreed to it yet".into()),
                    advice(version)
                );
                return Err(Refusal::new(Code::UpgradeNeeded, message));
            }
            sleep(RISE_POLL).await;
        }
        Ok(())
    }

    /// Makes this node's folder one that builds without `version` refuse.
    pub(super) async fn mark_folder(&self, version: u32) -> Result<(), Error> {
        let folder = self.folder.clone();
        let marked = blocking(move || folder.mark(version)).await;
        marked.inspect_err(|fault| self.lifecycle.fail(fault.clone()))
    }

    /// For as long as this node leads: raises the version when it can, and logs this build's limits.
    pub async fn keep_up_to_date(&self, leadership: Leadership) -> Infallible {
        while self.machine.state().version() < highest_version() {
            if self.raise(leadership).await.is_none() {
                sleep(EAGER_PAUSE).await;
            }
        }
        let (state, limits) = (self.machine.state(), Limits::of_this_build());
        let commands = vec![Command::SetLimits(limits.to_list(state.version()))];
        let is_due = *state.limits() != limits && state.accepts(&commands[0]);
        drop(state);
        if is_due {
            // It fails only with the leadership, and the next leader logs its own.
            _ = self.commit(leadership, Batch { time_ms: unix_ms(), commands }).await;
        }
        std::future::pending().await
    }

    /// None if it cannot be done now.
    async fn raise(&self, leadership: Leadership) -> Option<()> {
        let addresses = self.member_addresses();
        let version = self.common_version(&addresses).await;
        if version <= self.machine.state().version() {
            return None;
        }
        let prepare = async |(id, address): (&u64, &MemberAddress)| match *id == self.id() {
            true => self.mark_folder(version).await.is_ok(),
            false => self.dialer.mark_folder(*id, address.clone(), version).await.is_ok(),
        };
        let prepared = join_all(addresses.iter().map(prepare).collect::<Vec<_>>()).await;
        let mut proposed = self.versions.proposed.lock().await;
        // Asked of openraft itself, since its metrics may not show a change that was just made.
        let members = self.raft.with_raft_state(|state| {
            let members = state.membership_state.effective().nodes();
            members.map(|(id, address)| (*id, address.clone())).collect::<BTreeMap<_, _>>()
        });
        if prepared.contains(&false) || members.await.ok()? != addresses {
            return None;
        }
        *proposed = version.max(*proposed);
        let commands = vec![
            Command::Upgrade(version),
            Command::SetLimits(Limits::of_this_build().to_list(version)),
        ];
        self.commit(leadership, Batch { time_ms: unix_ms(), commands }).await.ok()?;
        tracing::info!("every member supports cluster version {version}, which now holds");
        Some(())
    }

    /// Has a newcomer mark its folder with the version that the cluster has, or has `proposed`.
    pub(super) async fn prepare_newcomer(
        &self,
        id: u64,
        address: &MemberAddress,
        proposed: u32,
    ) -> Result<(), Declined> {
        let version = self.machine.state().version().max(proposed);
        if version == FIRST_VERSION {
            return Ok(());
        }
        let not_yet = |cause| Declined::NotYet(format!("node {id} does not answer: {cause}"));
        let build = self.dialer.describe(id, address.clone()).await.map_err(not_yet)?;
        if build.highest_version < version {
            return Err(Declined::Refused(format!(
                "node {id} runs quorlock {}, which is too old for cluster version {version}; {} there",
                build.release,
                advice(version)
            )));
        }
        self.dialer.mark_folder(id, address.clone(), version).await.map_err(not_yet)
    }
}
