//! Creating, setting and deleting znodes, one or several at a time.

use bytes::Bytes;
use quorlock_proto::{Path, Refusal};

use super::{Admission, Znode, Znodes};
use crate::access::Acl;
use crate::command::{AcquisitionId, Create, Lifetime, Mode, Name, Step, Version};
use crate::context::Context;
use crate::credentials::{Access, Permission};
use crate::effect::{Applied, Effect};
use crate::footprint;
use crate::limits::{Limit, Limits};
use crate::locks::{Recipe, check_timer};
use crate::reasons::{Reason, Refused};
use crate::tree::{Content, Kind, Position, is_built_in};
use crate::version::{GIVING_UP_VERSION, RIVALS_VERSION};

impl Lifetime {
    /// Refuses a time to live that is out of this build's range.
    pub fn check(self) -> Result<(), Refusal> {
        Ok(self.check_against(&Limits::of_this_build())?)
    }

    fn check_against(self, limits: &Limits) -> Result<(), Reason> {
        match self {
            Self::Ttl(ttl_ms) => check_timer(ttl_ms, limits, Reason::BadTimeToLive),
            _ => Ok(()),
        }
    }
}

impl Step {
    /// What it needs a grant for. A sequential node is its parent's affair.
    fn needs(&self) -> Option<(&Path, Access)> {
        Some(match self {
            Self::Create(Create { name: Name::Sequential(prefix), .. }) => {
                (prefix.parent(), Access::Write)
            }
            Self::Create(Create { name: Name::Exact(path), .. })
            | Self::Set { path, .. }
            | Self::Delete { path, .. }
            | Self::SetAcl { path, .. } => (path, Access::Write),
            Self::Check { path, .. } => (path, Access::Read),
            Self::Refuse { parent, .. } => (&parent.as_ref()?.0, Access::Read),
        })
    }
}

impl Znodes {
    pub fn transact(
        &mut self,
        by: Admission,
        guard: Option<AcquisitionId>,
        steps: Vec<Step>,
        cx: &mut Context,
    ) -> Result<Vec<Applied>, Refused> {
        let (asked, limits) = (steps.len(), &by.rules.limits);
        limits.check(Limit::Steps, asked, |most| Reason::TooManySteps(most, asked as u64))?;
        if let Some(guard) = guard {
            self.locks.require_held(guard)?;
        }
        // A step checks everything before it changes anything, so a lone one needs no way back.
        let checkpoint = (steps.len() > 1).then(|| (self.clone(), cx.effects.len()));
        let mut results = Vec::with_capacity(steps.len());
        let (mut deleted, nodes_before) = (Vec::new(), self.tree.len());
        for (index, step) in steps.into_iter().enumerate() {
            if let Step::Delete { path, .. } = &step {
                deleted.push(path.clone());
            }
            let applied = self.step(by, step, cx);
            let added = self.tree.len().saturating_sub(nodes_before);
            let growth = limits.check(Limit::NodesPerTransaction, added, Reason::TooManyNodes);
            match growth.and(applied) {
                Ok(applied) => results.push(applied),
                Err(reason) => {
                    if let Some((znodes, effects)) = checkpoint {
                        *self = znodes;
                        cx.effects.truncate(effects);
                        cx.chores.clear();
                        cx.changed = false;
                    }
                    return Err(Refused { reason, step: Some(index) });
                }
            }
        }
        // Only now, because a later step may have refilled or deleted an emptied container.
        deleted.iter().for_each(|path| self.tree.sweep(Position::at(path).parent(), cx));
        Ok(results)
    }

    /// That is how a ZooKeeper client releases a lock, also one that has lost its grant.
    fn is_giving_up(&self, Admission { caller, rules, .. }: Admission, step: &Step) -> bool {
        let Step::Delete { path, .. } = step else { return false };
        rules.version >= GIVING_UP_VERSION
            && caller.rights.user().is_some()
            && self.get(path).is_some_and(|node| node.stat().owner == Some(caller.id))
    }

    /// The order of the checks is ZooKeeper's, whose clients act on which error they get.
    fn step(&mut self, by: Admission, step: Step, cx: &mut Context) -> Result<Applied, Reason> {
        if let Some((path, access)) = step.needs()
            && let Err(denied) = by.caller.rights.require(path.as_str(), access)
            && !self.is_giving_up(by, &step)
        {
            return Err(denied);
        }
        let (caller, limits) = (by.caller.principals, by.rules.for_lists());
        match step {
            Step::Create(create) => self.create(by, create, cx),
            Step::Set { path, value, version } => {
                let node = self.access(&path, caller, Permission::Write)?;
                let stat = node.stat();
                check_version(&path, stat.version, version)?;
                check_not_acquired(&path, node)?;
                let [old, new] = [stat.value_length as usize, value.as_ref().map_or(0, Bytes::len)];
                self.check_room_for_data(by, footprint::value(new) - footprint::value(old))?;
                Ok(Applied { stat: self.tree.set(&path, value, cx), path })
            }
            Step::Delete { path, version } => {
                if is_built_in(path.as_str()) {
                    return Err(Reason::BuiltIn(path));
                }
                let parent = Position::at(&path).parent();
                if let Some(node) = self.at(parent) {
                    node.acl().require(caller, Permission::Delete, parent.text())?;
                }
                let node = self.require(&path)?;
                let stat = node.stat();
                check_version(&path, stat.version, version)?;
                check_not_acquired(&path, node)?;
                if let Some(owner) = stat.owner {
                    by.caller.check_may_take(owner, &path)?;
                }
                if stat.children > 0 {
                    return Err(Reason::HasChildren(path));
                }
                self.delete(&path, false, cx);
                Ok(Applied { path, stat })
            }
            Step::Check { path, version } => {
                let stat = self.access(&path, caller, Permission::Read)?.stat();
                check_version(&path, stat.version, version)?;
                Ok(Applied { stat, path })
            }
            Step::SetAcl { path, acl, version } => {
                let acl = Acl::new(Some(&acl), caller, limits)?;
                let node = self.access(&path, caller, Permission::Admin)?;
                check_version(&path, node.stat().acl_version, version)?;
                check_not_acquired(&path, node)?;
                self.check_room_for_data(by, footprint::acl(&acl) - footprint::acl(node.acl()))?;
                Ok(Applied { stat: self.tree.set_acl(&path, acl, cx), path })
            }
            Step::Refuse { acl, parent, refusal } => {
                Acl::new(acl.as_deref(), caller, limits)?;
                if let Some((parent, permission)) = parent {
                    self.access(&parent, caller, permission)?;
                }
                Err(Reason::Given(refusal))
            }
        }
    }

    fn create(
        &mut self,
        by: Admission,
        Create { name, value, lifetime, parents, acl }: Create,
        cx: &mut Context,
    ) -> Result<Applied, Reason> {
        let Admission { caller, rules, .. } = by;
        lifetime.check_against(&rules.limits)?;
        let acl = Acl::new(acl.as_deref(), caller.principals, rules.for_lists())?;
        let (parent, lock) = match &name {
            Name::Exact(path) => (Position::at(path).parent(), None),
            Name::Sequential(prefix) => (Position::at(prefix.parent()), Some(prefix.parent())),
        };
        if !parents && self.at(parent).is_none() {
            return Err(Reason::MissingParent(parent.to_path()));
        }
        let (nearest, present) = self.check_parent(parent, caller.principals)?;
        let has_parent = present.length() == parent.length();
        let number = if has_parent { nearest.children_created } else { 0 };
        let path = match &name {
            Name::Exact(path) => path.clone(),
            Name::Sequential(prefix) => prefix
                .numbered(number)
                .map_err(|_| Reason::SequenceSpent(parent.to_path(), number))?,
        };
        let lock = lock.filter(|_| match lifetime {
            Lifetime::Ephemeral => true,
            Lifetime::Persistent => Recipe::is_known(&path),
            _ => false,
        });
        if has_parent && self.get(&path).is_some() {
            return Err(Reason::Exists(path));
        }
        if lifetime == Lifetime::Ephemeral || lock.is_some() {
            rules.check_not_quarantined()?;
        }
        if lifetime == Lifetime::Ephemeral {
            self.check_room_to_own(by, 1)?;
        }

        let is_queued = lock.is_some();
        let kind = match lifetime {
            Lifetime::Persistent if is_queued => Kind::Contender,
            Lifetime::Persistent => Kind::Persistent,
            Lifetime::Container => Kind::Container,
            Lifetime::LingeringContainer => Kind::LingeringContainer,
            Lifetime::Ttl(ttl_ms) => Kind::Ttl { ttl_ms, lapsed: false },
            Lifetime::Ephemeral => Kind::Ephemeral { owner: caller.id, is_queued },
        };
        let (content, text) = (Content { kind, value, acl, ..Content::default() }, path.as_str());
        let mut needed = footprint::node(text.len(), path.name().len()) + content.footprint(text);
        if !has_parent {
            needed += footprint::missing_nodes(parent.text(), present.length());
        }
        if is_queued {
            needed += footprint::plain_entry(text);
        }
        self.check_room_for_data(by, needed)?;
        if let Some(lock) = lock {
            if let Some(queue) = self.locks.queues.get(lock) {
                queue.check_mixes(lock, Mode::Exclusive, Recipe::of_plain(&path))?;
                if rules.version >= RIVALS_VERSION && queue.gains_a_rival_in(&path) {
                    cx.emit(Effect::RivalRecipes(lock.clone()));
                }
            }
            self.locks.join_plain(lock, &path, cx);
        }
        Ok(Applied { stat: self.tree.insert(&path, content, cx), path })
    }
}

/// Deleting an entry under a live guard would let a second holder in.
fn check_not_acquired(path: &Path, node: Znode) -> Result<(), Reason> {
    match node {
        Znode::NativeEntry(..) => Err(Reason::LockEntry(path.clone())),
        Znode::Stored(_) => Ok(()),
    }
}

fn check_version(path: &Path, present: u64, expected: Version) -> Result<(), Reason> {
    let expected = match expected {
        Version::Exact(version) if version != present => version,
        Version::Low32(bits) if bits != present as u32 => bits.into(),
        _ => return Ok(()),
    };
    Err(Reason::BadVersion(path.clone(), present, expected))
}
