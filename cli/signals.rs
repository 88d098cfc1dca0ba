//! The signals that ask a process to stop.

use std::ffi::c_int;
use std::io;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::mpsc;

#[derive(Clone, Copy)]
pub struct Received {
    pub signal: c_int,
    /// It was typed on the terminal, which sends it to every process of the foreground job.
    pub typed: bool,
}

/// Catches TERM, HUP, INT and QUIT from its creation on.
pub struct Signals(mpsc::UnboundedReceiver<Received>);

impl Signals {
    /// A signal that was ignored from the start, as under `nohup`, stays ignored, for children too.
    pub fn catch() -> io::Result<Self> {
        let ignored = ignored_mask();
        let wanted =
            [SIGTERM, SIGHUP, SIGINT, SIGQUIT].into_iter().filter(|s| ignored >> (s - 1) & 1 == 0);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for info in &mut signals {
                // Linux's code for a signal from the kernel. One from `kill` has 0.
                const SI_KERNEL: c_int = 0x80;
                let typed = info.si_code == SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT);
                _ = sender.send(Received { signal: info.si_signo, typed });
            }
        })?;
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Received {
        match self.0.recv().await {
            Some(received) => received,
            None => std::future::pending().await,
        }
    }

    /// The result of `work`, or the signal that came first.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Received> {
        tokio::select! {
            biased;
            received = self.next() => Err(received),
            result = work => Ok(result),
        }
    }
}

impl Received {
    /// Ends this process as the signal would have, so that a calling shell stops its loop too.
    pub fn die(self) -> ! {
        _ = signal_hook::low_level::emulate_default_handler(self.signal);
        std::process::exit(128 + self.signal)
    }
}

#[cfg(target_os = "linux")]
fn ignored_mask() -> u64 {
    procfs::process::Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign)
}

#[cfg(not(target_os = "linux"))]
fn ignored_mask() -> u64 {
    0
}
