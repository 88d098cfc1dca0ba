//! What the clients saw, and porcupine's verdict on it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use super::models::{Counter, Lock, Register};

const SEARCH_LIMIT: Duration = Duration::from_secs(60);

/// The operations on each znode or lock of one kind. Each name is checked by itself.
pub struct History<M: Model> {
    by_name: RefCell<BTreeMap<String, Vec<Operation<M>>>>,
    answers: Cell<usize>,
    start: Instant,
}

impl<M: Model> History<M> {
    fn new() -> Self {
        Self { by_name: RefCell::default(), answers: Cell::new(0), start: Instant::now() }
    }

    /// An operation that took effect between `called` and now.
    pub fn answered(&self, name: &str, called: Instant, op: M::Op) {
        self.answers.update(|count| count + 1);
        self.record(name, called, self.start.elapsed().as_nanos() as i64, op);
    }

    /// An operation that may take effect at any time after `called`.
    pub fn unanswered(&self, name: &str, called: Instant, op: M::Op) {
        self.record(name, called, i64::MAX, op);
    }

    fn record(&self, name: &str, called: Instant, return_time: i64, op: M::Op) {
        let call_time = (called - self.start).as_nanos() as i64;
        let operation = Operation { client_id: None, call_time, return_time, op, metadata: None };
        self.by_name.borrow_mut().entry(name.into()).or_default().push(operation);
    }

    /// Writes each history that does not pass to a file in `folder`.
    fn check(&self, folder: &Path, verdict: &mut Verdict) -> std::io::Result<()> {
        for (name, operations) in self.by_name.borrow().iter() {
            match check_operations_timeout(operations, SEARCH_LIMIT) {
                CheckResult::Ok => continue,
                CheckResult::Illegal => verdict.violations.push(name.clone()),
                CheckResult::Unknown => verdict.undecided.push(name.clone()),
            }
            let line = |o: &Operation<M>| format!("{} {} {:?}\n", o.call_time, o.return_time, o.op);
            let lines: String = operations.iter().map(line).collect();
            std::fs::write(folder.join(format!("{name}.history")), lines)?;
        }
        let operations: usize = self.by_name.borrow().values().map(Vec::len).sum();
        verdict.unanswered += operations - self.answers.get();
        verdict.operations.push(operations);
        Ok(())
    }
}

pub struct Histories {
    pub locks: History<Lock>,
    pub counter: History<Counter>,
    pub registers: History<Register>,
}

impl Histories {
    pub fn new() -> Self {
        Self { locks: History::new(), counter: History::new(), registers: History::new() }
    }

    pub fn answers(&self) -> [usize; 3] {
        [self.locks.answers.get(), self.counter.answers.get(), self.registers.answers.get()]
    }

    pub fn check(&self, folder: &Path) -> std::io::Result<Verdict> {
        let mut verdict = Verdict::default();
        self.locks.check(folder, &mut verdict)?;
        self.counter.check(folder, &mut verdict)?;
        self.registers.check(folder, &mut verdict)?;
        Ok(verdict)
    }
}

#[derive(Default)]
pub struct Verdict {
    /// On locks, the counter and registers.
    operations: Vec<usize>,
    unanswered: usize,
    violations: Vec<String>,
    undecided: Vec<String>,
}

impl Verdict {
    pub fn require_pass(&self) -> anyhow::Result<()> {
        ensure!(self.violations.is_empty(), "not linearizable: {:?}", self.violations);
        ensure!(self.undecided.is_empty(), "the checker gave up on {:?}", self.undecided);
        Ok(())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operations checked: {}", self.operations.iter().sum::<usize>())?;
        for (count, kind) in self.operations.iter().zip(["locks", "the counter", "registers"]) {
            write!(f, ", {count} on {kind}")?;
        }
        let (violations, undecided) = (self.violations.len(), self.undecided.len());
        write!(f, "; unanswered: {}; ", self.unanswered)?;
        write!(f, "violations: {violations}; undecided: {undecided}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_history_fails_the_run_and_is_kept() {
        let (histories, folder) = (Histories::new(), tempfile::tempdir().unwrap());
        histories.counter.answered("good", Instant::now(), Counter::Read(0));
        histories.check(folder.path()).unwrap().require_pass().unwrap();
        histories.counter.answered("bad", Instant::now(), Counter::Read(1));
        let failure = histories.check(folder.path()).unwrap().require_pass().unwrap_err();
        assert_eq!(failure.to_string(), r#"not linearizable: ["bad"]"#);
        assert!(folder.path().join("bad.history").exists());
    }

    #[test]
    fn an_undecided_history_is_no_pass() {
        assert!(
            Verdict { undecided: vec!["x".into()], ..Verdict::default() }.require_pass().is_err()
        );
    }
}
