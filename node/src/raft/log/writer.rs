//! The thread that writes the journal.

use std::io;
use std::sync::mpsc;
use std::time::Instant;

use prometheus_client::metrics::histogram::Histogram;

pub(super) use super::journal::Journal;
use super::{Job, Round, panics};
use crate::Error;
use crate::lifecycle::Lifecycle;
use crate::log_queue::LogQueue;

pub(super) type Jobs = mpsc::Sender<Job>;

pub(super) fn start(
    journal: Journal,
    sync_times: Histogram,
    lifecycle: Lifecycle,
) -> io::Result<Jobs> {
    let ((jobs, queue), lines) = (mpsc::channel(), LogQueue::current());
    let writer = std::thread::Builder::new().name("quorlock-log".into());
    writer.spawn(move || {
        lines.iter().for_each(LogQueue::serve);
        let file = journal.path().to_owned();
        // A node that has lost its writer must not stay up.
        if let Err(cause) = panics::catch(|| write_all(journal, &queue, &sync_times, &lifecycle)) {
            lifecycle.fail(Error::Storage { file, cause });
        }
    })?;
    Ok(jobs)
}

fn write_all(
    mut journal: Journal,
    queue: &mpsc::Receiver<Job>,
    sync_times: &Histogram,
    lifecycle: &Lifecycle,
) {
    while let Ok(first) = queue.recv() {
        let Round { records, waiting, closer } =
            std::iter::once(first).chain(queue.try_iter()).collect();
        let started = Instant::now();
        let written = journal.append(&records);
        sync_times.observe(started.elapsed().as_secs_f64());
        for durable in waiting {
            durable.io_completed(written.clone().map_err(Into::into));
        }
        // After a failed fsync nobody knows what the disk holds, so there is no second try.
        let tidied =
            written.and_then(|()| journal.rotate_segments()).map_err(|fault| lifecycle.fail(fault));
        if tidied.is_err() || closer.is_some() {
            // The files are closed before the closer is told.
            return drop(journal);
        }
    }
}
