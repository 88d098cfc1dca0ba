//! The thread that writes the journal.

use std::io;
use std::sync::mpsc;

pub(super) use super::journal::Journal;
use super::{Job, Round, panics};
use crate::Error;
use crate::lifecycle::Lifecycle;

pub(super) type Jobs = mpsc::Sender<Job>;

pub(super) fn start(journal: Journal, lifecycle: Lifecycle) -> io::Result<Jobs> {
    let (jobs, queue) = mpsc::channel();
    let writer = std::thread::Builder::new().name("quorlock-log".into());
    writer.spawn(move || {
        let file = journal.path().to_owned();
        // A node that has lost its writer must not stay up.
        if let Err(cause) = panics::catch(|| write_all(journal, &queue, &lifecycle)) {
            lifecycle.fail(Error::Storage { file, cause });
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
