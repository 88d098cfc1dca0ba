//! Creating, setting and deleting znodes, one or several at a time.

use bytes::Bytes;
use quorlock_proto::limits::MAX_STEPS;
use quorlock_proto::{Code, Path, Refusal, SessionId};

use crate::acquisitions::{check_same_kind, check_timer};
use crate::queues::Place;
use crate::state::Context;
use crate::tree::{Kind, Znode};
use crate::{AcquisitionId, Applied, Lifetime, Mode, Name, Outcome, State, Step};

impl State {
    pub(crate) fn transact(
        &mut self,
        session: SessionId,
        guard: Option<AcquisitionId>,
        steps: Vec<Step>,
        cx: &mut Context,
    ) -> Result<Outcome, Refusal> {
        if steps.len() > MAX_STEPS {
            let message = format!("a transaction has up to {MAX_STEPS} steps, not {}", steps.len());
            return Err(Refusal::new(Code::LimitExceeded, message));
        }
        if let Some(guard) = guard {
            self.require_held(guard)?;
        }
        // A step checks everything before it changes anything, so a lone one needs no way back.
        let checkpoint = (steps.len() > 1).then(|| (self.clone(), cx.effects.len()));
        let mut results = Vec::with_capacity(steps.len());
        let mut deleted = Vec::new();
        for (index, step) in steps.into_iter().enumerate() {
            if let Step::Delete { path, .. } = &step {
                deleted.push(path.clone());
            }
            match self.step(session, step, cx) {
                Ok(applied) => results.push(applied),
                Err(refusal) => {
                    if let Some((state, effects)) = checkpoint {
                        *self = state;
                        cx.effects.truncate(effects);
                    }
                    return Err(refusal.at_step(index));
                }
            }
        }
        // Only now, because a later step may have refilled or deleted an emptied container.
        for path in deleted {
            self.tree.sweep_above(&path, cx);
        }
        Ok(Outcome::Committed(results))
    }

    fn step(
        &mut self,
        session: SessionId,
        step: Step,
        cx: &mut Context,
    ) -> Result<Applied, Refusal> {
        match step {
            Step::Create { name, value, lifetime, parents } => {
                self.create(session, name, value, lifetime, parents, cx)
            }
            Step::Set { path, value, version } => {
                self.check_not_acquired(&path, self.expect(&path, version)?)?;
                Ok(Applied { stat: self.tree.set(&path, value, cx), path })
            }
            Step::Delete { path, version } => {
                if path.is_root() {
                    return Err(Refusal::new(Code::InvalidPath, "the root cannot be deleted"));
                }
                let node = self.expect(&path, version)?;
                self.check_not_acquired(&path, node)?;
                if node.children > 0 {
                    let message = format!("{path} has children; delete them first");
                    return Err(Refusal::new(Code::NotEmpty, message));
                }
                let stat = node.stat();
                self.delete_node(&path, cx);
                Ok(Applied { path, stat })
            }
            Step::Check { path, version } => {
                Ok(Applied { stat: self.expect(&path, version)?.stat(), path })
            }
        }
    }

    fn create(
        &mut self,
        session: SessionId,
        name: Name,
        value: Bytes,
        lifetime: Lifetime,
        parents: bool,
        cx: &mut Context,
    ) -> Result<Applied, Refusal> {
        let parent_path = match &name {
            Name::Exact(path) => path.parent().ok_or_else(|| exists(path))?,
            Name::Sequential(prefix) => prefix.parent().clone(),
        };
        let parent = self.tree.check_parent(&parent_path)?;
        if parent.is_none() && !parents {
            let message = format!("the parent {parent_path} does not exist; create it first");
            return Err(Refusal::new(Code::NoNode, message));
        }
        let number = parent.map_or(0, |parent| parent.children_created);
        let contends = matches!((&name, lifetime), (Name::Sequential(_), Lifetime::Ephemeral));
        let path = match name {
            Name::Exact(path) => path,
            Name::Sequential(prefix) => prefix.numbered(number)?,
        };
        if self.tree.get(&path).is_some() {
            return Err(exists(&path));
        }
        match lifetime {
            Lifetime::Ephemeral => self.check_quota(session, 1)?,
            Lifetime::Ttl(ttl_ms) => check_timer("a time to live", ttl_ms)?,
            Lifetime::Persistent | Lifetime::Container => {}
        }
        if contends && let Some(head) = parent.and_then(|parent| self.queues.head(parent.id)) {
            check_same_kind(&parent_path, head.mode, Mode::Exclusive)?;
        }

        self.tree.ensure(&parent_path, Kind::Persistent, cx);
        let kind = match lifetime {
            Lifetime::Persistent => Kind::Persistent,
            Lifetime::Container => Kind::Container,
            Lifetime::Ttl(ttl_ms) => Kind::Ttl { ttl_ms, lapsed: false },
            Lifetime::Ephemeral => {
                let lock = self.tree.require(&parent_path)?.id;
                let place = contends.then_some(Place { lock, number });
                if let Some(place) = place {
                    self.queues.join(place, path.clone(), Mode::Exclusive, None);
                }
                self.ephemerals.insert((session, path.clone()));
                self.count_owned(session, 1);
                Kind::Ephemeral { owner: session, place }
            }
        };
        Ok(Applied { stat: self.tree.insert(path.clone(), kind, value, cx), path })
    }

    /// Deletes a childless node that no acquisition owns, and passes on any lock that it held.
    pub(crate) fn delete_node(&mut self, path: &Path, cx: &mut Context) {
        let Kind::Ephemeral { owner, place } = self.tree.remove(path, cx).kind else { return };
        self.ephemerals.remove(&(owner, path.clone()));
        self.count_owned(owner, -1);
        if let Some(place) = place {
            let mut admitted = Vec::new();
            self.queues.leave(place, &mut admitted);
            self.grant_admitted(admitted, cx);
        }
    }

    fn expect(&self, path: &Path, version: Option<u64>) -> Result<&Znode, Refusal> {
        let node = self.tree.require(path)?;
        match version {
            Some(expected) if expected != node.version => Err(Refusal::new(
                Code::BadVersion,
                format!("{path} is at version {}, not {expected}; read it again", node.version),
            )),
            _ => Ok(node),
        }
    }

    /// Deleting an entry under a live guard would let a second holder in.
    fn check_not_acquired(&self, path: &Path, node: &Znode) -> Result<(), Refusal> {
        match node.kind {
            Kind::Ephemeral { place: Some(place), .. }
                if self.queues.get(place).owner.is_some() =>
            {
                let message = format!("{path} is a lock entry; only its owner can release it");
                Err(Refusal::new(Code::LockEntry, message))
            }
            _ => Ok(()),
        }
    }
}

fn exists(path: &Path) -> Refusal {
    Refusal::new(Code::NodeExists, format!("{path} already exists"))
}
