//! What a connection is told, and the bounded queue in which that waits for its client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use quorlock_core::{AcquisitionStatus, Directory, Outcome, Pass};
use quorlock_proto::limits::MAX_UNREAD_BYTES;
use quorlock_proto::{Refusal, Zxid};
use tokio::sync::mpsc;

use super::{Closed, Event, Found, Welcome, reads};

pub(crate) enum Answer {
    Outcome(Outcome),
    Found(Result<Found, Refusal>),
}

/// A `zxid` is that of the latest change on this node.
pub(crate) enum Notice {
    Welcome(Box<Welcome>),
    Alive {
        ticket: u64,
        cursor: u64,
    },
    /// A local read has no number.
    Reply {
        number: Option<u64>,
        answer: Answer,
        zxid: Zxid,
    },
    Directory(Arc<Directory>),
    /// An early grant has a pass.
    Update(AcquisitionStatus, Option<Pass>),
    Event(Event),
}

impl Notice {
    /// Roughly the memory that it keeps alive.
    fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Welcome(_) | Self::Alive { .. } | Self::Directory(_) => 0,
                Self::Reply { answer: Answer::Outcome(outcome), .. } => outcome.weight(),
                Self::Reply { answer: Answer::Found(found), .. } => reads::weight(found),
                Self::Update(status, _) => size_of_val(&status.slots[..]),
                Self::Event(event) => event.path.len(),
            }
    }
}

type Item = (Result<Notice, Closed>, usize);

pub(super) fn channel() -> (Outbox, Inbox) {
    let ((sender, receiver), unread) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
    (Outbox { sender, unread: unread.clone() }, Inbox { receiver, unread })
}

pub(super) struct Outbox {
    sender: mpsc::UnboundedSender<Item>,
    unread: Arc<AtomicUsize>,
}

impl Outbox {
    /// False if the client is too far behind. It must then be sent nothing more.
    #[must_use]
    pub fn send(&self, notice: Notice) -> bool {
        let weight = notice.weight();
        self.unread.fetch_add(weight, Relaxed) < MAX_UNREAD_BYTES
            && self.sender.send((Ok(notice), weight)).is_ok()
    }

    pub fn close(self, why: Closed) {
        _ = self.sender.send((Err(why), 0));
    }
}

pub(super) struct Inbox {
    receiver: mpsc::UnboundedReceiver<Item>,
    unread: Arc<AtomicUsize>,
}

impl Inbox {
    pub async fn next(&mut self) -> Option<Result<Notice, Closed>> {
        self.receiver.recv().await.map(|item| self.open(item))
    }

    pub fn ready(&mut self) -> Option<Result<Notice, Closed>> {
        self.receiver.try_recv().ok().map(|item| self.open(item))
    }

    fn open(&self, (notice, weight): Item) -> Result<Notice, Closed> {
        self.unread.fetch_sub(weight, Relaxed);
        notice
    }
}
