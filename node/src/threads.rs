//! A node's two threads. Heartbeats, votes and replication have one to themselves, so that nothing
//! that a client asks for can make a member look dead.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::budgets::Shed;
use crate::log_queue::LogQueue;

/// The default one is whichever its caller is on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Thread(Option<Handle>);

impl Thread {
    fn start(name: &str, log: Option<LogQueue>, end: CancellationToken) -> io::Result<Self> {
        let (mut builder, for_helpers) = (Builder::new_current_thread(), log.clone());
        builder.enable_all().on_thread_start(move || for_helpers.iter().for_each(LogQueue::serve));
        let (send, receive) = std::sync::mpsc::channel();
        // It is built there, since a runtime may not be dropped in the caller's.
        std::thread::Builder::new().name(name.into()).spawn(move || {
            log.iter().for_each(LogQueue::serve);
            match builder.build() {
                Ok(runtime) => {
                    _ = send.send(Ok(runtime.handle().clone()));
                    runtime.block_on(end.cancelled());
                    runtime.shutdown_background();
                }
                Err(cause) => _ = send.send(Err(cause)),
            }
        })?;
        Ok(Self(Some(receive.recv().map_err(io::Error::other)??)))
    }

    /// The tasks and sockets that `work` makes belong to this thread.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.0.as_ref().map(Handle::enter);
        work()
    }

    /// `work` goes on even if its caller is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        crate::host::joined(self.enter(|| tokio::spawn(work))).await
    }
}

/// They end when this is dropped.
pub(crate) struct Threads {
    pub consensus: Thread,
    /// For applying commands, and for all that concerns clients.
    pub service: Thread,
    log: Option<LogQueue>,
    _end: DropGuard,
}

impl Threads {
    pub fn start() -> io::Result<Self> {
        let (end, log) = (CancellationToken::new(), LogQueue::start()?);
        Ok(Self {
            _end: end.clone().drop_guard(),
            consensus: Thread::start("quorlock-raft", log.clone(), end.clone())?,
            service: Thread::start("quorlock-serve", log.clone(), end)?,
            log,
        })
    }

    /// New counts, among which is that of their dropped log lines.
    pub fn shed(&self) -> Shed {
        let log_lines = self.log.as_ref().map(|log| log.dropped.clone()).unwrap_or_default();
        Shed { log_lines, ..Shed::default() }
    }

    /// Gives their last log lines a moment to be written.
    pub async fn end(self) {
        if let Some(log) = &self.log {
            log.flush().await;
        }
    }
}
