//! The thread that writes the journal.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

pub(super) use super::journal::Journal;
use super::{Job, Round};
use crate::Error;
use crate::lifecycle::Lifecycle;

pub(super) type Jobs = mpsc::Sender<Job>;

pub(super) fn start(journal: Journal, lifecycle: Lifecycle) -> io::Result<Jobs> {
    let (jobs, queue) = mpsc::channel();
    let writer = std::thread::Builder::new().name("quorlock-log".into());
    writer.spawn(move || {
        let file = journal.path().to_owned();
        // sled unwraps some I/O errors. A node that has lost its writer must not stay up.
        if catch_unwind(AssertUnwindSafe(|| write_all(journal, &queue, &lifecycle))).is_err() {
            lifecycle.fail(Error::Storage { file, cause: "sled gave up".into() });
        }
    })?;
    Ok(jobs)
}

fn write_all(mut journal: Journal, queue: &mpsc::Receiver<Job>, lifecycle: &Lifecycle) {
    while let Ok(first) = queue.recv() {
        let Round { records, waiting, closer } =
            std::iter::once(first).chain(queue.try_iter()).collect();
        let written = journal.append(&records);
        for durable in waiting {
            durable.io_completed(written.clone().map_err(Into::into));
        }
        // After a failed fsync nobody knows what the disk holds, so there is no second try.
        let tidied = written.and_then(|()| journal.tidy()).map_err(|fault| lifecycle.fail(fault));
        if tidied.is_err() || closer.is_some() {
            // The files are closed before the closer is told.
            return drop(journal);
        }
    }
}
