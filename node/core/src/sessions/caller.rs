//! A session as one that asks for something: who it is, and what it may do.

use quorlock_proto::{Path, SessionId};

use super::{Session, Sessions};
use crate::access::{Rights, Users};
use crate::credentials::{Access, Principal};
use crate::reasons::Reason;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller<'a> {
    pub id: SessionId,
    pub session: Option<&'a Session>,
    pub rights: Rights<'a>,
    pub principals: &'a [Principal],
    pub sessions: &'a Sessions,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    pub fn new(id: SessionId, sessions: &'a Sessions, users: &'a Users) -> Self {
        let session = sessions.get(id);
        // One that has just ended still hears of its own nodes going.
        let rights = session.map_or(Rights::All, |it| it.ownership.rights(users));
        Self { id, session, rights, principals: session.map_or(&[], |it| &it.principals), sessions }
    }

    /// Deleting another user's ephemeral node would free that user's lock.
    pub fn check_may_take(self, from: SessionId, path: &Path) -> Result<(), Reason> {
        let both = self.session.zip(self.sessions.get(from));
        let may = both.is_some_and(|(own, other)| own.ownership.has_same_owner(&other.ownership))
            || self.rights.allow(path.as_str(), Access::Admin);
        if may { Ok(()) } else { Err(Reason::AnothersNode(path.clone())) }
    }
}
