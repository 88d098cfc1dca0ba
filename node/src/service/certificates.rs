//! Keeping this node's certificates fresh.

use std::sync::Arc;
use std::time::Duration;

use super::Service;
use crate::host::{blocking, unix_ms};
use crate::raft::Machine;
use crate::tls::Doors;

const CHECK_PERIOD: Duration = Duration::from_secs(1);

impl Service {
    /// None without TLS.
    pub fn doors(&self) -> Option<&Doors> {
        self.settings.doors.as_deref()
    }

    pub(super) fn has_expired_certificate(&self) -> bool {
        self.doors().is_some_and(|doors| (unix_ms() / 1000).cast_signed() > doors.expires_s())
    }

    pub(super) async fn renew_certificates(self: Arc<Self>) {
        let Some(doors) = &self.settings.doors else { return };
        let (id, mut had_expired) = (self.consensus.id(), false);
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            let for_peers = self.consensus.members().remove(&id).map(|me| me.peer_address);
            let for_clients = self.replica.state().directory().members.get(&id).cloned().flatten();
            let (doors, addresses) =
                (doors.clone(), Vec::from_iter(for_peers.into_iter().chain(for_clients)));
            blocking(move || doors.renew(&addresses)).await;
            let has_expired = self.has_expired_certificate();
            if has_expired && !had_expired {
                tracing::error!(
                    "this node's certificate has expired, so no new connection works; renew its file"
                );
            }
            had_expired = has_expired;
        }
    }
}
