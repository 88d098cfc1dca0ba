//! Who a caller is, and the calls that run the cluster. Those need no session.

use quorlock_core::{Command, Login, NAMES_VERSION, Principal, access_for_call};
use quorlock_proto::{Code, Refusal};

use super::{Readiness, Service};
use crate::host::unix_ms;
use crate::raft::{Batch, Consensus, Machine};
use crate::shown::Shown;

/// Why a caller is not let in.
#[derive(Debug)]
pub(crate) enum Denied {
    Refused(Refusal),
    /// This node cannot tell now, or is not the one to ask.
    Unavailable(String),
}

impl Service {
    /// Checks a caller against this node's copy of the users, so that a stranger writes nothing to
    /// the log. `shown` counts only on a node with TLS.
    pub fn admit(&self, shown: impl FnOnce() -> Result<Login, Refusal>) -> Result<Login, Denied> {
        if self.doors().is_none() {
            return Ok(Login::Unchecked);
        }
        let login = shown().map_err(Denied::Refused)?;
        match (self.replica.state().users().admit(&login, unix_ms()), self.route()) {
            (Ok(_), _) => Ok(login),
            (Err(reason), Ok(_)) => Err(Denied::Refused(reason.into())),
            // Its copy may be out of date.
            (Err(_), Err(_)) => Err(Denied::Unavailable("no quorum".into())),
        }
    }

    /// As [`Service::admit`], with a refusal that fits the connection.
    pub fn admit_from(
        &self,
        connection: &Shown,
        shown: impl FnOnce() -> Result<Login, Refusal>,
    ) -> Result<Login, Denied> {
        match (self.admit(shown), connection) {
            (Err(Denied::Refused(_)), Shown::Plain(plain)) if let Some(name) = &plain.user => {
                let message =
                    format!("this node's --plain-user {name} is no user of this cluster; add it");
                Err(Denied::Refused(Refusal::new(Code::Unauthenticated, message)))
            }
            (outcome, _) => outcome,
        }
    }

    /// Marks the super user. None for a name that the cluster version does not have yet.
    pub fn for_the_log(&self, principal: Principal) -> Option<Principal> {
        match &self.settings.super_user {
            _ if !self.has_names() => {
                Some(principal).filter(|it| !matches!(it, Principal::Named { .. }))
            }
            Some((scheme, id)) if principal.name() == Some((scheme, id)) => {
                Some(Principal::Named { scheme: scheme.clone(), id: id.clone(), is_super: true })
            }
            _ => Some(principal),
        }
    }

    /// Whether the cluster version has SASL's and certificates' names.
    pub fn has_names(&self) -> bool {
        self.replica.version() >= NAMES_VERSION
    }

    /// For what shows users' data with no word from the log. A copy that is out of date may still
    /// have a user, or a grant, that has been taken back.
    pub fn check_users_are_current(&self) -> Result<(), Denied> {
        match self.readiness() {
            Readiness::Ready | Readiness::Recovering => Ok(()),
            _ if self.doors().is_none() => Ok(()),
            other => Err(Denied::Unavailable(format!(
                "{}, so it cannot tell who may see this; try another node",
                other.explanation()
            ))),
        }
    }

    /// The way to run the cluster, if this node leads, has applied all that was acknowledged before
    /// the call, and finds that `login` may make it. The history then has the call.
    pub async fn administer(
        &self,
        login: Login,
        host: String,
        what: String,
        why: String,
    ) -> Result<&Consensus, Denied> {
        let (leader, _) = self.route().map_err(Denied::Unavailable)?;
        let mine = self.consensus.leadership().filter(|now| now.leader == self.consensus.id());
        let elsewhere =
            || Denied::Unavailable(format!("only the leader, node {leader}, serves this call"));
        let call = Command::Administer {
            login: login.clone(),
            host: host.clone(),
            what: what.clone(),
            why,
        };
        let barrier = Batch { time_ms: unix_ms(), commands: vec![call] };
        let commit = self.consensus.commit(mine.ok_or_else(elsewhere)?, barrier);
        let is_current = tokio::select! {
            biased;
            committed = commit => committed.is_ok(),
            () = self.consensus.quorum_lost() => false,
        };
        if !is_current {
            return Err(Denied::Unavailable("the leader has lost its quorum".into()));
        }
        self.authorize(&login, &host, &what)
    }

    /// As [`Service::administer`], by this node's own copy of the users. That is all there is before a cluster
    /// is founded.
    pub fn authorize(&self, login: &Login, host: &str, what: &str) -> Result<&Consensus, Denied> {
        let (state, needed) = (self.replica.state(), access_for_call(what));
        let allowed = state.users().admit(login, unix_ms()).and_then(|it| it.require("/", needed));
        let allowed = allowed.map_err(Refusal::from);
        if let Err(refusal) = &allowed {
            tracing::warn!(host, what, why = refusal.message(), "refused an administrative call");
        }
        allowed.map(|()| &self.consensus).map_err(Denied::Refused)
    }
}
