//! The Rust client, in the one shape that Python, Java and Node call.
//!
//! A language picks a number with [`new_id`], [starts](Engine::start) a call under it, and
//! [takes](Engine::take) the outcome. Arguments and outcomes are [`Value`]s, and `calls.rs` lists them. A
//! client or a guard is known by the number of the call that made it.
//!
//! - The sessions run on a thread that never enters the host language, so a busy interpreter loses no lock.
//! - Nothing is tied to a garbage collector, which could release a lock while work still runs under it.
//! - A panic becomes a failure of its call.

mod calls;
mod exit;
mod failure;
mod guards;
mod log;
mod objects;
mod value;
mod znodes;

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;

use self::calls::{Made, Work};
use self::failure::{Failure, outcome};
use self::objects::Objects;
use self::value::Args;
pub use self::value::Value;

/// A number that nothing else in this process has, nor had in the parent before a fork.
pub fn new_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// Is told that a call has finished. It runs on the engine's thread, and so must not block.
pub type Bell = Box<dyn FnOnce(u64) + Send>;

/// The clients of one process. A forked child has no thread for its parent's engine, and makes its own.
pub struct Engine {
    runtime: Handle,
    /// It is locked before `objects`, so that a call and what it makes are cancelled as one.
    calls: Mutex<HashMap<u64, Call>>,
    objects: Mutex<Objects>,
    log: log::Lines,
}

#[derive(Default)]
struct Call {
    outcome: Option<Value>,
    task: Option<AbortHandle>,
}

impl Engine {
    /// Starts the thread, which runs until the process ends.
    pub fn new() -> io::Result<&'static Self> {
        let (runtime, (subscriber, log)) =
            (Builder::new_current_thread().enable_all().build()?, log::queue());
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name("quorlock".into()).spawn(move || {
            tracing::subscriber::with_default(subscriber, || {
                runtime.block_on(std::future::pending::<()>())
            });
        })?;
        let (calls, objects) = Default::default();
        let engine = Box::leak(Box::new(Self { runtime: handle, calls, objects, log }));
        exit::close_clients_at_exit(engine);
        Ok(engine)
    }

    /// Begins a call. It must then be taken or cancelled.
    pub fn start(&'static self, id: u64, name: &str, args: Vec<Value>, bell: Option<Bell>) {
        self.calls.lock().insert(id, Call::default());
        let prepared = contained(|| calls::prepare(self, name, &mut Args::new(args)));
        let Work { future, may_be_aborted } = prepared.unwrap_or_else(Work::failed);
        let task = self.runtime.spawn(async move {
            let made = AssertUnwindSafe(future).catch_unwind().await;
            self.finish(id, made.unwrap_or_else(|panic| Err(Failure::of_panic(&*panic))));
            bell.into_iter().for_each(|ring| ring(id));
        });
        let task = may_be_aborted.then(|| task.abort_handle());
        self.calls.lock().entry(id).and_modify(|call| call.task = task);
    }

    fn finish(&'static self, id: u64, made: Result<Made, Failure>) {
        let mut calls = self.calls.lock();
        let value = made.map(|made| self.objects.lock().keep(id, made));
        if let Some(call) = calls.get_mut(&id) {
            call.outcome = Some(outcome(value));
        } else {
            drop(calls);
            self.cancel(id);
        }
    }

    /// The outcome, once the call has finished. None also for a call that was taken or cancelled.
    ///
    /// It is `[true, result]`, or `[false, kind, message, retryable, code or reason, step, holder]`.
    pub fn take(&self, id: u64) -> Option<Value> {
        let mut calls = self.calls.lock();
        calls.get(&id)?.outcome.as_ref()?;
        calls.remove(&id)?.outcome
    }

    /// The caller has given up, at any stage. A guard or a client that the call has made is given back,
    /// even if the outcome was taken. A write may still take effect, and a release always does.
    pub fn cancel(&'static self, id: u64) {
        let call = self.calls.lock().remove(&id);
        call.and_then(|call| call.task).iter().for_each(AbortHandle::abort);
        let (guard, has_client) = {
            let objects = &mut self.objects.lock();
            (objects.remove_guard(id), objects.client(id).is_ok())
        };
        if let Ok(guard) = guard {
            self.runtime.spawn(guard.give_back());
        } else if has_client {
            self.runtime.spawn(calls::close(self, id));
        }
    }

    /// Whether this is the number of a call that has not been taken, or of an open client.
    pub fn knows(&self, id: u64) -> bool {
        let calls = self.calls.lock();
        calls.contains_key(&id) || self.objects.lock().client(id).is_ok()
    }

    /// A question that needs no waiting. The answer has the form of an outcome.
    pub fn ask(&self, name: &str, args: Vec<Value>) -> Value {
        outcome(contained(|| calls::answer(self, name, &mut Args::new(args))))
    }
}

fn contained<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Failure::of_panic(&*panic)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind_of(outcome: Value) -> Value {
        let Value::List(mut parts) = outcome else { panic!("{outcome:?}") };
        assert_eq!(parts[0], false.into());
        parts.remove(1)
    }

    #[test]
    fn a_panic_or_a_malformed_call_is_a_failure_and_the_engine_goes_on() {
        let engine = Engine::new().unwrap();
        for (name, args, kind) in [
            ("panic_at_once", vec![], "internal"),
            ("panic_later", vec![], "internal"),
            ("no such call", vec![], "argument"),
            ("connect", vec![7.into()], "argument"),
            ("get", vec![999_999.into(), "x".into()], "closed"),
        ] {
            let (id, (ring, rung)) = (new_id(), std::sync::mpsc::channel());
            engine.start(id, name, args, Some(Box::new(move |id| _ = ring.send(id))));
            assert_eq!(kind_of(engine.take(rung.recv().unwrap()).unwrap()), kind.into(), "{name}");
            assert!(!engine.knows(id));
        }
    }
}
