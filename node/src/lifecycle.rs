//! Ties a node's tasks together: all end when it is shut down, or on its first fault.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

use crate::Error;

#[derive(Clone, Debug, Default)]
pub(crate) struct Lifecycle {
    stop: CancellationToken,
    tasks: TaskTracker,
    fault: Arc<OnceLock<Error>>,
}

impl Lifecycle {
    /// Runs `task` until it ends or the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        quorlock_proto::host::spawn(self.tasks.track_future(task));
    }

    /// For a part of the node that can also be stopped by itself.
    pub fn part(&self) -> Self {
        Self { stop: self.stop.child_token(), ..self.clone() }
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Stops the node. The first fault is the one reported, since later ones follow from it.
    pub fn fail(&self, fault: Error) {
        self.fault.get_or_init(|| fault);
        self.stop();
    }

    pub fn fault(&self) -> Option<Error> {
        self.fault.get().cloned()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn stopping(&self) -> WaitForCancellationFutureOwned {
        self.stop.clone().cancelled_owned()
    }

    /// Waits until the node has been told to stop and its tasks have ended.
    pub async fn stopped(&self) {
        self.stopping().await;
        self.tasks.close();
        self.tasks.wait().await;
    }
}
