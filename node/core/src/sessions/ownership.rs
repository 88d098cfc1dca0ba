//! Whose a session is, so that nobody else can resume it or delete its nodes.

use serde::{Deserialize, Serialize};

use crate::access::{Actor, Rights, Users};
use crate::credentials::Login;
use crate::reasons::Reason;
use crate::version::MIXED_TLS_VERSION;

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
    pub(super) fn new(owner: Actor, login: &Login) -> Self {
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

    pub fn has_logged_in_by_secret(&self) -> bool {
        self.proof != Proof::Other
    }

    pub(super) fn has_same_owner(&self, other: &Self) -> bool {
        self.owner == other.owner
    }

    pub(super) fn rights<'a>(&self, users: &'a Users) -> Rights<'a> {
        if self.is_proven { users.rights(&self.owner) } else { Rights::None }
    }

    /// What it is after a resume by a connection whose `login` stands for `actor`.
    pub(super) fn resumed(
        &self,
        actor: &Actor,
        login: &Login,
        version: u32,
    ) -> Result<Self, Reason> {
        let owner = match (&self.owner, actor) {
            (owner, actor) if owner == actor => owner,
            (owner, Actor::Nobody) if self.proof == Proof::DeferredSecret => owner,
            // While TLS is turned on, a session moves between nodes that know users and nodes that do not.
            (Actor::Anyone, user @ Actor::User(_)) | (user @ Actor::User(_), Actor::Anyone)
                if version >= MIXED_TLS_VERSION =>
            {
                user
            }
            _ => return Err(Reason::AnothersSession()),
        };
        Ok(Self::new(owner.clone(), login))
    }

    /// Takes a ZooKeeper digest, or a name from SASL, as a deferred login. One that names no user is for access lists only.
    pub(super) fn log_in(
        &mut self,
        login: &Login,
        users: &Users,
        now_ms: u64,
    ) -> Result<(), Reason> {
        if self.is_proven
            || !matches!(login, Login::Secret(name, _) | Login::Certificate(name) if users.knows(name))
        {
            return Ok(());
        }
        let actor = users.identify(login, now_ms)?;
        if !self.is_anonymous() && actor != self.owner {
            return Err(Reason::LoginAsAnother());
        }
        (self.owner, self.is_proven) = (actor, true);
        Ok(())
    }
}
