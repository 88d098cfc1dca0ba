//! What all parts of one run share: the true clock, the dice and the record.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use rand::distr::uniform::SampleUniform;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::checker::Checker;
use super::network::Network;

/// What a run came to. Two runs of a seed give equal reports.
#[derive(Clone, Default, PartialEq)]
pub struct Report {
    pub counts: BTreeMap<&'static str, u64>,
    pub violation: Option<String>,
    digest: u64,
}

pub struct World {
    pub bug: Option<super::Bug>,
    pub network: Network,
    pub checker: Mutex<Checker>,
    pub report: Mutex<Report>,
    pub violated: CancellationToken,
    started: Instant,
    dice: Mutex<SmallRng>,
    verbose: bool,
}

impl World {
    pub fn new(seed: u64, bug: Option<super::Bug>, verbose: bool) -> Self {
        Self {
            bug,
            network: Network::default(),
            checker: Mutex::default(),
            report: Mutex::default(),
            violated: CancellationToken::new(),
            started: Instant::now(),
            dice: SmallRng::seed_from_u64(seed).into(),
            verbose,
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn roll<T: SampleUniform + PartialOrd>(&self, range: Range<T>) -> T {
        self.dice.lock().random_range(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.dice.lock().random_bool(probability)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.roll(0..choices.len())].clone()
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.roll(range))
    }

    /// Records that something of this kind happened.
    pub fn note(&self, kind: &'static str, details: impl Display) {
        if self.verbose {
            println!("{:>9.3}  {kind}: {details}", self.now().as_secs_f64());
        }
        let (mut report, mut hasher) = (self.report.lock(), DefaultHasher::new());
        *report.counts.entry(kind).or_default() += 1;
        (report.digest, kind, self.now()).hash(&mut hasher);
        report.digest = hasher.finish();
    }

    /// Ends the run.
    pub fn violate(&self, problem: impl Display) {
        self.report.lock().violation.get_or_insert(format!("at {:.3?}, {problem}", self.now()));
        self.violated.cancel();
    }

    pub fn check(&self, rule: impl FnOnce(&mut Checker) -> Result<(), String>) {
        if let Err(problem) = rule(&mut self.checker.lock()) {
            self.violate(problem);
        }
    }
}
