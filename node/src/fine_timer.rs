//! Waits of less than a millisecond. tokio's timers round those up to one or two.

use std::time::Duration;

/// It is as coarse as tokio's, except on Linux.
pub(crate) struct FineTimer {
    /// None if there was no descriptor to be had.
    #[cfg(all(target_os = "linux", not(test)))]
    timer: Option<linux::Timer>,
}

impl FineTimer {
    pub fn new() -> Self {
        Self {
            #[cfg(all(target_os = "linux", not(test)))]
            timer: linux::Timer::new().ok(),
        }
    }

    pub async fn sleep(&self, time: Duration) {
        #[cfg(all(target_os = "linux", not(test)))]
        if let Some(timer) = &self.timer
            && timer.sleep(time).await.is_ok()
        {
            return;
        }
        tokio::time::sleep(time).await;
    }
}

/// Tests move tokio's clock, which this does not follow.
#[cfg(all(target_os = "linux", not(test)))]
mod linux {
    use std::io;
    use std::time::Duration;

    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    };
    use tokio::net::unix::pipe::Receiver;

    /// It is read like a pipe, and that type registers a descriptor without `unsafe`.
    pub(super) struct Timer(Receiver);

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
            let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
            Receiver::from_owned_fd_unchecked(timer).map(Self)
        }

        pub async fn sleep(&self, time: Duration) -> io::Result<()> {
            // Zero would turn it off. Setting it also forgets an earlier expiry.
            let it_value =
                time.max(Duration::from_nanos(1)).try_into().map_err(io::Error::other)?;
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting)?;
            loop {
                self.0.readable().await?;
                match self.0.try_read(&mut [0; 8]) {
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                    expired => return expired.map(drop),
                }
            }
        }
    }
}
