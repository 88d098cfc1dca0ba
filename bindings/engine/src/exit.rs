//! Frees a process's locks when it exits, so that others need not wait for its sessions to expire.
//!
//! A language's own exit hooks come too early for that: other threads may still be working under their
//! locks. C's run when the interpreter or the virtual machine has stopped.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use futures_util::future::join_all;

use crate::Engine;

/// An exit is held up this long at most, if the cluster is out of reach.
const PATIENCE: Duration = Duration::from_secs(2);

/// With its process. A forked child inherits this, and must leave its parent's locks alone.
static LATEST: Mutex<Option<(u32, &Engine)>> = Mutex::new(None);

pub(crate) fn close_clients_at_exit(engine: &'static Engine) {
    let Ok(mut latest) = LATEST.lock() else { return };
    if latest.replace((std::process::id(), engine)).is_none() {
        #[allow(
            unsafe_code,
            reason = "std has no exit hook. The function takes nothing, and never unwinds"
        )]
        unsafe {
            libc::atexit(at_exit);
        }
    }
}

extern "C" fn at_exit() {
    _ = std::panic::catch_unwind(|| {
        let latest = LATEST.try_lock().ok().and_then(|latest| *latest);
        let Some((_, engine)) = latest.filter(|(pid, _)| *pid == std::process::id()) else {
            return;
        };
        let clients = engine.objects.lock().clients();
        let (close, closed) = mpsc::channel();
        engine
            .runtime
            .spawn(async move { close.send(join_all(clients.iter().map(|it| it.close())).await) });
        _ = closed.recv_timeout(PATIENCE);
    });
}
