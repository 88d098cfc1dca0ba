//! Shares a thread among connections. tokio would run every busy one before it came back to a quiet
//! one, so a renewal, which passes through several tasks, would wait for all of them several times.
//!
//! Here a connection runs freely until it has used up a short turn. It then queues for the next, and
//! the one that has had the least time goes first. A quiet one goes before any of those. The node's own
//! tasks never queue.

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

/// A connection is quiet if its turn lasts this many times as long as it runs. Were it only to get an
/// equal share, hundreds of busy ones could hold up its renewals for seconds.
const QUIET_RATIO: u32 = 50;

/// The longer it has been quiet, up to this, the earlier it goes. So it passes newcomers too.
const LONGEST_QUIET: Duration = Duration::from_secs(4);

/// How much quiet puts a connection one turn ahead, and how much a busy turn takes away. One such turn
/// proves nothing, since the kernel does others' work on any thread's time.
const QUIET_PER_TURN: Duration = Duration::from_millis(1500);

/// How far one step that runs past its turn can count against a quiet connection, for the same reason.
const LONGEST_OVERRUN_NS: i64 = 4 * TURN_NS;

/// After handing out turns for this long, the thread turns to its sockets and timers.
const ROUND: Duration = Duration::from_millis(2);

/// Once steps have run past their turns by this much, every connection queues until the node's own
/// tasks have run. Or fifty with a turn in hand could each take a long step first.
const OVERRUNS_NS: i64 = 20 * TURN_NS;

#[derive(Default)]
pub(super) struct Turns {
    queue: Mutex<Queue>,
    has_work: Notify,
    /// Whether a connection had to wait for another's turn.
    is_contended: AtomicBool,
    overruns_ns: AtomicI64,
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
            loop {
                let mut now = Instant::now();
                if now >= round + ROUND || self.is_overrun() {
                    tokio::task::yield_now().await;
                    self.overruns_ns.store(0, Relaxed);
                    now = Instant::now();
                    round = now;
                }
                let Some(account) = self.next() else { break };
                account.let_go(now);
                let_woken_tasks_run().await;
            }
        }
    }

    fn is_overrun(&self) -> bool {
        self.overruns_ns.load(Relaxed) >= OVERRUNS_NS
    }

    fn next(&self) -> Option<Arc<Account>> {
        let queue = &mut *self.queue.lock();
        self.is_contended.store(queue.waiting.len() > 1, Relaxed);
        let share = TURN_NS / queue.waiting.len().max(1) as i64;
        let ((had_ns, _), account) = queue.waiting.pop_first()?;
        // It moves on even while newcomers, which start level with it, take every turn.
        queue.fair_ns = had_ns.max(queue.fair_ns + share);
        Some(account)
    }

    /// With what it cost. A step in which the system ran another thread must not put its connection
    /// many turns behind, so this asks for the thread's own time. That is a system call, which is
    /// spared while nobody waits.
    fn measure<T>(&self, step: impl FnOnce() -> T) -> (T, i64) {
        let (outcome, took_ns, most_ns) = if self.is_contended.load(Relaxed) {
            let (before, outcome) = (thread_time_ns(), step());
            (outcome, thread_time_ns() - before, i64::MAX)
        } else {
            let (started, outcome) = (Instant::now(), step());
            (outcome, started.elapsed().as_nanos() as i64, TURN_NS)
        };
        if took_ns > TURN_NS {
            self.overruns_ns.fetch_add(took_ns - TURN_NS, Relaxed);
        }
        (outcome, took_ns.min(most_ns))
    }
}

#[cfg(unix)]
fn thread_time_ns() -> i64 {
    use rustix::time::{ClockId, clock_gettime};
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[cfg(not(unix))]
fn thread_time_ns() -> i64 {
    quorlock_proto::host::now().as_nanos() as i64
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
    /// When it got its latest turn.
    let_go: Option<Instant>,
    quiet_for: Duration,
    /// By how much its recent turns ran over. A hundred that each take a long step now and then are all
    /// quiet, and yet fill the thread.
    overrun_ns: i64,
}

impl Parked {
    fn line_up(&mut self, used_ns: i64, fair_ns: i64) {
        let lasted = self.let_go.map_or(Duration::ZERO, |at| at.elapsed());
        self.quiet_for = match lasted >= QUIET_RATIO * Duration::from_nanos(used_ns as u64) {
            true => LONGEST_QUIET.min(self.quiet_for + lasted),
            false => self.quiet_for.saturating_sub(QUIET_PER_TURN),
        };
        self.overrun_ns += ((used_ns - TURN_NS).clamp(0, LONGEST_OVERRUN_NS) - self.overrun_ns) / 4;
        let turns_ahead = self.quiet_for.div_duration_f64(QUIET_PER_TURN);
        self.had_ns = match (turns_ahead * TURN_NS as f64) as i64 - self.overrun_ns {
            lead_ns @ 1.. => fair_ns - lead_ns,
            // Time that it has left unused cannot be saved up.
            _ => fair_ns.max(self.had_ns + used_ns),
        };
    }
}

impl Account {
    /// Says whether that is news.
    pub fn exempt(&self) -> bool {
        !self.is_exempt.swap(true, Relaxed)
    }

    fn let_go(&self, now: Instant) {
        self.left_ns.store(TURN_NS, Relaxed);
        let parked = &mut *self.parked.lock();
        parked.let_go = Some(now);
        parked.tasks.drain(..).for_each(Waker::wake);
    }

    fn park(self: &Arc<Self>, task: &Waker) {
        let parked = &mut *self.parked.lock();
        if parked.tasks.is_empty() {
            let queue = &mut *self.turns.queue.lock();
            parked.line_up(TURN_NS - self.left_ns.load(Relaxed), queue.fair_ns);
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
            if account.left_ns.load(Relaxed) <= 0 || account.turns.is_overrun() {
                account.park(cx.waker());
                return Poll::Pending;
            }
            let (outcome, cost_ns) = account.turns.measure(|| work.as_mut().poll(cx));
            account.left_ns.fetch_sub(cost_ns, Relaxed);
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

    #[test]
    fn time_in_which_the_thread_does_not_run_puts_nobody_behind() {
        let (turns, away) = (Turns::default(), Duration::from_millis(100));
        for is_contended in [false, true] {
            turns.is_contended.store(is_contended, Relaxed);
            let ((), cost_ns) = turns.measure(|| std::thread::sleep(away));
            assert!(cost_ns < away.as_nanos() as i64);
        }
    }

    #[test]
    fn the_longer_a_connection_has_been_quiet_the_earlier_it_goes_even_after_one_busy_turn() {
        let place = |turns: &[Duration]| {
            let mut parked = Parked::default();
            for lasted in turns {
                parked.let_go = (!lasted.is_zero()).then(|| Instant::now() - *lasted);
                parked.line_up(TURN_NS, 0);
            }
            parked.had_ns
        };
        let (busy, short, long) = (Duration::ZERO, Duration::from_millis(100), LONGEST_QUIET);
        assert!(place(&[long]) < place(&[long, busy]) && place(&[long, busy]) < 0);
        assert!(place(&[short]) < 0 && place(&[busy]) > 0);
        assert!(place(&[long, long, busy, busy, busy]) >= 0);
    }

    #[test]
    fn a_quiet_connection_falls_behind_if_its_steps_are_always_long_but_not_after_one() {
        let place = |steps_ns: &[i64]| {
            let mut parked = Parked::default();
            for used_ns in steps_ns {
                parked.let_go = Some(Instant::now() - LONGEST_QUIET);
                parked.line_up(*used_ns, 0);
            }
            parked.had_ns
        };
        assert!(place(&[TURN_NS; 10]) < place(&[2 * TURN_NS; 10]));
        assert!(place(&[100 * TURN_NS]) < 0 && place(&[5 * TURN_NS; 10]) > 0);
    }

    #[tokio::test]
    async fn idle_connections_that_all_begin_long_steps_do_not_hold_up_the_nodes_own_tasks() {
        let (turns, steps) = (Arc::<Turns>::default(), Arc::new(AtomicUsize::new(0)));
        tokio::spawn(turns.clone().hand_out());
        let each = (0..10).map(|_| {
            let (steps, account) = (steps.clone(), turns.account());
            account.let_go(Instant::now());
            tokio::spawn(in_turns(Some(account), async move {
                std::thread::sleep(Duration::from_nanos(2 * OVERRUNS_NS as u64));
                steps.fetch_add(1, Relaxed);
            }))
        });
        let (all, seen) = (each.collect::<Vec<_>>(), steps.clone());
        assert_eq!(tokio::spawn(async move { seen.load(Relaxed) }).await.unwrap(), 1);
        futures_util::future::try_join_all(all).await.unwrap();
        assert_eq!(steps.load(Relaxed), 10);
    }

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
