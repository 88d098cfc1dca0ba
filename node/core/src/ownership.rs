//! Whose a session is, so that nobody else can resume it or delete its nodes.

use quorlock_proto::{Code, Path, Refusal, SessionId};
use serde::{Deserialize, Serialize};

use crate::bars::Cause;
use crate::sessions::Session;
use crate::state::Context;
use crate::users::Actor;
use crate::{
    Access, Incident, IncidentKind, Limit, Login, Outcome, Reason, Rights, State, Timer, UserChange,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ownership {
    /// `Nobody` until its first login.
    owner: Actor,
    /// How its latest connection began.
    proof: Proof,
    /// Whether that connection has logged in.
    is_proven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Proof {
    Other,
    Secret,
    DeferredSecret,
}

impl Ownership {
    fn new(owner: Actor, login: &Login) -> Self {
        let proof = match login {
            Login::Secret(..) => Proof::Secret,
            Login::Deferred => Proof::DeferredSecret,
            Login::Unchecked | Login::Certificate(_) => Proof::Other,
        };
        Self { owner, proof, is_proven: *login != Login::Deferred }
    }

    pub fn user(&self) -> Option<&str> {
        if let Actor::User(name) = &self.owner { Some(name) } else { None }
    }

    pub fn is_anonymous(&self) -> bool {
        self.owner == Actor::Nobody
    }

    /// A connection that has only the session's password must not end it.
    pub fn may_close(&self) -> bool {
        self.is_proven || self.is_anonymous()
    }
}

impl State {
    pub(crate) fn own_new_session(
        &mut self,
        login: &Login,
        now_ms: u64,
    ) -> Result<Ownership, Refusal> {
        let ownership = Ownership::new(self.users.identify(login, now_ms)?, login);
        if ownership.is_anonymous() {
            let most = self.limits[Limit::AnonymousSessions];
            if self.anonymous_sessions >= most {
                let message = format!("{most} sessions have not logged in yet");
                return Err(Refusal::new(Code::LimitExceeded, message));
            }
            self.anonymous_sessions += 1;
        }
        Ok(ownership)
    }

    /// The ownership of a session that a connection with `login` resumes.
    pub(crate) fn own_again(
        &self,
        known: &Ownership,
        login: &Login,
        now_ms: u64,
    ) -> Result<Ownership, Refusal> {
        let actor = self.users.identify(login, now_ms)?;
        let will_log_in = actor == Actor::Nobody && known.proof == Proof::DeferredSecret;
        if actor != known.owner && !will_log_in {
            return Err(Reason::AnothersSession().into());
        }
        Ok(Ownership::new(known.owner.clone(), login))
    }

    /// Takes a ZooKeeper digest as a deferred login. One that names no user is for access lists only.
    pub(crate) fn log_in(
        &mut self,
        id: SessionId,
        login: &Login,
        cx: &mut Context,
    ) -> Result<(), Reason> {
        let Session { ownership, timeout_ms, .. } = &mut self.sessions[&id];
        if ownership.is_proven || !matches!(login, Login::Secret(name, _) if self.users.knows(name))
        {
            return Ok(());
        }
        let actor = self.users.identify(login, cx.time_ms)?;
        if ownership.is_anonymous() {
            self.anonymous_sessions -= 1;
            // This makes good the renewals that were confirmed while they moved no deadline.
            cx.start_timer(Timer::Session(id), *timeout_ms);
        } else if actor != ownership.owner {
            return Err(Reason::LoginAsAnother());
        }
        (ownership.owner, ownership.is_proven) = (actor, true);
        Ok(())
    }

    pub(crate) fn rights(&self, session: SessionId) -> Rights<'_> {
        match self.sessions.get(&session).map(|session| &session.ownership) {
            Some(Ownership { owner, is_proven: true, .. }) => self.users.rights(owner),
            Some(_) => Rights::None,
            // It is ending, and still hears of its own nodes going.
            None => Rights::All,
        }
    }

    /// Deleting another user's ephemeral node would free that user's lock.
    pub(crate) fn check_may_take(
        &self,
        by: SessionId,
        from: SessionId,
        path: &Path,
    ) -> Result<(), Reason> {
        let owner = |id| self.sessions.get(&id).map(|session| &session.ownership.owner);
        let may = by == from
            || owner(by) == owner(from)
            || self.rights(by).allow(path.as_str(), Access::Admin);
        if may { Ok(()) } else { Err(Reason::AnothersNode(path.clone())) }
    }

    pub(crate) fn change_user(
        &mut self,
        by: SessionId,
        name: String,
        change: &UserChange,
        reason: String,
        cx: &mut Context,
    ) -> Result<Outcome, Reason> {
        self.users =
            self.users.changed(self.rights(by), &name, change, cx.time_ms, &self.limits)?;
        let what = change.describe(&name);
        self.record(Incident::new(IncidentKind::Administration, self.party(by), what, reason), cx);
        let is_revoked: fn(Proof) -> bool = match change {
            UserChange::Remove => |_| true,
            UserChange::SetSecret { keep_old_ms: 0, .. } => |proof| proof != Proof::Other,
            _ => return Ok(Outcome::Done),
        };
        let user = Actor::User(name);
        let theirs = self.sessions.iter().filter(|(_, session)| {
            session.ownership.owner == user && is_revoked(session.ownership.proof)
        });
        for id in theirs.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.bar(id, Cause::Credential, by, cx);
        }
        Ok(Outcome::Done)
    }
}
