//! The signals that ask a process to stop.

use std::ffi::c_int;
use std::io;

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::mpsc;

const STOPS: [c_int; 4] = [SIGTERM, SIGHUP, SIGINT, SIGQUIT];

/// These mean what a job makes of them.
const MESSAGES: [c_int; 3] = [SIGUSR1, SIGUSR2, SIGALRM];

#[derive(Clone, Copy)]
pub struct Received {
    pub signal: c_int,
    /// It was typed on the terminal, which sends it to every process of the foreground job.
    pub typed: bool,
}

/// Catches signals from its creation on. One that was ignored from the start, as under `nohup`, stays
/// ignored, for children too.
pub struct Signals(mpsc::UnboundedReceiver<Received>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Self::of(STOPS)
    }

    pub fn catch_for_a_job() -> io::Result<Self> {
        Self::of(STOPS.into_iter().chain(MESSAGES))
    }

    fn of(signals: impl IntoIterator<Item = c_int>) -> io::Result<Self> {
        let ignored = ignored_mask();
        let wanted = signals.into_iter().filter(|s| ignored >> (s - 1) & 1 == 0);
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
    pub fn asks_to_stop(self) -> bool {
        STOPS.contains(&self.signal)
    }

    /// Ends this process as the signal would have, so that a calling shell stops its loop too.
    pub fn die(self) -> ! {
        // The first process of a container cannot die of its own signal, and the emulation would then abort.
        if std::process::id() != 1 {
            _ = signal_hook::low_level::emulate_default_handler(self.signal);
        }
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
