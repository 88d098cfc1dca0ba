//! The thread behind a blocking client.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::{Client, Error, Options};

/// Wrappers keep this as their last field, so that a guard's release is queued before the close.
#[derive(Clone, Debug)]
pub(super) struct Runtime(Arc<Thread>);

#[derive(Debug)]
struct Thread {
    handle: Handle,
    /// It is closed at the end.
    client: Arc<OnceLock<Client>>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    pub fn start() -> Result<Self, Error> {
        let no_thread =
            |cause| Error::Unavailable(format!("cannot start the client's thread: {cause}"));
        let runtime = Builder::new_current_thread().enable_all().build().map_err(no_thread)?;
        let (handle, client) = (runtime.handle().clone(), Arc::<OnceLock<Client>>::default());
        let ((stop, stopped), to_close) = (oneshot::channel(), client.clone());
        let run = move || {
            runtime.block_on(async {
                _ = stopped.await;
                if let Some(client) = to_close.get() {
                    _ = client.close().await;
                }
            });
            // A slow name look-up must not hold up the caller's exit.
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new()
            .name("quorlock-client".into())
            .spawn(run)
            .map_err(no_thread)?;
        Ok(Self(Arc::new(Thread { handle, client, running: Some((stop, thread)) })))
    }

    pub fn connect(endpoints: String, options: Options) -> Result<(Client, Self), Error> {
        let (runtime, (report, connected)) = (Self::start()?, mpsc::channel());
        // Not through `wait`, since async code may connect.
        runtime
            .0
            .handle
            .spawn(async move { report.send(Client::connect_with(endpoints, options).await) });
        let client = connected.recv().unwrap_or(Err(Error::Closed))?;
        runtime.0.client.get_or_init(|| client.clone());
        Ok((client, runtime))
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.handle.block_on(work)
    }

    pub fn wait_up_to<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.wait(async { tokio::time::timeout(limit, work).await.ok() })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
