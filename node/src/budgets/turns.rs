//! Shares a thread among connections. tokio would run every busy one before it came back to a quiet
//! one, so a renewal, which passes through several tasks, would wait for all of them several times.
//!
//! Here a connection runs freely until it has used up a short turn. It then queues for the next, and
//! the one that has had the least time goes first. The node's own tasks never queue.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

const TURN_NS: i64 = 500_000;

/// After handing out turns for this long, the thread turns to its sockets and timers.
const ROUND: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Turns {
    queue: Mutex<Queue>,
    has_work: Notify,
}

#[derive(Default)]
struct Queue {
    /// The time that a connection would have had by now, had it always been busy.
    fair_ns: i64,
    arrivals: u64,
    /// By the time that each has had, and then by arrival.
    waiting: BTreeMap<(i64, u64), Arc<Account>>,
}

impl Turns {
    /// It queues for its first turn too, so that a crowd of newcomers comes in one at a time.
    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        let (left_ns, is_exempt, parked) = Default::default();
        Arc::new(Account { turns: self.clone(), left_ns, is_exempt, parked })
    }

    pub async fn hand_out(self: Arc<Self>) {
        // The accounts refer back to this.
        let _waiting = ClearOnDrop(&self);
        loop {
            self.has_work.notified().await;
            let mut round = Instant::now();
            while let Some(account) = self.next() {
                account.left_ns.store(TURN_NS, Relaxed);
                account.parked.lock().tasks.drain(..).for_each(Waker::wake);
                if round.elapsed() < ROUND {
                    let_woken_tasks_run().await;
                } else {
                    tokio::task::yield_now().await;
                    round = Instant::now();
                }
            }
        }
    }

    fn next(&self) -> Option<Arc<Account>> {
        let queue = &mut *self.queue.lock();
        let share = TURN_NS / queue.waiting.len().max(1) as i64;
        let ((had_ns, _), account) = queue.waiting.pop_first()?;
        // It moves on even while newcomers, which start level with it, take every turn.
        queue.fair_ns = had_ns.max(queue.fair_ns + share);
        Some(account)
    }
}

struct ClearOnDrop<'a>(&'a Turns);

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.queue.lock().waiting.clear();
    }
}

/// Unlike `yield_now`, this does not wait for the sockets to be polled.
async fn let_woken_tasks_run() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

pub(super) struct Account {
    turns: Arc<Turns>,
    /// Of its present turn. A long step takes it below zero.
    left_ns: AtomicI64,
    is_exempt: AtomicBool,
    parked: Mutex<Parked>,
}

#[derive(Default)]
struct Parked {
    tasks: Vec<Waker>,
    had_ns: i64,
}

impl Account {
    /// Says whether that is news.
    pub fn exempt(&self) -> bool {
        !self.is_exempt.swap(true, Relaxed)
    }

    fn park(self: &Arc<Self>, task: &Waker) {
        let parked = &mut *self.parked.lock();
        if parked.tasks.is_empty() {
            let queue = &mut *self.turns.queue.lock();
            // Time that it has left unused cannot be saved up.
            parked.had_ns = queue.fair_ns.max(parked.had_ns + TURN_NS - self.left_ns.load(Relaxed));
            queue.arrivals += 1;
            queue.waiting.insert((parked.had_ns, queue.arrivals), self.clone());
            self.turns.has_work.notify_one();
        }
        parked.tasks.push(task.clone());
    }
}

pub(super) async fn in_turns(account: Option<Arc<Account>>, work: impl Future<Output = ()>) {
    let mut work = pin!(work);
    poll_fn(|cx| match &account {
        Some(account) if !account.is_exempt.load(Relaxed) => {
            if account.left_ns.load(Relaxed) <= 0 {
                account.park(cx.waker());
                return Poll::Pending;
            }
            let (started, outcome) = (Instant::now(), work.as_mut().poll(cx));
            account.left_ns.fetch_sub(started.elapsed().as_nanos() as i64, Relaxed);
            outcome
        }
        _ => work.as_mut().poll(cx),
    })
    .await;
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[tokio::test]
    async fn a_quiet_connection_does_not_wait_for_every_busy_one() {
        const BUSY: usize = 100;
        let (turns, steps) = (Arc::<Turns>::default(), Arc::new(AtomicUsize::new(0)));
        tokio::spawn(turns.clone().hand_out());
        for _ in 0..BUSY {
            let (steps, account) = (steps.clone(), turns.account());
            tokio::spawn(in_turns(Some(account.clone()), async move {
                loop {
                    // As if the step had taken so long that no noise on this host matters.
                    account.left_ns.fetch_sub(100_000 * TURN_NS, Relaxed);
                    steps.fetch_add(1, Relaxed);
                    let_woken_tasks_run().await;
                }
            }));
        }
        while steps.load(Relaxed) < 2 * BUSY + 10 {
            let_woken_tasks_run().await;
        }
        let before = steps.load(Relaxed);
        let hops = async {
            for _ in 0..10 {
                let_woken_tasks_run().await;
            }
        };
        tokio::spawn(in_turns(Some(turns.account()), hops)).await.unwrap();
        // Without turns, it would be ten steps of each.
        assert!(steps.load(Relaxed) - before <= 2 * BUSY);
    }
}
