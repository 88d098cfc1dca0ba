//! A log file that takes time to sync, and that a crash cuts anywhere in what was not synced.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::world::World;

#[derive(Default)]
pub struct Disk(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    records: Vec<Vec<u8>>,
    synced: usize,
    stalled_until: Duration,
}

impl Disk {
    pub fn read(&self) -> Vec<Vec<u8>> {
        self.0.lock().records.clone()
    }

    pub async fn append(&self, records: Vec<Vec<u8>>, world: &World) {
        let (end, stalled_until) = {
            let (mut disk, is_write) = (self.0.lock(), !records.is_empty());
            disk.records.extend(records);
            (if is_write { disk.records.len() } else { 0 }, disk.stalled_until)
        };
        let sync = world.millis(if world.chance(0.03) { 5..60 } else { 1..5 });
        sleep(stalled_until.saturating_sub(world.now()) + sync).await;
        let mut disk = self.0.lock();
        disk.synced = disk.synced.max(end);
    }

    pub fn stall_until(&self, moment: Duration) {
        self.0.lock().stalled_until = moment;
    }

    pub fn erase(&self) {
        *self.0.lock() = Contents::default();
    }

    pub fn crash(&self, world: &World) {
        let mut disk = self.0.lock();
        disk.synced = world.roll(disk.synced..disk.records.len() + 1);
        let kept = disk.synced;
        for _ in disk.records.drain(kept..) {
            world.note("unsynced records lost", "");
        }
    }
}
