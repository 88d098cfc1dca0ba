//! Only tokio's timers follow the virtual clock.

pub(crate) struct FineTimer;

impl FineTimer {
    pub fn new() -> Self {
        Self
    }

    pub async fn sleep(&self, time: std::time::Duration) {
        tokio::time::sleep(time).await;
    }
}
