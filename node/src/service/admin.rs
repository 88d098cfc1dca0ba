//! Who a caller is, and the calls that run the cluster. Those need no session.

use quorlock_core::{Access, Command, Login};
use quorlock_proto::Refusal;

use super::{Readiness, Service};
use crate::host::unix_ms;
use crate::raft::{Batch, Consensus, Machine};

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
        if !self.settings.has_tls {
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

    /// For what shows users' data with no word from the log. A copy that is out of date may still
    /// have a user, or a grant, that has been taken back.
    pub fn check_users_are_current(&self) -> Result<(), Denied> {
        match self.readiness() {
            Readiness::Ready | Readiness::Recovering => Ok(()),
            _ if !self.settings.has_tls => Ok(()),
            other => Err(Denied::Unavailable(format!(
                "{}, so it cannot tell who may see this; try another node",
                other.explanation()
            ))),
        }
    }

    /// The way to run the cluster, if this node leads, has applied all that was acknowledged before
    /// the call, and finds `login` to be an administrator. The history then has the call.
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
        let state = self.replica.state();
        let allowed =
            state.users().admit(&login, unix_ms()).and_then(|it| it.require("/", Access::Admin));
        let allowed = allowed.map_err(Refusal::from);
        if let Err(refusal) = &allowed {
            tracing::warn!(host, what, why = refusal.message(), "refused an administrative call");
        }
        allowed.map(|()| &self.consensus).map_err(Denied::Refused)
    }
}
