//! What a connection is told, and the queue in which that waits, at the cost of its memory budget.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use quorlock_core::{AcquisitionStatus, Directory, Outcome, Pass};
use quorlock_proto::{Refusal, Zxid};
use tokio::sync::oneshot;

use super::{Closed, Event, Found, Welcome, reads};
use crate::budgets::{Charge, ConnectionBudget, TOO_HEAVY};

/// What a notice is taken to weigh until it has been made.
const UNMADE_BYTES: usize = 16 << 10;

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

enum Item {
    Notice(Notice, Charge),
    /// It keeps its place while it is being made.
    Later(oneshot::Receiver<(Notice, Charge)>),
    Closed(Closed),
}

/// A channel of tokio's would take several kilobytes, however idle its connection.
#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    reader: Option<Waker>,
    has_lost_an_end: bool,
}

/// An emptied queue keeps room for this many items at most.
const KEPT_ITEMS: usize = 128;

pub(super) fn channel(budget: &ConnectionBudget) -> (Outbox, Inbox) {
    let queue = Arc::<Mutex<Queue>>::default();
    (
        Outbox { queue: queue.clone(), budget: budget.clone() },
        Inbox { queue, first: None, budget: budget.clone() },
    )
}

pub(super) struct Outbox {
    queue: Arc<Mutex<Queue>>,
    budget: ConnectionBudget,
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let queue = &mut *self.queue.lock();
        queue.has_lost_an_end = true;
        queue.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Outbox {
    /// False if the client is too far behind. It must then be sent nothing more.
    #[must_use]
    pub fn send(&self, notice: Notice) -> bool {
        let charge = self.budget.charge(notice.weight());
        self.push(Item::Notice(notice, charge)) && !self.budget.is_evicted()
    }

    /// As [`Outbox::send`], for a notice that is made on the connection's share of the time.
    #[must_use]
    pub fn send_later(&self, make: impl Future<Output = Notice> + Send + 'static) -> bool {
        let ((mut done, later), mut charge) =
            (oneshot::channel(), self.budget.charge(UNMADE_BYTES));
        self.budget.spawn(async move {
            let notice = tokio::select! {
                biased;
                () = done.closed() => return,
                notice = make => notice,
            };
            charge.set(notice.weight());
            _ = done.send((notice, charge));
        });
        self.push(Item::Later(later)) && !self.budget.is_evicted()
    }

    pub fn close(self, why: Closed) {
        self.push(Item::Closed(why));
    }

    fn push(&self, item: Item) -> bool {
        let queue = &mut *self.queue.lock();
        queue.items.push_back(item);
        queue.reader.take().into_iter().for_each(Waker::wake);
        !queue.has_lost_an_end
    }
}

pub(super) struct Inbox {
    queue: Arc<Mutex<Queue>>,
    /// Taken from the queue, and not passed on yet.
    first: Option<Item>,
    budget: ConnectionBudget,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.queue.lock().has_lost_an_end = true;
    }
}

impl Queue {
    fn poll_pop(&mut self, reader: &Waker) -> Poll<Option<Item>> {
        let next = self.items.pop_front();
        if next.is_some() || self.has_lost_an_end {
            return Poll::Ready(next);
        }
        self.items.shrink_to(KEPT_ITEMS);
        self.reader = Some(reader.clone());
        Poll::Pending
    }
}

impl Inbox {
    /// It is cancel safe.
    pub async fn next(&mut self) -> Result<Notice, Closed> {
        tokio::task::coop::consume_budget().await;
        let fell_behind =
            || Closed::Unavailable("this node fell behind; resume the session".into());
        loop {
            if let Some(next) = self.ready() {
                return next;
            }
            let arrival = async {
                match &mut self.first {
                    Some(Item::Later(later)) => {
                        later.await.ok().map(|(it, charge)| Item::Notice(it, charge))
                    }
                    _ => poll_fn(|cx| self.queue.lock().poll_pop(cx.waker())).await,
                }
            };
            self.first = Some(tokio::select! {
                biased;
                item = arrival => item.unwrap_or_else(|| Item::Closed(fell_behind())),
                () = self.budget.evicted() => continue,
            });
        }
    }

    pub fn ready(&mut self) -> Option<Result<Notice, Closed>> {
        if self.budget.is_evicted() {
            return Some(Err(Closed::Unavailable(TOO_HEAVY.into())));
        }
        match self.first.take().or_else(|| self.queue.lock().items.pop_front())? {
            Item::Notice(notice, _charge) => Some(Ok(notice)),
            Item::Closed(why) => Some(Err(why)),
            later => {
                self.first = Some(later);
                None
            }
        }
    }
}
