//! Creating, setting and deleting znodes, one or several at a time.

use std::time::Duration;

use bytes::Bytes;
use quorlock_proto::{Path, Refusal, SessionId};

use crate::acquisitions::{check_same_kind, check_timer};
use crate::queues::Place;
use crate::reasons::Refused;
use crate::recipes::Recipe;
use crate::state::Context;
use crate::tree::is_built_in;
use crate::znode::{Kind, Znode};
use crate::{
    Access, Acl, AcquisitionId, Applied, Create, Effect, Lifetime, Limit, Limits, Mode, Name,
    Outcome, Permission, Reason, State, Step, Version,
};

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

impl State {
    pub(crate) fn transact(
        &mut self,
        session: SessionId,
        guard: Option<AcquisitionId>,
        steps: Vec<Step>,
        cx: &mut Context,
    ) -> Result<Outcome, Refused> {
        let asked = steps.len();
        self.limits.check(Limit::Steps, asked, |most| Reason::TooManySteps(most, asked as u64))?;
        if let Some(guard) = guard {
            self.require_held(guard)?;
        }
        // A step checks everything before it changes anything, so a lone one needs no way back.
        let checkpoint = (steps.len() > 1).then(|| (self.clone(), cx.effects.len()));
        let mut results = Vec::with_capacity(steps.len());
        let (mut deleted, nodes_before) = (Vec::new(), self.tree.len());
        for (index, step) in steps.into_iter().enumerate() {
            if let Step::Delete { path, .. } = &step {
                deleted.push(path.clone());
            }
            let applied = self.step(session, step, cx);
            let added = self.tree.len().saturating_sub(nodes_before);
            let growth = self.limits.check(Limit::NodesPerTransaction, added, Reason::TooManyNodes);
            match growth.and(applied) {
                Ok(applied) => results.push(applied),
                Err(reason) => {
                    if let Some((state, effects)) = checkpoint {
                        *self = state;
                        cx.effects.truncate(effects);
                        cx.changed = false;
                    }
                    return Err(Refused { reason, step: Some(index) });
                }
            }
        }
        // Only now, because a later step may have refilled or deleted an emptied container.
        for path in deleted {
            self.tree.sweep_above(&path, cx);
        }
        Ok(Outcome::Committed(results))
    }

    /// The order of the checks is ZooKeeper's, whose clients act on which error they get.
    fn step(
        &mut self,
        session: SessionId,
        step: Step,
        cx: &mut Context,
    ) -> Result<Applied, Reason> {
        if let Some((path, access)) = step.needs() {
            self.rights(session).require(path.as_str(), access)?;
        }
        let caller = self.principals(session);
        match step {
            Step::Create(create) => self.create(session, create, cx),
            Step::Set { path, value, version } => {
                let node = self.tree.access(&path, caller, Permission::Write)?;
                check_version(&path, node.version, version)?;
                self.check_not_acquired(&path, node)?;
                let length = value.as_ref().map_or(0, Bytes::len);
                self.check_room_for_data(length.saturating_sub(node.value_length()))?;
                Ok(Applied { stat: self.tree.set(&path, value, cx), path })
            }
            Step::Delete { path, version } => {
                let Some(parent) = path.parent().filter(|_| !is_built_in(&path)) else {
                    return Err(Reason::BuiltIn(path));
                };
                if let Some(node) = self.tree.get(&parent) {
                    node.acl.require(caller, Permission::Delete, parent.as_str())?;
                }
                let node = self.tree.require(&path)?;
                check_version(&path, node.version, version)?;
                self.check_not_acquired(&path, node)?;
                if let Kind::Ephemeral { owner, .. } = node.kind {
                    self.check_may_take(session, owner, &path)?;
                }
                if node.children > 0 {
                    return Err(Reason::HasChildren(path));
                }
                let stat = node.stat();
                self.delete_node(&path, cx);
                Ok(Applied { path, stat })
            }
            Step::Check { path, version } => {
                let node = self.tree.access(&path, caller, Permission::Read)?;
                check_version(&path, node.version, version)?;
                Ok(Applied { stat: node.stat(), path })
            }
            Step::SetAcl { path, acl, version } => {
                let acl = Acl::new(Some(&acl), caller, &self.limits)?;
                let node = self.tree.access(&path, caller, Permission::Admin)?;
                check_version(&path, node.acl_version, version)?;
                self.check_not_acquired(&path, node)?;
                self.check_room_for_data(acl.bytes().saturating_sub(node.acl.bytes()))?;
                Ok(Applied { stat: self.tree.set_acl(&path, acl, cx), path })
            }
            Step::Refuse { acl, parent, refusal } => {
                Acl::new(acl.as_deref(), caller, &self.limits)?;
                if let Some((parent, permission)) = parent {
                    self.tree.access(&parent, caller, permission)?;
                }
                Err(Reason::Given(refusal))
            }
        }
    }

    fn create(
        &mut self,
        session: SessionId,
        Create { name, value, lifetime, parents, acl }: Create,
        cx: &mut Context,
    ) -> Result<Applied, Reason> {
        lifetime.check_against(&self.limits)?;
        let caller = self.principals(session);
        let mut node = Znode {
            value,
            acl: Acl::new(acl.as_deref(), caller, &self.limits)?,
            ..Znode::default()
        };
        let parent_path = match &name {
            Name::Exact(path) => path.parent().unwrap_or_else(Path::root),
            Name::Sequential(prefix) => prefix.parent().clone(),
        };
        if !parents && self.tree.get(&parent_path).is_none() {
            return Err(Reason::MissingParent(parent_path));
        }
        let parent = self.tree.check_parent(&parent_path, caller)?;
        let number = parent.map_or(0, |parent| parent.children_created);
        let is_sequential = matches!(name, Name::Sequential(_));
        let path = match name {
            Name::Exact(path) => path,
            Name::Sequential(prefix) => prefix
                .numbered(number)
                .map_err(|_| Reason::SequenceSpent(parent_path.clone(), number))?,
        };
        let contends = is_sequential
            && match lifetime {
                Lifetime::Ephemeral => true,
                Lifetime::Persistent => Recipe::is_known(&path),
                _ => false,
            };
        if self.tree.get(&path).is_some() {
            return Err(Reason::Exists(path));
        }
        if lifetime == Lifetime::Ephemeral || contends {
            self.check_not_quarantined()?;
        }
        if lifetime == Lifetime::Ephemeral {
            self.check_room_to_own(session, 1)?;
        }
        let most_parents = if parent.is_some() { 0 } else { parent_path.depth() };
        let parents_bytes = most_parents * Znode::default().bytes(&parent_path);
        self.check_room_for_data(node.bytes(&path) + parents_bytes)?;
        if let Some(lock) = parent.filter(|_| contends)
            && let Some(head) = self.queues.head(lock.id)
        {
            check_same_kind(&parent_path, head.mode, Mode::Exclusive)?;
            self.queues.recipes.check(lock.id, &parent_path, Recipe::of_plain(&path))?;
        }

        self.tree.ensure(&parent_path, Kind::Persistent, cx);
        let mut place = None;
        if contends {
            let at = Place { lock: self.tree.require(&parent_path)?.id, number };
            self.queues.join(at, path.clone(), Mode::Exclusive, None);
            self.queues.stamp(at, cx.time_ms);
            if self.queues.get(at).watch.is_none() {
                cx.emit(Effect::Waited(Duration::ZERO));
            }
            place = Some(at);
        }
        node.kind = match lifetime {
            Lifetime::Persistent => place.map_or(Kind::Persistent, Kind::Contender),
            Lifetime::Container => Kind::Container,
            Lifetime::LingeringContainer => Kind::LingeringContainer,
            Lifetime::Ttl(ttl_ms) => Kind::Ttl { ttl_ms, lapsed: false },
            Lifetime::Ephemeral => {
                self.ephemerals.insert((session, path.clone()));
                self.count_owned(session, 1);
                Kind::Ephemeral { owner: session, place }
            }
        };
        Ok(Applied { stat: self.tree.insert(path.clone(), node, cx), path })
    }

    /// Deletes a childless node that no acquisition owns, and passes on any lock that it held.
    pub(crate) fn delete_node(&mut self, path: &Path, cx: &mut Context) {
        let kind = self.tree.remove(path, cx).kind;
        if let Kind::Ephemeral { owner, .. } = kind {
            self.ephemerals.remove(&(owner, path.clone()));
            self.count_owned(owner, -1);
        }
        if let Some(place) = kind.place() {
            let mut admitted = Vec::new();
            let entry = self.queues.leave(place, &mut admitted);
            if entry.watch.is_none() {
                cx.emit(Effect::Held(cx.time_since(entry.plain_since_ms)));
            }
            self.grant_admitted(admitted, cx);
        }
    }

    /// As [`State::delete_node`], outside a transaction, where nothing can refill an emptied parent.
    pub(crate) fn delete_and_sweep(&mut self, path: &Path, cx: &mut Context) {
        self.delete_node(path, cx);
        self.tree.sweep_above(path, cx);
    }

    /// Deleting an entry under a live guard would let a second holder in.
    fn check_not_acquired(&self, path: &Path, node: &Znode) -> Result<(), Reason> {
        match node.kind.place() {
            Some(place) if self.queues.get(place).owner.is_some() => {
                Err(Reason::LockEntry(path.clone()))
            }
            _ => Ok(()),
        }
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
